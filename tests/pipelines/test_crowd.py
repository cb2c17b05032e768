import json
from collections import Counter

import pytest
from cities import write_csv
from commands import nextstop as run
from pages import gps_of
from pyarrow import csv

import nextstop
from nextstop.pipelines.crowds import counts

QUICK = {"routine": {"effort": "fast", "training_rows": 2000}, "similarity": {}}


@pytest.fixture
def data(city_files):
    return city_files / "data.csv.gz"


def totals(table, *keys):
    found = Counter()
    for row in table.to_pylist():
        found[tuple(row[key] for key in keys)] += row["people"]
    return found


@pytest.mark.parametrize("model", QUICK)
def test_cells_are_the_sums_of_the_probabilities_that_predict_gives(data, model):
    asked = {"model": model, "settings": QUICK[model], "days": 1}
    expected = Counter()
    for row in nextstop.predict(data, top=50, **asked).to_pylist():
        expected[row["t"], "elsewhere", None, None] += row["elsewhere"]
        for rank in range(1, 51):
            if chance := row[f"probability_{rank}"]:
                expected[row["t"], "cell", row[f"x_{rank}"], row[f"y_{rank}"]] += chance

    found = totals(nextstop.crowd(data, min_count=0, **asked), "t", "kind", "x", "y")
    assert len(found) > 1000
    assert max(abs(found[key] - expected[key]) for key in found | expected) < 2e-3


@pytest.mark.parametrize("min_count", [0.2, 0.7, 5])
def test_small_cells_are_withheld_and_every_slot_adds_up_to_the_users(data, min_count):
    everything, table = (
        nextstop.crowd(data, model="similarity", days=2, min_count=n) for n in (0, min_count)
    )
    cells = [row for row in everything.to_pylist() if row["kind"] == "cell"]
    listed = [row for row in table.to_pylist() if row["kind"] == "cell"]
    assert listed == [row for row in cells if row["people"] >= min_count]
    small = sum(row["people"] for row in cells if row["people"] < min_count)
    assert totals(table, "kind")[("withheld",)] == pytest.approx(small)
    assert list(totals(table, "d", "t").values()) == pytest.approx([40] * 96, abs=1e-9)


def test_by_default_five_people_are_listed_and_four_are_not(tmp_path):
    rows = [(uid, 0, 0, *((3, 4) if uid < 5 else (7, 7))) for uid in range(9)]
    data, out = write_csv(tmp_path / "data.csv", rows), tmp_path / "crowd.csv"
    outcome = run("crowd", data, "--days", 1, "--model", "user-mode", "--out", out)
    assert outcome.status == 0
    assert "user-mode gives no probabilities" in outcome.err
    assert out.read_text().splitlines()[:5] == [
        "d,t,kind,x,y,people",
        '1,0,"cell",3,4,5',
        '1,0,"withheld",,,4',
        '1,0,"elsewhere",,,0',
        '1,0,"stale",,,0',
    ]


def test_users_long_unseen_or_not_yet_seen_are_counted_and_not_placed(tmp_path):
    rows = [(1, 100, 0, 1, 1), (2, 11, 0, 2, 2), (3, 10, 0, 3, 3), (4, 150, 0, 4, 4)]
    data, out = write_csv(tmp_path / "data.csv", rows), tmp_path / "crowd.csv"
    asked = {"model": "user-mode", "days": 1, "start": 120, "min_count": 0}
    written = nextstop.crowd(data, out, **asked)
    found = totals(csv.read_csv(out), "kind", "x")
    assert +found == {("cell", 1): 48, ("cell", 2): 48, ("stale", None): 2 * 48}
    assert written.notes["users with no record in the data's last 90 days, counted as stale"] == 2
    assert totals(nextstop.crowd(data, stale_days=91, **asked), "x")[(3,)] == 48


def test_gps_gives_local_times_and_degrees(city, tmp_path):
    gps, out = gps_of(city[1]), tmp_path / "crowd.geojson"
    nextstop.crowd(gps, out, model="slot-mode", days=1, min_count=1, timezone="Europe/Zurich")
    found = Counter()
    for feature in json.loads(out.read_text())["features"]:
        if (row := feature["properties"])["kind"] == "cell":
            found[row["datetime"], *feature["geometry"]["coordinates"]] += row["people"]
    predicted = nextstop.predict(gps, model="slot-mode", days=1).to_pylist()
    assert found == Counter((r["datetime"].isoformat(), r["lng"], r["lat"]) for r in predicted)


def test_the_file_is_the_same_for_any_workers_and_shards(data, tmp_path, ray_cluster, monkeypatch):
    def written(workers):
        out = tmp_path / "crowd.csv"
        nextstop.crowd(data, out, model="similarity", days=1, min_count=0, workers=workers)
        return out.read_bytes()

    alone = written(0)
    monkeypatch.setattr("nextstop.pipelines.runtime.workers.MIN_SHARDS", 13)
    assert written(2) == alone


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--min-count", "-1"], "--min-count is -1"),
        (["--min-count", "nan"], "--min-count is nan"),
        (["--stale-days", "0"], "--stale-days is 0"),
        (["--model", "route"], "answers another question"),
        (["--out", "crowd.geojson"], "GeoJSON needs latitude"),
        (["--out", "data.csv"], "would be overwritten"),
        (["--days", "3"], "Use fewer --days"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(counts, "MAX_SUMS", 100)
    write_csv(tmp_path / "data.csv", [(1, 0, 0, 1, 1)])
    outcome = run("crowd", "data.csv", "--days", 1, "--out", "crowd.csv", *flags)
    assert outcome.status == 2
    assert message in outcome.err
    assert [file.name for file in tmp_path.iterdir()] == ["data.csv"]
