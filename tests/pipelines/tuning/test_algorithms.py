import csv
import json
import statistics

import numpy as np
import pytest
import yaml
from searches import played, search_of

from nextstop.data.io.storage import Location
from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.pipelines.tuning.algorithms import Pruner
from nextstop.pipelines.tuning.records import Search, Trial
from nextstop.pipelines.tuning.trial import epoch_result
from nextstop.pipelines.tuning.trial_log import TrialLog

PLANE = {"other_type_weight": {"low": 0, "high": 1}, "other_weekday_weight": {"low": 0, "high": 1}}
RATES = {"learning_rate": {"low": 1e-4, "high": 1e-2}}


def miss(settings):
    return float(
        np.hypot(settings["other_type_weight"] - 0.8, settings["other_weekday_weight"] - 0.2)
    )


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_later_trials_gather_round_the_optimum(higher_is_better):
    sign = -1 if higher_is_better else 1
    search = played(search_of("similarity", PLANE, higher_is_better), 40, lambda s: sign * miss(s))
    misses = [miss(trial.settings) for trial in search.trials]
    # A uniform draw misses by 0.55 on average.
    assert statistics.median(misses[20:]) < 0.25
    assert miss(search.best.settings) == min(misses) < 0.1


def test_the_search_leaves_a_region_where_trials_fail():
    def score(settings):
        return None if settings["other_type_weight"] > 0.4 else 0.0

    trials = played(search_of("similarity", PLANE), 40, score).trials
    assert len(trials) == 40
    assert sum(trial.status == "failed" for trial in trials[20:]) < 8  # 12 by chance


def test_trial_one_is_the_defaults_even_outside_the_space_and_wins_a_tie():
    space = {"neighbours": [1, 2], "reach_cells": {"low": 5, "high": 9}}
    search = played(search_of("similarity", space, components=3), 9, lambda _: 0.5)
    assert search.best is search.trials[0]
    assert search.best_settings == {
        "model": "similarity",
        "components": 3,
        "neighbours": 8,
        "reach_cells": 2,
    }


def test_no_trial_is_best_until_the_defaults_have_ended():
    second = Trial(number=2, status="finished", settings={}, scores={"score": 1.0})
    search = search_of("similarity", PLANE).with_trials([second])
    assert search.best_settings == {"model": "similarity"}
    assert TrialLog(search, None, trials=1).next_number == 1


def test_a_small_space_is_tried_once_each_and_a_clash_is_one_failed_trial():
    search = played(search_of("gru", {"width": [32, 48], "heads": [2, 3]}), 50, lambda _: 0.0)
    causes = {tuple(trial.settings.values()): trial.cause for trial in search.trials}
    assert len(search.trials) == 4
    assert causes == {
        (32, 2): None,
        (48, 2): None,
        (48, 3): None,
        (32, 3): "settings: heads=3 must divide width=32.",
    }


def test_a_search_in_which_everything_fails_gives_up_and_a_rerun_tries_the_defaults(tmp_path):
    folder, fresh = Location.of(tmp_path), search_of("similarity", PLANE)
    assert len(played(fresh, 50, lambda _: None, folder).trials) == 5
    again = played(fresh.resumed_from(folder), 8, miss, folder)
    assert [t.number for t in again.trials if t.status == "finished"] == [1, 6, 7, 8]


def test_a_resumed_search_equals_an_unbroken_one_and_another_seed_does_not(tmp_path):
    folder, fresh = Location.of(tmp_path), search_of("similarity")
    played(fresh, 9, miss, folder)
    scored = []
    resumed = played(fresh.resumed_from(folder), 14, lambda s: scored.append(s) or miss(s), folder)
    assert len(scored) == 5
    assert resumed == played(fresh, 14, miss) == Search.load(tmp_path)
    assert resumed.trials[1] != played(search_of("similarity", seed=1), 2, miss).trials[1]


def trained(search, number, errors):
    """The search with one more trial, which had these validation errors until it was pruned."""
    pruner = Pruner(search, registry.model_type("gru").settings_type)
    running = pruner.add("new", {"number": number})
    for epoch, error in enumerate(errors, 1):
        if pruner.on_trial_result(None, running, epoch_result(epoch, len(errors), error)) == "STOP":
            break
    trial = Trial(
        number=number, status="pruned", settings={"learning_rate": 0.01}, errors=errors[:epoch]
    )
    return search.with_trials([*search.trials, trial])


def test_pruning_keeps_the_better_half_at_each_cut_also_across_a_restart():
    curves = np.random.default_rng(0).random((24, 8)).tolist()
    expected, seen = [], {2: [], 4: []}
    for curve in curves:
        for epoch, earlier in seen.items():
            behind = bool(earlier) and curve[epoch - 1] > statistics.median(earlier)
            earlier.append(curve[epoch - 1])
            if behind:
                break
        expected.append(epoch if behind else 8)

    search = search_of("gru", RATES, epochs=8)
    for number, curve in enumerate(curves, 1):
        search = trained(search, number, curve)
    assert set(expected) == {2, 4, 8}
    assert search.table()["epochs_run"].to_pylist() == expected


def test_the_defaults_are_never_pruned():
    search = search_of("gru", RATES, epochs=4)
    for number, error in ((2, 0.1), (3, 0.9), (1, 5.0)):
        search = trained(search, number, [error] * 4)
    assert [len(trial.errors) for trial in search.trials] == [4, 4, 1]


def test_the_table_and_best_yaml_say_what_the_records_do(tmp_path):
    def score(settings):
        return None if settings["own_history"] is False else settings["weak_weight"]

    space = {"own_history": [True, False], "weak_weight": [0.001, 0.5]}
    played(search_of("similarity", space, anchor="last"), 5, score, Location.of(tmp_path))
    assert yaml.safe_load((tmp_path / "best.yaml").read_text()) == {
        "model": "similarity",
        "anchor": "last",
        "own_history": True,
        "weak_weight": 0.5,
    }
    rows = list(csv.DictReader((tmp_path / "trials.csv").read_text().splitlines()))
    assert [row["trial"] for row in rows] == list("12345")
    assert {(row["status"], row["score"], row["own_history"], row["cause"]) for row in rows} == {
        *(("finished", weight, "true", "") for weight in ("0.25", "0.001", "0.5")),
        ("failed", "", "false", "'=no score"),
    }


def test_a_folder_of_a_later_release_is_left_alone(tmp_path):
    folder, fresh = Location.of(tmp_path), search_of("markov")
    (tmp_path / "search.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade nextstop"):
        fresh.resumed_from(folder)
