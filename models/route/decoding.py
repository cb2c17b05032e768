"""From candidates with chances to ranked answers that do not repeat each other."""

import numpy as np
from scipy.special import expit

from nextstop.arrays import Bools, Float32s, Int32s, Int64s
from nextstop.models.route.candidates import Candidates
from nextstop.models.route.votes import km_between

BLENDED = 6
"""Points between any two of this many likeliest candidates may be answers too."""
BLENDS = (0.25, 0.5)
EDGE, BLUR = 0.94, 0.14
"""Trips end around a candidate, so an answer's hold on it fades around `EDGE` hit radii."""


def with_blends(candidates: Candidates, hit: Float32s, hit_km: float) -> tuple[Float32s, Bools]:
    """The positions of the candidates and of points that cover two; and which of them exist."""
    likeliest = np.argsort(-hit, axis=1, kind="stable")[:, :BLENDED]
    position = np.take_along_axis(candidates.position, likeliest[None], axis=2)
    exists = np.take_along_axis(candidates.exists, likeliest, axis=1)
    better, worse = np.triu_indices(likeliest.shape[1], 1)
    start, end = position[..., better], position[..., worse]
    is_close = (km_between(start, end) < 2 * EDGE * hit_km) & exists[:, better] & exists[:, worse]
    blends = [start + (end - start) * share for share in BLENDS]
    return (
        np.concatenate([candidates.position, *blends], axis=2),
        np.concatenate([candidates.exists, *[is_close] * len(BLENDS)], axis=1),
    )


def choose(
    options: Float32s,
    place: Int32s,
    candidates: Candidates,
    nearest: Float32s,
    hit: Float32s,
    *,
    hit_km: float,
    km_weight: float,
    top: int,
) -> tuple[Int64s, Float32s]:
    """Each prefix's best options, or -1, and their probabilities. Shapes (n_prefixes, top).

    Rank 1 has the highest chance of a hit less `km_weight` times its expected error. Each later
    rank covers the most of what is left. An option whose `place` is -1 does not exist.
    """
    km = km_between(options[..., None], candidates.position[:, :, None])
    hold = expit((EDGE - km / hit_km) / BLUR)
    penalty = km_weight * (km * nearest[:, None]).sum(axis=2)
    prefix = np.arange(len(place))
    is_free, left = place >= 0, hit.copy()
    chosen, chances = [], []
    for rank in range(min(top, place.shape[1])):
        covered = np.einsum("poc,pc->po", hold, left)
        best = np.where(is_free, covered if rank else covered - penalty, -np.inf).argmax(axis=1)
        chosen.append(np.where(is_free[prefix, best], best, -1))
        chances.append(covered[prefix, best])
        left *= 1 - hold[prefix, best]
        is_free &= place != place[prefix, best, None]
    return np.stack(chosen, axis=1), np.stack(chances, axis=1)
