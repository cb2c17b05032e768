"""`tune` on data, in this process."""

import json
import pickle
import subprocess
import time
from datetime import timedelta

import journeys
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import yaml
from commands import PROGRAM
from commands import nextstop as command
from pyarrow import csv
from searches import SMALL_NETWORK, outcomes

import nextstop
from nextstop.errors import InputError, NextstopError
from nextstop.models import registry
from nextstop.pipelines.tuning import runners
from nextstop.pipelines.tuning.records import Search
from nextstop.pipelines.tuning.runners import search_in_process


@pytest.fixture(scope="module")
def data(city_files):
    return city_files / "data.csv.gz"


@pytest.fixture(scope="module")
def table(data):
    return csv.read_csv(data)


def tune(model, data, out=None, **options):
    return nextstop.tune(model, data, out, workers=0, **options)


def backtest_means(data, settings, **options):
    comparison = nextstop.backtest(
        data, models=[settings["model"]], settings=settings, workers=0, **options
    )
    return {name: m.mean for name, m in comparison.measures[settings["model"]].items()}


@pytest.mark.parametrize(
    ("protocol", "metric", "choose"),
    [("masked", None, max), ("forecast", "error_km", min), ("next-step", "dtw", min)],
)
def test_scores_are_those_of_a_backtest_on_the_data_without_its_last_days(
    table, protocol, metric, choose
):
    model = "bigram" if protocol == "next-step" else "similarity"
    search = tune(model, table, trials=4, days=6, protocol=protocol, metric=metric)
    earlier = table.filter(pc.field("d") <= 24)
    assert search.metric == (metric or "geobleu")
    assert search.best is choose(search.trials, key=lambda trial: trial.scores[search.metric])
    for trial, settings in (search.defaults, {"model": model}), (search.best, search.best_settings):
        expected = backtest_means(earlier, settings, days=6, protocol=protocol)
        assert trial.scores.items() <= expected.items()


def test_no_trial_sees_the_days_that_backtest_scores_unless_asked(table):
    x, day = table["x"].to_numpy(), table["d"].to_numpy()
    moved = np.where(
        (day > 30 - 7) & (x != 999), np.random.default_rng(0).integers(1, 200, len(x)), x
    )
    scrambled = table.set_column(table.column_names.index("x"), "x", pa.array(moved))
    first, second = (tune("similarity", given, trials=3) for given in (table, scrambled))
    assert outcomes(first) == outcomes(second)
    all_days = tune("similarity", table, trials=1, hold_back=False).defaults.scores
    assert all_days.items() <= backtest_means(table, {"model": "similarity"}).items()
    assert all_days != first.defaults.scores


def test_no_trial_sees_the_trips_that_backtest_scores_unless_asked():
    town = journeys.town()
    # Each user has 38 trips after the first day, and the last 8 are the test.
    lat = pc.if_else(pc.greater(town["trip"], 32), pc.add(town["lat"], 0.05), town["lat"])
    moved = town.set_column(town.column_names.index("lat"), "lat", lat)
    first, second = (tune("markov", given, trials=3, metric="error_km") for given in (town, moved))
    assert outcomes(first) == outcomes(second)
    cut = {"prefix_share": 0.3, "missing_rate": 0.25}
    search = tune("random-forest", town, trials=2, hold_back=False, **cut)
    assert search.metric == "hit@1"
    assert search.best.scores == pytest.approx(backtest_means(town, search.best_settings, **cut))


@pytest.mark.parametrize("model", registry.MODELS)
@pytest.mark.slow
def test_every_model_can_be_tuned_on_read_only_data_as_rays_store_gives_it(
    model, table, monkeypatch
):
    def search_read_only(log, objective):
        buffers = []
        pickled = pickle.dumps(objective, protocol=5, buffer_callback=buffers.append)
        search_in_process(log, pickle.loads(pickled, buffers=[bytes(b.raw()) for b in buffers]))

    monkeypatch.setattr(runners, "search_in_process", search_read_only)
    if not (fields := registry.model_type(model).settings_type.model_fields):
        return
    quick = {"epochs": 1, "epoch_examples": 256, "training_rows": 2000, "training_prefixes": 300}
    settings = {name: value for name, value in quick.items() if name in fields}
    data = table if model in registry.FORECASTERS else journeys.town()
    search = tune(model, data, trials=2, users=5, settings=settings)
    assert [(trial.status, trial.cause) for trial in search.trials] == [("finished", None)] * 2


def test_a_network_that_diverges_is_one_failed_trial_and_one_that_lags_is_pruned():
    space = {"learning_rate": [1e-7, 1e30]}
    search = tune("gru", journeys.town(), space=space, settings=SMALL_NETWORK)
    lagging, diverging = sorted(search.trials[1:], key=lambda t: t.settings["learning_rate"])
    assert (search.best.number, len(search.best.errors)) == (1, 4)
    assert (lagging.status, len(lagging.errors), lagging.scores) == ("pruned", 1, {})
    assert diverging.status == "failed"
    assert "Try a lower learning_rate" in diverging.cause


