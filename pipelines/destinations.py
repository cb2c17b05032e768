"""`destinations`: rank where unfinished trips will end, shard by shard."""

from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from nextstop import __version__
from nextstop.actors.destinations import RankJob, RecoverJob
from nextstop.arrays import Int64s
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.io.writing import write_tables
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.data.trips.reading import read_prefixes, read_trips
from nextstop.data.trips.trips import Trips
from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.models.destination import DestinationModel
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.outputs import Written, gathered, table_target
from nextstop.pipelines.artifacts.resuming import ShardStore, scratch_for
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.workers import split, workers_for
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_model, model_folder
from nextstop.pipelines.train import fit
from nextstop.pipelines.training.fitting import fit_once

DEFAULT_MODEL = "route"
MAX_TOP = 100
MIN_SECONDS = 1e-4
"""Shards are sized as if a prefix took at least this long, which bounds their memory."""


def destinations(
    prefixes: TableInput,
    history: TableInput,
    out: PathLike | None = None,
    *,
    model: ModelChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    top: int = 10,
    recovered: PathLike | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[TripKeywords],
) -> pa.Table | list[Written]:
    """The `top` likeliest destinations of each prefix: `uid,trip,rank,place,lat,lng,probability`.

    Returns an Arrow table. With `out` the rows are streamed to that file instead, and a `Written`
    is returned for each file. `recovered` names a file for the points that the model puts into
    the prefixes' gaps. A model given by name is first fitted on `history`.
    """
    options, compute = TripOptions.parse(reading), Compute(workers, address, gpu).checked()
    chosen, unfitted = choose_model(
        model, settings, seed, DEFAULT_MODEL, registry.DESTINATION_MODELS
    )
    assert isinstance(chosen, DestinationModel)
    _check_request(chosen, top, recovered is not None, gpu)
    files = [None if path is None else Location.of(path) for path in (out, recovered)]
    inputs = prefixes, history, *options.tables, model_folder(model)
    guard(inputs, [table_target(file) for file in files if file])
    past = read_trips(history, options, None if unfitted else chosen.layout)
    asked = read_prefixes(prefixes, past, options)
    shards = shards_of(chosen, asked)

    with ExitStack() as stack:
        anchor = files[0] or files[1]
        scratch = stack.enter_context(scratch_for(anchor)) if anchor else None
        digests = [past.sha256(), asked.sha256()] if scratch else []
        if unfitted and scratch:
            chosen = fit_once(chosen, past, compute, scratch, digests[:1])
        elif unfitted:
            fit(chosen, past, compute)
        shared = chosen, chosen.prepare(past), asked, gpu
        jobs: list[tuple[RankJob | RecoverJob, str, Location | None]] = [
            (RankJob(*shared, top), "Ranking destinations", files[0])
        ]
        jobs += [(RecoverJob(*shared), "Filling gaps", files[1])] if files[1] else []
        seconds = len(jobs) * asked.n_trips * chosen.seconds_per_prefix()
        pool = stack.enter_context(workers_for(compute, seconds))
        written, table = [], None
        for job, title, file in jobs:
            if file and scratch:
                key = __version__, digests, chosen.fingerprint(), title, top, len(shards)
                store, tally = ShardStore(scratch.folder(*key)), Counter[str]()
                pool.map(job, shards, title, store.keep, store.finished())
                rows = write_tables(store.tables(len(shards), tally), file)
                written.append(Written(str(file), asked.n_users, rows, dict(+tally)))
            else:
                table = gathered(pool.collect(job, shards, title))
    return written if table is None else table


def shards_of(model: DestinationModel[Any, Any], prefixes: Trips) -> list[Int64s]:
    return split(np.arange(prefixes.n_trips), max(model.seconds_per_prefix(), MIN_SECONDS))


def _check_request(model: DestinationModel[Any, Any], top: int, recovers: bool, gpu: bool) -> None:
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"--top is {top}, outside 1..{MAX_TOP}.")
    if recovers:
        model.check_recovery()
    if gpu and not model.runs_on_gpu:
        model.use_gpu()
