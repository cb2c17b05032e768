"""What Ray Data's workers run: a shared job on the items whose numbers they are handed."""

import pickle
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ray

from nextstop.errors import NextstopError

SUMMARY_SECONDS = 600
"""How long a worker waits for a city's summary, should it have been lost with its node."""
IDLE_SECONDS = 5


class ShardActor:
    """It keeps the model, the city's summary and its latest partition from shard to shard.

    It is an actor only on a GPU. Elsewhere `run_shard` saves starting a process for it.
    """

    def __init__(self, shared: list[ray.ObjectRef[Any]]) -> None:
        # Arrays come out of the object store as read-only views: one copy serves a whole node.
        self.job, self.shards = ray.get(shared[0])
        if isinstance(self.job.prepared, ray.ObjectRef):
            summary = ray.get(self.job.prepared, timeout=SUMMARY_SECONDS)
            self.job = replace(self.job, prepared=summary)

    def __call__(self, batch: pa.Table) -> pa.Table:
        return _with_outcomes(batch, lambda number: self.job(number, self.shards[number]))


_latest: dict[str, ShardActor] = {}
_expiry = threading.Timer(0, _latest.clear)


def run_shard(batch: pa.Table, shared: list[ray.ObjectRef[Any]]) -> pa.Table:
    global _expiry
    _expiry.cancel()
    if (actor := _latest.get(key := shared[0].hex())) is None:
        _latest.clear()
        actor = _latest[key] = ShardActor(shared)
    try:
        return actor(batch)
    finally:
        # Nothing tells a task that its job is over, and the summary must not stay in memory.
        _expiry = threading.Timer(IDLE_SECONDS, _latest.clear)
        _expiry.daemon = True
        _expiry.start()


def run_stage(batch: pa.Table, shared: list[ray.ObjectRef[Any]]) -> pa.Table:
    stage, items = ray.get(shared[0])
    return _with_outcomes(batch, lambda number: stage(pickle.loads(items[number])))


def merge_results(merge: Callable[[list[Any]], Any], *results: Any) -> Any:
    return merge(list(results))


def apply(stage: Callable[[Any], Any], item: Any) -> Any:
    return stage(item)


def _with_outcomes(batch: pa.Table, run: Callable[[int], object]) -> pa.Table:
    outcomes = []
    for number in batch["number"].to_pylist():
        try:
            outcome = run(number)
        except NextstopError as error:
            # Returned, so that the driver raises it as it is and not inside Ray's traceback.
            outcome = error
        outcomes.append(pickle.dumps(outcome))
    return batch.append_column("outcome", pa.array(outcomes, pa.large_binary()))
