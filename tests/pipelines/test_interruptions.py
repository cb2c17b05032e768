"""Whatever process is killed, and in whichever stage, no row is lost or doubled."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from partitioned import in_partitions
from people import loggers
from pyarrow import parquet

import nextstop
from nextstop.actors.query import ShardJob
from nextstop.pipelines.runtime.workers import Workers

ASKED = {"model": "similarity", "days": 2}
KILLED_AT_WRITE = """
import os, signal, sys
from partitioned import in_partitions
import nextstop
from nextstop.data.io.storage import Location

def replace(file, *more, plain=Location.replace):
    if file.name.startswith(sys.argv[1]):
        os.kill(os.getpid(), signal.SIGKILL)
    return plain(file, *more)

Location.replace = replace
with in_partitions():
    nextstop.predict("gps.csv", "out/", model="similarity", days=2, workers=0)
"""


@pytest.fixture
def gps(tmp_path):
    loggers(12, 10).sample(frac=1, random_state=0).to_csv(tmp_path / "gps.csv", index=False)
    return tmp_path / "gps.csv"


def rows_in(folder):
    return parquet.read_table(folder).to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("file", ["run-2", "records-1", "000003", "_SUCCESS", "out.manifest"])
def test_a_killed_driver_is_run_again(gps, file, tmp_path):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_WRITE, file], cwd=tmp_path, env=env)
    assert killed.returncode == -signal.SIGKILL
    with in_partitions():
        nextstop.predict(gps, f"{tmp_path}/out/", workers=0, **ASKED)
    assert rows_in(tmp_path / "out") == nextstop.predict(gps, workers=0, **ASKED).to_pylist()
    assert {path.name for path in tmp_path.iterdir()} == {"gps.csv", "out", "out.manifest.json"}


@pytest.mark.cluster
def test_a_worker_dies_in_every_stage_after_doing_its_work(gps, tmp_path, ray_cluster, monkeypatch):
    def dying_once(method):
        def run(workers, stage, items, last):
            marker = tmp_path / f"died-{len(list(tmp_path.glob('died-*')))}"

            def stage_then_die(item):
                result = stage(item)
                if not marker.exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

            return method(workers, stage_then_die, items, last)

        return run

    expected = nextstop.predict(gps, workers=0, **ASKED).to_pylist()
    for name in ("map", "reduce"):
        monkeypatch.setattr(Workers, name, dying_once(getattr(Workers, name)))
    with in_partitions():
        nextstop.predict(gps, f"{tmp_path}/out/", workers=1, times_in="local", **ASKED)
    assert len(list(tmp_path.glob("died-*"))) >= 7
    assert rows_in(tmp_path / "out") == expected


def test_a_crowd_goes_on_from_its_finished_shards(gps, tmp_path, monkeypatch):
    answer, calls = ShardJob.__call__, []

    def failing_once(job, number, users):
        calls.append(number)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return answer(job, number, users)

    nextstop.crowd(gps, tmp_path / "unbroken.csv", min_count=1, **ASKED)
    monkeypatch.setattr(ShardJob, "__call__", failing_once)
    with pytest.raises(KeyboardInterrupt):
        nextstop.crowd(gps, tmp_path / "crowd.csv", min_count=1, **ASKED)
    nextstop.crowd(gps, tmp_path / "crowd.csv", min_count=1, **ASKED)
    assert calls == [0, 1, 2, 3, 3, 4, 5, 6, 7]
    assert (tmp_path / "crowd.csv").read_bytes() == (tmp_path / "unbroken.csv").read_bytes()
