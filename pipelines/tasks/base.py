"""What a prediction task is: how to read its data, hold some out, and score answers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from nextstop.actors.query import ScoredQuery
from nextstop.arrays import Float64s
from nextstop.data.io.tables import TableInput
from nextstop.data.trips.options import TripOptions
from nextstop.errors import InputError, unknown_name
from nextstop.metrics.intervals import UserMeasure
from nextstop.metrics.scores import Edition, check_edition
from nextstop.models.base import Model
from nextstop.pipelines.evaluation.result import Evaluation
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.runtime.workers import Workers


@dataclass(frozen=True, kw_only=True)
class HoldOutOptions:
    """The arguments of `backtest` and `tune` that say what to hide."""

    protocol: str | None
    users: int | None
    days: int | None
    prefix_share: float | None
    missing_rate: float | None
    edition: Edition
    seed: int
    objective: str | None = None
    hold_back: bool = False
    """Whether to leave the latest period unseen, and hide the one before it."""

    def __post_init__(self) -> None:
        check_edition(self.edition)
        if self.users is not None and self.users < 1:
            raise InputError(f"--users is {self.users}. Give 1 or more.")


@dataclass(frozen=True, eq=False)
class HoldOut:
    """Data to fit on, and queries whose answers are hidden from it."""

    training: Any
    """What a model's `fit` takes."""
    queries: Sequence[ScoredQuery[Any]]
    """One for each city."""
    titles: dict[str, str]
    """What to call each measure."""
    metric: str
    """The measure that a search improves, unless told otherwise."""
    facts: dict[str, Any]
    """What was hidden, for programs."""
    description: str
    """The same for people."""
    hidden_keys: Callable[[], Float64s]
    """Gives the `PredictionTask.example_keys` of what was hidden."""

    def score(
        self, model: Model[Any], workers: Workers, tally: Counter[str]
    ) -> dict[str, UserMeasure]:
        """A fitted model's measures on all cities. Its notable cases are counted in `tally`."""
        cities = [query.measures(workers.collect(model, query, tally)) for query in self.queries]
        return {name: UserMeasure.concatenate([c[name] for c in cities]) for name in self.titles}


class PredictionTask(ABC):
    name: ClassVar[str]
    """What it predicts, as messages put it."""
    interface: ClassVar[type[Model[Any]]]
    """The base class of its models."""
    built_in_models: ClassVar[Collection[str]]
    default_model: ClassVar[str]
    protocols: ClassVar[tuple[str, ...]]
    hold_out_options: ClassVar[tuple[str, ...]]
    """The fields of `HoldOutOptions` that only this task has."""
    metrics: ClassVar[Mapping[str, str | None]]
    """The measures that a search may improve, each with the objective that models then aim at."""

    @abstractmethod
    def read(self, inputs: Sequence[TableInput], options: TripOptions, execution: Execution) -> Any:
        """Read what a model's `fit` takes."""

    @abstractmethod
    def example_keys(self, training: Any) -> Float64s:
        """A hash of each example in what `read` gives."""

    @abstractmethod
    def backtest_models(self, named: Sequence[Any], protocol: str | None) -> list[Any]:
        """The models that a backtest compares, given those that the user has named."""

    @abstractmethod
    def hold_out(
        self,
        inputs: Sequence[TableInput],
        options: TripOptions,
        hiding: HoldOutOptions,
        models: Mapping[str, Any],
        execution: Execution,
    ) -> HoldOut:
        """Read the inputs, and hide their latest period from these models, which come by label."""

    @abstractmethod
    def digest(self, held_out: HoldOut, options: TripOptions) -> str:
        """A hash of the data, as a stored search records it."""

    @abstractmethod
    def recognizes(self, predictions: TableInput, options: TripOptions) -> bool:
        """Whether a table holds this task's predictions. Tasks are asked in order."""

    @abstractmethod
    def evaluate(
        self,
        predictions: TableInput,
        truth: TableInput,
        options: TripOptions,
        edition: Edition,
        execution: Execution,
    ) -> Evaluation:
        """Score a table of predictions."""

    def is_asked_for(self, hiding: HoldOutOptions) -> bool:
        """Whether the options name one of this task's protocols, or give one of its own flags."""
        given = (getattr(hiding, name) is not None for name in self.hold_out_options)
        return hiding.protocol in self.protocols or any(given)

    def check(self, hiding: HoldOutOptions, tasks: Sequence[PredictionTask]) -> None:
        """Refuse an unknown protocol, and the options of any other of `tasks`."""
        protocols = [protocol for task in tasks for protocol in task.protocols]
        if hiding.protocol not in (None, *protocols):
            raise InputError(unknown_name("protocol", str(hiding.protocol), protocols))
        for other in (task for task in tasks if task is not self and task.is_asked_for(hiding)):
            given = (name for name in other.hold_out_options if getattr(hiding, name) is not None)
            flag = next(given, f"protocol {hiding.protocol}").replace("_", "-")
            raise InputError(f"--{flag} is for {other.name}, not {self.name}. Leave it out.")
