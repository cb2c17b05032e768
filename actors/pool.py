"""One member of a Ray Data actor pool: it runs a shared job on the shards that it is handed."""

import pickle
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import ray

from nextstop.arrays import Int64s
from nextstop.errors import NextstopError


class ShardActor:
    def __init__(self, shared: list[ray.ObjectRef[Any]]) -> None:
        # Arrays come out of the object store as read-only views: one copy serves a whole node.
        self.job: Callable[[Int64s], object]
        self.job, self.shards = ray.get(shared[0])

    def __call__(self, batch: pa.Table) -> pa.Table:
        outcomes = [pickle.dumps(self._outcome(number)) for number in batch["shard"].to_pylist()]
        return batch.append_column("outcome", pa.array(outcomes, pa.large_binary()))

    def _outcome(self, number: int) -> object:
        try:
            return self.job(self.shards[number])
        except NextstopError as error:
            # Returned, so that the driver raises it as it is and not inside Ray's traceback.
            return error
