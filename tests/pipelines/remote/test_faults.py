"""Runs that lose an actor, a node or their driver."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from commands import nextstop as run

from .machines import PATIENCE, until


class GatedRun:
    """A `predict` on two workers, whose shards wait at gates."""

    def __init__(self, command, gates, cwd):
        self.gates, self.handled = gates, set()
        gates.mkdir()
        self.driver = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("gated.py"), *map(str, command)],
            env=os.environ | {"GATES": str(gates)},
            cwd=cwd,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def next_shard(self):
        """The name of a shard that has come to its gate, and the process that holds it."""

        def arrived():
            assert self.driver.poll() is None, self.driver.stderr.read()
            return {file.name for file in self.gates.glob("*.*")} - self.handled

        self.handled.add(name := min(until(arrived)))
        shard, process = name.split(".")
        return shard, int(process)

    def open(self, gate):
        (self.gates / gate).touch()


@contextmanager
def gated(cluster, command, gates):
    started = GatedRun(command, gates, cwd=cluster.folder / "stale")
    with started.driver:
        try:
            yield started
        finally:
            started.driver.kill()


def test_no_row_is_lost_or_doubled_when_an_actor_a_node_and_the_driver_die(
    cluster, city_files, local_answer, tmp_path
):
    out = tmp_path / "out" / "out.csv"
    command = ["predict", city_files / "data.csv.gz", "--model", "bigram", "--out", out]
    on_cluster = [*command, "--address", cluster.address, "--workers", 2]

    def stored():
        return len(list(out.parent.rglob("*.arrow")))

    def let_through(running, count):
        """Open gates until that many more shards are stored."""
        for goal in range(stored() + 1, stored() + count + 1):
            running.open(running.next_shard()[0])
            until(lambda goal=goal: stored() >= goal)

    def kill_worker_node(running):
        """While both actors hold a shard. Returns the shard on the head."""
        held = [running.next_shard() for _ in range(2)]
        doomed = {process.pid for process in cluster.processes(cluster.worker)}
        (safe,) = (shard for shard, process in held if process not in doomed)
        cluster.kill(cluster.worker)
        return safe

    with gated(cluster, on_cluster, tmp_path / "first") as first:
        let_through(first, 1)
        os.kill(first.next_shard()[1], signal.SIGKILL)
        first.open(kill_worker_node(first))
        until(lambda: stored() == 2)
        refused = run(*command, "--seed", 7, "--workers", 0)
        assert (refused.status, "another run is writing" in refused.err) == (2, True)
    assert (stored(), out.exists()) == (2, False)

    cluster.add_worker()
    with gated(cluster, on_cluster, tmp_path / "second") as second:
        kill_worker_node(second)
        second.open("all")
        printed, err = second.driver.communicate(timeout=PATIENCE)
    assert (second.driver.returncode, "Resuming: 2 of 8" in err) == (0, True), err
    assert len({file.stem for file in second.gates.glob("*.*")}) == 6
    assert printed.startswith("Wrote "), "Ray's notices must not mix with results"
    assert out.read_bytes() == local_answer
    assert list(out.parent.glob(".*")) == []


def test_sigterm_ends_a_run_tidily_and_other_settings_do_not_reuse_its_shards(
    cluster, city_files, tmp_path
):
    command = ["predict", city_files / "data.csv.gz", "--model", "bigram", "--out"]
    out = tmp_path / "out" / "out.csv"
    on_cluster = [*command, out, "--address", cluster.address, "--workers", 1]
    with gated(cluster, on_cluster, tmp_path / "gates") as running:
        running.open(running.next_shard()[0])
        until(lambda: list(out.parent.rglob("*.arrow")))
        running.driver.terminate()
        _, err = running.driver.communicate(timeout=PATIENCE)
    assert (running.driver.returncode, err.splitlines()[1:]) == (128 + signal.SIGTERM, [])
    assert [file.name for file in out.parent.iterdir()] == [".out.csv.unfinished"]
    for path in (out, tmp_path / "fresh.csv"):
        assert "Resuming" not in run(*command, path, "--seed", 7, "--workers", 0).err
    assert out.read_bytes() == (tmp_path / "fresh.csv").read_bytes()
