"""Models scored on the same users, with intervals and paired differences."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from nextstop.metrics.intervals import Estimate, UserMeasure


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of a backtest. Differences are from the first model."""

    description: str
    """The protocol, in a sentence."""
    facts: dict[str, Any]
    """The same for programs: protocol, users and so on."""
    titles: Mapping[str, str]
    """What to call each measure."""
    measures: dict[str, dict[str, UserMeasure]]
    """By model, then by measure."""
    notes: dict[str, dict[str, int]] = field(default_factory=dict)
    """By model, the counts of notable cases."""

    def estimates(self) -> dict[str, dict[str, Estimate]]:
        return {
            model: {name: measure.estimate() for name, measure in measures.items()}
            for model, measures in self.measures.items()
        }

    def differences(self) -> dict[str, dict[str, Estimate]]:
        """Each later model's score less the first model's, paired by user."""
        (_, first), *others = self.measures.items()
        return {
            model: {name: (measure - first[name]).estimate() for name, measure in measures.items()}
            for model, measures in others
        }

    def table(self) -> pa.Table:
        """A row for each model and measure: `model, measure, value, low, high`."""
        return pa.Table.from_pylist(
            [
                {"model": model, "measure": name, **estimate._asdict()}
                for model, estimates in self.estimates().items()
                for name, estimate in estimates.items()
            ]
        )

    def as_dict(self) -> dict[str, Any]:
        return {
            **self.facts,
            "description": self.description,
            "models": {model: as_dicts(found) for model, found in self.estimates().items()},
            "differences": {model: as_dicts(found) for model, found in self.differences().items()},
            "notes": self.notes,
        }


def as_dicts(estimates: Mapping[str, Estimate]) -> dict[str, dict[str, float | None]]:
    """Estimates as JSON can hold them: an unknown bound is None."""
    return {
        name: {key: None if math.isnan(x) else x for key, x in estimate._asdict().items()}
        for name, estimate in estimates.items()
    }
