"""Means with 95% intervals, where users are the independent units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from nextstop.arrays import Float64s


class Estimate(NamedTuple):
    """A value and its 95% interval. The bounds are NaN with fewer than two users."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class UserMeasure:
    """A measure for each user, and the weight of each in the overall figure."""

    values: Float64s
    weights: Float64s
    """1 for a mean over users; each user's rows or trips for a mean over those."""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    """The measure's range, within which its interval stays."""

    @property
    def mean(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    def estimate(self) -> Estimate:
        """The mean with Student's interval, from its standard error clustered by user."""
        n, mean = len(self.values), self.mean
        if n < 2:
            return Estimate(mean, np.nan, np.nan)
        influence = self.weights * (self.values - mean) / self.weights.sum()
        margin = float(stdtrit(n - 1, 0.975) * np.sqrt(influence @ influence * n / (n - 1)))
        return Estimate(
            mean, max(mean - margin, self.bounds[0]), min(mean + margin, self.bounds[1])
        )

    @classmethod
    def concatenate(cls, parts: Sequence[UserMeasure]) -> UserMeasure:
        """The measure of several cities, whose users are distinct people."""
        values, weights = np.concatenate([(part.values, part.weights) for part in parts], axis=1)
        return cls(values, weights, parts[0].bounds)

    def __sub__(self, other: UserMeasure) -> UserMeasure:
        """The paired difference from another model's measure of the same users."""
        width = self.bounds[1] - self.bounds[0]
        return UserMeasure(self.values - other.values, self.weights, (-width, width))
