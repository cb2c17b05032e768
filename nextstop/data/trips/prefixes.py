"""Make test cases from whole trips: splits in time, prefixes and missing points.

Every draw belongs to a seed, a user's id and a trip's start, so it is the same in any subset.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float64s, Int64s
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.seeding import mix, uniform, user_seeds
from nextstop.data.trips.trips import Trips


class Split(NamedTuple):
    """Numbers of trips, ascending."""

    train: Int64s
    validation: Int64s
    test: Int64s


def split_in_time(trips: Trips, validation: float = 0.1, test: float = 0.2) -> Split:
    """Split each user's trips in time order into training, validation and test trips.

    The shares are of the trips from the user's second day on, so a held-out trip has history.
    """
    day = trips.points.local_arrival[trips.first] // DAY_SECONDS
    is_later = day > day[trips.user_offsets[trips.user]]
    n_later = np.bincount(trips.user, is_later)[trips.user]
    from_end = trips.user_offsets[trips.user + 1] - np.arange(trips.n_trips)
    is_test = from_end <= np.round(n_later * test)
    is_held = from_end <= np.round(n_later * (test + validation))
    return Split(*map(np.flatnonzero, (~is_held, is_held & ~is_test, is_test)))


def sample_trips(trips: Trips, limit: int, seed: int) -> Int64s:
    """Sample at most `limit` trips, and return their numbers, ascending."""
    return np.sort(np.argsort(draws(trips, seed, "sample"), kind="stable")[:limit])


def cut_prefixes(trips: Trips, seed: int = 0, share: float | None = None) -> Trips:
    """Cut every trip to a prefix: `share` of its points, or a random number of them.

    A prefix has at least the first point and never the last, so each trip needs two. A trip that
    `Trips.take` repeated is cut anew each time.
    """
    lengths = trips.lengths
    if share is None:
        kept = 1 + np.floor(draws(trips, seed, "cut") * (lengths - 1))
    else:
        kept = np.clip(np.floor(lengths * share), 1, lengths - 1)
    return trips.where(trips.position_of_points() < np.repeat(kept, lengths))


def observed_points(trips: Trips, missing_rate: float, seed: int, whole: bool) -> Bools:
    """Which points remain when each is lost with this chance, for `Trips.where`.

    The origin always remains, and so does the destination of `whole` trips.
    """
    keys = np.repeat(_keys(trips, seed, "missing"), trips.lengths)
    keep = uniform(mix(keys + trips.position_of_points().astype(np.uint64))) >= missing_rate
    keep[trips.first] = True
    keep[trips.last] |= whole
    return keep


def draws(trips: Trips, seed: int, purpose: str) -> Float64s:
    """A uniform number from 0 up to 1 for each trip, independent for each purpose."""
    return uniform(_keys(trips, seed, purpose))


def _keys(trips: Trips, seed: int, purpose: str) -> NDArray[np.uint64]:
    is_new = np.ones(trips.n_trips, np.bool_)
    is_new[1:] = (np.diff(trips.user) != 0) | (np.diff(trips.began) != 0)
    number = np.arange(trips.n_trips)
    repeat = number - np.maximum.accumulate(number * is_new)
    keys = user_seeds(trips.ids, seed)[trips.user].astype(np.uint64)
    for part in (trips.began, repeat, np.array(int.from_bytes(purpose.encode()[:7]))):
        keys = mix(keys) + part.astype(np.uint64)
    return mix(keys)
