"""A query, and the job in which a worker answers one shard of it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from nextstop.arrays import Int64s
from nextstop.data.partitions.stages import Stages
from nextstop.metrics.intervals import UserMeasure
from nextstop.models.base import Model


class Query[Result](ABC):
    """What a model is asked about one city. Its items, users or trips, are answered in shards."""

    activity: ClassVar[str]
    """What the progress bar calls the work."""

    @property
    @abstractmethod
    def items(self) -> Int64s:
        """The numbers of the users or trips to answer for, ascending."""

    @property
    @abstractmethod
    def n_users(self) -> int: ...

    @property
    def rows_per_item(self) -> float:
        """The size of an item's answer, which bounds the size of a shard."""
        return 1.0

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of the data that a model may see, and of the items."""

    @property
    def options(self) -> object:
        """Whatever else decides the answers. Finished shards are filed under its `repr`."""
        return None

    @abstractmethod
    def seconds_per_item(self, model: Any) -> float:
        """A rough cost on one core."""

    @abstractmethod
    def prepare(self, model: Any, stages: Stages) -> Any:
        """Compute, once, what all shards share."""

    @abstractmethod
    def answer(self, model: Any, prepared: Any, items: Int64s, tally: Counter[str], /) -> Result:
        """Answer one shard, and count its notable cases in `tally`."""


class ScoredQuery[Result](Query[Result]):
    """A query whose true answers are known. Each shard returns its scores."""

    activity = "Scoring"

    @abstractmethod
    def measures(self, shards: Sequence[Result]) -> dict[str, UserMeasure]:
        """Combine the scores of all shards into each user's measures."""


@dataclass(frozen=True, eq=False)
class ShardJob[Result]:
    """It runs the same in the driver's process and in an actor."""

    query: Query[Result]
    model: Model[Any]
    prepared: Any
    gpu: bool
    keep: Callable[[int, tuple[Result, Counter[str]]], None] | None
    """Stores a shard's result, which then need not go back to the driver."""

    def __call__(self, number: int, items: Int64s) -> tuple[Result, Counter[str]] | None:
        tally = Counter[str]()
        result = self.query.answer(self._placed_model, self.prepared, items, tally), tally
        return self.keep(number, result) if self.keep else result

    @cached_property
    def _placed_model(self) -> Model[Any]:
        """The model on this worker's device, which the driver may not have."""
        if self.gpu:
            self.model.use_gpu()
        return self.model
