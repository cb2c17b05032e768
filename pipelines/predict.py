"""`predict`: read cities, fit a model, answer shard by shard, and write the result whole."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Unpack

import pyarrow as pa

from nextstop import __version__
from nextstop.actors.forecasting import PredictJob
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.reading import city_names
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.io.writing import check_output, write_tables
from nextstop.data.tasks import Task
from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.models.forecaster import Forecaster, Objective, Request
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.manifest import (
    Input,
    Question,
    forecast_targets,
    model_folder_of,
    write_manifest,
)
from nextstop.pipelines.artifacts.outputs import Written, gathered
from nextstop.pipelines.artifacts.resuming import Scratch, ShardStore, scratch_for
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.workers import workers_for
from nextstop.pipelines.tasks import questions
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_model, model_folder
from nextstop.pipelines.train import fit
from nextstop.pipelines.training.fitting import fit_once

log = logging.getLogger("nextstop")

TRADE_OFFS = {
    "geobleu": "whole days that score well; it gives up some exact-cell accuracy",
    "accuracy": "the likeliest cell in each slot",
    "distance": "the least expected distance; it gives up some exact-cell accuracy",
}


def predict(
    data: TableInput | Sequence[TableInput],
    out: PathLike | None = None,
    *,
    model: ModelChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    days: int | None = None,
    start: int | str | date | None = None,
    objective: Objective | None = None,
    top: int = 0,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[ReadKeywords],
) -> pa.Table | list[Written]:
    """Fill the masked rows of `data`, or forecast every slot of `days` days from `start`.

    Returns the predictions as an Arrow table. With `out` they are streamed to that file instead,
    or for several cities to a file each in that folder, and a `Written` is returned for each.
    A model given by name is first fitted on `data`.
    """
    inputs, options = questions.listed(data), ReadOptions.parse(reading)
    compute = Compute(workers, address, gpu).checked()
    chosen, unfitted = choose_model(
        model, settings, seed, questions.DEFAULT_FORECASTER, registry.FORECASTERS
    )
    assert isinstance(chosen, Forecaster)
    request = _announce(chosen, days is None, objective, top)
    outputs = _outputs(inputs, out, model)
    start = None if start is None else str(start)
    tasks = [questions.read_task(given, options, days, start) for given in inputs]
    if out is None:
        if unfitted:
            fit(chosen, tasks, compute)
        return _table(chosen, tasks[0], request, compute)

    for task, output in zip(tasks, outputs, strict=True):
        check_output(output, has_degrees=task.history.grid.crs is not None)
    digests = [task.sha256() for task in tasks]
    with scratch_for(Location.of(out)) as scratch:
        if unfitted:
            chosen = fit_once(chosen, tasks, compute, scratch, digests)
        stores = _answer(chosen, tasks, request, compute, scratch, digests)
        written = []
        for given, task, digest, store, output in zip(
            inputs, tasks, digests, stores, outputs, strict=True
        ):
            tally = _first_notes(task)
            rows = write_tables(store.tables(len(questions.shards_of(chosen, task)), tally), output)
            question = Question(Input.of(given, digest), options, days, start, request)
            write_manifest(output, question, task, chosen, +tally)
            written.append(Written(str(output), len(task.users), rows, dict(+tally)))
    return written


def _announce(
    model: Forecaster[Any, Any], times_known: bool, objective: Objective | None, top: int
) -> Request:
    request = questions.request_for(model, times_known, objective, top)
    if model.has_objectives:
        aim = TRADE_OFFS[request.objective]
        log.info("Model %s, objective %s: %s.", model.name, request.objective, aim)
    elif objective:
        raise InputError(f"{model.name} has one way to answer. Leave out --objective.")
    return request


def _outputs(
    inputs: list[TableInput], out: PathLike | None, model: ModelChoice | None
) -> list[Location]:
    """A file for each input, checked before any work is done."""
    if out is None:
        if len(inputs) > 1:
            raise InputError("several cities give a file each. Name their folder in `out`.")
        return []
    outputs = [Location.of(out)]
    if len(inputs) > 1:
        if outputs[0].is_file():
            raise InputError(f"{out} is a file, and several inputs need a folder for --out.")
        outputs = [outputs[0] / f"{name}.csv.gz" for name in city_names(inputs)]
    targets = [each for output in outputs for each in forecast_targets(output, len(inputs) == 1)]
    # The model that is kept beside a forecast may make it again, and is then saved unchanged.
    saved = model_folder(model)
    is_kept = is_path(saved) and any(
        Location.of(saved).is_same(model_folder_of(o)) for o in outputs
    )
    guard([*inputs, None if is_kept else saved], targets)
    return outputs


def _answer(
    model: Forecaster[Any, Any],
    tasks: list[Task],
    request: Request,
    compute: Compute,
    scratch: Scratch,
    digests: list[str],
) -> list[ShardStore]:
    """Every shard of every city, stored."""
    stores = []
    with workers_for(compute, questions.seconds_for(model, tasks)) as workers:
        for task, digest in zip(tasks, digests, strict=True):
            shards = questions.shards_of(model, task)
            key = __version__, digest, model.fingerprint(), request, len(shards)
            stores.append(store := ShardStore(scratch.folder(*key)))
            if finished := store.finished():
                log.info("Resuming: %d of %d shards are finished.", len(finished), len(shards))
            if len(finished) < len(shards):
                job = PredictJob(model, model.prepare(task), request, compute.gpu)
                workers.map(job, shards, "Predicting users", store.keep, finished)
    return stores


def _table(model: Forecaster[Any, Any], task: Task, request: Request, compute: Compute) -> pa.Table:
    with workers_for(compute, questions.seconds_for(model, [task])) as workers:
        job = PredictJob(model, model.prepare(task), request, compute.gpu)
        results = workers.collect(job, questions.shards_of(model, task), "Predicting users")
    return gathered(results, _first_notes(task))


def _first_notes(task: Task) -> Counter[str]:
    return Counter({questions.STALE: 0 if task.record_times else questions.stale_users(task)})
