"""Every model by name. A model's module is imported only when the model is used."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from nextstop.data.io.storage import Location, PathLike
from nextstop.errors import InputError, unknown_name
from nextstop.models.base import MODEL_FILE, Model, SavedModel, stored_name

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


def model_type(name: str) -> type[Model[Any]]:
    if name not in MODELS:
        raise InputError(unknown_name("model", name, list(MODELS)))
    found: type[Model[Any]] = resolve_name(f"nextstop.models.{MODELS[name]}")
    return found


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
    return model
