"""Which trips count as a prefix's history. This is decided here, and nowhere else."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Int32s, Int64s, read_only
from nextstop.data.trips.places import find_ids
from nextstop.data.trips.trips import Trips


@dataclass(frozen=True, eq=False)
class EarlierTrips:
    """For each prefix, the trips of a history that ended before it began. Shapes (n_prefixes,)."""

    user: Int32s
    """The prefix's user in the history, or -1 for one who has no such trip."""
    first: Int64s
    stop: Int64s
    """The user's own earlier trips are `first:stop`, oldest first."""
    everyone: Int64s
    """All users' earlier trips are `Timeline.order[:everyone]`, whose `Timeline.rank` is lower."""

    def __getitem__(self, prefixes: Int64s) -> EarlierTrips:
        own = self.user[prefixes], self.first[prefixes], self.stop[prefixes]
        return EarlierTrips(*own, self.everyone[prefixes])


@dataclass(frozen=True, eq=False)
class Timeline:
    """A history's trips in the order in which they ended. Shapes (n_trips,)."""

    history: Trips
    order: Int64s
    rank: Int64s
    """Each trip's position in `order`."""
    _ended: Int64s
    _keys: Int64s

    @classmethod
    def of(cls, history: Trips) -> Timeline:
        order = np.argsort(history.ended, kind="stable")
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        keys = history.user * np.int64(len(order) + 1) + rank
        arrays = (read_only(array, np.int64) for array in (order, rank, history.ended[order], keys))
        return cls(history, *arrays)

    def stops_of(self, prefixes: Trips) -> Int32s:
        """Each prefix's last place among the history's places, or -1."""
        stops = prefixes.places.ids.take(prefixes.points.place[prefixes.last])
        return find_ids(stops, self.history.places.ids)

    def before(self, prefixes: Trips) -> EarlierTrips:
        """Find the trips that ended strictly before each prefix began, so never its own trip."""
        everyone = np.searchsorted(self._ended, prefixes.began, side="left")
        user = find_ids(prefixes.ids, self.history.ids)[prefixes.user]
        lowest = user * np.int64(len(self.order) + 1)
        first, stop = (np.searchsorted(self._keys, key) for key in (lowest, lowest + everyone))
        return EarlierTrips(
            np.where(stop > first, user, -1).astype(np.int32), first, stop, everyone
        )
