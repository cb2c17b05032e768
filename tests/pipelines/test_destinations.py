import json

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from commands import nextstop
from journeys import at, table, town
from pyarrow import csv

import nextstop as api
from nextstop.actors.query import ShardJob
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.reading import read_trips


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A town's first 16 days, the first halves of its later trips, and where those ended."""
    folder, rows = tmp_path_factory.mktemp("town"), town()
    later = rows.filter(pc.field("trip") > 32)
    tables = {
        "history": rows.filter(pc.field("trip") <= 32),
        "later": later,
        "prefixes": later.filter([row % 10 < 5 for row in range(len(later))]),
        "truth": later.take(list(range(9, len(later), 10))).drop(["datetime"]),
    }
    for name, content in tables.items():
        csv.write_csv(content, folder / f"{name}.csv")
    return folder


def rank(files, out, *flags):
    inputs = files / "prefixes.csv", "--history", files / "history.csv"
    return nextstop("destinations", *inputs, "--out", out, *flags)


@pytest.fixture(scope="module")
def ranked(files):
    assert rank(files, files / "ranked.csv", "--workers", 0).status == 0
    return files / "ranked.csv"


def test_the_default_ranks_and_evaluate_scores_it(files, ranked):
    header, first, *_ = ranked.read_text().replace('"', "").splitlines()
    assert header == "uid,trip,rank,place,lat,lng,probability"
    assert first.startswith("00,33,1,")
    scores = json.loads(nextstop("evaluate", ranked, files / "truth.csv", "--json").out)
    assert (scores["users"], scores["trips"]) == (6, 48)
    assert scores["hit@1"] > 0.9
    assert scores == api.evaluate(ranked, files / "later.csv").as_dict()


def test_a_trained_folder_answers_as_fitting_on_the_spot_does(files, ranked, tmp_path):
    assert nextstop("train", "route", files / "history.csv", "--out", tmp_path / "m").status == 0
    rank(files, tmp_path / "again.csv", "--model", tmp_path / "m")
    assert (tmp_path / "again.csv").read_bytes() == ranked.read_bytes()


def test_ray_answers_as_one_process_does(files, ranked, tmp_path, ray_cluster):
    assert rank(files, tmp_path / "ray.csv", "--workers", 2).status == 0
    assert (tmp_path / "ray.csv").read_bytes() == ranked.read_bytes()


def test_an_interrupted_run_goes_on_from_its_finished_shards(files, ranked, tmp_path, monkeypatch):
    answer, calls = ShardJob.__call__, []

    def failing_once(job, number, shard):
        calls.append(shard[0])
        if len(calls) == 4:
            raise OSError("No space left on device")
        return answer(job, number, shard)

    monkeypatch.setattr(ShardJob, "__call__", failing_once)
    assert rank(files, tmp_path / "out.csv", "--workers", 0).status == 1
    assert not (tmp_path / "out.csv").exists()
    assert rank(files, tmp_path / "out.csv", "--workers", 0).status == 0
    assert len(calls) == len(set(calls)) + 1
    assert (tmp_path / "out.csv").read_bytes() == ranked.read_bytes()


def test_recovered_points_lie_in_the_gaps(files, tmp_path):
    rows = town().filter(pc.field("trip") == 40)
    sparse = rows.filter([row % 10 in (0, 1, 2, 3, 7, 8) for row in range(len(rows))])
    quick = {"model": "mtsa-sc", "settings": {"epochs": 1, "width": 16}, "workers": 0}
    found = api.destinations(sparse, files / "history.csv", recovered=tmp_path / "r.csv", **quick)
    assert found["rank"].to_pylist().count(1) == 6
    filled = csv.read_csv(tmp_path / "r.csv")
    assert filled.column_names == ["uid", "trip", "datetime", "place", "lat", "lng", "probability"]
    hidden = [
        when for row, when in enumerate(rows["datetime"].to_pylist()) if row % 10 in (4, 5, 6)
    ]
    assert filled["datetime"].to_pylist() == hidden


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--top", 0], "--top is 0"),
        (["--recovered", "gaps.csv"], "route does not fill gaps"),
        (["--model", "routine"], "answers another question"),
        (["--gap-minutes", "soon"], "--gap-minutes soon"),
        (["--context", "rain"], "lacks the context columns rain"),
    ],
)
def test_mistakes_are_named_and_leave_nothing_behind(files, tmp_path, flags, message):
    outcome = rank(files, tmp_path / "out.csv", *flags)
    assert (outcome.status, list(tmp_path.iterdir())) == (2, [])
    assert message in outcome.err


def test_an_input_is_never_overwritten(files):
    assert "would be overwritten" in rank(files, files / "history.csv").err


RANKED = table(
    "uid,trip,rank,place,lat,lng",
    [(1, 2, 2, "B", *at(3, 0)), (1, 1, 1, "A", *at(0, 0)), (1, 2, 1, "C", *at(3, 0.4))],
)


def test_evaluate_scores_named_places_in_any_order():
    stations = table("place,lat,lng", [("A", *at(0, 0)), ("B", *at(3, 0))])
    truth = table("uid,trip,place", [("1", 2, "B"), ("1", 1, "A"), ("other", 1, "A")])
    found = api.evaluate(RANKED, truth, places=stations).as_dict()
    assert (found["recall@1"], found["recall@5"], found["hit@1"]) == (0.5, 1, 1)
    assert found["error_km"] == pytest.approx(0.2)
    assert found["trips_left_out"] == 1


@pytest.mark.parametrize(
    ("predictions", "trips", "message"),
    [
        (RANKED, [1, 2, 3], "trip 3 of user 1"),
        (RANKED, [1, 2, 2], "listed again"),
        (RANKED, [8], "none of its trips"),
        (pa.concat_tables([RANKED, RANKED[:1]]), [1, 2], "ranks of trip 2 of user 1"),
    ],
)
def test_evaluate_refuses_tables_that_do_not_match(predictions, trips, message):
    with pytest.raises(api.InputError, match=message):
        api.evaluate(predictions, table("uid,trip,lat,lng", [(1, t, *at(0, 0)) for t in trips]))


def test_backtest_compares_models_on_a_synthetic_metro(tmp_path):
    assert nextstop("synth", "--kind", "transit", "--users", 8, "--out", tmp_path).status == 0
    taps, places = tmp_path / "taps.csv", tmp_path / "stations.csv"
    models = "--model", "markov", "--model", "last-point", "--workers", 0
    found = json.loads(nextstop("backtest", taps, "--places", places, *models, "--json").out)
    n_trips = read_trips(taps, TripOptions(places=places)).n_trips
    assert found["trips"] == pytest.approx(n_trips / 5, rel=0.05)
    assert found["models"]["last-point"]["recall@1"]["value"] == 0
    assert found["differences"]["last-point"]["recall@1"]["high"] < -0.4


def test_shorter_and_sparser_prefixes_stop_further_from_their_ends(files):
    def error_km(**cut):
        found = api.backtest(files / "history.csv", models=["last-point"], workers=0, **cut)
        return found.estimates()["last-point"]["error_km"].value

    assert error_km(prefix_share=0.2) == pytest.approx(4 * error_km(prefix_share=0.8), rel=0.05)
    assert error_km(prefix_share=0.8, missing_rate=0.75) > 1.5 * error_km(prefix_share=0.8)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "route", "--days", 3], "--days is for forecasts"),
        (["--model", "user-mode", "--missing-rate", 0.5], "answers another question"),
    ],
)
def test_backtest_keeps_the_two_questions_apart(files, flags, message):
    assert message in nextstop("backtest", files / "history.csv", *flags).err
