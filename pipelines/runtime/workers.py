"""Run one job over shards of users, in this process or on a Ray Data actor pool."""

import logging
import math
import pickle
import warnings
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nextstop.arrays import Int64s
from nextstop.errors import NextstopError
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.runtime.progress import progress

SHARD_SECONDS = 2.0
"""Long enough to hide Ray's cost per task, and short enough to lose little to a crash."""
SHARD_ROWS = 500_000
MIN_SHARDS = 8
ACTOR_RESTARTS = 5
"""A shard that kills every actor, by exhausting memory say, must end the run at some point."""


def split(items: Int64s, seconds_each: float, rows_each: float = 1.0) -> list[Int64s]:
    """`items` in shards of about equal size, whatever the number of workers."""
    size = min(SHARD_SECONDS / seconds_each, SHARD_ROWS / max(rows_each, 1))
    count = max(math.ceil(len(items) / size), MIN_SHARDS)
    return np.array_split(items, max(min(count, len(items)), 1))


@dataclass(frozen=True)
class Workers:
    """The places where shards run."""

    count: int
    """Ray actors; 0 for this process."""
    gpu: bool = False

    def map[Result](
        self,
        job: Callable[[Int64s], Result],
        shards: Sequence[Int64s],
        description: str,
        keep: Callable[[int, Result], None],
        finished: Collection[int] = (),
    ) -> None:
        """Call `keep(number, job(shard))` for each shard not `finished`, as the results come in.

        `job` must pickle. It is put in the object store once, with all the arrays that it holds.
        """
        todo = [number for number in range(len(shards)) if number not in finished]
        if not todo:
            return
        total, done = sum(map(len, shards)), sum(len(shards[number]) for number in finished)
        run = self._on_ray if self.count else _in_process
        with progress(description, total, done) as advance, closing(run(job, shards, todo)) as ran:
            for number, result in ran:
                keep(number, result)
                advance(len(shards[number]))

    def collect[Result](
        self, job: Callable[[Int64s], Result], shards: Sequence[Int64s], description: str
    ) -> list[Result]:
        """Every shard's result, in the order of the shards."""
        results: dict[int, Result] = {}
        self.map(job, shards, description, results.__setitem__)
        return [results[number] for number in range(len(shards))]

    def _on_ray(
        self, job: Callable[[Int64s], Any], shards: Sequence[Int64s], todo: list[int]
    ) -> Generator[tuple[int, Any]]:
        import ray.data
        from ray.exceptions import OutOfMemoryError, RayActorError

        from nextstop.actors.pool import ShardActor

        # A list of shards, and not a table of records: Ray's blocks ignore user boundaries.
        numbers = ray.data.from_items([{"shard": n} for n in todo], override_num_blocks=len(todo))
        numbers.context.enable_progress_bars = numbers.context.print_on_execution_start = False
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        outcomes = numbers.map_batches(
            ShardActor,
            batch_size=1,
            batch_format="pyarrow",
            fn_constructor_args=([ray.put((job, shards))],),
            compute=ray.data.ActorPoolStrategy(size=min(self.count, len(todo))),
            num_cpus=1,
            num_gpus=int(self.gpu),
            max_restarts=ACTOR_RESTARTS,
            max_task_retries=ACTOR_RESTARTS,
        )
        batches: Iterable[Any] = outcomes.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        )
        try:
            for row in (row for batch in batches for row in batch.to_pylist()):
                if isinstance(outcome := pickle.loads(row["outcome"]), NextstopError):
                    raise outcome
                yield row["shard"], outcome
        except (RayActorError, OutOfMemoryError) as error:
            if getattr(error, "actor_init_failed", False):
                raise
            raise NextstopError(
                f"workers died {ACTOR_RESTARTS + 1} times over, most often for lack of memory. Run "
                "the command again with fewer --workers: with --out it goes on where it stopped."
            ) from error


@contextmanager
def workers_for(compute: Compute, seconds: float) -> Iterator[Workers]:
    """The workers for a job of about this many core-seconds. Starts Ray if they need it."""
    if not compute.uses_ray(seconds):
        yield Workers(0, compute.gpu)
        return
    with connect(compute), ExitStack() as stack:
        import ray.data  # noqa: F401 - it sets up the logger that is silenced below

        for handler in logging.getLogger("ray.data").handlers:
            if "console" in (handler.name or ""):
                stack.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL)
        yield Workers(placeable_workers(compute), compute.gpu)


def _in_process(
    job: Callable[[Int64s], Any], shards: Sequence[Int64s], todo: list[int]
) -> Generator[tuple[int, Any]]:
    # One thread, as in an actor: sums over several threads round differently.
    with threadpool_limits(1):
        for number in todo:
            yield number, job(shards[number])
