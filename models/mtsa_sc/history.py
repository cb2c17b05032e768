"""Which of a user's earlier trips a network reads, and how each compares with the prefix."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s, Float64s, Int64s
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.history import EarlierTrips
from nextstop.data.trips.lookup import Pairs
from nextstop.data.trips.trips import Trips
from nextstop.models.mtsa_sc.settings import NetworkSettings
from nextstop.models.route.index import TripIndex, TripSummaries
from nextstop.models.route.matching import PREFIX_CORNERS
from nextstop.models.route.votes import RETURN, TripSimilarity, Votes, km_between

N_FEATURES = 30
NEAR_KM = 0.5


@dataclass(frozen=True, eq=False)
class Chosen:
    """Each prefix's history trips, then -1 for those it lacks. Shapes (n_prefixes, n_chosen)."""

    trip: Int64s
    backwards: Bools
    """Whether the trip stands for its own way back, and so ends at its origin."""
    place: Int64s
    """Where it ends, among the history's places."""
    lat: Float64s
    """The mean end of the searched trips that end in that place, weighted by likeness."""
    lng: Float64s
    likeness: Float32s
    """Shape (n_prefixes, n_chosen, N_FEATURES)."""

    def __getitem__(self, prefixes: Int64s) -> Chosen:
        return Chosen(*(getattr(self, field.name)[prefixes] for field in fields(self)))


def choose(
    pool: TripIndex, prefixes: Trips, earlier: EarlierTrips, settings: NetworkSettings
) -> Chosen:
    """By likeness: the places with the most like trips, each shown by its likest trip."""
    history, n_prefixes = pool.timeline.history, prefixes.n_trips
    by_likeness = settings.history_choice == "likeness"
    own = pool.own(earlier, settings.searched_trips if by_likeness else settings.history_trips)
    outlines = TripSummaries.of(prefixes, PREFIX_CORNERS)
    votes = Votes.cast(pool, outlines, own, Pairs(np.zeros_like(own.offsets), own.trip[:0]))
    like, weight = votes.likeness, _weight(votes.likeness)
    backwards = like.kind == RETURN

    keys = votes.prefix.astype(np.int64) << 32 | votes.place
    groups, group = np.unique(keys, return_inverse=True)
    group_weight = np.bincount(group, weight)
    if by_likeness:
        heaviest = np.zeros(len(groups), np.float32)
        np.maximum.at(heaviest, group, weight)
        tied = np.flatnonzero(weight == heaviest[group])
        vote = tied[np.unique(group[tied], return_index=True)[1]]
        # Ties go by the order of votes, since each file numbers its places differently.
        vote = vote[np.lexsort((vote, -group_weight, groups >> 32))]
    else:
        vote = np.flatnonzero(~backwards)
    slot = np.arange(len(vote)) - np.searchsorted(votes.prefix[vote], votes.prefix[vote])
    vote, slot = vote[slot < settings.history_trips], slot[slot < settings.history_trips]
    prefix = votes.prefix[vote]

    def in_place(values: NDArray[Any]) -> Float64s:
        return np.asarray(np.bincount(group, values)[group[vote]], np.float64)

    def table(values: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        filled = np.full(
            (n_prefixes, settings.history_trips, *values.shape[1:]), fill, values.dtype
        )
        filled[prefix, slot] = values
        return filled

    end = np.where(backwards, history.first[votes.trip], history.last[votes.trip])
    points, support = history.points, group_weight[group[vote]]
    lat, lng = (in_place(weight * degrees[end]) / support for degrees in (points.lat, points.lng))
    position = to_space(lat, lng).T.astype(np.float32)
    all_weight = np.bincount(votes.prefix, weight)[prefix]
    ends = np.moveaxis(table(position.T), -1, 0)
    is_near = km_between(position[..., None], ends[:, prefix]) < NEAR_KM
    features = {
        **_trip_features(TripSimilarity(*(column[vote] for column in like))),
        **_lie_of_the_end(outlines, prefix, position),
        "own weight": np.log(weight[vote]) / 4,
        "support": np.log(support) / 4,
        "share": np.log(support / all_weight) / 2,
        "share nearby": np.log((is_near * table(support)[prefix]).sum(axis=1) / all_weight) / 2,
        "forward share": in_place(weight * ~backwards) / support,
        "visits": np.log(in_place(np.ones_like(weight))) / 2,
        "visits lately": np.log(in_place(1 / (1 + like.trips_since / 5) ** 2) + 0.01) / 2,
        "visits at this hour": np.log1p(
            in_place(~backwards * like.same_day_type / (1 + like.hours_apart**2))
        ),
        "trips searched": np.log(np.diff(own.offsets)[prefix]) / 2 - 2,
    }
    return Chosen(
        table(votes.trip[vote], -1),
        table(backwards[vote]),
        table(votes.place[vote].astype(np.int64), -1),
        table(lat),
        table(lng),
        table(np.stack(list(features.values()), axis=1, dtype=np.float32)),
    )


def _weight(like: TripSimilarity) -> Float32s:
    """A rough likeness. It only has to bring the right trip among those that the network reads."""
    hours = np.where(like.kind == RETURN, np.float32(12), like.hours_apart)
    route = (like.path_km + 0.05) * (like.stop_km + 0.1) * np.sqrt(like.origin_km + 0.2)
    weight: Float32s = 1 / (route * np.sqrt((hours + 0.5) * (like.trips_since + 3)))
    return weight


def _trip_features(like: TripSimilarity) -> dict[str, Float32s]:
    return {
        "backwards": (like.kind == RETURN).astype(np.float32),
        "stop": np.log(like.stop_km + 0.05) / 2,
        "recent": np.log(like.recent_km + 0.05) / 2,
        "path": np.log(like.path_km + 0.05) / 2,
        "origin": np.log(like.origin_km + 0.1) / 2,
        "km done": np.log(like.done_km + 0.5),
        "minutes done": np.log(like.done_minutes / 10 + 0.3),
        "km left": np.log(like.left_km + 0.2),
        "minutes left": np.log(like.left_minutes / 10 + 0.2),
        "hours apart": np.log(like.hours_apart + 0.5),
        "same day type": like.same_day_type,
        "same weekday": like.same_weekday,
        "age": np.log(like.age_days + 0.2) / 2,
        "trips since": np.log(like.trips_since + 0.5) / 2,
    }


def _lie_of_the_end(
    prefixes: TripSummaries, prefix: NDArray[Any], end: Float32s
) -> dict[str, Float32s]:
    """The prefix's own size, and where a history trip's end lies from it."""
    origin, stop = prefixes.origin[:, prefix], prefixes.end[:, prefix]
    come, to_go, whole = km_between(stop, origin), km_between(end, stop), km_between(end, origin)
    return {
        "km come": np.log(come + 0.2),
        "km travelled": np.log(prefixes.km[prefix] + 0.5),
        "minutes travelled": np.log(prefixes.minutes[prefix] / 10 + 0.3),
        "km to go": np.log(to_go + 0.2),
        "km from origin": np.log(whole + 0.2),
        "directness": 2 * (whole + 0.1) / (come + to_go + 0.1) - 1,
        "heading": ((end - stop) * (stop - origin)).sum(axis=0) / (to_go * come + 0.01),
    }
