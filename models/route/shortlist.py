"""The few dozen votes of each prefix that are worth a close look, and how often each is echoed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s, Int32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.route.votes import CROWD, OWN, TripSimilarity, Votes

ECHO_RADIUS = 0.8
"""Votes this near, as a share of the radius of a hit, are for the same destination."""
TURNS = (0, 1, 0, 2, 0)
"""Three queues take turns: the user's likest trips, their latest, and other people's likest."""
LEFT_TO_REPEATS = (0.6, 0.0, 0.4)
"""In each queue, what a listed vote leaves of the priority of others for its destination."""


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Shapes (n_prefixes, size), likeness included. Where no vote `exists`, values are padding."""

    exists: Bools
    position: Float32s
    """Shape (3, n_prefixes, size)."""
    place: Int32s
    trip: Int64s
    likeness: TripSimilarity
    prior: Float32s
    """A first guess at each vote's weight."""
    vote_counts: dict[str, Float32s]
    """Counts of all of the prefix's votes for the same destination, by the way of counting."""
    totals: dict[str, Float32s]
    """The same counts over every destination. Shapes (n_prefixes,)."""

    @classmethod
    def of(cls, votes: Votes, size: int, hit_km: float) -> Shortlist:
        like = votes.likeness
        is_users, is_forward = like.kind != CROWD, like.kind == OWN
        prior = _prior(like)
        ballots = {
            "prior": prior,
            "visits": is_users,
            "crowd visits": ~is_users,
            "arrivals": is_forward,
            "visits lately": is_users / (1 + like.trips_since / 10) ** 2,
            "same hour": is_forward * like.same_day_type / (1 + like.hours_apart**2),
            "same origin": is_users & (like.origin_km < ECHO_RADIUS * hit_km),
            "same stop": is_users & (like.stop_km < 0.3),
        }
        table = np.stack(list(ballots.values()), axis=1, dtype=np.float32)
        chosen = np.full((len(votes.offsets) - 1, size), -1)
        sums = np.zeros((len(chosen), size + 1, len(ballots)), np.float32)
        queues = prior * is_users, is_users / (1 + like.trips_since), prior * ~is_users
        _pick(
            votes.offsets,
            votes.position,
            np.stack(queues),
            table,
            ECHO_RADIUS * hit_km,
            chosen,
            sums,
        )

        def listed[Scalar: np.generic](values: NDArray[Scalar]) -> NDArray[Scalar]:
            empty = np.zeros((*values.shape[:-1], *chosen.shape), values.dtype)
            return values.take(chosen, axis=-1) if len(prior) else empty

        by_name = dict(zip(ballots, np.moveaxis(sums, 2, 0), strict=True))
        return cls(
            chosen >= 0,
            listed(votes.position),
            listed(votes.place),
            listed(votes.trip),
            TripSimilarity(*map(listed, like)),
            listed(prior),
            {name: counts[:, :-1] for name, counts in by_name.items()},
            {name: counts[:, -1] for name, counts in by_name.items()},
        )


def _prior(like: TripSimilarity) -> Float32s:
    """Weights that fall as powers of distance and age, with less for returns and strangers."""
    route = (like.stop_km + 0.05) * np.sqrt((like.recent_km + 0.05) * (like.origin_km + 0.2))
    time = np.where(like.kind == OWN, like.hours_apart + 0.5, np.float32(30))
    weight: Float32s = 1 / (route * (like.left_km + 1) * np.sqrt(time * (like.trips_since + 3)))
    return weight


@kernel
def _pick(
    offsets: Int64s,
    position: Float32s,
    priorities: Float32s,
    ballots: Float32s,
    km: float,
    chosen: Int64s,
    sums: Float32s,
) -> None:
    """Fill `chosen` from the queues in turn. Sum `ballots` near each choice, and last in all."""
    bits = priorities.view(np.int32)
    for prefix in range(len(offsets) - 1):
        first, stop = offsets[prefix], offsets[prefix + 1]
        xs, ys, zs = position[0, first:stop], position[1, first:stop], position[2, first:stop]
        own, left = ballots[first:stop], priorities[:, first:stop]
        squared = np.empty(stop - first, np.float32)
        for vote in range(len(own)):
            _add(own, vote, sums[prefix], chosen.shape[1])
        for slot in range(chosen.shape[1]):
            best = _highest(bits, first, stop, TURNS[slot % len(TURNS)])
            if best < 0:
                break
            chosen[prefix, slot], x, y, z = first + best, xs[best], ys[best], zs[best]
            for vote in range(len(own)):
                squared[vote] = (xs[vote] - x) ** 2 + (ys[vote] - y) ** 2 + (zs[vote] - z) ** 2
            for vote in range(len(own)):
                if squared[vote] <= np.float32(km * km):
                    _add(own, vote, sums[prefix], slot)
                    for queue in range(len(LEFT_TO_REPEATS)):
                        left[queue, vote] *= LEFT_TO_REPEATS[queue] if vote != best else 0.0


@kernel(inline="always")
def _add(ballots: Float32s, vote: int, sums: Float32s, slot: int) -> None:
    for column in range(ballots.shape[1]):
        sums[slot, column] += ballots[vote, column]


@kernel
def _highest(priorities: Int32s, first: int, stop: int, turn: int) -> int:
    """The head of the queue whose turn it is, or of the next that has one; else -1."""
    for skipped in range(len(priorities)):
        # Positive floats order as their bits do, and a maximum of integers is vectorised.
        queue, highest = priorities[(turn + skipped) % len(priorities), first:stop], np.int32(0)
        for vote in range(len(queue)):
            highest = max(highest, queue[vote])
        for vote in range(len(queue) if highest else 0):
            if queue[vote] == highest:
                return vote
    return -1
