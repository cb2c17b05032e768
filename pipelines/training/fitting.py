"""Fit any model, wherever its kind is fitted."""

from typing import Any, cast

from nextstop import __version__
from nextstop.data.io.storage import Location
from nextstop.models import registry
from nextstop.models.base import MODEL_FILE, Model
from nextstop.pipelines.artifacts.resuming import Scratch
from nextstop.pipelines.evaluation.overlap import sketch_of
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.tasks import task_of


def fit(
    model: Model[Any],
    data: Any,
    compute: Compute,
    checkpoints: Location | None = None,
    small_stays: bool = True,
) -> None:
    """Fit `model` on its task's training data, unless it is fitted already.

    A network keeps its checkpoints in the folder `checkpoints`. With `small_stays`, a small one is
    trained in this process, so that its answers do not depend on `--workers`.
    """
    if model.is_fitted:
        return
    if model.runs_on_gpu:
        from nextstop.pipelines.training.networks import fit_network

        fit_network(cast(Any, model), data, compute, checkpoints, small_stays)
    else:
        cast(Any, model).fit(data)
    model.is_fitted = True
    if model.has_learned:
        model.training_sketch = sketch_of(task_of(type(model)).example_keys(data))


def fit_once[M: Model[Any]](
    model: M, data: Any, compute: Compute, scratch: Scratch | None, digests: list[str]
) -> M:
    """Like `fit`, but take the model that an interrupted run fitted on data with these hashes."""
    if model.is_fitted or not scratch:
        fit(model, data, compute)
        return model
    folder = scratch.folder(__version__, digests, model.name, model.settings, model.seed)
    if (folder / MODEL_FILE).is_file():
        return cast(M, registry.load(folder))
    fit(model, data, compute)
    if model.has_learned:
        model.save(folder)
    return model
