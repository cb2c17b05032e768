"""What Ray Data's workers run: a shared job on the items whose numbers they are handed."""

import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ray

from nextstop.errors import NextstopError

SUMMARY_SECONDS = 600
"""How long an actor waits for a city's summary, should it have been lost with its node."""


class ShardActor:
    """It keeps the model, the city's summary and its latest partition from shard to shard."""

    def __init__(self, shared: list[ray.ObjectRef[Any]]) -> None:
        # Arrays come out of the object store as read-only views: one copy serves a whole node.
        self.job, self.shards = ray.get(shared[0])
        if isinstance(self.job.prepared, ray.ObjectRef):
            summary = ray.get(self.job.prepared, timeout=SUMMARY_SECONDS)
            self.job = replace(self.job, prepared=summary)

    def __call__(self, batch: pa.Table) -> pa.Table:
        return _with_outcomes(batch, lambda number: self.job(number, self.shards[number]))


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
