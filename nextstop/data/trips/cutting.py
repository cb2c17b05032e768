"""Split points into trips at gaps and stays, for a table that has no trip ids."""

import numpy as np

from nextstop.arrays import Bools, Float64s, Int64s, read_only
from nextstop.compiled import kernel
from nextstop.data.preprocessing.stays import stay_rows
from nextstop.data.spatial.nearness import is_within, km_apart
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
    goes_on = np.append(~after_gap[1:], False)[: len(points)]
    position = read_only(points.lat, np.float64), read_only(points.lng, np.float64)
    km, seconds = layout.stay_meters / 1000, 60.0 * layout.stay_minutes
    stays = stay_rows(*position, points.arrival, points.departure, goes_on, km, seconds)
    bounds = np.empty((2, 2 * len(points)), np.int64)
    count = _cut(*position, stays, goes_on, km, whole, bounds)
    return bounds[0, :count], bounds[1, :count]


@kernel
def _cut(
    lat: Float64s,
    lng: Float64s,
    stays: Int64s,
    goes_on: Bools,
    stay_km: float,
    whole: bool,
    bounds: Int64s,
) -> int:
    count = first = row = stay = 0
    while row < len(lat):
        if stay < stays.shape[1] and row == stays[0, stay]:
            if _moves(lat, lng, first, row, stay_km):
                bounds[0, count], bounds[1, count] = first, row
                count += 1
            first = row = stays[1, stay]
            stay += 1
        if not goes_on[row]:
            if _moves(lat, lng, first, row, stay_km) or not whole:
                bounds[0, count], bounds[1, count] = first, row
                count += 1
            first = row + 1
        row += 1
    return count


@kernel
def _moves(lat: Float64s, lng: Float64s, first: int, last: int, km: float) -> bool:
    row = first
    while row < last and is_within(lat[first], lng[first], lat[row], lng[row], km):
        row += 1
    return km_apart(lat[first], lng[first], lat[row], lng[row]) > km
