"""Where each user lives now, which decides their calendar."""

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


def by_country(zones: dict[str, Int64s], n_users: int, least: int = 1) -> dict[str | None, Int64s]:
    """All users, by country, the largest first.

    That one also gets those with no record, and those of a country with fewer than `least` users.
    """
    groups: dict[str | None, Int64s] = {}
    for zone, users in sorted(zones.items()):
        country = country_of(zone)
        groups[country] = np.union1d(groups.get(country, users), users)
    largest, *others = sorted(groups, key=lambda country: -len(groups[country]))
    others = [country for country in others if len(groups[country]) >= least]
    rest = np.concatenate([np.empty(0, np.int64), *(groups[country] for country in others)])
    return {largest: np.setdiff1d(np.arange(n_users), rest)} | {c: groups[c] for c in others}
