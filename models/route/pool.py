"""What `route` keeps of a history, and which of its trips it compares with a prefix."""

from dataclasses import dataclass, replace

import numpy as np

from nextstop.arrays import Float32s, Int32s, Int64s, group_of_rows, offsets_of, read_only
from nextstop.data.trips.earth import to_space
from nextstop.data.trips.history import Earlier, Timeline
from nextstop.data.trips.places import find_ids
from nextstop.data.trips.trips import DAY_SECONDS, Trips, weekday
from nextstop.models.route.matching import TRIP_CORNERS
from nextstop.models.route.paths import Paths, PlaceIndex


@dataclass(frozen=True, eq=False)
class Outlines:
    """Trips or prefixes in brief. Shapes (n_trips,), and (3, n_trips) for positions."""

    paths: Paths
    origin: Float32s
    end: Float32s
    origin_place: Int32s
    end_place: Int32s
    km: Float32s
    minutes: Float32s
    hour: Float32s
    """The local time of day at which it began."""
    weekday: Int32s
    began: Int64s

    @classmethod
    def of(cls, trips: Trips, most_corners: int) -> "Outlines":
        paths = Paths.of(trips, most_corners)
        places = trips.points.place[trips.first], trips.points.place[trips.last]
        last = paths.offsets[1:] - 1
        local = trips.began + trips.points.clock_shift[trips.first]
        return cls(
            paths,
            read_only(paths.origins(), np.float32),
            read_only(paths.ends(), np.float32),
            *places,
            paths.km[last],
            paths.minutes[last],
            (local % DAY_SECONDS / 3600).astype(np.float32),
            weekday(local).astype(np.int32),
            trips.began,
        )


@dataclass(frozen=True, eq=False)
class Pairs:
    """Prefix `p` is compared with `trip[offsets[p]:offsets[p + 1]]`."""

    offsets: Int64s
    trip: Int64s


@dataclass(frozen=True, eq=False)
class Pool:
    timeline: Timeline
    trips: Outlines
    passing: PlaceIndex
    """The trips that went on from each place."""
    ending: PlaceIndex

    @classmethod
    def of(cls, timeline: Timeline) -> "Pool":
        history = timeline.history
        place, rank = history.points.place, np.repeat(timeline.rank, history.lengths)
        goes_on = np.ones(len(place), np.bool_)
        goes_on[history.last] = False
        passing = PlaceIndex.of(place[goes_on], rank[goes_on])
        ending = PlaceIndex.of(place[history.last], timeline.rank)
        trips = Outlines.of(history, TRIP_CORNERS)
        if not history.places.are_cells:
            stations = to_space(history.places.lat, history.places.lng).T.astype(np.float32)
            origin, end = stations[:, trips.origin_place], stations[:, trips.end_place]
            trips = replace(trips, origin=origin, end=end)
        return cls(timeline, trips, passing, ending)

    def own(self, earlier: Earlier, most: int) -> Pairs:
        """The user's latest trips."""
        return Pairs(*_latest(earlier.first, earlier.stop, most))

    def crowd(self, prefixes: Trips, earlier: Earlier, most: int) -> Pairs:
        """Other people's latest trips through the prefix's last place.

        Where neither they nor the user have any, their latest trips anywhere.
        """
        stops = prefixes.places.ids.take(prefixes.points.place[prefixes.last])
        place = find_ids(stops, self.timeline.history.places.ids)
        first, stop = self.passing.span(place, earlier.everyone)
        is_lost = (first == stop) & (earlier.user < 0)
        first, stop = np.where(is_lost, 0, first), np.where(is_lost, earlier.everyone, stop)
        offsets, rank = _latest(first, stop, most)
        prefix = group_of_rows(offsets)
        rank[~is_lost[prefix]] = self.passing.ranks(rank[~is_lost[prefix]])
        trip = self.timeline.order[rank]
        others = self.timeline.history.user[trip] != earlier.user[prefix]
        return Pairs(offsets_of(np.bincount(prefix[others], minlength=len(first))), trip[others])


def _latest(first: Int64s, stop: Int64s, most: int) -> tuple[Int64s, Int64s]:
    """Offsets, and the last `most` numbers of each range, descending."""
    counts = np.minimum(stop - first, most)
    offsets = offsets_of(counts)
    return offsets, np.repeat(stop - 1 + offsets[:-1], counts) - np.arange(offsets[-1])
