"""Rank places by probability, so that the top entries do not crowd around one spot."""

import numpy as np

from nextstop.arrays import Float64s, Int64s
from nextstop.compiled import kernel


@kernel
def rank_by_cover(
    probability: Float64s, position: Float64s, radius_km: float, top: int
) -> tuple[Int64s, Float64s]:
    """Repeatedly pick the candidate with the most probability around it, and remove that mass.

    A candidate covers all of its own probability, half of that at `radius_km`, and hardly any
    further out. Shapes (n, candidates) and (n, candidates, 3) give the candidates' numbers, -1
    once no probability is left, and what each covered: both (n, top).
    """
    n_candidates = probability.shape[1]
    order = np.full((len(probability), top), -1)
    covered = np.zeros((len(probability), top))
    cover = np.eye(n_candidates)
    for row in range(len(probability)):
        if radius_km > 0:
            _fill_cover(position[row], radius_km, cover)
        left = probability[row].copy()
        for rank in range(top):
            for candidate in range(n_candidates):
                mass = 0.0
                for other in range(n_candidates):
                    mass += cover[candidate, other] * left[other]
                if left[candidate] > 0 and mass > covered[row, rank]:
                    order[row, rank], covered[row, rank] = candidate, mass
            if order[row, rank] < 0:
                break
            for other in range(n_candidates):
                left[other] *= 1 - cover[order[row, rank], other]
    return order, covered


@kernel
def _fill_cover(position: Float64s, radius_km: float, cover: Float64s) -> None:
    for one in range(len(position)):
        for other in range(one):
            squared = 0.0
            for axis in range(3):
                squared += (position[one, axis] - position[other, axis]) ** 2
            cover[one, other] = cover[other, one] = 1 / (1 + (squared / radius_km**2) ** 3)
