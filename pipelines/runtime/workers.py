"""Run stages over partitions, and answer queries shard by shard, here or through Ray Data."""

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
from nextstop.data.partitions.stages import Stages
from nextstop.errors import NextstopError
from nextstop.models.base import Model
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.runtime.progress import progress

log = logging.getLogger("nextstop")

SHARD_SECONDS = 2.0
"""Long enough to hide Ray's cost per task, and short enough to lose little to a crash."""
SHARD_ROWS = 500_000
MIN_SHARDS = 8
RESTARTS = 5
"""A shard that kills every worker, by exhausting memory say, must end the run at some point."""


def shards_of(model: Model[Any], query: Query[Any]) -> list[Int64s]:
    """The query's items in shards of about equal size, whatever the number of workers."""
    size = min(
        SHARD_SECONDS / query.seconds_per_item(model), SHARD_ROWS / max(query.rows_per_item, 1)
    )
    count = max(math.ceil(len(query.items) / size), MIN_SHARDS)
    return np.array_split(query.items, max(min(count, len(query.items)), 1))


@dataclass(frozen=True)
class Workers(Stages):
    """The places where stages and shards run."""

    count: int
    """How many run at once on Ray; 0 for this process."""
    gpu: bool = False

    def map[T, R](self, stage: Callable[[T], R], items: Sequence[T], title: str) -> Iterable[R]:
        if not self.count:
            return super().map(stage, items, title)
        from nextstop.actors.pool import run_stage

        shared = stage, list(map(pickle.dumps, items))
        outcomes = self._on_tasks(run_stage, shared, range(len(items)))
        results = {}
        with progress(title, len(items)) as advance, closing(outcomes):
            for number, result in outcomes:
                results[number] = result
                advance(1)
        return [results[number] for number in range(len(items))]

    def reduce[T, R](
        self, stage: Callable[[T], R], items: Sequence[T], merge: Callable[[list[R]], Any]
    ) -> Any:
        """On Ray's own tasks, which hand arrays on without a copy. The driver never holds them."""
        if not self.count:
            return super().reduce(stage, items, merge)
        import ray

        from nextstop.actors.pool import apply, merge_results

        run, merging = (ray.remote(max_retries=RESTARTS)(each) for each in (apply, merge_results))
        shared: Any = ray.put(stage)
        results: list[Any] = []
        running: list[Any] = []
        for item in items:
            if len(running) >= self.count:
                _, running = ray.wait(running, fetch_local=False)
            results.append(run.remote(shared, item))
            running.append(results[-1])
        merged = merging.remote(merge, *results)
        ray.wait([merged], fetch_local=False)
        return merged

    def run[Result](
        self,
        model: Model[Any],
        query: Query[Result],
        keep: Callable[[int, tuple[Result, Counter[str]]], None],
        finished: Collection[int] = (),
        keep_on_workers: bool = False,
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
        prepared, gpu = query.prepare(model, self), self.gpu and model.runs_on_gpu
        job = ShardJob(query, model, prepared, gpu, keep if keep_on_workers else None)
        results = (self._on_workers if self.count else _in_process)(job, shards, todo)
        title, done = f"{query.activity} with {model.name}", sum(len(shards[n]) for n in finished)
        with progress(title, len(query.items), done) as advance, closing(results):
            for number, result in results:
                if not keep_on_workers:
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

    def _on_workers(
        self, job: ShardJob[Any], shards: Sequence[Int64s], todo: list[int]
    ) -> Generator[tuple[int, Any]]:
        import ray.data

        from nextstop.actors.pool import ShardActor, run_shard

        if not self.gpu:
            return self._on_tasks(run_shard, (job, shards), todo)
        return _on_ray(
            ShardActor,
            todo,
            fn_constructor_args=([ray.put((job, shards))],),
            compute=ray.data.ActorPoolStrategy(size=min(self.count, len(todo))),
            num_gpus=1,
            max_restarts=RESTARTS,
            max_task_retries=RESTARTS,
        )

    def _on_tasks(
        self, task: Any, shared: Any, numbers: Sequence[int]
    ) -> Generator[tuple[int, Any]]:
        """Unlike actors, tasks go on in processes that have imported everything already."""
        import ray.data

        pool = ray.data.TaskPoolStrategy(size=min(self.count, len(numbers)))
        return _on_ray(
            task, numbers, fn_args=([ray.put(shared)],), compute=pool, max_retries=RESTARTS
        )


def _on_ray(worker: Any, numbers: Sequence[int], **options: Any) -> Generator[tuple[int, Any]]:
    """Each number with its outcome, as they come in."""
    import ray.data
    from ray.exceptions import OutOfMemoryError, RayActorError, WorkerCrashedError

    # A list of work, and not a table of records: Ray's blocks ignore user boundaries.
    work = ray.data.from_items([{"number": n} for n in numbers], override_num_blocks=len(numbers))
    work.context.enable_progress_bars = work.context.print_on_execution_start = False
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    outcomes = work.map_batches(worker, batch_size=1, batch_format="pyarrow", num_cpus=1, **options)
    batches: Iterable[Any] = outcomes.iter_batches(
        batch_size=None, batch_format="pyarrow", prefetch_batches=0
    )
    try:
        for row in (row for batch in batches for row in batch.to_pylist()):
            if isinstance(outcome := pickle.loads(row["outcome"]), NextstopError):
                raise outcome
            yield row["number"], outcome
    except (RayActorError, OutOfMemoryError, WorkerCrashedError) as error:
        if getattr(error, "actor_init_failed", False):
            raise
        raise NextstopError(
            f"workers died {RESTARTS + 1} times over, most often for lack of memory. Run "
            "the command again with fewer --workers: with --out it goes on where it stopped."
        ) from error


@contextmanager
def ray_workers(compute: Compute) -> Iterator[Workers]:
    """Workers on Ray, which is started if it is not running."""
    with connect(compute), ExitStack() as stack:
        import ray.data  # noqa: F401 - it sets up the logger that is silenced below

        for handler in logging.getLogger("ray.data").handlers:
            if "console" in (handler.name or ""):
                stack.callback(handler.setLevel, handler.level)
                handler.setLevel(logging.CRITICAL)
        yield Workers(placeable_workers(compute), compute.gpu)


def _in_process(
    job: ShardJob[Any], shards: Sequence[Int64s], todo: list[int]
) -> Generator[tuple[int, Any]]:
    # One thread, as in an actor: sums over several threads round differently.
    with threadpool_limits(1):
        for number in todo:
            yield number, job(number, shards[number])
