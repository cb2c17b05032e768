"""Fitting a model that a command was given by name, once however often the run is resumed."""

from typing import Any, cast

from nextstop import __version__
from nextstop.models import registry
from nextstop.models.base import MODEL_FILE, Model
from nextstop.pipelines.artifacts.resuming import Scratch
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.train import fit


def fit_once[ModelT: Model[Any]](
    model: ModelT, data: Any, compute: Compute, scratch: Scratch, digests: list[str]
) -> ModelT:
    """The model fitted on `data`, which has these hashes; from an interrupted run if it has one."""
    folder = scratch.folder(__version__, digests, model.name, model.settings, model.seed)
    if (folder / MODEL_FILE).is_file():
        return cast(ModelT, registry.load(folder))
    fit(model, data, compute)
    if model.weights():
        model.save(folder)
    return model
