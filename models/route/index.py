"""Summaries of a history's trips, indexed by user and by place."""

from dataclasses import dataclass, replace

import numpy as np

from nextstop.arrays import Float32s, Int32s, Int64s, read_only
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.lookup import Pairs, PlaceIndex, others_through
from nextstop.data.trips.trips import Trips, weekday
from nextstop.models.route.matching import TRIP_CORNERS
from nextstop.models.route.paths import Polylines


@dataclass(frozen=True, eq=False)
class TripSummaries:
    """Each trip's path, ends and times. Shapes (n_trips,), and (3, n_trips) for positions."""

    paths: Polylines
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
    def of(cls, trips: Trips, max_corners: int) -> TripSummaries:
        paths = Polylines.of(trips, max_corners)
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
class TripIndex:
    timeline: Timeline
    trips: TripSummaries
    passing: PlaceIndex
    """The ranks of the trips that went on from each place."""
    ending: PlaceIndex

    @classmethod
    def of(cls, timeline: Timeline) -> TripIndex:
        history = timeline.history
        trips = TripSummaries.of(history, TRIP_CORNERS)
        if not history.places.are_cells:
            stations = to_space(history.places.lat, history.places.lng).T.astype(np.float32)
            origin, end = stations[:, trips.origin_place], stations[:, trips.end_place]
            trips = replace(trips, origin=origin, end=end)
        ending = PlaceIndex.of(trips.end_place, timeline.rank)
        return cls(timeline, trips, PlaceIndex.passing(history, timeline.rank), ending)

    def own(self, earlier: EarlierTrips, max_trips: int) -> Pairs:
        """Each prefix paired with its user's latest earlier trips."""
        return Pairs.latest(earlier.first, earlier.stop, max_trips)

    def crowd(self, prefixes: Trips, earlier: EarlierTrips, max_trips: int) -> Pairs:
        """Each prefix paired with other users' latest earlier trips through its last place."""
        stops = self.timeline.stops_of(prefixes)
        return others_through(self.timeline, self.passing, stops, earlier, max_trips)
