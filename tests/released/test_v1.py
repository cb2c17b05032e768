"""What release 0.1.0 stored opens whole. `write.py` made the folder `v1` with that release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pages import frames, payload

import nextstop
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.prepared import read_prepared
from nextstop.data.io.reading import read_records, recorded
from nextstop.data.io.storage import Location

V1 = Path(__file__).parent / "v1"
CITY, GPS = V1 / "city/data.csv.gz", V1 / "gps.csv.gz"
HISTORY, PREFIXES = V1 / "history.csv.gz", V1 / "prefixes.csv.gz"
FORECASTERS = sorted(file.name.rpartition("-")[0] for file in V1.glob("answers/*-masked.parquet"))
DESTINATION_MODELS = sorted({folder.name for folder in V1.glob("models/*")} - {*FORECASTERS})


def assert_same_answers(table, name):
    """To the rounding in which processors and versions of libraries differ."""
    stored = pd.read_parquet(V1 / f"answers/{name}.parquet")
    pd.testing.assert_frame_equal(table.to_pandas(), stored, rtol=0, atol=1e-4)


def stored_json(path):
    return json.loads(path.read_text())


def test_every_model_of_the_release_is_here():
    assert (len(FORECASTERS), len(DESTINATION_MODELS)) == (7, 8)


def test_prepared_challenge_data_has_every_row():
    table = forecast_table(read_records(V1 / "prepared/city")).to_pandas()
    pd.testing.assert_frame_equal(table, pd.read_csv(CITY), check_dtype=False)


def test_prepared_gps_data_has_every_point_in_its_cell_and_slot():
    table = forecast_table(recorded(read_records(V1 / "prepared/gps")))
    points = pd.read_csv(GPS, dtype=str)
    local = pd.to_datetime(points.datetime).dt.tz_convert("Europe/Zurich").dt.tz_localize(None)
    assert table["uid"].to_pylist() == points.uid.tolist()
    assert table["datetime"].to_pylist() == local.dt.floor("30min").tolist()
    north, east = (table[axis].to_numpy() - points[axis].astype(float) for axis in ("lat", "lng"))
    assert np.hypot(111_200 * north, 75_300 * east).max() < 360
    assert nextstop.predict(V1 / "prepared/gps", days=1, model="slot-mode").num_rows == 16 * 48


@pytest.mark.parametrize("name", FORECASTERS)
@pytest.mark.parametrize(("question", "days"), [("masked", None), ("days", 1)])
def test_a_forecaster_answers_as_it_did(name, question, days):
    top = 2 * (name in ("routine", "similarity", "adversarial"))
    table = nextstop.predict(CITY, model=V1 / "models" / name, top=top, days=days, workers=0)
    assert_same_answers(table, f"{name}-{question}")


@pytest.mark.parametrize("name", DESTINATION_MODELS)
def test_a_destination_model_answers_as_it_did(name):
    table = nextstop.destinations(PREFIXES, HISTORY, model=V1 / "models" / name, top=3, workers=0)
    assert_same_answers(table, name)


@pytest.mark.parametrize(("name", "data"), [("adversarial", CITY), ("gru", HISTORY)])
def test_an_interrupted_run_ends_as_the_unbroken_one_did(name, data, tmp_path):
    folder = shutil.copytree(V1 / "checkpoints" / name, tmp_path / name)
    settings = stored_json(folder / "checkpoints/checkpoint.json")["settings"]
    nextstop.train(name, data, folder, settings=settings, seed=3, workers=0)
    resumed, first, unbroken = (
        pd.read_csv(place / "metrics.csv")
        for place in (folder, V1 / "checkpoints" / name, V1 / "models" / name)
    )
    assert resumed.seconds[0] == first.seconds[0]
    pd.testing.assert_frame_equal(resumed.iloc[:, :-1], unbroken.iloc[:, :-1], rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "data"), [("similarity", CITY), ("adversarial", CITY), ("markov", HISTORY)]
)
def test_a_search_goes_on_from_its_trials(name, data, tmp_path):
    folder = shutil.copytree(V1 / "searches" / name, tmp_path / name)
    before = stored_json(folder / "search.json")
    count, same = len(before["trials"]), {"space": before["space"], "settings": before["fixed"]}
    nextstop.tune(name, data, folder, trials=count + 1, workers=0, **same)
    *earlier, new = stored_json(folder / "search.json")["trials"]
    assert earlier == before["trials"]
    assert new["number"] == count + 1
    assert new["settings"] not in [trial["settings"] for trial in earlier]


@pytest.mark.parametrize("name", ["similarity", "adversarial", "markov", "gps"])
def test_a_search_is_reported_with_its_scores(name, tmp_path):
    stored = stored_json(V1 / "searches" / name / "search.json")
    nextstop.report(V1 / "searches" / name, tmp_path / "report.html")
    shown = [trial["score"] for trial in payload(tmp_path / "report.html")["search"]["trials"]]
    assert shown == pytest.approx([trial["scores"][stored["metric"]] for trial in stored["trials"]])


def test_a_manifest_explains_a_challenge_submission():
    reasons = nextstop.explain(V1 / "forecasts/city.csv", 15, data=CITY)
    assert reasons.facts["model"] == "similarity"
    assert 0 < reasons.tables["similar users"].num_rows <= 8


def test_a_manifest_explains_the_very_answers_of_a_gps_forecast():
    forecast = pd.read_parquet(V1 / "forecasts/gps.parquet").query("uid == '002'")
    reasons = nextstop.explain(V1 / "forecasts/gps.parquet", "002", data=GPS)
    likeliest = reasons.tables["candidates"].to_pandas().query("rank == 1")
    assert reasons.facts["scores from"] == "the fitted ranker"
    assert likeliest["answer lat"].tolist() == forecast.lat.tolist()
    assert likeliest.probability.tolist() == pytest.approx(list(forecast.probability_1), abs=1e-4)


def test_a_gps_forecast_is_scored_on_the_grid_of_its_manifest():
    scores = nextstop.evaluate(V1 / "forecasts/gps.parquet", GPS).as_dict()
    forecast = pd.read_parquet(V1 / "forecasts/gps.parquet")
    truth = forecast_table(read_prepared(Location.of(V1 / "prepared/gps"))).to_pandas()
    both = truth.merge(forecast, on=["uid", "datetime"])
    right = (both.lat_x == both.lat_y) & (both.lng_x == both.lng_y)
    assert (scores["rows"], scores["accuracy"]) == (len(both), pytest.approx(right.mean()))


def test_a_crowd_is_drawn_with_its_counts(tmp_path):
    nextstop.report(V1 / "crowds/gps.csv", tmp_path / "crowd.html")
    drawn = [sum(frame.values()) for frame in frames(payload(tmp_path / "crowd.html")["city"])]
    rows = pd.read_csv(V1 / "crowds/gps.csv")
    listed = rows.people.where(rows.kind == "cell").groupby(rows.datetime).sum()
    assert drawn == pytest.approx(listed.tolist(), abs=0.05)
