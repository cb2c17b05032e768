"""Trips as the networks read them: a visit for each run of points in one place."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Bools, Float32s, Int32s, Int64s, offsets_where, read_only
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.trips import weekday
from nextstop.models.mtsa_sc.gaps import MaskedTrips
from nextstop.models.mtsa_sc.vocabulary import Vocabulary

INTERVAL_SECONDS = 900
INTERVALS = DAY_SECONDS // INTERVAL_SECONDS
PADDING = -1


@dataclass(frozen=True, eq=False)
class Visits:
    """Trip `t` has the rows `offsets[t]:offsets[t + 1]`. Each blank is a visit of its own."""

    offsets: Int64s
    blank: Bools
    place: Int32s
    """The vocabulary's number. A blank has the one after the unknown place's."""
    time: Int32s
    """The interval of the arrival, that of the departure, and the weekday. Shape (n, 3)."""
    shift: Float32s
    """How far into their intervals the arrival and the departure are, 0 to 1. Shape (n, 2)."""
    position: Float32s
    """The position in km of the run's last point. A blank's is interpolated. Shape (n, 3)."""
    extent: Float32s
    """Logs of the minutes since the trip began and of the km of a blank's gap. Shape (n, 2)."""
    context: Float32s

    @classmethod
    def of(cls, masked: MaskedTrips, vocabulary: Vocabulary, place_numbers: Int64s) -> Visits:
        """`place_numbers` are the vocabulary's for the places of the trips' file."""
        trips, points = masked.trips, masked.trips.points
        begins = masked.blank.copy()
        begins[1:] |= (points.place[1:] != points.place[:-1]) | masked.blank[:-1]
        begins[trips.first] = True
        offsets, blank = offsets_where(trips.offsets, begins), masked.blank[begins]
        first, last = points[np.flatnonzero(begins)], points[np.flatnonzero(np.roll(begins, -1))]

        arrival = first.local_arrival
        clock = np.stack([arrival, np.where(blank, arrival, last.local_departure)], axis=1)
        interval, seconds = np.divmod(clock % DAY_SECONDS, INTERVAL_SECONDS)
        minutes = (first.arrival - np.repeat(trips.began, np.diff(offsets))) / 60

        seen, hidden = np.flatnonzero(~blank), np.flatnonzero(blank)
        before, after = (seen[np.searchsorted(seen, hidden) + side] for side in (-1, 0))
        position, gap_km = to_space(last.lat, last.lng), np.zeros(len(blank))
        across = to_space(first.lat[after], first.lng[after]) - position[before]
        left = last.departure[before]
        part = (first.arrival[hidden] - left) / np.maximum(first.arrival[after] - left, 1)
        position[hidden] = position[before] + part.clip(0, 1)[:, None] * across
        gap_km[hidden] = np.linalg.norm(across, axis=1)

        place = np.where(blank, len(vocabulary.places) + 1, place_numbers[first.place])
        return cls(
            read_only(offsets, np.int64),
            read_only(blank, np.bool_),
            read_only(place, np.int32),
            read_only(np.column_stack([interval, weekday(arrival)]), np.int32),
            read_only(seconds / INTERVAL_SECONDS, np.float32),
            read_only(position, np.float32),
            read_only(np.log1p(np.stack([minutes / 10, gap_km], axis=1)), np.float32),
            read_only(vocabulary.standard_context(first.context) * ~blank[:, None], np.float32),
        )

    def subsample(self, trips: Int64s, max_points: int, backwards: Bools | bool = False) -> Int64s:
        """Pick at most `max_points` rows of each trip, padded. Shape (*trips.shape, max_points).

        A longer trip keeps its first visit, its last `max_points // 3` and an even spread between.
        """
        first, stop = self.offsets[trips][..., None], self.offsets[trips + 1][..., None]
        length, tail, slot = stop - first, max_points // 3, np.arange(max_points)
        spread = slot * (length - tail) // (max_points - tail)
        thinned = np.where(slot < max_points - tail, spread, length - max_points + slot)
        number = np.where(length > max_points, thinned, slot)
        rows = np.where(np.expand_dims(backwards, -1), stop - 1 - number, first + number)
        return np.where(slot < length, rows, PADDING)

    def around_blanks(self, max_points: int) -> tuple[Int64s, Int64s]:
        """Return each blank's trip, and the rows of the blank and its nearest observed visits.

        Shapes (n_blanks,) and (n_blanks, max_points).
        """
        seen, hidden = np.flatnonzero(~self.blank), np.flatnonzero(self.blank)
        trip = np.searchsorted(self.offsets, hidden, side="right") - 1
        first, stop = (np.searchsorted(seen, self.offsets[trip + end]) for end in (0, 1))
        start = np.maximum(np.searchsorted(seen, hidden) - max_points // 2, first)
        among = start[:, None] + np.arange(max_points - 1)
        beyond = len(self.blank)
        rows = np.where(among < stop[:, None], seen.take(among, mode="clip"), beyond)
        rows = np.sort(np.column_stack([rows, hidden]), axis=1)
        return trip, np.where(rows < beyond, rows, PADDING)
