"""Select the earlier trips that a network reads, and compare each with the prefix."""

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
class SelectedTrips:
    """Each prefix's selected history trips, padded with -1. Shapes (n_prefixes, n_selected)."""

    trip: Int64s
    backwards: Bools
    """Whether the trip is read in reverse, as a return trip that ends at its origin."""
    place: Int64s
    """Where it ends, among the history's places."""
    lat: Float64s
    """The mean end of the searched trips that end in that place, weighted by likeness."""
    lng: Float64s
    likeness: Float32s
    """Shape (n_prefixes, n_chosen, N_FEATURES)."""

    def __getitem__(self, prefixes: Int64s) -> SelectedTrips:
        return SelectedTrips(*(getattr(self, field.name)[prefixes] for field in fields(self)))


def select_trips(
    index: TripIndex, prefixes: Trips, earlier: EarlierTrips, settings: NetworkSettings
) -> SelectedTrips:
    """Select each prefix's history trips: the latest ones or, with `history_choice=likeness`, the
    most similar trip to each of the destinations that have the most similar trips."""
    history, n_prefixes = index.timeline.history, prefixes.n_trips
    by_likeness = settings.history_choice == "likeness"
    own = index.own(earlier, settings.searched_trips if by_likeness else settings.history_trips)
    summaries = TripSummaries.of(prefixes, PREFIX_CORNERS)
    votes = Votes.cast(index, summaries, own, Pairs(np.zeros_like(own.offsets), own.trip[:0]))
    pair, weight = votes.likeness, _weight(votes.likeness)
    backwards = pair.kind == RETURN

    keys = votes.prefix.astype(np.int64) << 32 | votes.place
    groups, group = np.unique(keys, return_inverse=True)
    group_weight = np.bincount(group, weight)
    if by_likeness:
        max_weight = np.zeros(len(groups), np.float32)
        np.maximum.at(max_weight, group, weight)
        tied = np.flatnonzero(weight == max_weight[group])
        vote = tied[np.unique(group[tied], return_index=True)[1]]
        # Ties go by the order of votes, since each file numbers its places differently.
        vote = vote[np.lexsort((vote, -group_weight, groups >> 32))]
    else:
        vote = np.flatnonzero(~backwards)
    slot = np.arange(len(vote)) - np.searchsorted(votes.prefix[vote], votes.prefix[vote])
    vote, slot = vote[slot < settings.history_trips], slot[slot < settings.history_trips]
    prefix = votes.prefix[vote]

    def place_sum(values: NDArray[Any]) -> Float64s:
        return np.asarray(np.bincount(group, values)[group[vote]], np.float64)

    def padded(values: NDArray[Any], fill: int = 0) -> NDArray[Any]:
        filled = np.full(
            (n_prefixes, settings.history_trips, *values.shape[1:]), fill, values.dtype
        )
        filled[prefix, slot] = values
        return filled

    end = np.where(backwards, history.first[votes.trip], history.last[votes.trip])
    points, support = history.points, group_weight[group[vote]]
    lat, lng = (place_sum(weight * degrees[end]) / support for degrees in (points.lat, points.lng))
    position = to_space(lat, lng).T.astype(np.float32)
    all_weight = np.bincount(votes.prefix, weight)[prefix]
    ends = np.moveaxis(padded(position.T), -1, 0)
    is_near = km_between(position[..., None], ends[:, prefix]) < NEAR_KM
    features = {
        **_trip_features(TripSimilarity(*(column[vote] for column in pair))),
        **_end_geometry(summaries, prefix, position),
        "own weight": np.log(weight[vote]) / 4,
        "support": np.log(support) / 4,
        "share": np.log(support / all_weight) / 2,
        "share nearby": np.log((is_near * padded(support)[prefix]).sum(axis=1) / all_weight) / 2,
        "forward share": place_sum(weight * ~backwards) / support,
        "visits": np.log(place_sum(np.ones_like(weight))) / 2,
        "visits lately": np.log(place_sum(1 / (1 + pair.trips_since / 5) ** 2) + 0.01) / 2,
        "visits at this hour": np.log1p(
            place_sum(~backwards * pair.same_day_type / (1 + pair.hours_apart**2))
        ),
        "trips searched": np.log(np.diff(own.offsets)[prefix]) / 2 - 2,
    }
    return SelectedTrips(
        padded(votes.trip[vote], -1),
        padded(backwards[vote]),
        padded(votes.place[vote].astype(np.int64), -1),
        padded(lat),
        padded(lng),
        padded(np.stack(list(features.values()), axis=1, dtype=np.float32)),
    )


def _weight(pair: TripSimilarity) -> Float32s:
    """Estimate similarity roughly: it only has to get the right trip among those selected."""
    hours = np.where(pair.kind == RETURN, np.float32(12), pair.hours_apart)
    route = (pair.path_km + 0.05) * (pair.stop_km + 0.1) * np.sqrt(pair.origin_km + 0.2)
    weight: Float32s = 1 / (route * np.sqrt((hours + 0.5) * (pair.trips_since + 3)))
    return weight


def _trip_features(pair: TripSimilarity) -> dict[str, Float32s]:
    return {
        "backwards": (pair.kind == RETURN).astype(np.float32),
        "stop": np.log(pair.stop_km + 0.05) / 2,
        "recent": np.log(pair.recent_km + 0.05) / 2,
        "path": np.log(pair.path_km + 0.05) / 2,
        "origin": np.log(pair.origin_km + 0.1) / 2,
        "km done": np.log(pair.done_km + 0.5),
        "minutes done": np.log(pair.done_minutes / 10 + 0.3),
        "km left": np.log(pair.left_km + 0.2),
        "minutes left": np.log(pair.left_minutes / 10 + 0.2),
        "hours apart": np.log(pair.hours_apart + 0.5),
        "same day type": pair.same_day_type,
        "same weekday": pair.same_weekday,
        "age": np.log(pair.age_days + 0.2) / 2,
        "trips since": np.log(pair.trips_since + 0.5) / 2,
    }


def _end_geometry(
    prefixes: TripSummaries, prefix: NDArray[Any], end: Float32s
) -> dict[str, Float32s]:
    """Compute the prefix's length, and where a history trip's end lies relative to it."""
    origin, stop = prefixes.origin[:, prefix], prefixes.end[:, prefix]
    from_origin, to_go = km_between(stop, origin), km_between(end, stop)
    whole = km_between(end, origin)
    return {
        "km come": np.log(from_origin + 0.2),
        "km travelled": np.log(prefixes.km[prefix] + 0.5),
        "minutes travelled": np.log(prefixes.minutes[prefix] / 10 + 0.3),
        "km to go": np.log(to_go + 0.2),
        "km from origin": np.log(whole + 0.2),
        "directness": 2 * (whole + 0.1) / (from_origin + to_go + 0.1) - 1,
        "heading": ((end - stop) * (stop - origin)).sum(axis=0) / (to_go * from_origin + 0.01),
    }
