"""The destinations worth scoring: where votes gather, and where the prefix is heading."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Bools, Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.route.pool import Outlines
from nextstop.models.route.votes import Votes

AHEAD = (0.0, 0.3, 0.7, 1.5)
"""Candidates straight ahead, at these multiples of the distance that the prefix has come."""
CLUSTER_RADIUS = 0.7
"""As a share of the radius of a hit."""
SAME_PLACE_KM = 0.002
"""The radius of a hit among named places."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """Shapes (n_prefixes, n_candidates)."""

    position: Float32s
    """Shape (3, n_prefixes, n_candidates)."""
    vote: Int64s
    """The heaviest vote of its cluster, or -1 for a candidate straight ahead."""
    exists: Bools

    @classmethod
    def of(
        cls,
        votes: Votes,
        weight: Float32s,
        prefixes: Outlines,
        clusters: int,
        hit_km: float,
        anywhere: bool,
    ) -> "Candidates":
        """`anywhere` is for cells. Otherwise a candidate is a named place that got a vote."""
        n_prefixes = len(votes.offsets) - 1
        position = np.zeros((3, n_prefixes, len(AHEAD) + clusters), np.float32)
        vote = np.full(position.shape[1:], -1)
        radius = np.float32(CLUSTER_RADIUS * hit_km)
        _cluster(votes.offsets, votes.position, weight, radius, len(AHEAD), position, vote)
        stop, come = prefixes.end[..., None], (prefixes.end - prefixes.origin)[..., None]
        position[..., : len(AHEAD)] = stop + come * np.array(AHEAD, np.float32)
        exists = vote >= 0
        exists[:, 0] = anywhere | ~exists.any(axis=1)
        exists[:, 1 : len(AHEAD)] = anywhere & come.any(axis=0)
        return cls(position, vote, exists)


@kernel
def _cluster(
    offsets: Int64s,
    position: Float32s,
    weight: Float32s,
    radius: float,
    first_slot: int,
    centres: Float32s,
    heaviest: Int64s,
) -> None:
    """The heaviest vote left gathers those within `radius`, at their weighted mean; and again."""
    left = weight.copy()
    for prefix in range(len(offsets) - 1):
        votes = range(offsets[prefix], offsets[prefix + 1])
        for slot in range(first_slot, heaviest.shape[1]):
            seed, most = -1, np.float32(0)
            for vote in votes:
                if left[vote] > most:
                    seed, most = vote, left[vote]
            if seed < 0:
                break
            x, y, z = position[0, seed], position[1, seed], position[2, seed]
            total = shift_x = shift_y = shift_z = 0.0
            for vote in votes:
                dx, dy, dz = position[0, vote] - x, position[1, vote] - y, position[2, vote] - z
                if dx * dx + dy * dy + dz * dz <= radius * radius:
                    total += left[vote]
                    shift_x += left[vote] * dx
                    shift_y += left[vote] * dy
                    shift_z += left[vote] * dz
                    left[vote] = 0
            heaviest[prefix, slot] = seed
            centres[0, prefix, slot] = x + shift_x / total
            centres[1, prefix, slot] = y + shift_y / total
            centres[2, prefix, slot] = z + shift_z / total
