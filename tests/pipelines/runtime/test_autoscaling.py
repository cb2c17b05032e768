"""Waiting for CPUs that are held. The tests on separate hosts do it through the commands."""

import pytest
from ray.util import placement_group, placement_group_table, remove_placement_group

import nextstop
from nextstop.pipelines.runtime import autoscaling
from nextstop.pipelines.runtime.cluster import Compute, placeable_workers


@pytest.mark.cluster
def test_training_needs_every_cpu_and_other_work_starts_with_one(
    ray_cluster, city_files, monkeypatch
):
    other = placement_group([{"CPU": 1}])
    try:
        assert other.wait(120)
        assert placeable_workers(Compute(2)) == 2
        monkeypatch.setenv("NEXTSTOP_WAIT_MINUTES", "0")
        with pytest.raises(nextstop.NextstopError, match=r"2 worker.*other jobs hold 1 of 2 CPUs"):
            nextstop.train("adversarial", city_files / "data.csv.gz", workers=2)
        assert "PENDING" not in {group["state"] for group in placement_group_table().values()}
    finally:
        remove_placement_group(other)


@pytest.mark.parametrize("given", ["soon", "-1", "nan", "inf"])
def test_a_wait_that_is_not_a_number_of_minutes_is_refused(given, monkeypatch):
    monkeypatch.setenv("NEXTSTOP_WAIT_MINUTES", given)
    with pytest.raises(nextstop.InputError, match=f"NEXTSTOP_WAIT_MINUTES is '{given}'"):
        autoscaling.wait_minutes()
