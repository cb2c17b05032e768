"""Step four: weight one user's mixture by time, and predict cells from it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.models.similarity.mixture import Mixture
from nextstop.models.similarity.patterns import Patterns
from nextstop.models.similarity.profiles import argmax_rows, number_places, time_profiles
from nextstop.models.similarity.settings import SimilaritySettings

DISCOUNT = 0.75
"""Absolute discounting: the visits taken from each of a user's cells and given to "elsewhere"."""
SMOOTHING_RECORDS = 3.0
"""Probabilities are smoothed toward the user's overall visit shares, by this many records."""


@dataclass(frozen=True, eq=False)
class Blend:
    """A mixture of displacements from the user's anchor, and the cells that the user has visited.

    A time is a column of the affinity matrix that the blend was made with.
    """

    anchor: Int64s
    mixture: Mixture
    component_weights: Float32s
    """Not normalised. Shape (n_components, n_times)."""
    cells: Int64s
    """Shape (n_cells, 2)."""
    cell_visits: Int64s
    cell_components: Int64s
    """The component that each cell belongs to."""
    cell_weights: Float32s
    """From the user's own records alone. Shape (n_cells, n_times)."""

    @classmethod
    def of(
        cls, patterns: Patterns, context: Int64s, affinity: Float32s, settings: SimilaritySettings
    ) -> Self:
        """Fit the blend. `context` is each record's. With no neighbour, it uses own records."""
        weight, own = patterns.weight, slice(patterns.counts[0])
        alone = len(patterns.counts) == 1
        blended = slice(0 if settings.own_history or alone else own.stop, None)

        def over_time(group: Int64s, n_groups: int, rows: slice) -> Float32s:
            profiles = time_profiles(group, n_groups, context[rows], weight[rows], affinity)
            # A time with few records near it leans on where the user usually is.
            usual = np.bincount(group, weight[rows], n_groups)
            profiles += (settings.anytime_records * usual / usual.sum()).astype(np.float32)[:, None]
            return profiles

        # The user's records come first, so their cells are the first places.
        place, first_row = number_places(patterns.dx, patterns.dy)
        points = np.array([patterns.dx[first_row], patterns.dy[first_row]])
        mass = np.bincount(place[blended], weight[blended], len(first_row)).astype(np.float64)
        mixture = Mixture.fit(points, mass, settings.components)
        if settings.timed_weights:
            weights = over_time(mixture.labels[place[blended]], len(mixture.weights), blended)
        else:
            weights = np.tile(mixture.weights.astype(np.float32)[:, None], affinity.shape[1])
        visits = np.bincount(place[own])
        return cls(
            patterns.anchor,
            mixture,
            weights,
            cells=points[:, : len(visits)].T + patterns.anchor,
            cell_visits=visits,
            cell_components=mixture.labels[: len(visits)],
            cell_weights=over_time(place[own], len(visits), own),
        )

    def likeliest(self, times: Int64s, reach_cells: float) -> tuple[Int64s, Int64s]:
        """Pick each time's likeliest component, and the user's top cell in it or else its mean.

        Shapes (n,) and (n, 2). A mean may lie off the grid.
        """
        # By weight alone, a wide component of scattered outings would beat the user's one office.
        concentration = self.mixture.concentration(reach_cells).astype(np.float32)
        component = argmax_rows(self.component_weights * concentration[:, None])
        inside = self.cell_components[:, None] == component
        cell = argmax_rows(self.cell_weights * inside)[times]
        component = component[times]
        means = np.rint(self.mixture.means).astype(np.int64) + self.anchor
        visited = self.cell_components[cell] == component
        return component, np.where(visited[:, None], self.cells[cell], means[component])

    def sample(self, times: Int64s, rng: np.random.Generator) -> tuple[Int64s, Int64s]:
        """Sample a component at each time, and a cell from it. Returns both."""
        cumulative = self.component_weights[:, times].cumsum(axis=0, dtype=np.float64)
        component = (cumulative < rng.random(len(times)) * cumulative[-1]).sum(axis=0)
        return component, np.rint(self.mixture.draw(component, rng)).astype(np.int64) + self.anchor

    def snap(self, cells: Int64s) -> Int64s:
        """The visited cell nearest to each of `cells`. Shape (n, 2)."""
        from scipy.spatial import KDTree

        nearest: Int64s = self.cells[KDTree(self.cells).query(cells)[1]]
        return nearest

    def top_cells(self, times: Int64s, k: int) -> tuple[Int64s, Int64s, Float32s]:
        """x, y and probability of the user's `k` likeliest cells, zero-padded. Shapes (n, k)."""
        visits = self.cell_visits.astype(np.float32)[:, None]
        weights = self.cell_weights + SMOOTHING_RECORDS * visits / visits.sum()
        probability = weights / weights.sum(axis=0) * (1 - DISCOUNT / visits)
        every_time = np.arange(probability.shape[1])
        cells, top = np.zeros((2, len(times), k), np.int64), np.zeros((len(times), k), np.float32)
        for rank in range(min(k, len(self.cells))):
            best = argmax_rows(probability)
            cells[:, :, rank] = self.cells[best[times]].T
            top[:, rank] = probability[best[times], times]
            probability[best, every_time] = 0
        return cells[0], cells[1], top
