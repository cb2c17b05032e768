"""Find where and when each user stayed, from their GPS points.

A stay is a run of fixes near its first one that lasts long enough, as in Li et al. (2008). Unlike
there, every fix is tried as the first, lone outliers are ignored, the kind of source decides which
silences count, and the pieces into which jitter breaks a stay are joined.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from nextstop.arrays import Bools, Float64s, Int32s, Int64s
from nextstop.compiled import kernel
from nextstop.data.io.output_columns import DEGREE_DECIMALS
from nextstop.data.preprocessing.fixes import TRACK_GAP_SECONDS, Fixes
from nextstop.data.spatial.nearness import is_within

JITTER_RADII = 2.0
"""Two stays at one spot are one if no fix between them is further off than this many radii."""


@dataclass(frozen=True, eq=False)
class Stays:
    """Stays in order of user and time."""

    ids: pa.Array
    user: Int32s
    """An index into `ids`. Like all that follow, of shape (n_stays,)."""
    start: Int64s
    end: Int64s
    """Seconds since 1970 on the local clock, as is `start`."""
    lat: Float64s
    lng: Float64s


def find_stays(
    fixes: Fixes, stay_meters: float, stay_minutes: float, gap_minutes: float | None = None
) -> Stays:
    """Each user's stays, which depend on no other user. A table's own stays are kept as they are.

    With `gap_minutes`, a silence up to that long is spent where it began, wherever it ends, as in
    trackintel. Without, `Fixes.stays_on` says which silences are.
    """
    if fixes.lasts.any():
        first = np.flatnonzero(fixes.lasts)
        until, lat, lng = first + 1, fixes.lat[first], fixes.lng[first]
    else:
        km = stay_meters / 1000
        fixes = _without_outliers(fixes, km)
        if gap_minutes is None:
            goes_on, stays_on = fixes.is_followed, fixes.stays_on
        else:
            goes_on = stays_on = fixes.silence <= min(60 * gap_minutes, np.finfo(float).max)
        departure = fixes.instant.copy()
        np.copyto(departure[:-1], fixes.instant[1:], where=stays_on[:-1])
        track = fixes.lat, fixes.lng, fixes.instant, departure, goes_on
        runs = stay_rows(*track, km, 60.0 * stay_minutes)
        (first, last), centres = _joined(*track, runs, km)
        until, (lat, lng) = last + stays_on[last], centres.round(DEGREE_DECIMALS)
    user = (np.searchsorted(fixes.offsets, first, "right") - 1).astype(np.int32)
    start, end = (np.floor(fixes.local[rows]).astype(np.int64) for rows in (first, until))
    return Stays(fixes.ids, user, start, end, lat, lng)


@kernel
def stay_rows(
    lat: Float64s,
    lng: Float64s,
    arrival: Float64s | Int64s,
    departure: Float64s | Int64s,
    goes_on: Bools,
    km: float,
    seconds: float,
) -> Int64s:
    """The first and last row of each run that is within `km` of its first row for `seconds`.

    A run ends where `goes_on` is false, as it must be at a user's last row. Shape (2, n_runs).
    """
    bounds = np.empty((len(lat), 2), np.int64)
    count = row = due = 0
    while row < len(lat):
        # A stay must reach the row at which its time is up, so one distance rules out most rows.
        due = max(due, row)
        while goes_on[due] and departure[due] - arrival[row] < seconds:
            due += 1
        is_due = departure[due] - arrival[row] >= seconds
        if is_due and (due == row or is_within(lat[row], lng[row], lat[due], lng[due], km)):
            last = row
            while goes_on[last] and is_within(lat[row], lng[row], lat[last + 1], lng[last + 1], km):
                last += 1
            if departure[last] - arrival[row] >= seconds:
                bounds[count] = row, last
                count, row = count + 1, last
        row += 1
    return bounds[:count].T.copy()


@kernel(inline="always")
def pull(centre: Float64s, lat: float, lng: float, weight: float) -> None:
    """Add a point to a weighted mean `lat, lng, weight`, going the short way round the Earth."""
    centre[2] += weight
    centre[0] += (lat - centre[0]) * weight / centre[2]
    centre[1] = _wrapped(centre[1] + _wrapped(lng - centre[1]) * weight / centre[2])


@kernel(inline="always")
def _wrapped(degrees: float) -> float:
    return degrees - 360 * ((degrees > 180) - (degrees < -180))


def _without_outliers(fixes: Fixes, km: float) -> Fixes:
    """Put each fix that jumps away and straight back at the position of the one before it."""
    lat, lng = fixes.lat, fixes.lng
    rows = _outliers(fixes.offsets, fixes.is_tracked, lat, lng, fixes.silence, km)
    if not len(rows):
        return fixes
    lat, lng = lat.copy(), lng.copy()
    lat[rows], lng[rows] = lat[rows - 1], lng[rows - 1]
    return replace(fixes, lat=lat, lng=lng)


@kernel
def _outliers(
    offsets: Int64s, is_tracked: Bools, lat: Float64s, lng: Float64s, silence: Float64s, km: float
) -> Int64s:
    found = np.zeros(len(lat), np.bool_)
    for user in np.flatnonzero(is_tracked):
        for row in range(offsets[user] + 1, offsets[user + 1] - 1):
            before, after = row - 1, row + 1
            found[row] = (
                not found[before]
                and not is_within(lat[before], lng[before], lat[row], lng[row], km)
                and not is_within(lat[row], lng[row], lat[after], lng[after], km)
                and is_within(lat[before], lng[before], lat[after], lng[after], km)
                and min(silence[before], silence[row]) <= TRACK_GAP_SECONDS
            )
    return np.flatnonzero(found)


@kernel
def _joined(
    lat: Float64s,
    lng: Float64s,
    arrival: Float64s,
    departure: Float64s,
    goes_on: Bools,
    runs: Int64s,
    km: float,
) -> tuple[Int64s, Float64s]:
    """Join the runs that only jitter parts. Returns their rows and centres, both (2, n_stays)."""
    bounds, centres, count = runs.copy(), np.zeros((runs.shape[1], 3)), 0
    for first, last in runs.T:
        own, previous = np.array([lat[first], lng[first], 0.0]), centres[count - 1]
        for row in range(first, last + 1):
            pull(own, lat[row], lng[row], 1 + departure[row] - arrival[row])
        joins = count > 0 and is_within(previous[0], previous[1], own[0], own[1], km)
        for row in range(bounds[1, count - 1], first):
            near = joins and is_within(own[0], own[1], lat[row], lng[row], JITTER_RADII * km)
            joins = near and goes_on[row]
        if joins:
            pull(previous, own[0], own[1], own[2])
        else:
            bounds[0, count], centres[count] = first, own
            count += 1
        bounds[1, count - 1] = last
    return bounds[:, :count], centres[:count, :2].T
