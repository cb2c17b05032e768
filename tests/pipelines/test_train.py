import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import lines
import numpy as np
import pytest
import torch
from lines import line_plan, same_weights

import nextstop
from nextstop.cli.app import main
from nextstop.data.io.storage import Location
from nextstop.errors import InputError, NextstopError
from nextstop.models import registry
from nextstop.models.training import Observer

QUICK = {"epochs": 2, "epoch_examples": 2000}


@pytest.fixture
def data(city_files):
    return str(city_files / "data.csv.gz")


@pytest.fixture
def train_on_ray(ray_cluster):
    from ray import cloudpickle

    from nextstop.pipelines.training.ray_train import train_on_ray

    cloudpickle.register_pickle_by_value(lines)  # Workers cannot import the tests.
    yield train_on_ray
    cloudpickle.unregister_pickle_by_value(lines)


@pytest.mark.parametrize(("name", "settings"), [("bigram", {"top_p": 0.5}), ("adversarial", QUICK)])
@pytest.mark.slow
def test_a_trained_folder_predicts_as_the_model_does_by_name(data, tmp_path, name, settings):
    flags = [f"--set={key}={value}" for key, value in settings.items()]
    with pytest.raises(SystemExit, match="0"):
        main(["train", name, data, "--out", str(tmp_path), "--workers", "0", "--seed", "3", *flags])
    by_name = nextstop.predict(data, model=name, settings=settings, seed=3, workers=0)
    assert nextstop.predict(data, model=tmp_path, workers=0).equals(by_name)


def test_a_destination_model_is_trained_on_trips(data, tmp_path):
    nextstop.train("frequent", data, tmp_path, gap_minutes=90)
    assert registry.load(tmp_path).layout.gap_minutes == 90


def test_another_runs_checkpoints_are_refused_until_restart(data, tmp_path):
    first = nextstop.train("adversarial", data, tmp_path, settings=QUICK, workers=0)
    (tmp_path / "checkpoints" / "notes.txt").write_text("mine")
    other = QUICK | {"epochs": 1}
    with pytest.raises(InputError, match=r"epochs=2, not 1.*--restart"):
        nextstop.train("adversarial", data, tmp_path, settings=other, workers=0)
    assert registry.load(tmp_path).fingerprint() == first.fingerprint()
    nextstop.train("adversarial", data, tmp_path, settings=other, workers=0, restart=True)
    assert registry.load(tmp_path).settings.epochs == 1
    kept = sorted(file.name for file in (tmp_path / "checkpoints").iterdir())
    assert kept == ["all-users-epoch-1.safetensors", "checkpoint.json", "notes.txt"]


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("adversarail", {}, "Did you mean adversarial"),
        ("adversarial", {"settings": {"widow": 8}}, "Did you mean window"),
        ("user-mode", {"gpu": True}, "runs on CPUs"),
        ("user-mode", {"gap_minutes": 5}, "--gap-minutes is for trips"),
    ],
)
def test_mistakes_are_named_before_data_is_read(tmp_path, model, options, cause):
    with pytest.raises(InputError, match=cause):
        nextstop.train(model, tmp_path / "absent.csv", tmp_path / "model", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_killed_command_resumes_to_the_weights_of_an_unbroken_run(data, tmp_path):
    settings = QUICK | {"epochs": 12, "patience": 12}
    command = [Path(sys.executable).with_name("nextstop"), "train", "adversarial", data]
    command += ["--out", tmp_path, "--workers=0", *(f"--set={k}={v}" for k, v in settings.items())]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(command, env=os.environ | threads) as run:
        while run.poll() is None and not (tmp_path / "checkpoints/checkpoint.json").exists():
            time.sleep(0.005)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    assert not (tmp_path / "model.json").exists()
    resumed = nextstop.train("adversarial", data, tmp_path, settings=settings, workers=0)
    unbroken = nextstop.train("adversarial", data, settings=settings, workers=0)
    assert resumed.weights() == unbroken.weights()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"workers": 3}, "cannot place 3 worker.*2 CPUs"), ({"workers": 2, "gpu": True}, "GPUs")],
)
def test_a_plan_that_cannot_be_placed_fails_before_data_is_read(ray_cluster, options, cause):
    if options.get("gpu") and torch.cuda.device_count() > 1:
        pytest.skip("this machine can place it")
    with pytest.raises(InputError, match=cause):
        nextstop.train("adversarial", "absent.csv", **options)


def test_two_workers_train_the_generator_and_the_discriminator(ray_cluster, data, tmp_path):
    nextstop.train("adversarial", data, tmp_path, settings=QUICK, workers=2)
    record = json.loads((tmp_path / "checkpoints/checkpoint.json").read_text())
    first, second = record["lessons"]["all-users"]["epochs"]
    assert second["generator_loss"] < first["generator_loss"]
    assert second["discriminator_loss"] < first["discriminator_loss"]
    assert nextstop.predict(data, model=tmp_path, workers=0).num_rows > 0


@pytest.mark.cluster
def test_ranks_stay_identical_and_a_killed_worker_costs_nothing(train_on_ray, tmp_path):
    class Listener(Observer):
        epochs = []

        def finished_epoch(self, measures):
            self.epochs.append(measures["epoch"])

    unbroken = train_on_ray(line_plan(spies={"folder": str(tmp_path)}), 2, observer=Listener())
    first, second = (dict(np.load(tmp_path / f"rank-{rank}.npz")) for rank in range(2))
    assert not set(first.pop("seen")) & set(second.pop("seen"))
    np.testing.assert_equal(first, second)
    assert Listener.epochs == [1, 2, 3, 4, 5]

    plan = line_plan(spies={"kill_at": 25, "folder": str(tmp_path)})
    resumed = train_on_ray(plan, 2, folder=Location.of(tmp_path / "model"))
    assert (tmp_path / "killed").exists()
    assert np.load(tmp_path / "rank-0.npz")["steps"] == 30
    assert same_weights(resumed, unbroken)


def test_a_nan_on_workers_ends_the_run_with_its_message(train_on_ray, tmp_path):
    with pytest.raises(NextstopError, match=r"^line: the line loss became nan in epoch 2"):
        train_on_ray(line_plan(spies={"nan_at": 15}), 1, folder=Location.of(tmp_path))
    assert (tmp_path / "checkpoints/line-epoch-1.safetensors").exists()
