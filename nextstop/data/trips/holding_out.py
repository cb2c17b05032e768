"""Hold out the latest trips of a table, as prefixes with known destinations."""

from dataclasses import dataclass, replace

import numpy as np

from nextstop.data.seeding import sample_users
from nextstop.data.trips.answers import Located, destinations_of
from nextstop.data.trips.prefixes import cut_prefixes, observed_points, split_in_time
from nextstop.data.trips.trips import Trips
from nextstop.errors import InputError

MAX_USERS = 3000


@dataclass(frozen=True, eq=False)
class HeldOutTrips:
    training: Trips
    history: Trips
    """It may include the held-out trips: a prefix sees only those that ended before it began."""
    prefixes: Trips
    truth: Located

    def with_missing(self, rate: float, seed: int) -> HeldOutTrips:
        """Drop each point with probability `rate`, except origins and the ends of whole trips."""
        if not 0 <= rate < 1:
            raise InputError(f"--missing-rate is {rate:g}. Give a share from 0 up to 1, like 0.25.")
        if not rate:
            return self
        training, history = (_thinned(trips, rate, seed) for trips in (self.training, self.history))
        prefixes = _thinned(self.prefixes, rate, seed, whole=False)
        return replace(self, training=training, history=history, prefixes=prefixes)


def visible_history(validating: bool, missing_rate: float, seed: int, trips: Trips) -> Trips:
    """The `history` that `hold_out_trips` gives, for any partition of the users."""
    if validating:
        split = split_in_time(trips)
        trips = trips.take(np.union1d(split.train, split.validation))
    return _thinned(trips, missing_rate, seed) if missing_rate else trips


def _thinned(trips: Trips, rate: float, seed: int, whole: bool = True) -> Trips:
    return trips.where(observed_points(trips, rate, seed, whole=whole))


def hold_out_trips(
    trips: Trips,
    prefix_share: float | None = None,
    missing_rate: float = 0.0,
    users: int | None = None,
    seed: int = 0,
    validating: bool = False,
) -> HeldOutTrips:
    """Hold out the test trips of `split_in_time`, or when `validating` its validation trips.

    A prefix has `prefix_share` of its trip's points, or a random number. When `validating`, no
    test trip is anywhere in the result.
    """
    if prefix_share is not None and not 0 < prefix_share < 1:
        raise InputError(f"--prefix-share is {prefix_share:g}. Give a share between 0 and 1.")
    if users is not None and users < 1:
        raise InputError(f"--users is {users}. Give 1 or more.")
    split = split_in_time(trips)
    seen = np.union1d(split.train, split.validation)
    training, held = (split.train, split.validation) if validating else (seen, split.test)
    if not len(held):
        raise InputError(
            "too few trips to hold any out: a user needs several after their first day."
        )
    asked = sample_users(
        trips.ids, np.unique(trips.user[held]).astype(np.int64), users or MAX_USERS, seed
    )
    whole = trips.take(held[np.isin(trips.user[held], asked)])
    prefixes = cut_prefixes(whole, seed, prefix_share)
    history = trips.take(seen) if validating else trips
    held_out = HeldOutTrips(trips.take(training), history, prefixes, destinations_of(whole))
    return held_out.with_missing(missing_rate, seed)
