"""Each use of Ray's private names does what it should. The Jobs API's are tested on a cluster."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
import ray
from ray.exceptions import AuthenticationError

import nextstop
from nextstop.actors import interpreter
from nextstop.pipelines.runtime import compat
from nextstop.pipelines.runtime.loopback import loopback_environment
from nextstop.pipelines.runtime.signals import restoring_handlers


def test_no_other_file_uses_rays_private_names():
    private = re.compile(r"\bray(\.\w+)*\.(_\w|core\.gen|experimental|autoscaler\.v2|dashboard)")
    files = Path(nextstop.__file__).parent.rglob("*.py", recurse_symlinks=True)
    found = [f.name for f in files if private.search(f.read_text().replace("ray.__version__", ""))]
    assert found == ["compat.py"]


def test_the_machines_cpus_are_counted():
    assert 1 <= compat.machine_cpus() <= os.cpu_count()


def test_the_token_is_read_again_though_ray_was_imported_first(monkeypatch, tmp_path):
    with loopback_environment():
        compat.require_token()
        monkeypatch.delenv("RAY_AUTH_TOKEN")
        monkeypatch.setenv("HOME", str(tmp_path))
        with compat.loopback_settings_reloaded(), pytest.raises(AuthenticationError):
            compat.require_token()
        monkeypatch.undo()


def test_auto_is_the_address_in_rays_variable(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1234")
    assert compat.auto_address() == "127.0.0.1:1234"


def test_training_that_finds_no_room_is_told_from_other_failures(
    ray_cluster, tmp_path, monkeypatch
):
    from ray import train
    from ray.train.torch import TorchTrainer

    monkeypatch.setenv("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "0.1")
    failures = train.FailureConfig(controller_failure_limit=0)
    trainer = TorchTrainer(
        lambda: None,
        scaling_config=train.ScalingConfig(num_workers=3),
        run_config=train.RunConfig(storage_path=str(tmp_path), failure_config=failures),
    )
    with restoring_handlers(signal.SIGINT), pytest.raises(train.TrainingFailedError) as failure:
        trainer.fit()
    assert compat.lacked_resources(failure.value)
    assert not compat.lacked_resources(train.ControllerError(ValueError()))


def test_a_setup_hook_is_named_in_the_runtime_environment():
    found = compat.with_setup_hook({}, interpreter.announce)
    assert "nextstop.actors.interpreter.announce" in found["env_vars"].values()


def test_a_private_ray_is_on_loopback_and_here_and_has_no_autoscaler(ray_cluster):
    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    assert compat.has_node_here(ray.get_runtime_context().gcs_address, 30)
    assert compat.autoscaler_status() is None


def test_a_lost_worker_is_not_announced_on_standard_output(ray_cluster, capfd):
    assert ray._private.worker._worker_logs_enabled is False
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(max_retries=0)(lambda: os._exit(1)).remote())
    time.sleep(1)
    assert not capfd.readouterr().out
