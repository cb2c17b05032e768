"""Search the trips that a prefix may see, for the latest ones and those through a place."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import (
    Bools,
    Int32s,
    Int64s,
    group_of_rows,
    offsets_of,
    offsets_where,
    read_only,
)
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.trips import Trips


@dataclass(frozen=True, eq=False)
class Pairs:
    """Prefix `p` is paired with the trips `trip[offsets[p]:offsets[p + 1]]`, latest first."""

    offsets: Int64s
    trip: Int64s

    @classmethod
    def latest(cls, first: Int64s, stop: Int64s, limit: int) -> Pairs:
        """The last `limit` numbers of each range."""
        counts = np.minimum(stop - first, limit)
        offsets = offsets_of(counts)
        return cls(offsets, np.repeat(stop - 1 + offsets[:-1], counts) - np.arange(offsets[-1]))

    @property
    def prefix(self) -> Int32s:
        return group_of_rows(self.offsets)

    def where(self, keep: Bools) -> Pairs:
        return Pairs(offsets_where(self.offsets, keep), self.trip[keep])


@dataclass(frozen=True, eq=False)
class PlaceIndex:
    """An inverted index from places to trips, by their number or their rank in the timeline."""

    keys: Int64s
    """`place << 32 | trip`, ascending."""

    @classmethod
    def of(cls, place: Int32s, trip: Int64s) -> PlaceIndex:
        keys = np.sort(place.astype(np.int64) << 32 | trip)
        return cls(read_only(keys[np.diff(keys, prepend=-1) != 0], np.int64))

    @classmethod
    def passing(cls, history: Trips, trip: Int64s) -> PlaceIndex:
        """Index the trips that continued from each place. `trip` is the label to store for each."""
        goes_on = np.ones(len(history.points), np.bool_)
        goes_on[history.last] = False
        return cls.of(history.points.place[goes_on], np.repeat(trip, history.lengths - 1))

    def before(self, place: Int32s, trip: Int64s | int) -> Int64s:
        """Where in `keys` a place's trips from `trip` on begin. Place -1 has none."""
        return np.searchsorted(self.keys, (place.astype(np.int64) << 32) + trip)

    def latest(self, place: Int32s, first: Int64s | int, stop: Int64s, limit: int) -> Pairs:
        """The last `limit` of each place's trips in `first:stop`."""
        entries = Pairs.latest(self.before(place, first), self.before(place, stop), limit)
        return Pairs(entries.offsets, self.keys[entries.trip] & 0xFFFFFFFF)


def others_through(
    timeline: Timeline, passing: PlaceIndex, place: Int32s, earlier: EarlierTrips, limit: int
) -> Pairs:
    """Find other users' trips among the latest `limit` through each place. `passing` holds ranks.

    For a user with no history at a place with none, the latest trips anywhere.
    """
    through = passing.latest(place, 0, earlier.everyone, limit)
    is_unknown = (np.diff(through.offsets) == 0) & (earlier.user < 0)
    anywhere = Pairs.latest(np.zeros_like(earlier.everyone), earlier.everyone * is_unknown, limit)
    rank = np.insert(through.trip, through.offsets[anywhere.prefix], anywhere.trip)
    found = Pairs(through.offsets + anywhere.offsets, timeline.order[rank])
    return found.where(timeline.history.user[found.trip] != earlier.user[found.prefix])