def test_a_search_with_no_finished_trial_fails_with_the_cause(table, monkeypatch, tmp_path):
    monkeypatch.setattr(registry.model_type("similarity"), "fit", lambda *_: 1 / 0)
    with pytest.raises(NextstopError, match=r"every trial failed.*ZeroDivisionError"):
        tune("similarity", table, tmp_path)
    assert {trial.status for trial in Search.load(tmp_path).trials} == {"failed"}


def test_the_command_writes_a_best_yaml_that_config_takes(data, tmp_path):
    (tmp_path / "space.yaml").write_text("components: {low: 1, high: 4}\ngenerate: [likeliest]")
    flags = "--space", tmp_path / "space.yaml", "--set", "generate=sample", "--set", "neighbours=2"
    out = tmp_path / "search"
    ran = command("tune", "similarity", data, "--out", out, "--trials", 3, "--workers", 0, *flags)
    assert ran.status == 0
    assert "3 trials: 3 finished, 0 pruned, 0 failed." in ran.out
    best = yaml.safe_load((out / "best.yaml").read_text())
    assert best | {"components": 0} == {
        "model": "similarity",
        "generate": "likeliest",
        "neighbours": 2,
        "components": 0,
    }
    ran = command("backtest", data, *ran.out.partition("with: backtest")[2].split(), "--json")
    before, after = (model["geobleu"]["value"] for model in json.loads(ran.out)["models"].values())
    assert before < after == backtest_means(data, best)["geobleu"]
    predicted = tmp_path / "predicted.csv"
    ran = command("predict", data, "--config", out / "best.yaml", "--out", predicted)
    assert ran.status == 0
    assert csv.read_csv(predicted).to_pydict() == nextstop.predict(data, settings=best).to_pydict()


@pytest.mark.slow
def test_a_killed_search_goes_on_without_redoing_a_trial(data, tmp_path):
    arguments = ["tune", "similarity", data, "--out", tmp_path, "--workers", "0", "--trials", "999"]
    with subprocess.Popen([*PROGRAM, *arguments], stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("Trial 3 ") for line in process.stderr)
        with pytest.raises(InputError, match="another run is writing"):
            tune("similarity", data, tmp_path)
        process.kill()
    before = Search.load(tmp_path).trials
    resumed = tune("similarity", data, tmp_path, trials=len(before) + 2)
    assert resumed.trials[:-2] == before
    assert outcomes(resumed) == outcomes(tune("similarity", data, trials=len(before) + 2))
    assert sorted(f.name for f in tmp_path.iterdir() if f.name[0] != ".") == [
        "best.yaml",
        "search.json",
        "trials.csv",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "bigram"}, "model=similarity, not bigram"),
        ({"metric": "dtw"}, "metric=geobleu, not dtw"),
        ({"seed": 1}, "seed=0, not 1"),
        ({"settings": {"anchor": "last"}}, "anchor=home, not last"),
        ({"space": {"neighbours": [1, 2]}}, "another space for"),
        ({"hold_back": False}, "hold_back=True, not False"),
        ({"data": lambda table: table.slice(1)}, r"other data\."),
    ],
)
def test_a_folder_of_another_search_is_refused_and_kept(table, tmp_path, change, message):
    first = tune("similarity", table, tmp_path, trials=1)
    data = change.get("data", lambda same: same)(table)
    with pytest.raises(InputError, match=message):
        tune(**{"model": "similarity", "out": tmp_path, "trials": 2, **change, "data": data})
    assert Search.load(tmp_path) == first


@pytest.mark.slow
def test_a_time_budget_ends_an_endless_search_or_an_endless_trial(table, tmp_path, caplog):
    started = time.monotonic()
    tune("similarity", table, time_budget="0m 0.5s")
    assert time.monotonic() - started >= 0.5
    endless = SMALL_NETWORK | {"epochs": 10**6, "patience": 10**6}
    search = tune(
        "gru", journeys.town(), tmp_path, settings=endless, time_budget=timedelta(seconds=1)
    )
    assert not search.trials
    assert yaml.safe_load((tmp_path / "best.yaml").read_text()) == {"model": "gru", **endless}
    assert "Time ran out before the defaults were scored" in caplog.text


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("similarty", {}, "Did you mean similarity"),
        ("last-cell", {}, "last-cell has no settings to tune"),
        ("similarity", {"trials": 0}, "--trials is 0"),
        ("similarity", {"time_budget": "30"}, "such as 90s, 30m"),
        ("similarity", {"time_budget": "-5m"}, "such as 90s, 30m"),
        ("similarity", {"metric": "hit@1"}, "unknown metric 'hit@1'"),
        ("similarity", {"prefix_share": 0.5}, "--prefix-share is for destinations"),
        ("similarity", {"protocol": "next-step"}, "has no next-step protocol"),
        ("similarity", {"gpu": True}, "--gpu is for the networks"),
        ("similarity", {"days": 15}, "too few days to hold back 15.*--no-hold-back"),
        ("markov", {"days": 3}, "--days is for forecasts"),
        ("markov", {"settings": {"model": "route"}}, "the settings are for route"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(data, tmp_path, model, options, message):
    with pytest.raises(InputError, match=message):
        nextstop.tune(model, data, tmp_path, **options)
    assert not list(tmp_path.iterdir())
