"""Answer a query shard by shard, in this process or on a Ray Data actor pool."""

import logging
import math
import pickle
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from nextstop.actors.query import Query, ShardJob
from nextstop.arrays import Int64s
from nextstop.errors import NextstopError
from nextstop.models.base import Model
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.runtime.progress import progress

log = logging.getLogger("nextstop")

SHARD_SECONDS = 2.0
"""Long enough to hide Ray's cost per task, and short enough to lose little to a crash."""
SHARD_ROWS = 500_000
MIN_SHARDS = 8
ACTOR_RESTARTS = 5
"""A shard that kills every actor, by exhausting memory say, must end the run at some point."""


def shards_of(model: Model[Any], query: Query[Any]) -> list[Int64s]:
    """The query's items in shards of about equal size, whatever the number of workers."""
    size = min(
        SHARD_SECONDS / query.seconds_per_item(model), SHARD_ROWS / max(query.rows_per_item, 1)
    )
    count = max(math.ceil(len(query.items) / size), MIN_SHARDS)
    return np.array_split(query.items, max(min(count, len(query.items)), 1))


@dataclass(frozen=True)
class Workers:
    """The places where shards run."""

    count: int
    """Ray actors; 0 for this process."""
    gpu: bool = False

    def run[Result](
        self,
        model: Model[Any],
        query: Query[Result],
        keep: Callable[[int, tuple[Result, Counter[str]]], None],
        finished: Collection[int] = (),
    ) -> None:
        """Answer each shard that is not `finished`, and call `keep` as the results come in.

        `keep` gets the shard's number, and its result with its counts of notable cases.
        """
        shards = shards_of(model, query)
        todo = [number for number in range(len(shards)) if number not in finished]
        if finished:
            log.info("Resuming: %d of %d shards are finished.", len(finished), len(shards))
        if not todo:
            return
        job = ShardJob(query, model, query.prepare(model), self.gpu and model.runs_on_gpu)
        results = (self._on_ray if self.count else _in_process)(job, shards, todo)
        title, done = f"{query.activity} with {model.name}", sum(len(shards[n]) for n in finished)
        with progress(title, len(query.items), done) as advance, closing(results):
            for number, result in results:
                keep(number, result)
                advance(len(shards[number]))

    def collect[Result](
        self, model: Model[Any], query: Query[Result], tally: Counter[str]
    ) -> list[Result]:
        """Every shard's result, in order. Their counts of notable cases are added to `tally`."""
        results: dict[int, tuple[Result, Counter[str]]] = {}
        self.run(model, query, results.__setitem__)
        for number in range(len(results)):
            tally.update(results[number][1])
        return [results[number][0] for number in range(len(results))]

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
def workers_for(
    compute: Compute, models: Iterable[Model[Any]], queries: Sequence[Query[Any]]
) -> Iterator[Workers]:
    """The workers on which each model answers each query. Starts Ray if they need it."""
    seconds = sum(len(q.items) * q.seconds_per_item(model) for model in models for q in queries)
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
