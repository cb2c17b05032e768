"""Select each prefix's most similar earlier trips, and count how many end at the same place."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s, Int32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.route.votes import CROWD, OWN, TripSimilarity, Votes

SAME_DESTINATION_RADIUS = 0.8
"""Votes this close, as a share of the radius of a hit, are for the same destination."""
QUEUE_ORDER = (0, 1, 0, 2, 0)
"""Votes are taken from three priority queues, in this repeating order: the user's most similar
trips (0), the user's latest trips (1), and other users' most similar trips (2)."""
REPEAT_DISCOUNTS = (0.6, 0.0, 0.4)
"""Once a vote is taken, each queue multiplies by this the priority of others for its destination,
so that one frequent destination cannot fill the list."""


@dataclass(frozen=True, eq=False)
class Shortlist:
    """The selected votes. Shapes (n_prefixes, size); values are padding unless `exists`."""

    exists: Bools
    position: Float32s
    """Shape (3, n_prefixes, size)."""
    place: Int32s
    trip: Int64s
    similarity: TripSimilarity
    prior: Float32s
    """Each vote's weight before the ranker corrects it."""
    vote_counts: dict[str, Float32s]
    """Named, weighted counts of the votes for the same destination, selected or not."""
    totals: dict[str, Float32s]
    """The same counts over all of the prefix's votes. Shapes (n_prefixes,)."""

    @classmethod
    def of(cls, votes: Votes, size: int, hit_km: float) -> Shortlist:
        similarity = votes.likeness
        is_own, is_forward = similarity.kind != CROWD, similarity.kind == OWN
        prior = _prior(similarity)
        counted = {
            "prior": prior,
            "visits": is_own,
            "crowd visits": ~is_own,
            "arrivals": is_forward,
            "visits lately": is_own / (1 + similarity.trips_since / 10) ** 2,
            "same hour": is_forward * similarity.same_day_type / (1 + similarity.hours_apart**2),
            "same origin": is_own & (similarity.origin_km < SAME_DESTINATION_RADIUS * hit_km),
            "same stop": is_own & (similarity.stop_km < 0.3),
        }
        priorities = prior * is_own, is_own / (1 + similarity.trips_since), prior * ~is_own
        chosen, sums = _select(
            votes.offsets,
            votes.position,
            np.stack(priorities),
            np.stack(list(counted.values()), axis=1, dtype=np.float32),
            SAME_DESTINATION_RADIUS * hit_km,
            size,
        )

        def selected[Scalar: np.generic](values: NDArray[Scalar]) -> NDArray[Scalar]:
            empty = np.zeros((*values.shape[:-1], *chosen.shape), values.dtype)
            return values.take(chosen, axis=-1) if len(prior) else empty

        by_name = dict(zip(counted, np.moveaxis(sums, 2, 0), strict=True))
        return cls(
            chosen >= 0,
            selected(votes.position),
            selected(votes.place),
            selected(votes.trip),
            TripSimilarity(*map(selected, similarity)),
            selected(prior),
            {name: counts[:, :-1] for name, counts in by_name.items()},
            {name: counts[:, -1] for name, counts in by_name.items()},
        )


def _prior(similarity: TripSimilarity) -> Float32s:
    """Weights that fall as powers of distance and age, lower for returns and for other users."""
    route = (similarity.stop_km + 0.05) * np.sqrt(
        (similarity.recent_km + 0.05) * (similarity.origin_km + 0.2)
    )
    time = np.where(similarity.kind == OWN, similarity.hours_apart + 0.5, np.float32(30))
    weight: Float32s = 1 / (
        route * (similarity.left_km + 1) * np.sqrt(time * (similarity.trips_since + 3))
    )
    return weight


@kernel
def _select(
    offsets: Int64s,
    position: Float32s,
    priorities: Float32s,
    counted: Float32s,
    km: float,
    size: int,
) -> tuple[Int64s, Float32s]:
    """Take up to `size` votes for each prefix, overwriting `priorities` (n_queues, n_votes).

    Returns the votes taken, padded with -1, of shape (n_prefixes, size); and the sums of `counted`
    (n_votes, n_counts) within `km` of each, of shape (n_prefixes, size + 1, n_counts). A prefix's
    last row of sums covers all of its votes.
    """
    chosen = np.full((len(offsets) - 1, size), -1)
    sums = np.zeros((len(chosen), size + 1, counted.shape[1]), np.float32)
    bits = priorities.view(np.int32)
    for prefix in range(len(offsets) - 1):
        first, stop = offsets[prefix], offsets[prefix + 1]
        xs, ys, zs = position[0, first:stop], position[1, first:stop], position[2, first:stop]
        counts, remaining = counted[first:stop], priorities[:, first:stop]
        squared = np.empty(stop - first, np.float32)
        for vote in range(len(counts)):
            _add(counts, vote, sums[prefix], size)
        for slot in range(size):
            best = _highest(bits, first, stop, QUEUE_ORDER[slot % len(QUEUE_ORDER)])
            if best < 0:
                break
            chosen[prefix, slot], x, y, z = first + best, xs[best], ys[best], zs[best]
            for vote in range(len(counts)):
                squared[vote] = (xs[vote] - x) ** 2 + (ys[vote] - y) ** 2 + (zs[vote] - z) ** 2
            for vote in range(len(counts)):
                if squared[vote] <= np.float32(km * km):
                    _add(counts, vote, sums[prefix], slot)
                    for queue in range(len(REPEAT_DISCOUNTS)):
                        remaining[queue, vote] *= REPEAT_DISCOUNTS[queue] if vote != best else 0.0
    return chosen, sums


@kernel(inline="always")
def _add(counted: Float32s, vote: int, sums: Float32s, slot: int) -> None:
    for column in range(counted.shape[1]):
        sums[slot, column] += counted[vote, column]


@kernel
def _highest(priorities: Int32s, first: int, stop: int, turn: int) -> int:
    """The vote of highest priority in queue `turn`, or in the next that is not empty; else -1."""
    for skipped in range(len(priorities)):
        # Positive floats order as their bits do, and a maximum of integers is vectorised.
        queue, highest = priorities[(turn + skipped) % len(priorities), first:stop], np.int32(0)
        for vote in range(len(queue)):
            highest = max(highest, queue[vote])
        for vote in range(len(queue) if highest else 0):
            if queue[vote] == highest:
                return vote
    return -1
