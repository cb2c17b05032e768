"""`train`: fit any model of the registry, and save it."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Unpack, cast

from nextstop.data.io.reading import read_records
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.tasks import training_task
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.data.trips.reading import read_trips
from nextstop.errors import InputError, unknown_name
from nextstop.models import registry
from nextstop.models.base import MODEL_FILE, Model, SavedModel
from nextstop.pipelines.artifacts.guard import Target, guard
from nextstop.pipelines.artifacts.resuming import scratch_for
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.runtime.shared_paths import require_shared
from nextstop.pipelines.tasks import questions
from nextstop.pipelines.tasks.model_loading import choose_model, registered_name

log = logging.getLogger("nextstop")


def train(
    model: str,
    data: TableInput | Sequence[TableInput],
    out: PathLike | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    restart: bool = False,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[TripKeywords],
) -> Model[Any]:
    """The model named `model`, fitted on `data`, and with `out` also saved in that folder.

    A forecaster takes one city or several, and a destination model one table of trips. A network
    keeps its checkpoints and `metrics.csv` in `out`, and goes on from them unless `restart`.
    """
    if not registered_name(model):
        raise InputError(unknown_name("model", str(model), list(registry.MODELS)))
    chosen, _ = choose_model(model, settings, seed, model, registry.MODELS)
    compute, folder = Compute(workers, address, gpu), None if out is None else Location.of(out)
    if folder and folder.is_file():
        raise InputError(f"{folder} is a file, and a model is a folder. Change --out.")
    inputs = questions.listed(data)
    if folder:
        guard([*inputs, *TripOptions.parse(reading).tables], _targets(chosen, folder))
    with ExitStack() as stack:
        # A plan that cannot be placed fails now, and not after the data has been read.
        if chosen.runs_on_gpu and compute.uses_ray(seconds=0):
            stack.enter_context(connect(compute))
            placeable_workers(compute)
            if folder:
                require_shared(folder)
        elif gpu:
            chosen.use_gpu()
        elif workers or address:
            log.info("%s is fitted in this process. Only networks train on workers.", chosen.name)
        examples = read_training_data(chosen, inputs, reading)
        if folder:
            stack.enter_context(scratch_for(folder / MODEL_FILE))
        if chosen.runs_on_gpu:
            from nextstop.models.training.checkpoints import discard_checkpoints
            from nextstop.pipelines.training.networks import fit_network

            if folder and restart:
                discard_checkpoints(folder)
            fit_network(cast(Any, chosen), examples, compute, folder)
        else:
            fit(chosen, examples, compute)
        if folder:
            chosen.save(folder)
    return chosen


def _targets(model: Model[Any], folder: Location) -> list[Target]:
    targets = [Target(folder), Target.of_document(folder / MODEL_FILE, SavedModel)]
    if model.runs_on_gpu:
        from nextstop.models.training import checkpoints

        record = folder / checkpoints.CHECKPOINTS / checkpoints.CHECKPOINT_FILE
        targets.append(Target.of_document(record, checkpoints.Checkpoint))
        targets.append(Target(folder / checkpoints.METRICS_FILE, checkpoints.is_metrics))
        targets += [Target(f, lambda _: record.is_file()) for f in checkpoints.state_files(folder)]
    return targets


def fit(model: Model[Any], data: Any, compute: Compute) -> None:
    """Fit a model that a command was given by name, on a forecaster's tasks or on trips.

    A small network is trained in this process, so its answers do not depend on `--workers`.
    """
    if model.runs_on_gpu:
        from nextstop.pipelines.training.networks import fit_network

        fit_network(cast(Any, model), data, compute, small_stays=True)
        return
    if compute.gpu:
        model.use_gpu()
    cast(Any, model).fit(data)


def read_training_data(
    model: Model[Any], inputs: list[TableInput], reading: Mapping[str, Any]
) -> Any:
    """What the model's `fit` takes: a task for each city, or trips."""
    if model.name in registry.DESTINATION_MODELS:
        if len(inputs) > 1:
            raise InputError(f"{model.name} learns from one table of trips. Give a file or folder.")
        return read_trips(inputs[0], TripOptions.parse(reading))
    options, tasks = TripOptions.parse(reading).for_forecasts(), []
    for given in inputs:
        records = read_records(given, options)
        with questions.naming(given):
            tasks.append(training_task(records))
    return tasks
