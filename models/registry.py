"""Every model by name. A model's module is imported only when the model is used."""

import re
from collections.abc import Mapping
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any, cast

from nextstop.data.io.storage import Location, PathLike
from nextstop.errors import InputError, unknown_name
from nextstop.models.base import MODEL_FILE, Model, SavedModel, stored_name

ENTRY_POINTS = "nextstop.models"
"""The group under which installed packages name their models."""

FORECASTERS = {
    "routine": "routine:Routine",
    "similarity": "similarity:Similarity",
    "adversarial": "adversarial:Adversarial",
    "user-mode": "baselines:UserMode",
    "slot-mode": "baselines:SlotMode",
    "bigram": "baselines:Bigram",
    "last-cell": "baselines:LastCell",
}
DESTINATION_MODELS = {
    "route": "route:Route",
    "mtsa-sc": "mtsa_sc:MtsaSc",
    "gru": "mtsa_sc:Gru",
    "transformer": "mtsa_sc:Transformer",
    "last-point": "trip_baselines:LastPoint",
    "frequent": "trip_baselines:Frequent",
    "markov": "trip_baselines:Markov",
    "random-forest": "trip_baselines:RandomForest",
}
MODELS = FORECASTERS | DESTINATION_MODELS
"""The built-in models."""

_registered: dict[str, type[Model[Any]]] = {}


def register_model[M: Model[Any]](kind: type[M]) -> type[M]:
    """Make a model of your own known by its name, to every function in this process.

    The command line and other processes find it through a package's entry points instead, in the
    group `nextstop.models`.

    Parameters
    ----------
    kind
        A subclass of `Forecaster` or `DestinationModel`. It replaces any that was registered
        under its `name` before.

    Returns
    -------
    type
        `kind` itself, so that this can be a decorator.

    Raises
    ------
    InputError
        If it lacks a `name` or a `settings_type`, or has the name of a built-in model.
    """
    name = getattr(kind, "name", "")
    if not (re.fullmatch(r"\w[\w-]*", name) and hasattr(kind, "settings_type")):
        raise InputError(
            f"{kind.__name__} needs a `settings_type`, and a `name` of letters, digits and hyphens."
        )
    if name in MODELS:
        raise InputError(f"{name} is a built-in model. Give {kind.__name__} another `name`.")
    _registered[name] = kind
    return kind


def names() -> list[str]:
    """The built-in, the registered and the installed models."""
    return [*MODELS, *_registered, *(entry_points(group=ENTRY_POINTS).names - _registered.keys())]


def is_known(name: str) -> bool:
    return name in MODELS or name in names()


def model_type(name: str) -> type[Model[Any]]:
    if name in MODELS:
        return cast(type[Model[Any]], resolve_name(f"nextstop.models.{MODELS[name]}"))
    if not is_known(name):
        remedy = "A model of your own needs nextstop.register_model, or an entry point."
        raise InputError(f"{unknown_name('model', name, names())} {remedy}")
    return _registered.get(name) or register_model(entry_points(group=ENTRY_POINTS)[name].load())


def create(name: str, settings: Mapping[str, Any] | None = None, seed: int = 0) -> Model[Any]:
    """An unfitted model."""
    kind = model_type(name)
    return kind(kind.settings_type.parse(settings or {}), seed)


def load(folder: PathLike | Location) -> Model[Any]:
    """The model that `Model.save` wrote to `folder`."""
    location = Location.of(folder)
    saved = SavedModel.read(location / MODEL_FILE)
    model = create(saved.model, saved.settings, saved.seed)
    weights = {name: (location / stored).read_bytes() for name, stored in saved.files.items()}
    for name, stored in saved.files.items():
        if stored_name(name, weights[name]) != stored:
            raise InputError(f"{location / stored} is damaged: its hash differs from its name.")
    model.restore(weights)
    model.training_sketch = saved.training_sketch
    return model
