"""What every model is: settings, a seed and what it has learned; and how that is stored."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, ClassVar

import pyarrow as pa

from nextstop.data.io.documents import Document
from nextstop.data.io.storage import Location, PathLike
from nextstop.errors import InputError
from nextstop.models.settings import Settings

MODEL_FILE = "model.json"


class SavedModel(Document):
    """`model.json`. It is written last, so a folder that has it holds a whole model."""

    describes = "a saved model"

    format_version: int = 2
    model: str
    settings: dict[str, Any]
    seed: int
    files: dict[str, str]
    """For each weight file, the name that it is stored under, which begins with its hash."""
    training_sketch: str | None = None
    """See `Model.training_sketch`. Version 1 has none."""


@dataclass(frozen=True)
class Explanation:
    """Why a model answered as it did. Titles and column names are for people to read."""

    facts: dict[str, str | int | float] = field(default_factory=dict)
    tables: dict[str, pa.Table] = field(default_factory=dict)


class Model[SettingsT: Settings]:
    """The constructor only stores settings. Instances pickle, to travel to Ray workers."""

    name: ClassVar[str]
    """Its name in the registry."""
    settings_type: type[SettingsT]

    is_fitted = False
    """Whether `fit` or `restore` has been called."""
    training_sketch: str | None = None
    """Hashes of a sample of the training data, by which a score on that same data is noticed."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Subclasses override these without calling the base class.
        for name in {"fit", "restore"} & vars(cls).keys():
            setattr(cls, name, _marking_fitted(vars(cls)[name]))

    def __init__(self, settings: SettingsT | None = None, seed: int = 0) -> None:
        self.settings = settings or self.settings_type.parse({})
        self.seed = seed

    @property
    def runs_on_gpu(self) -> bool:
        return type(self).use_gpu is not Model.use_gpu

    @property
    def has_learned(self) -> bool:
        """Whether its answers depend on the data that it was fitted on."""
        return bool(self.weights())

    def weights(self) -> dict[str, bytes]:
        """What fitting learned, as files: safetensors, LightGBM text, Parquet or JSON."""
        return {}

    def restore(self, weights: Mapping[str, bytes]) -> None:
        """Take back what `weights` returned. Nothing may be unpickled."""
        self.is_fitted = True

    def use_gpu(self) -> None:
        """Predict on this process's GPU from now on. Only networks can."""
        raise InputError(f"--gpu is for the networks, and {self.name} runs on CPUs. Leave it out.")

    def save(self, folder: PathLike | Location) -> None:
        """Write a folder for `registry.load`. An earlier model there stays whole until the end."""
        location = Location.of(folder)
        marker = location / MODEL_FILE
        earlier = SavedModel.read(marker).files.values() if marker.is_file() else ()
        weights = self.weights()
        saved = self._describe(weights)
        for name, content in weights.items():
            (location / saved.files[name]).write_bytes(content)
        saved.write(marker)
        for file in location.files():
            if file.name in earlier and file.name not in saved.files.values():
                file.delete()

    def fingerprint(self) -> str:
        """A hash of everything in this model that decides its answers."""
        description = self._describe(self.weights()).model_dump(exclude={"training_sketch"})
        return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()

    def _describe(self, weights: Mapping[str, bytes]) -> SavedModel:
        return SavedModel(
            model=self.name,
            settings=self.settings.model_dump(mode="json"),
            seed=self.seed,
            files={name: stored_name(name, content) for name, content in weights.items()},
            training_sketch=self.training_sketch,
        )


def _marking_fitted(method: Callable[..., None]) -> Callable[..., None]:
    @wraps(method)
    def run(model: Model[Any], /, *arguments: Any, **keywords: Any) -> None:
        method(model, *arguments, **keywords)
        model.is_fitted = True

    return run


def stored_name(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()[:12]}-{name}"
