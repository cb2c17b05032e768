import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from lines import Points, line_plan, same_weights

from nextstop.data.io.storage import Location
from nextstop.errors import InputError, NextstopError
from nextstop.models.training import Observer, run_plan


class Interrupt(Observer):
    def __init__(self, after):
        self.after = after

    def advanced(self, epochs):
        if epochs > self.after:
            raise KeyboardInterrupt


class Listener(Observer):
    def __init__(self):
        self.epochs = []

    def finished_epoch(self, measures):
        self.epochs.append(measures)


def metrics(folder):
    with open(folder / "metrics.csv") as file:
        return list(csv.DictReader(file))


def test_the_loop_recovers_a_known_slope():
    weights = run_plan(line_plan(epochs=10))["line"]
    assert float(weights["line.2.weight"] @ weights["line.0.weight"]) == pytest.approx(3, abs=0.05)


def test_the_seed_decides_the_weights_and_the_callers_random_state_is_untouched():
    before = torch.get_rng_state()
    first, again, other = (run_plan(line_plan(seed=seed)) for seed in (1, 1, 2))
    assert same_weights(first, again)
    assert not torch.equal(first["line"]["line.0.weight"], other["line"]["line.0.weight"])
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("after", [0, 1, 3])
def test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(tmp_path, after):
    folder, listener = Location.of(tmp_path), Listener()
    with pytest.raises(KeyboardInterrupt):
        run_plan(line_plan(), folder=folder, observer=Interrupt(after))
    resumed = run_plan(line_plan(), folder=folder, observer=listener)
    assert same_weights(resumed, run_plan(line_plan()))
    assert [measures["epoch"] for measures in listener.epochs] == list(range(after + 1, 6))
    assert [row["epoch"] for row in metrics(tmp_path)] == list("12345")


def test_training_stops_early_and_returns_the_best_epoch(tmp_path):
    plan = line_plan(validation_slope=-3, epochs=20, patience=2, learning_rate=0.003)
    listener = Listener()
    weights = run_plan(plan, folder=Location.of(tmp_path), observer=listener)
    errors = [float(row["validation_error"]) for row in metrics(tmp_path)]
    assert errors == sorted(errors)
    assert [measures["validation_error"] for measures in listener.epochs] == [errors[0]] * 3
    kept = sorted(file.name for file in (tmp_path / "checkpoints").iterdir())
    assert kept == ["checkpoint.json", "line-epoch-1.safetensors", "line-epoch-3.safetensors"]
    best = safetensors.torch.load_file(tmp_path / "checkpoints" / kept[1])
    assert torch.equal(best["modules/line.0.weight"], weights["line"]["line.0.weight"])
    assert {"optimisers/line/0/exp_avg", "optimisers/critic/0/exp_avg"} <= best.keys()


def test_each_unit_stops_by_itself(tmp_path):
    settings = {"epochs": 6, "patience": 2, "learning_rate": 0.003}
    plan, (worsening,) = line_plan(**settings), line_plan(validation_slope=-3).units
    plan = replace(
        plan,
        units=[
            replace(worsening, name="worsening", learner=plan.units[0].learner),
            *plan.units,
        ],
    )
    run_plan(plan, folder=Location.of(tmp_path))
    assert [row["network"] for row in metrics(tmp_path)] == ["worsening"] * 3 + ["line"] * 6


def test_without_validation_examples_every_epoch_runs(tmp_path):
    plan = line_plan(patience=1)
    none = Points(np.zeros(9, np.int64), np.empty(0))
    plan = replace(plan, units=[replace(plan.units[0], validation=none)])
    run_plan(plan, folder=Location.of(tmp_path))
    assert len(metrics(tmp_path)) == 5


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    folder = Location.of(tmp_path)
    with pytest.raises(NextstopError, match=r"line loss became nan in epoch 3.*epoch 2 is kept"):
        run_plan(line_plan(spies={"nan_at": 25}), folder=folder)
    assert same_weights(run_plan(line_plan(), folder=folder), run_plan(line_plan()))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"users": 8}, "other data"),
        ({"validation_slope": 2.0}, "other data"),
        ({"seed": 1}, "seed=0, not 1"),
        ({"batch_size": 5}, "batch_size=36, not 5"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(tmp_path, change, cause):
    run_plan(line_plan(epochs=1), folder=Location.of(tmp_path))
    with pytest.raises(InputError, match=cause):
        run_plan(line_plan(epochs=1, **change), folder=Location.of(tmp_path))


def test_a_damaged_or_newer_checkpoint_is_refused(tmp_path):
    plan, folder = line_plan(epochs=1), Location.of(tmp_path)
    run_plan(plan, folder=folder)
    (tmp_path / "checkpoints/line-epoch-1.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="is damaged"):
        run_plan(plan, folder=folder)
    (tmp_path / "checkpoints/checkpoint.json").write_text(json.dumps({"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        run_plan(plan, folder=folder)


@given(users=st.integers(1, 30), ranks=st.integers(1, 6))
def test_shares_hold_every_example_once_and_are_balanced(users, ranks):
    plan = line_plan(users)
    shares = [plan.share(rank, ranks).units[0] for rank in range(ranks)]
    everything = plan.units[0].training
    assert sorted(np.concatenate([s.validation.x for s in shares])) == sorted(everything.x)
    sizes = [len(share.training.x) for share in shares]
    assert min(sizes) > 0
    if users >= ranks:
        assert sorted(np.concatenate([s.training.x for s in shares])) == sorted(everything.x)
        assert max(sizes) - min(sizes) <= everything.counts.max()
