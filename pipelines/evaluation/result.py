"""What `evaluate` returns, whatever the task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from nextstop.metrics.destinations import TripScores
from nextstop.metrics.intervals import Estimate
from nextstop.metrics.scores import Scores
from nextstop.pipelines.evaluation.comparison import as_dicts


@dataclass(frozen=True, eq=False)
class Evaluation(ABC):
    scores: Scores | TripScores
    titles: Mapping[str, str]
    """What to call each measure."""
    counts: dict[str, int]
    """How much was scored, and how much only one side has."""
    remarks: str
    """Sentences that a reader of the scores must know, each after a space."""

    count_labels: ClassVar[Mapping[str, str]]

    @property
    def description(self) -> str:
        counts = ((self.counts[name], label) for name, label in self.count_labels.items())
        return (
            ", ".join(f"{count:,} {label}" for count, label in counts if count) + f".{self.remarks}"
        )

    def estimates(self) -> dict[str, Estimate]:
        """Each measure with its 95% interval over users."""
        return {name: self.scores.by_user(name).estimate() for name in self.scores.values}

    @abstractmethod
    def by_user(self) -> pa.Table: ...

    @abstractmethod
    def by_day(self) -> pa.Table: ...

    def as_dict(self) -> dict[str, Any]:
        remarks = {"remarks": self.remarks.strip()} if self.remarks else {}
        intervals = {"intervals": as_dicts(self.estimates())}
        return self.scores.overall() | self.counts | remarks | intervals
