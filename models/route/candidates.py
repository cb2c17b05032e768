"""Candidate destinations: clusters of votes, and points that extend the prefix in a line."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Bools, Float32s, Int64s
from nextstop.models.route.votes import km_between

EXTRAPOLATIONS = (0.0, 0.3, 0.7, 1.5)
"""Candidates straight ahead, at these multiples of the distance that the prefix has come."""
CLUSTER_RADIUS = 0.7
"""As a share of the radius of a hit."""
WIDE_KM = 1.5
TINY = 1e-12


@dataclass(frozen=True, eq=False)
class DestinationCandidates:
    """Shapes (n_prefixes, n_candidates). The first is the prefix's last point."""

    position: Float32s
    """Shape (3, n_prefixes, n_candidates)."""
    vote: Int64s
    """The heaviest vote of its cluster, or -1 for a candidate straight ahead."""
    exists: Bools

    @classmethod
    def of(
        cls,
        votes: Float32s,
        weight: Float32s,
        origin: Float32s,
        stop: Float32s,
        clusters: int,
        hit_km: float,
        anywhere: bool,
    ) -> DestinationCandidates:
        """Cluster greedily: the heaviest free vote and those near it give their weighted mean.

        `votes` are positions. Unless trips may end `anywhere`, a candidate needs a vote.
        """
        prefix, left = np.arange(len(weight)), weight.copy()
        positions = [stop + (stop - origin) * share for share in EXTRAPOLATIONS]
        seeds = [np.full(len(weight), -1)] * len(EXTRAPOLATIONS)
        for _ in range(clusters):
            seed = left.argmax(axis=1)
            centre = votes[:, prefix, seed, None]
            gathered = left * (km_between(votes, centre) <= CLUSTER_RADIUS * hit_km)
            left -= gathered
            total = gathered.sum(axis=1)
            shift = ((votes - centre) * gathered).sum(axis=2) / np.maximum(total, TINY)
            positions.append(centre[..., 0] + shift)
            seeds.append(np.where(total > 0, seed, -1))
        vote = np.stack(seeds, axis=1)
        exists = vote >= 0
        exists[:, 0] = anywhere | ~exists.any(axis=1)
        exists[:, 1 : len(EXTRAPOLATIONS)] = anywhere & (stop != origin).any(axis=0)[:, None]
        return cls(np.stack(positions, axis=2), vote, exists)

    def support(self, votes: Float32s, weight: Float32s, hit_km: float) -> dict[str, Float32s]:
        """The share of the weight near each candidate, by several measures of near."""
        km = km_between(self.position[..., None], votes[:, :, None])
        total = weight.sum(axis=1, keepdims=True)
        share = (weight / (total + TINY))[..., None]
        close, wide = (km * (2 / hit_km)) ** 2, (km / WIDE_KM) ** 2
        kernels = (km <= hit_km).astype(np.float32), 1 / (1 + close * close), 1 / (1 + wide), km
        near, close, wide, mean_km = ((kernel @ share)[..., 0] for kernel in kernels)
        best = near.max(axis=1, where=self.exists, initial=TINY, keepdims=True)
        least_km = mean_km.min(axis=1, where=self.exists, initial=np.inf, keepdims=True)
        return {
            "total weight": total,
            "share": near * total / (total + 1),
            "close share": close,
            "wide share": wide,
            "share of best": near / best,
            "mean km to votes": mean_km,
            "extra km to votes": mean_km - least_km,
        }
