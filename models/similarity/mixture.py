"""Step three: a Gaussian mixture of weighted points in the plane, by expectation-maximisation.

scikit-learn's takes no weights, and its overhead alone exceeds a user's whole budget. This one
makes the same updates and stops by the same rule.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from nextstop.arrays import Float64s, Int64s
from nextstop.compiled import kernel

CELL_VARIANCE = 1 / 12
"""The variance of a position within its cell. Added to every component, so none collapses."""
TOLERANCE = 1e-3
"""Fitting stops when the mean log-likelihood gains less than this."""
MAX_ITERATIONS = 100
NEGLIGIBLE = -20.0
"""A component this far below a point's likeliest, in log-density, takes no share of it."""


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: Float64s
    """Shape (n_components,). They sum to one."""
    means: Float64s
    """Shape (n_components, 2)."""
    covariances: Float64s
    """Shape (n_components, 2, 2)."""
    labels: Int64s
    """The likeliest component of each point that was fitted. Shape (n_points,)."""

    @classmethod
    def fit(cls, cells: Int64s, mass: Float64s, components: int) -> Self:
        """Fit at most `components` Gaussians to distinct `cells`, of shape (2, n_points)."""
        points, mass = cells.astype(np.float64), mass / mass.sum()
        seeds = min(components, int(np.count_nonzero(mass)))
        return cls.refine(points, mass, _seed_labels(points, mass, seeds))

    @classmethod
    def refine(cls, points: Float64s, mass: Float64s, labels: Int64s) -> Self:
        """Run EM from a partition of `points`, of shape (2, n_points), whose `mass` sums to one."""
        shares = (labels == np.arange(labels.max() + 1)[:, None]).astype(np.float64)
        moments = _maximise(points, mass, shares)
        likelihood = -np.inf
        for _ in range(MAX_ITERATIONS):
            earlier, likelihood = likelihood, _expect(points, mass, moments, shares)
            moments = _maximise(points, mass, shares)
            if abs(likelihood - earlier) < TOLERANCE:
                break
        _expect(points, mass, moments, shares)
        covariances = moments[:, [3, 4, 4, 5]].reshape(-1, 2, 2)
        return cls(moments[:, 0], moments[:, 1:3], covariances, shares.argmax(axis=0))

    def concentration(self, reach: float) -> Float64s:
        """Each component's mass under a Gaussian window of deviation `reach` round its mean."""
        xx, xy, _, yy = self.covariances.reshape(-1, 4).T / reach**2
        concentration: Float64s = ((1 + xx) * (1 + yy) - xy * xy) ** -0.5
        return concentration

    def draw(self, components: Int64s, rng: np.random.Generator) -> Float64s:
        """One point from each of `components`. Shape (n, 2)."""
        noise = rng.standard_normal((len(components), 1, 2))
        spread: Float64s = (np.linalg.cholesky(self.covariances)[components] * noise).sum(axis=2)
        return self.means[components] + spread


@kernel
def _seed_labels(points: Float64s, mass: Float64s, components: int) -> Int64s:
    """Label each point with its nearest seed. Seeds come from a greedy, deterministic k-means++."""
    labels, nearest = np.zeros(len(mass), np.int64), np.full(len(mass), 1e18)
    for component in range(components):
        seed = 0
        for point in range(len(mass)):
            if mass[point] * nearest[point] > mass[seed] * nearest[seed]:
                seed = point
        for point in range(len(mass)):
            dx, dy = points[0, point] - points[0, seed], points[1, point] - points[1, seed]
            if dx * dx + dy * dy < nearest[point]:
                labels[point], nearest[point] = component, dx * dx + dy * dy
    return labels


@kernel
def _expect(points: Float64s, mass: Float64s, moments: Float64s, shares: Float64s) -> float:
    """Fill in each component's share of each point, and return the mean log-likelihood."""
    peak, total = np.full(len(mass), -np.inf), np.zeros(len(mass))
    for component in range(len(moments)):
        weight, mean_x, mean_y, xx, xy, yy = moments[component]
        determinant = xx * yy - xy * xy
        height, steepness = np.log(weight / (2 * np.pi * np.sqrt(determinant))), 0.5 / determinant
        for point in range(len(mass)):
            dx, dy = points[0, point] - mean_x, points[1, point] - mean_y
            log_density = height - steepness * (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy)
            shares[component, point], peak[point] = log_density, max(peak[point], log_density)
    for component in range(len(moments)):
        for point in range(len(mass)):
            below = shares[component, point] - peak[point]
            shares[component, point] = np.exp(below) if below > NEGLIGIBLE else 0.0
            total[point] += shares[component, point]
    for component in range(len(moments)):
        for point in range(len(mass)):
            shares[component, point] /= total[point]
    likelihood = 0.0
    for point in range(len(mass)):
        likelihood += mass[point] * (peak[point] + np.log(total[point]))
    return likelihood


@kernel(fastmath={"reassoc"})
def _maximise(points: Float64s, mass: Float64s, shares: Float64s) -> Float64s:
    """Each component's weight, mean x, mean y and covariances xx, xy, yy. Shape (components, 6)."""
    moments = np.empty((len(shares), 6))
    for component in range(len(shares)):
        # Just above zero, so that a component which has lost all its points stays finite.
        weight, x, y, xx, xy, yy = 1e-300, 0.0, 0.0, 0.0, 0.0, 0.0
        for point in range(len(mass)):
            share = mass[point] * shares[component, point]
            px, py = points[0, point], points[1, point]
            weight, x, y = weight + share, x + share * px, y + share * py
            xx, xy, yy = xx + share * px * px, xy + share * px * py, yy + share * py * py
        x, y = x / weight, y / weight
        row = moments[component]
        row[0], row[1], row[2] = weight, x, y
        row[3], row[5] = xx / weight - x * x + CELL_VARIANCE, yy / weight - y * y + CELL_VARIANCE
        row[4] = xy / weight - x * y
    return moments
