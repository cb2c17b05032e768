"""Fit a model and answer queries into files, so that an interrupted run can go on."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from nextstop import __version__
from nextstop.actors.query import Query
from nextstop.data.io.storage import Location
from nextstop.data.io.writing import write_tables
from nextstop.data.partitions.stages import IN_PROCESS
from nextstop.models.base import Model
from nextstop.pipelines.artifacts import parts
from nextstop.pipelines.artifacts.outputs import Written, log_notes
from nextstop.pipelines.artifacts.resuming import Scratch, ShardStore
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.runtime.shared_paths import is_shared
from nextstop.pipelines.runtime.workers import Workers, shards_of
from nextstop.pipelines.training.fitting import fit_once


def answer[Q: Query[pa.Table]](
    model: Model[Any],
    training: Any,
    outputs: Mapping[Q, Location | None],
    execution: Execution,
    describe: Callable[[Any, Q, Written], None] | None = None,
) -> pa.Table | list[Written]:
    """Answer each query into its file. The answers of one that has no file are returned instead.

    `model` is first fitted on `training`, if it needs it. `describe(model, query, written)` is
    called for each file once it is whole.
    """
    table, stores, written, scratch = None, [], [], execution.lock()
    model = fit_once(model, training, execution.compute, scratch, [q.digest for q in outputs])
    workers = execution.workers_for([model], list(outputs))
    for query, file in outputs.items():
        if scratch and file:
            stores.append((query, file, stored_answers(model, query, workers, scratch)))
        else:
            table = pa.concat_tables(workers.collect(model, query, tally := Counter[str]()))
            log_notes(tally)
    for query, file, store in stores:
        rows, tally = write_stored(store, file, len(query.items) * query.rows_per_item, workers)
        written.append(Written(str(file), query.n_users, rows, dict(+tally)))
        if describe:
            describe(model, query, written[-1])
    return written if table is None else table


def stored_answers(
    model: Model[Any], query: Query[pa.Table], workers: Workers, scratch: Scratch
) -> ShardStore:
    """Answer the shards that no earlier run finished. Workers that see `scratch` store theirs."""
    count = len(shards_of(model, query))
    asked = query.activity, query.digest, query.options, count
    store = ShardStore(scratch.folder(__version__, model.fingerprint(), *asked), count)
    on_workers = bool(workers.count) and is_shared([], scratch.root)
    workers.run(model, query, store.keep, store.finished(), on_workers)
    return store


def write_stored(
    store: ShardStore, output: Location, about_rows: float, workers: Workers
) -> tuple[int, Counter[str]]:
    """Write stored shards as one file, or as parts. Returns their rows and notable cases."""
    shards, tally = range(store.count), Counter[str]()
    if not parts.is_parts_output(output):
        return write_tables(store.tables(shards, tally), output), tally
    size = math.ceil(parts.PART_ROWS * store.count / max(about_rows, 1))
    groups = [shards[first : first + size] for first in shards[::size]]
    writers = workers if workers.count and is_shared([], output) else IN_PROCESS
    return parts.write_parts(store.tables, groups, output, writers, tally), tally
