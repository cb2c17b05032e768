"""What a network hands to the training loop: its examples, its modules and its losses."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from nextstop.arrays import Int64s
from nextstop.models.settings import Settings

Arrays = dict[str, NDArray[Any]]
Batch = Mapping[str, Tensor]
Weights = dict[str, dict[str, Tensor]]
"""For each unit, the state of its learner's `modules`, keyed `module.parameter`, on the CPU."""

WARM_UP = 0.03
"""The share of all steps over which the learning rate rises from zero."""


class TrainingSettings(Settings):
    """The settings of every network. A subclass repeats a field to give it another default."""

    epochs: int = Field(10, ge=1)
    """The most epochs to train. The learning rate falls over this many."""
    patience: int = Field(3, ge=1)
    """Stop after this many epochs without a lower validation error."""
    batch_size: int = Field(256, ge=1)
    """Examples in a step, over all workers together."""
    learning_rate: float = Field(1e-3, gt=0)
    """AdamW's highest rate."""
    weight_decay: float = Field(0.01, ge=0)
    """AdamW's decay."""
    gradient_clip: float = Field(1.0, gt=0)
    """The largest norm of a module's gradient."""
    epoch_examples: int = Field(500_000, ge=1)
    """The most examples in an epoch. Of more, each epoch draws a fresh sample."""
    validation_examples: int = Field(50_000, ge=1)
    """The most examples to validate on. Of more, every epoch uses the same sample."""


class Examples(Protocol):
    """Numbered examples that belong to users: a dataclass of arrays, scalars and such classes."""

    @property
    def counts(self) -> Int64s:
        """Each user's number of examples. They are numbered user by user. Shape (n_users,)."""

    def take(self, users: Int64s) -> Self:
        """Keep only these users, ascending, and no more data than their examples need."""

    def batch(self, examples: Int64s, random: np.random.Generator) -> Arrays:
        """Build fresh, writable arrays for these examples. All randomness comes from `random`."""


class Stream(NamedTuple):
    draw: Callable[[np.random.Generator], Examples]
    """Reads fresh examples. Each rank calls it in each epoch."""
    digest: str
    """A hash of all that it can draw from."""


class Learner(ABC):
    """Modules that train together, each with an optimiser and a loss of its own."""

    def __init__(self, settings: TrainingSettings, **modules: nn.Module) -> None:
        self.settings = settings
        self.modules = nn.ModuleDict(modules)

    @abstractmethod
    def losses(self, tracked: Mapping[str, nn.Module], batch: Batch) -> dict[str, Tensor]:
        """Mean losses. Each module minimises the one under its name; others are only logged.

        A module's own loss must come from one call of `tracked[name]`, which averages gradients
        across workers, and every parameter must take part in it. To use a module in another's
        loss, call `self.modules[name]`. Runs under mixed precision on a GPU.
        """

    @abstractmethod
    def scores(self, batch: Batch) -> dict[str, Tensor]:
        """Validation measures, each of shape (batch,). Runs in evaluation mode.

        `error` picks the best epoch and is what a search minimises, so its meaning must not
        depend on a setting such as a loss weight.
        """

    def optimiser(self, name: str) -> torch.optim.Optimizer:
        """A module's optimiser, with its highest learning rate. Its state must be tensors."""
        return torch.optim.AdamW(
            self.modules[name].parameters(),
            self.settings.learning_rate,
            weight_decay=self.settings.weight_decay,
            fused=True,
        )

    def schedule(self, progress: float) -> float:
        """The share of the highest learning rate to use, as `progress` runs from 0 to 1."""
        return min(progress / WARM_UP, 0.5 + 0.5 * math.cos(math.pi * progress))


@dataclass(frozen=True, eq=False)
class TrainingUnit:
    """One learner and its data."""

    name: str
    """Letters, digits and hyphens: it names files."""
    learner: Callable[[], Learner]
    """Builds the learner, on the CPU, with torch already seeded. It travels to workers."""
    training: Examples
    validation: Examples
    """Without any, the last epoch counts as the best."""
    min_steps: int = 1
    """An epoch repeats a small set of examples until it has taken this many steps."""
    stream: Stream | None = None
    """For data of which `training` is only a sample."""


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """Everything that one model trains. Units advance side by side, and each stops by itself."""

    model: str
    settings: TrainingSettings
    seed: int
    units: list[TrainingUnit]
    data_digest: str
    """A hash of all examples, including those that `share` has left to other ranks."""

    @classmethod
    def of(
        cls, model: str, settings: TrainingSettings, seed: int, units: list[TrainingUnit]
    ) -> Self:
        digest = hashlib.sha256()
        for part in _contents([(each.name, each.training, each.validation) for each in units]):
            digest.update(part)
        digest.update("".join(unit.stream.digest for unit in units if unit.stream).encode())
        return cls(model, settings, seed, units, digest.hexdigest())

    def share(self, rank: int, ranks: int) -> Self:
        """Keep only one rank's users. Ranks get about equally many examples."""
        units = []
        for unit in self.units:
            training, validation = unit.training, unit.validation
            users = _users_of_rank(training.counts, rank, ranks)
            if not len(users):  # Fewer users than ranks, and every rank must take every step.
                users = np.flatnonzero(training.counts)
            validation = validation.take(_users_of_rank(validation.counts, rank, ranks))
            units.append(replace(unit, training=training.take(users), validation=validation))
        return replace(self, units=units)


def to_tensors(arrays: Arrays, device: torch.device) -> dict[str, Tensor]:
    return {name: torch.from_numpy(a).to(device, non_blocking=True) for name, a in arrays.items()}


def _users_of_rank(counts: Int64s, rank: int, ranks: int) -> Int64s:
    """Deal the users who have examples to ranks, by size in snake order. Returns one rank's."""
    by_size = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    turn = np.arange(len(by_size)) % (2 * ranks)
    users: Int64s = np.sort(by_size[np.minimum(turn, 2 * ranks - 1 - turn) == rank])
    return users


def _contents(value: Any) -> Iterator[Any]:
    """Yield the bytes of every array and scalar inside `value`, except for settings."""
    if isinstance(value, Settings):  # A checkpoint compares those by name.
        return
    if is_dataclass(value):
        yield from _contents([getattr(value, field.name) for field in fields(value)])
    elif isinstance(value, Mapping):
        yield from _contents(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _contents(item)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode()
        yield np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    else:
        yield repr(value.to_pylist() if isinstance(value, pa.Array) else value).encode()
