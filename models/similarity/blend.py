"""Step four: one user's mixture over time, and the cells that it gives."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.models.similarity.mixture import Mixture
from nextstop.models.similarity.patterns import Patterns
from nextstop.models.similarity.profiles import heaviest, number_places, time_profiles
from nextstop.models.similarity.settings import SimilaritySettings

DISCOUNT = 0.75
"""The visits taken from each of a user's cells and given to "elsewhere"."""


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
    cell_weights: Float32s
    """From the user's own records alone. Shape (n_cells, n_times)."""

    @classmethod
    def of(
        cls, patterns: Patterns, context: Int64s, affinity: Float32s, settings: SimilaritySettings
    ) -> Self:
        """`context` is that of each record in `patterns`. With no neighbour, own records serve."""
        weight, own = patterns.weight, slice(patterns.counts[0])
        blended = slice(
            None if settings.own_history or len(patterns.counts) == 1 else own.stop, None
        )
        # The user's records come first, so their cells are the first places.
        place, first_row = number_places(patterns.dx, patterns.dy)
        points = np.array([patterns.dx[first_row], patterns.dy[first_row]])
        mass = np.bincount(place[blended], weight[blended], len(first_row))
        mixture = Mixture.fit(points, mass, settings.components)
        n_components, visits = len(mixture.weights), np.bincount(place[own])
        if settings.timed_weights:
            component_weights = time_profiles(
                mixture.labels[place[blended]],
                n_components,
                context[blended],
                weight[blended],
                affinity,
            )
        else:
            component_weights = np.outer(mixture.weights, np.ones(affinity.shape[1])).astype(
                np.float32
            )
        return cls(
            patterns.anchor,
            mixture,
            component_weights,
            points[:, : len(visits)].T + patterns.anchor,
            visits,
            mixture.labels[: len(visits)],
            time_profiles(place[own], len(visits), context[own], weight[own], affinity),
        )

    def likeliest(self, times: Int64s) -> tuple[Int64s, Int64s]:
        """The heaviest component at each time, and the user's heaviest cell in it, or its mean.

        Shapes (n,) and (n, 2). A mean may lie off the grid.
        """
        component = heaviest(self.component_weights)
        inside = self.cell_components[:, None] == component
        cell = heaviest(self.cell_weights * inside)[times]
        component = component[times]
        means = np.rint(self.mixture.means).astype(np.int64) + self.anchor
        visited = self.cell_components[cell] == component
        return component, np.where(visited[:, None], self.cells[cell], means[component])

    def sample(self, times: Int64s, rng: np.random.Generator) -> tuple[Int64s, Int64s]:
        """A random component at each time, and a draw from it added to the anchor."""
        cumulative = self.component_weights[:, times].cumsum(axis=0, dtype=np.float64)
        component = (cumulative < rng.random(len(times)) * cumulative[-1]).sum(axis=0)
        return component, np.rint(self.mixture.draw(component, rng)).astype(np.int64) + self.anchor

    def snap(self, cells: Int64s) -> Int64s:
        """The visited cell nearest to each of `cells`. Shape (n, 2)."""
        dx, dy = (cells[:, None, axis] - self.cells[:, axis] for axis in (0, 1))
        nearest: Int64s = self.cells[(dx * dx + dy * dy).argmin(axis=1)]
        return nearest

    def top_cells(self, times: Int64s, k: int) -> tuple[Int64s, Int64s, Float32s]:
        """x, y and probability of the user's `k` likeliest cells, zero-padded. Shapes (n, k)."""
        kept = (1 - DISCOUNT / self.cell_visits).astype(np.float32)
        probability = self.cell_weights * kept[:, None] / self.cell_weights.sum(axis=0)
        every_time = np.arange(probability.shape[1])
        cells, top = np.zeros((2, len(times), k), np.int64), np.zeros((len(times), k), np.float32)
        for rank in range(min(k, len(self.cells))):
            best = heaviest(probability)
            cells[:, :, rank], top[:, rank] = (
                self.cells[best[times]].T,
                probability[best[times], times],
            )
            probability[best, every_time] = 0
        return cells[0], cells[1], top
