"""The figures in a report, against plain counts of the same files."""

import json
import math
import shutil
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pytest
from cities import rows_of, write_csv
from commands import nextstop as run
from journeys import town
from pages import frames, gps_of, payload
from pyarrow import compute as pc
from pyarrow import csv
from scipy import stats

import nextstop
from nextstop.pipelines.reporting import maps


def rows_in(path):
    return list(zip(*csv.read_csv(path).to_pydict().values(), strict=True))


def reported(tmp_path, *inputs, **options):
    nextstop.report(list(inputs), tmp_path / "report.html", **options)
    return payload(tmp_path / "report.html")


def visits(person, title):
    """A calendar's `(day, slot, x, y)`."""
    (calendar,) = (found for found in person["calendars"] if found["title"] == title)
    return [
        (day, slot, person["x"][place], person["y"][place])
        for day, places in zip(calendar["days"], calendar["place"], strict=True)
        for slot, place in enumerate(places)
        if place >= 0
    ]


@pytest.fixture(scope="module")
def forecast(city_files, tmp_path_factory):
    out = tmp_path_factory.mktemp("forecast") / "forecast.csv"
    nextstop.predict(city_files / "data.csv.gz", out, model="slot-mode")
    return out


@pytest.fixture(scope="module")
def page(forecast, city_files):
    return reported(forecast.parent, forecast, truth=city_files / "truth.csv.gz")


def test_the_map_counts_the_predicted_users_in_each_cell_and_slot(page, forecast):
    found = {
        (time, *place): people
        for time, frame in zip(page["city"]["times"], frames(page["city"]), strict=True)
        for place, people in frame.items()
    }
    rows = rows_in(forecast)
    assert found == Counter((f"day {d}, {t // 2:02}:{t % 2 * 3}0", x, y) for _, d, t, x, y in rows)


