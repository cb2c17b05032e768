"""A synthetic metro and its commuters' smart-card taps."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.sparse.csgraph import shortest_path

from nextstop.arrays import Float64s, Int64s
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.distances import KM_PER_DEGREE
from nextstop.data.trips.trips import weekday
from nextstop.errors import InputError

PAPER_USERS, PAPER_RECORDS = 2013, 725_251
"""The size of the MTSA-SC paper's Shenzhen data, which also spans these days."""
FIRST_DAY, DAYS = np.datetime64("2022-03-01", "s"), 92
CENTRE = 22.56, 114.05
LINES, STOPS_PER_LINE, STOP_KM = 10, 25, 1.3
INTERCHANGE_KM = 0.7
FAVOURITES = 5
MAX_USERS = 1_000_000
BLOCK_USERS = 10_000


@dataclass(frozen=True, eq=False)
class Metro:
    """Lines that cross near the centre. Stops of two lines that lie close are one station."""

    position: Float64s
    """Km east and north of the centre. Shape (n_stations, 2)."""
    lines: Int64s
    """The station at each stop. Shape (LINES, STOPS_PER_LINE)."""
    minutes: Float64s
    """The shortest ride between each pair of stations."""

    @classmethod
    def of(cls, rng: np.random.Generator) -> Metro:
        stations: list[Float64s] = []
        lines = np.empty((LINES, STOPS_PER_LINE), np.int64)
        for line in range(LINES):
            heading = np.pi * line / LINES + np.cumsum(rng.normal(0, 0.1, STOPS_PER_LINE))
            stops = np.cumsum(
                STOP_KM * np.stack([np.cos(heading), np.sin(heading)], axis=1), axis=0
            )
            # Each line passes through a central station of the one before, so all connect.
            crossing = stations[lines[line - 1, rng.integers(10, 15)]] if line else np.zeros(2)
            for stop, at in enumerate(stops - stops[STOPS_PER_LINE // 2] + crossing):
                km = np.linalg.norm(np.reshape(stations, (-1, 2)) - at, axis=1)
                is_new = km.min(initial=np.inf) > INTERCHANGE_KM
                lines[line, stop] = len(stations) if is_new else km.argmin()
                stations += [at] * int(is_new)
        position = np.array(stations)
        one, other = lines[:, :-1].ravel(), lines[:, 1:].ravel()
        hops = np.zeros((len(position), len(position)))
        hops[one, other] = 0.7 + 1.3 * np.linalg.norm(position[one] - position[other], axis=1)
        return cls(position, lines, shortest_path(hops, directed=False))

    @property
    def names(self) -> pa.Array:
        return pa.array([f"S{station + 1:03}" for station in range(len(self.position))])

    def table(self) -> pa.Table:
        east, north = self.position.T / KM_PER_DEGREE
        lat, lng = CENTRE[0] + north, CENTRE[1] + east / np.cos(np.radians(CENTRE[0]))
        served = (self.lines[None] == np.arange(len(lat))[:, None, None]).any(axis=2)
        lines = [" ".join(f"L{line + 1}" for line in np.flatnonzero(row)) for row in served]
        columns = {"lat": lat.round(6), "lng": lng.round(6), "lines": lines}
        return pa.table({"place": self.names, **columns})


def synthesize_transit(users: int = PAPER_USERS, seed: int = 0) -> tuple[pa.Table, pa.Table]:
    """Taps `uid,datetime,place,tap` on the local clock, and stations `place,lat,lng,lines`.

    There are as many taps a user as in the paper's data, so some user's last ride may lack its
    tap out.
    """
    if not 1 <= users <= MAX_USERS:
        raise InputError(f"--users is {users:,}; a metro takes 1 to {MAX_USERS:,}.")
    rng = np.random.default_rng(seed)
    metro = Metro.of(rng)
    blocks = (range(users)[first : first + BLOCK_USERS] for first in range(0, users, BLOCK_USERS))
    return pa.concat_tables(_taps(metro, block, rng) for block in blocks), metro.table()


def _taps(metro: Metro, users: range, rng: np.random.Generator) -> pa.Table:
    """Generate taps for these users, likeliest travel days first, until there are enough."""
    stations, hours, propensity = _day_plans(metro, len(users), rng)
    origin, destination = stations[..., :-1], stations[..., 1:]
    rides = (origin != destination).reshape(-1, origin.shape[-1])
    n_taps = round(len(users) * PAPER_RECORDS / PAPER_USERS)
    by_propensity = np.argsort(-propensity.ravel())
    before = np.empty(len(rides), np.int64)
    n_rides = rides[by_propensity].sum(axis=1)
    before[by_propensity] = np.cumsum(n_rides) - n_rides
    rides &= 2 * (before[:, None] + np.cumsum(rides, axis=1) - 1) < n_taps
    user, day, leg = np.nonzero(rides.reshape(origin.shape))

    ends = np.stack([origin[user, day, leg], destination[user, day, leg]], axis=1)
    minutes = metro.minutes[ends[:, 0], ends[:, 1]] + rng.uniform(3, 9, len(user))
    began = day * DAY_SECONDS + hours[user, day, leg] * 3600
    seconds = np.stack([began, began + 60 * minutes], axis=1).astype(np.int64)
    taps = {
        "uid": np.repeat(user + users.start + 1, 2),
        "datetime": FIRST_DAY + seconds.ravel(),
        "place": metro.names.take(ends.ravel()),
        "tap": pa.array(["in", "out"]).take(np.arange(2 * len(user)) % 2),
    }
    return pa.table(taps).slice(0, n_taps)


def _day_plans(
    metro: Metro, n_users: int, rng: np.random.Generator
) -> tuple[Int64s, Float64s, Float64s]:
    """Draw four stations, three departure hours and a travel propensity for each user and day.

    A day goes from home to work or an outing, perhaps on to a second outing, and home.
    """
    km = np.linalg.norm(metro.position, axis=1)
    attraction = np.exp(-km / 5) * rng.lognormal(0, 0.8, len(km))
    shape = n_users, DAYS

    def pick(weights: Float64s, *size: int) -> Int64s:
        return rng.choice(len(km), size, p=weights / weights.sum())

    home, work = pick(1 + km, n_users, 1), pick(attraction, n_users, 1)
    favourites = pick(attraction, n_users, FAVOURITES)

    def outings() -> Int64s:
        choice = np.minimum(rng.geometric(0.45, shape) - 1, FAVOURITES - 1)
        habit = np.take_along_axis(favourites, choice, axis=1)
        return np.where(rng.random(shape) < 0.25, pick(attraction, *shape), habit)

    is_weekday = weekday(FIRST_DAY.astype(np.int64) + DAY_SECONDS * np.arange(DAYS)) < 5
    works = is_weekday & (rng.random(shape) < rng.beta(4, 1, (n_users, 1)))
    first = np.where(works, work, outings())
    goes_on = rng.random(shape) < rng.beta(2, 6, (n_users, 1))
    second = np.where(goes_on, outings(), first)
    stations = np.stack(np.broadcast_arrays(home, first, second, home), axis=-1)

    usual = rng.normal(8, 0.7, (n_users, 1)) + rng.normal(0, 0.2, shape)
    leaves = np.where(works, usual, rng.uniform(9, 15, shape))
    moves_on = leaves + np.where(works, rng.normal(9.5, 0.6, shape), rng.uniform(2.5, 5, shape))
    hours = np.stack([leaves, moves_on, moves_on + goes_on * rng.uniform(2, 3.5, shape)], axis=-1)
    propensity = rng.normal(0, 0.4, (n_users, 1)) + works + rng.normal(0, 0.7, shape)
    return stations, hours, propensity
