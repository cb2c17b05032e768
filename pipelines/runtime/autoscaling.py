"""What the connected cluster has room for, and waiting for new nodes or for other jobs to end."""

import logging
import math
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.util import placement_group, remove_placement_group

from nextstop.errors import InputError, NextstopError
from nextstop.pipelines.runtime.compat import autoscaler_status

log = logging.getLogger("nextstop")

Needs = Mapping[str, float]
"""One worker's resources."""

ANSWER_SECONDS = 20.0
"""The autoscaler looks at the cluster every five seconds."""
WAIT_VARIABLE = "NEXTSTOP_WAIT_MINUTES"
WAIT_MINUTES = 30.0
SILENT_SECONDS = 3.0
"""A shorter wait is usual: the workers of this run's previous step may still be ending."""
MAX_WORKERS = 100_000


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def room_for(needs: Needs) -> int:
    """How many such workers the live nodes could hold if they were idle."""
    nodes = [node["Resources"] for node in live_nodes()]
    return sum(int(min(node.get(kind, 0) / needs[kind] for kind in needs)) for node in nodes)


def could_grow_to(count: int, needs: Needs) -> bool:
    """The autoscaler's own answer: only it knows the node types and their limits."""
    if count > MAX_WORKERS or not autoscaler_status():
        return False
    asked, deadline = None, time.monotonic() + ANSWER_SECONDS
    try:
        request_resources(bundles=[dict(needs)] * count)
        while time.monotonic() < deadline and (status := autoscaler_status()):
            # A cluster has one standing request, which Ray Data overwrites every 20 s.
            if status.requested != [count]:
                request_resources(bundles=[dict(needs)] * count)
                asked = None
            elif asked is None:
                asked = status.version
            elif status.judged_version > asked:
                return status.is_feasible
            time.sleep(0.2)
        log.warning("No autoscaler answered within %.0f s.", ANSWER_SECONDS)
        return False
    finally:
        # The request outlives this process, and would keep paid nodes running.
        request_resources()


def wait_minutes() -> float:
    """How long a run waits for workers before it gives up."""
    given = os.environ.get(WAIT_VARIABLE) or WAIT_MINUTES
    with suppress(ValueError):
        if 0 <= (minutes := float(given)) < math.inf:
            return minutes
    raise InputError(f"{WAIT_VARIABLE} is {given!r}. Give a number of minutes, 0 or more.")


def wait_for_workers(count: int, needs: Needs, *, free: bool = True) -> None:
    """Wait until `count` workers could start. Without `free`, other jobs may still hold the nodes.

    A placement group calls for the resources: the autoscaler sees it, and it ends with this job.
    """
    minutes, started, said = wait_minutes(), time.monotonic(), False
    group = placement_group([dict(needs)] * count)
    try:
        while not group.wait(1) and (free or room_for(needs) < count):
            if (waited := time.monotonic() - started) < SILENT_SECONDS:
                continue
            if waited > 60 * minutes:
                raise NextstopError(
                    f"gave up waiting for {count} worker(s) after {minutes:g} minute(s): "
                    f"{_shortage(count, needs)}. See `ray status` on the head, or raise "
                    f"{WAIT_VARIABLE}."
                )
            if not said:
                cause, said = _shortage(count, needs), True
                log.warning(
                    "Waiting up to %g minute(s) for %d worker(s): %s.", minutes, count, cause
                )
    finally:
        remove_placement_group(group)


def _shortage(count: int, needs: Needs) -> str:
    if (room := room_for(needs)) < count:
        return f"the cluster's nodes have room for {room}"
    total, free = ray.cluster_resources(), ray.available_resources()
    held = (f"{total[kind] - free.get(kind, 0):g} of {total[kind]:g} {kind}s" for kind in needs)
    return f"other jobs hold {' and '.join(held)}"
