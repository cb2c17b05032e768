"""Plans that a cluster could hold, now or once it has grown, and plans that it never could."""

import re
import sys

import pytest
from commands import PROGRAM
from commands import nextstop as run

from .machines import UNSHARE, apart, works


def test_a_plan_is_refused_before_the_data_is_read(cluster, tmp_path):
    (tmp_path / "empty.csv").touch()
    command = ["predict", tmp_path / "empty.csv", "--out", tmp_path / "out.csv", "--workers", 4000]
    for outcome in (run(*command), run("submit", "--address", cluster.url, "--", *command)):
        assert (outcome.status, "cannot place 4000 worker(s)" in outcome.err) == (2, True)


def test_a_machine_that_is_not_a_node_is_told_to_submit(cluster, tmp_path):
    if not works(elsewhere := [*UNSHARE, "--pid", "--fork", "--mount-proc"]):
        pytest.skip("needs the right to make namespaces")
    command = ["backtest", tmp_path / "unread.csv", "--address", cluster.address]
    outcome = apart(*command, program=[*elsewhere, *PROGRAM])
    assert (outcome.status, "this machine is not a node" in outcome.err) == (2, True)


def test_a_lone_head_does_not_take_an_output_on_its_own_disk(
    cluster, city_files, tmp_path, monkeypatch
):
    cluster.kill(cluster.worker)
    monkeypatch.chdir(tmp_path)
    command = ["predict", city_files / "data.csv.gz", "--out", "/proc/self/cwd/out.csv"]
    outcome = run("submit", "--address", cluster.url, "--", *command)
    assert (outcome.status, "only the head node would see" in outcome.err) == (2, True), outcome.err
    assert list(tmp_path.iterdir()) == []


def test_a_cluster_grows_for_a_plan_that_its_autoscaler_could_hold_and_no_other(cluster):
    script = """
import sys, ray
from nextstop import InputError
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.cluster import connect
from nextstop.pipelines.runtime.cluster import placeable_workers

with connect(Compute(address=sys.argv[1])):
    for plan in (Compute(4), Compute(2, gpu=True), Compute(10**9), Compute(), Compute(gpu=True)):
        try:
            print(placeable_workers(plan), ray.cluster_resources().get("GPU", 0))
        except InputError as error:
            print(error)
"""
    cluster.allow_gpu_nodes(1)
    try:
        outcome = apart(cluster.address, program=[sys.executable, "-c", script])
    finally:
        cluster.allow_gpu_nodes(0)
    *refused, all_cpus, grown = outcome.out.splitlines() or [outcome.err]
    assert [re.match(r"cannot place (\d+) ", line)[1] for line in refused] == [
        "4",
        "2",
        "1" + 9 * "0",
    ]
    assert (all_cpus, grown) == ("2 0", "1 1.0")