def test_a_map_too_large_for_a_page_is_merged_and_loses_nobody(city_files, tmp_path, monkeypatch):
    table = nextstop.predict(city_files / "data.csv.gz", model="slot-mode", days=2)
    monkeypatch.setattr(maps, "MAX_FRAMES", 20)
    monkeypatch.setattr(maps, "MAX_COUNTS", 16 * 30)
    city = reported(tmp_path, table)["city"]
    assert len(city["times"]) == 16
    assert "mean of 3 hours" in city["caption"]
    assert len(city["tiles"]["x"]) <= 30
    side, expected = city["tiles"]["width"], Counter()
    for row in table.to_pylist():
        if row["d"] == 31 and row["t"] < 6:
            middle = ((row[axis] - 1) // side * side + (side + 1) / 2 for axis in "xy")
            expected[tuple(middle)] += 1 / 6
    assert frames(city)[0] == pytest.approx(expected)


def test_a_user_has_their_own_history_forecast_truth_and_reasons(page, forecast, city):
    assert len(page["people"]) == 12
    for person in page["people"]:

        def own(rows, uid=int(person["uid"])):
            return [(f"day {d}", t, x, y) for user, d, t, x, y in rows if user == uid]

        truth = rows_of(city[1])
        assert visits(person, "Forecast") == own(rows_in(forecast))
        assert visits(person, "Truth") == own(row for row in truth if row[1] >= 25)
        history = visits(person, "History")
        assert history == own(row for row in truth if row[1] < 25)[-len(history) :]
    explained = nextstop.explain(forecast, person["uid"])
    assert person["reasons"].items() <= explained.facts.items()
    (table,) = explained.tables.values()
    assert person["tables"][0]["rows"] == [list(row.values()) for row in table.to_pylist()]


def test_scores_by_day_hour_and_regularity_equal_plain_counts(page, forecast, city):
    truth = {row[:3]: row[3:] for row in rows_of(city[1])}
    cells = defaultdict(Counter)
    for (uid, day, _), cell in truth.items():
        cells[uid][cell] += day < 25
    hits = defaultdict(list)
    for uid, d, t, *cell in rows_in(forecast):
        share = sum(count for _, count in cells[uid].most_common(5)) / cells[uid].total()
        group = ["under 20%", "20-50%", "50-80%", "over 80%"][
            (share >= 0.2) + (share >= 0.5) + (share > 0.8)
        ]
        for label in (f"day {d}", f"{t // 2}:00", group):
            hits[label].append(tuple(cell) == truth[uid, d, t])
    found = {
        label: estimate[0]
        for breakdown in page["scores"]["breakdowns"]
        for label, estimate in zip(
            breakdown["labels"], breakdown["estimates"]["accuracy"], strict=True
        )
    }
    assert found == pytest.approx({label: np.mean(each) for label, each in hits.items()})


def test_a_days_interval_is_students_over_its_users(page, forecast, city_files):
    scores = nextstop.evaluate(forecast, city_files / "truth.csv.gz").scores
    values = scores.values["geobleu"][scores.day == 25]
    interval = stats.t.interval(0.95, len(values) - 1, values.mean(), stats.sem(values))
    by_day = page["scores"]["breakdowns"][0]
    assert by_day["users"][0] == len(values)
    assert by_day["estimates"]["geobleu"][0][1:] == pytest.approx(interval)


def test_likeness_is_geobleu_between_days_read_hour_by_hour(tmp_path):
    rows = [(1, 0, 9, 5, 5), (2, 0, 3, 5, 5), (2, 0, 40, 5, 5), (3, 0, 0, 6, 5), (4, 1, 0, 5, 5)]
    likeness = reported(tmp_path, write_csv(tmp_path / "own.csv", rows))["likeness"]
    (period,) = likeness["periods"]
    assert (likeness["users"], period["days"]) == (["1", "2", "3", "4"], ["day 0"])
    # A cell apart all day: an n-gram matches by exp(-n / 2), and n runs from 1 to 5.
    assert period["scores"][0][0] == [1, 1, round(math.exp(-1.5), 3), None]


def test_a_strangers_submission_gets_its_history_from_the_truth_or_data(
    page, forecast, city_files, tmp_path
):
    bare = shutil.copy(forecast, tmp_path / "theirs.csv")
    alone = reported(tmp_path, bare)
    assert alone["scores"] is None
    assert [c["title"] for c in alone["people"][0]["calendars"]] == ["Forecast"]
    assert "no manifest" in alone["notes"][0]
    scored = reported(tmp_path, bare, truth=city_files / "truth.csv.gz")
    assert scored["scores"] == page["scores"]
    for found in (scored, reported(tmp_path, bare, data=city_files / "data.csv.gz")):
        assert visits(found["people"][0], "History") == visits(page["people"][0], "History")


def test_an_input_that_moved_or_an_output_that_changed_is_said_so(tmp_path):
    data = write_csv(tmp_path / "data.csv", [(1, 0, 0, 5, 5)])
    nextstop.predict(data, out := tmp_path / "out.csv", model="user-mode", days=1)
    moved = data.rename(tmp_path / "moved.csv")
    assert "which is gone" in reported(tmp_path, out)["notes"][0]
    assert reported(tmp_path, out, data=moved)["people"][0]["reasons"]
    with pytest.raises(nextstop.InputError, match="not what"):
        reported(tmp_path, out, data=write_csv(data, [(1, 0, 0, 6, 6)]))
    write_csv(out, [(1, 1, 0, 7, 7)])
    assert "has changed" in reported(tmp_path, out)["notes"][0]


def test_gps_is_shown_in_degrees_and_dates_when_the_truth_has_another_extent(city, tmp_path):
    gps, out = gps_of(city[1]), tmp_path / "forecast.parquet"
    nextstop.predict(gps, out, model="similarity", days=2, start="2024-04-26")
    later = gps.filter(pc.and_(pc.greater(pc.day(gps["datetime"]), 20), pc.less(gps["uid"], 9)))
    (person,) = reported(tmp_path, out, truth=later, data=gps, users=[3])["people"]
    own = [
        (f"{(t := row['datetime']):%a} {t.day} {t:%b}", t.hour * 2 + t.minute // 30, *place)
        for row in gps.to_pylist()
        if row["uid"] == 3 and row["datetime"].month == 4 and (place := (row["lng"], row["lat"]))
    ]
    assert visits(person, "Truth") == [row for row in own if row[0].split()[1] in ("26", "27")]
    assert visits(person, "History")[-1] == [r for r in own if int(r[0].split()[1]) < 26][-1]
    steps = person["tables"][-1]
    assert steps["columns"][:3] == ["datetime", "lat", "lng"]
    time, lat, lng, *_ = steps["rows"][0]
    assert time == "2024-04-26 00:00:00"
    assert (float(lng), float(lat)) == visits(person, "Forecast")[0][2:]


def test_named_users_come_first_and_sample_0_shows_none(forecast, tmp_path):
    people = reported(tmp_path, forecast, users=["40", 31], sample=2)["people"]
    assert [person["uid"] for person in people[:2]] == ["40", "31"]
    assert len({person["uid"] for person in people}) == 4
    nobody = reported(tmp_path, forecast, sample=0)
    assert (nobody["people"], nobody["likeness"], nobody["shows_individuals"]) == ([], None, True)


def test_a_backtest_is_the_same_from_its_json_in_any_encoding(city_files, tmp_path):
    data, models = city_files / "data.csv.gz", ["slot-mode", "user-mode"]
    printed = run("backtest", data, "--model", models[0], "--model", models[1], "--json").out
    (tmp_path / "backtest.json").write_text(printed, "utf-16")
    page = reported(tmp_path, tmp_path / "backtest.json")
    assert not page["shows_individuals"]
    assert page["contest"] == reported(tmp_path, nextstop.backtest(data, models=models))["contest"]
    difference = json.loads(printed)["differences"]["user-mode"]["dtw"]
    assert page["contest"]["differences"]["dtw"] == [pytest.approx(list(difference.values()))]
    assert not page["contest"]["measures"]["dtw"]["higher_is_better"]


def test_ranked_places_come_with_their_own_prefix_and_true_end(tmp_path):
    trips = town()
    history, whole = (trips.filter(test(trips["trip"], 36)) for test in (pc.less, pc.greater))
    prefixes = whole.filter(pa.array(np.arange(len(whole)) % 10 < 4))
    ranked = nextstop.destinations(prefixes, history, model="frequent")
    page = reported(tmp_path, ranked, truth=whole, history=history, prefixes=prefixes)
    assert len(page["trips"]) == 6
    for trip in page["trips"]:
        own = (pc.field("uid") == trip["uid"]) & (pc.field("trip") == int(trip["trip"]))
        assert trip["places"] == ranked.filter(own)["place"].to_pylist()
        assert trip["prefix"]["y"] == pytest.approx(prefixes.filter(own)["lat"].to_pylist())
        assert trip["end"]["x"] == pytest.approx(whole.filter(own)["lng"].to_pylist()[-1:])
    expected = nextstop.evaluate(ranked, whole).as_dict()["hit@1"]
    assert page["scores"]["overall"]["hit@1"][0] == pytest.approx(expected)


@pytest.mark.parametrize("in_degrees", [False, True])
def test_a_crowd_is_drawn_with_its_remainders(city, city_files, tmp_path, in_degrees):
    data, out = gps_of(city[1]) if in_degrees else city_files / "data.csv.gz", tmp_path / "c.csv"
    nextstop.crowd(data, out, model="similarity", days=1, min_count=0.3)
    page, axes = reported(tmp_path, out), ("lng", "lat") if in_degrees else "xy"
    rows = csv.read_csv(out).to_pylist()
    first = rows[: [row["kind"] for row in rows].index("withheld")]
    assert frames(page["city"])[0] == pytest.approx(
        {tuple(row[axis] for axis in axes): row["people"] for row in first}
    )
    rest = np.sum(list(page["city"]["unplaced"].values()), axis=0)
    assert [sum(f.values()) for f in frames(page["city"])] + rest == pytest.approx([40] * 48)
    assert page["shows_individuals"]
    other = tmp_path / ("c.geojson" if in_degrees else "c.parquet")
    nextstop.crowd(data, other, model="similarity", days=1, min_count=0.3)
    assert reported(tmp_path, other)["city"] == page["city"]
    nextstop.predict(data, out, model="user-mode", days=1)
    assert reported(tmp_path, out, sample=1)["people"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.csv", "--out", "out.csv"], "ends in .html"),
        (["gone.csv"], "no such file"),
        (["masked.csv"], "masked rows"),
        (["out.csv", "masked.csv"], "one table"),
        (["out.csv", "--user", "7"], "no user"),
        (["out.csv", "--sample", "101"], "0 to 100"),
        (["out.csv", "--history", "out.csv"], "--history goes with ranked destinations"),
        (["other.json"], "backtest --json"),
        (["cut.json"], "not JSON"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_csv(tmp_path / "out.csv", [(1, 1, 0, 5, 5)])
    write_csv(tmp_path / "masked.csv", [(1, 1, 0, 999, 999)])
    (tmp_path / "other.json").write_text('{"geobleu": 0.2}')
    (tmp_path / "cut.json").write_text('{"models": ')
    outcome = run("report", "--out", "report.html", *arguments)
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "report.html").exists()
