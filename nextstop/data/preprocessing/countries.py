"""Where each user lives now, which decides their calendar."""

from collections import Counter

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int64s
from nextstop.data.preprocessing.time_zones import country_of, zones_at
from nextstop.data.spatial.regions import cell_centers
from nextstop.data.trajectories import Trajectories

SAMPLED_ROWS = 15
RECENT_ROWS = 14 * 48


def home_zones(history: Trajectories) -> dict[str, Int64s]:
    """The users with a record, by the time zone in which most of their latest records lie."""
    users = np.flatnonzero(history.counts)
    back = np.minimum(history.counts[users], RECENT_ROWS)[:, None] * np.arange(SAMPLED_ROWS)
    rows = (history.offsets[users + 1, None] - 1 - back // SAMPLED_ROWS).ravel()
    zones: pa.DictionaryArray = zones_at(
        *cell_centers(history.grid, history.x[rows], history.y[rows])
    )
    sampled = zones.indices.to_numpy().reshape(-1, SAMPLED_ROWS)
    votes = (sampled[:, :, None] == sampled[:, None]).sum(axis=2)
    home = sampled[np.arange(len(users)), votes.argmax(axis=1)]
    return {zones.dictionary[n].as_py(): users[home == n] for n in np.unique(home).tolist()}


def countries_of(users: Counter[str], least: int) -> dict[str, str | None]:
    """The country of each zone in which these many users live, the largest country's first.

    A country with fewer than `least` users counts as the largest.
    """
    named = {zone: country_of(zone) for zone in sorted(users)}
    totals = Counter[str | None]()
    for zone, name in named.items():
        totals[name] += users[zone]
    order = [name for name, _ in totals.most_common()]
    zones = sorted(named, key=lambda zone: order.index(named[zone]))
    return {z: named[z] if totals[named[z]] >= least else order[0] for z in zones} or {"": None}


def by_country(
    zones: dict[str, Int64s], n_users: int, countries: list[str | None]
) -> dict[str | None, Int64s]:
    """The users of those of `countries` that have any. The first gets all who have no other."""
    country = np.zeros(n_users, np.int64)
    for zone, users in zones.items():
        if (name := country_of(zone)) in countries:
            country[users] = countries.index(name)
    return {countries[n]: np.flatnonzero(country == n) for n in np.unique(country).tolist()}
