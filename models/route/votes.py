"""Each earlier trip votes for a destination, and is compared with the prefix."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int32s, Int64s
from nextstop.data.trips.lookup import Pairs
from nextstop.models.route.index import TripIndex, TripSummaries
from nextstop.models.route.matching import match

KINDS = OWN, RETURN, CROWD = range(3)
"""The user's own trips vote for their ends and, reversed, their origins; others' for their ends."""


class TripSimilarity(NamedTuple):
    """How a trip compares with a prefix. Shapes (n_votes,)."""

    kind: Float32s
    stop_km: Float32s
    recent_km: Float32s
    path_km: Float32s
    origin_km: Float32s
    """Between where the two began."""
    done_km: Float32s
    """How far the trip had come at the prefix's last point."""
    done_minutes: Float32s
    left_km: Float32s
    left_minutes: Float32s
    hours_apart: Float32s
    """Between the times of day at which the two began."""
    same_day_type: Float32s
    same_weekday: Float32s
    age_days: Float32s
    trips_since: Float32s
    """How many later trips of the same kind vote too."""


@dataclass(frozen=True, eq=False)
class Votes:
    """Prefix `p` has the votes `offsets[p]:offsets[p + 1]`."""

    offsets: Int64s
    prefix: Int32s
    position: Float32s
    """Shape (3, n_votes)."""
    place: Int32s
    trip: Int64s
    likeness: TripSimilarity

    @classmethod
    def cast(cls, pool: TripIndex, prefixes: TripSummaries, own: Pairs, crowd: Pairs) -> Votes:
        forward, backward = _compare(pool.trips, prefixes, own)
        by_crowd, _ = _compare(pool.trips, prefixes, crowd)
        parts = forward, backward, by_crowd._replace(kind=np.full_like(by_crowd.kind, CROWD))
        trips = pool.trips
        position = trips.end[:, own.trip], trips.origin[:, own.trip], trips.end[:, crowd.trip]
        place = trips.end_place[own.trip], trips.origin_place[own.trip], trips.end_place[crowd.trip]
        prefix = np.concatenate([pairs.prefix for pairs in (own, own, crowd)])
        order = np.argsort(prefix, kind="stable")
        return cls(
            2 * own.offsets + crowd.offsets,
            prefix[order],
            np.concatenate(position, axis=1).take(order, axis=1),
            np.concatenate(place)[order],
            np.concatenate([own.trip, own.trip, crowd.trip])[order],
            TripSimilarity(
                *(np.concatenate(columns)[order] for columns in zip(*parts, strict=True))
            ),
        )


def km_between(position: Float32s, other: Float32s) -> Float32s:
    """Distances between positions of shape (3, ...), which broadcast."""
    x, y, z = position - other
    distance: Float32s = np.sqrt(x * x + y * y + z * z)
    return distance


def _compare(
    trips: TripSummaries, prefixes: TripSummaries, pairs: Pairs
) -> tuple[TripSimilarity, TripSimilarity]:
    """Each trip's similarity to its prefix, as travelled and when reversed."""
    prefix, trip = pairs.prefix, pairs.trip
    matched = match(prefixes.paths, trips.paths, pairs.offsets, trip)
    hours = np.abs(prefixes.hour[prefix] - trips.hour[trip])
    day, trip_day = prefixes.weekday[prefix], trips.weekday[trip]
    origin = prefixes.origin.take(prefix, axis=1)
    forward = TripSimilarity(
        kind=np.full(len(trip), OWN, np.float32),
        stop_km=matched.stop_km,
        recent_km=matched.recent_km,
        path_km=matched.path_km,
        origin_km=km_between(origin, trips.origin.take(trip, axis=1)),
        done_km=matched.km,
        done_minutes=matched.minutes,
        left_km=np.maximum(trips.km[trip] - matched.km, 0),
        left_minutes=np.maximum(trips.minutes[trip] - matched.minutes, 0),
        hours_apart=np.minimum(hours, 24 - hours),
        same_day_type=((day >= 5) == (trip_day >= 5)).astype(np.float32),
        same_weekday=(day == trip_day).astype(np.float32),
        age_days=((prefixes.began[prefix] - trips.began[trip]) / 86_400).astype(np.float32),
        trips_since=(np.arange(len(trip)) - pairs.offsets[prefix]).astype(np.float32),
    )
    backward = forward._replace(
        kind=np.full(len(trip), RETURN, np.float32),
        recent_km=matched.reverse_recent_km,
        path_km=matched.reverse_path_km,
        origin_km=km_between(origin, trips.end.take(trip, axis=1)),
        done_km=forward.left_km,
        done_minutes=forward.left_minutes,
        left_km=forward.done_km,
        left_minutes=forward.done_minutes,
    )
    return forward, backward
