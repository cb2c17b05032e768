"""Fit a model and answer queries into files, so that an interrupted run can go on."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from nextstop import __version__
from nextstop.actors.query import Query
from nextstop.data.io.storage import Location
from nextstop.data.io.writing import write_tables
from nextstop.models.base import Model
from nextstop.pipelines.artifacts.outputs import Written, log_notes
from nextstop.pipelines.artifacts.resuming import ShardStore, scratch_for
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.workers import shards_of, workers_for
from nextstop.pipelines.training.fitting import fit, fit_once


def answer[Q: Query[pa.Table]](
    model: Model[Any],
    training: Any,
    outputs: Mapping[Q, Location | None],
    compute: Compute,
    out: Location | None,
    describe: Callable[[Any, Q, Written], None] | None = None,
) -> pa.Table | list[Written]:
    """Answer each query into its file. The answers of one that has no file are returned instead.

    `model` is first fitted on `training`, if it needs it. The lock and the finished shards are kept
    beside `out`. `describe(model, query, written)` is called for each file once it is whole.
    """
    table, stores, written = None, [], []
    with ExitStack() as stack:
        scratch = out and stack.enter_context(scratch_for(out))
        if scratch:
            model = fit_once(model, training, compute, scratch, [q.digest for q in outputs])
        fit(model, training, compute)
        with workers_for(compute, [model], list(outputs)) as workers:
            for query, file in outputs.items():
                if scratch and file:
                    count = len(shards_of(model, query))
                    asked = query.activity, query.digest, query.options, count
                    folder = scratch.folder(__version__, model.fingerprint(), *asked)
                    stores.append((query, file, store := ShardStore(folder, count)))
                    workers.run(model, query, store.keep, store.finished())
                else:
                    table = pa.concat_tables(workers.collect(model, query, tally := Counter[str]()))
                    log_notes(tally)
        for query, file, store in stores:
            rows = write_tables(store.tables(tally := Counter[str]()), file)
            written.append(Written(str(file), query.n_users, rows, dict(+tally)))
            if describe:
                describe(model, query, written[-1])
    return written if table is None else table
