"""Split points into trips at gaps and stays, for a table that has no trip ids."""

import numpy as np

from nextstop.arrays import Bools, Float64s, Int64s, read_only
from nextstop.compiled import kernel
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.trips import TripLayout, TripPoints

GPS_GAP_MINUTES = 20.0
NAMED_GAP_MINUTES = 120.0
"""Taps and the challenge's slots leave long silences in mid-ride."""


def cut_at_gaps_and_stays(
    points: TripPoints, new_user: Bools, layout: TripLayout, whole: bool
) -> tuple[Int64s, Int64s]:
    """Each trip's first and last row. Points are in order of user and time.

    A trip ends on arriving at a stay, and the next begins on leaving it. A `whole` trip must go
    somewhere; a prefix need not, unless it is only the arrival at a stay.
    """
    usual = GPS_GAP_MINUTES if points.places.are_cells else NAMED_GAP_MINUTES
    silence = points.arrival - np.roll(points.departure, 1)
    after_gap = new_user | (silence > 60 * (layout.gap_minutes or usual))
    position = read_only(to_space(points.lat, points.lng), np.float64)
    limits = layout.stay_meters / 1000, 60.0 * layout.stay_minutes
    bounds = np.empty((2, 2 * len(points)), np.int64)
    times = points.arrival, points.departure
    count = _cut(position, *times, read_only(after_gap, np.bool_), *limits, whole, bounds)
    return bounds[0, :count], bounds[1, :count]


@kernel
def _cut(
    position: Float64s,
    arrival: Int64s,
    departure: Int64s,
    after_gap: Bools,
    stay_km: float,
    stay_seconds: float,
    whole: bool,
    bounds: Int64s,
) -> int:
    count = first = row = 0
    while row < len(arrival):
        last = row
        while _goes_on(after_gap, last) and _km(position, row, last + 1) <= stay_km:
            last += 1
        is_stay = departure[last] - arrival[row] >= stay_seconds
        if is_stay and _moves(position, first, row, stay_km):
            bounds[0, count], bounds[1, count] = first, row
            count += 1
        if is_stay:
            first = row = last
        if not _goes_on(after_gap, row):
            if _moves(position, first, row, stay_km) or not whole:
                bounds[0, count], bounds[1, count] = first, row
                count += 1
            first = row + 1
        row += 1
    return count


@kernel(inline="always")
def _goes_on(after_gap: Bools, row: int) -> bool:
    return row + 1 < len(after_gap) and not after_gap[row + 1]


@kernel(inline="always")
def _km(position: Float64s, one: int, other: int) -> float:
    squared = 0.0
    for axis in range(3):
        squared += (position[one, axis] - position[other, axis]) ** 2
    return float(np.sqrt(squared))


@kernel
def _moves(position: Float64s, first: int, last: int, km: float) -> bool:
    row = first
    while row < last and _km(position, first, row) <= km:
        row += 1
    return _km(position, first, row) > km
