"""What the connected cluster has room for, now and once its autoscaler has added nodes."""

import logging
import time
from collections.abc import Mapping
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.util import placement_group, remove_placement_group

from nextstop.errors import NextstopError
from nextstop.pipelines.runtime.compat import autoscaler_status

log = logging.getLogger("nextstop")

Needs = Mapping[str, float]
"""One worker's resources."""

ANSWER_SECONDS = 20.0
"""The autoscaler looks at the cluster every five seconds."""
GROWTH_MINUTES = 30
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


def grow_to(count: int, needs: Needs) -> None:
    """Wait for nodes. A placement group calls for them, and ends with this process."""
    log.info("Waiting for the cluster to grow to %d worker(s).", count)
    group = placement_group([dict(needs)] * count)
    deadline = time.monotonic() + 60 * GROWTH_MINUTES
    try:
        while (room := room_for(needs)) < count:
            if time.monotonic() > deadline:
                raise NextstopError(
                    f"after {GROWTH_MINUTES} minutes the cluster has room for {room} of {count} "
                    "workers. `ray status` on its head says why no more nodes start."
                )
            time.sleep(0.5)
    finally:
        remove_placement_group(group)
