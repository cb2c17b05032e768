"""`train`: fit any model of the registry, and save it."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from nextstop.data.io.inputs import input_list
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.errors import InputError
from nextstop.models.base import MODEL_FILE, Model, SavedModel
from nextstop.pipelines.artifacts.guard import Target, guard
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.runtime.shared_paths import require_shared
from nextstop.pipelines.tasks import task_of
from nextstop.pipelines.tasks.model_loading import choose_model, named_class
from nextstop.pipelines.training.fitting import fit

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
    """Fit a model, and save it.

    Parameters
    ----------
    model
        A model's name, with or without settings.
    data
        A path or a table. A forecaster also takes a list of cities.
    out
        The folder in which to save the model. A network also keeps its checkpoints and
        `metrics.csv` there, and an interrupted run goes on from them.
    settings
        The model's settings.
    restart
        Discard the checkpoints in `out` first.
    seed, workers, address, gpu, **reading
        As for `predict`.

    Returns
    -------
    Model
        The fitted model, which the other functions take as `model`.

    Raises
    ------
    InputError, NextstopError
        As for `predict`, and if `out` holds the checkpoints of another run.
    """
    task = task_of(named_class(model))
    chosen: Model[Any] = choose_model(task, model, settings, seed, gpu)
    compute, inputs, options = (
        Compute(workers, address, gpu),
        input_list(data),
        TripOptions.parse(reading),
    )
    if folder := None if out is None else Location.of(out):
        if folder.is_file():
            raise InputError(f"{folder} is a file, and a model is a folder. Change --out.")
        described = Target.of_document(folder / MODEL_FILE, SavedModel)
        guard([*inputs, *options.tables], [Target(folder), described])
    with Execution(compute, folder and folder / MODEL_FILE) as execution:
        if not chosen.runs_on_gpu and (workers or address):
            log.info("%s is fitted in this process. Only networks train on workers.", chosen.name)
        elif chosen.runs_on_gpu and compute.uses_ray(seconds=0):
            # A plan that cannot be placed fails now, and not after the data has been read.
            execution.enter_context(connect(compute))
            placeable_workers(compute)
            if folder:
                require_shared(folder)
        elif gpu:
            chosen.use_gpu()
        if folder and chosen.runs_on_gpu:
            from nextstop.pipelines.training.networks import guard_checkpoints

            version = guard_checkpoints(folder)
            options = options if restart else options.as_of(version)
        examples = task.read(inputs, options, execution)
        execution.lock()
        if folder and restart and chosen.runs_on_gpu:
            from nextstop.models.training.checkpoints import discard_checkpoints

            discard_checkpoints(folder)
        fit(chosen, examples, compute, folder, small_stays=False)
        if folder:
            chosen.save(folder)
    return chosen
