"""Cleaned GPS points in order, and what the silences between them mean.

Loggers and phones record while people move, or while an app is open. So a silence that ends where
it began is usually a stay. That holds only for a device that follows its owner's journeys: a
check-in at the same cafe on two mornings is no night there.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nextstop.arrays import Bools, Float32s, Float64s, Int32s, Int64s, group_of_rows, offsets_of
from nextstop.compiled import kernel
from nextstop.data.preprocessing.cleaning import RowFilter
from nextstop.data.spatial.distances import KM_PER_DEGREE

HOUR = 3600.0
SAME_PLACE_METERS = 300.0
"""A silence that ends this near to where it began may be a stay."""
BRIDGED_SECONDS = 3 * HOUR
"""Such a silence is a stay for any source if it is no longer than this."""
MAX_SILENCE_SECONDS = 5 * 24 * HOUR
"""Longer than a long weekend, a silence is absence."""
TRACK_GAP_SECONDS = 35 * 60.0
"""Fixes that are no further apart belong to one track."""
MIN_TRACKED_SHARE = 0.65
"""A device follows journeys if this share of its gaps are within tracks,"""
MIN_MOVING_SHARE = 0.25
"""and this share of its tracks go somewhere, or they cover this share of its time."""


@dataclass(frozen=True, eq=False)
class Fixes:
    """User `u` has the rows `offsets[u]:offsets[u + 1]`, in time order, and perhaps none.

    A table's row with a start and an end is two fixes, of which the first `lasts`.
    """

    ids: pa.Array
    offsets: Int64s
    instant: Float64s
    """Seconds since 1970. Like all that follow, of shape (n_fixes,)."""
    local: Float64s
    """The same on the local clock."""
    lat: Float64s
    lng: Float64s
    lasts: Bools
    """Whether the table says that the user stayed until the next fix."""
    row: Int64s
    """The row of the table that each fix comes from."""

    @classmethod
    def of(cls, cleaned: RowFilter) -> Fixes:
        """The points that are kept. The order of the table's rows never matters."""
        points = cleaned.points
        row = np.flatnonzero(cleaned.keep)
        if (np.diff(user := points.users.codes[row]) < 0).any():
            row = row[np.argsort(user, kind="stable")]
        _sort_each_user(row, points.users.codes, points.time.instant, points.lat, points.lng)
        instant, local, lasts = (
            points.time.instant[row],
            points.time.local[row],
            np.zeros(len(row), np.bool_),
        )
        if points.end:
            end, shift = points.end.instant[row], (points.end.local - points.end.instant)[row]
            # A stay ends at the latest when the user's next one begins.
            following = np.where(np.diff(points.users.codes[row]), np.inf, instant[1:])
            end = np.fmin(np.fmax(end, instant), np.append(following, np.inf))
            local_end = end + np.where(np.isnan(shift), local - instant, shift)
            instant, local = (
                np.stack(pair, 1).ravel() for pair in ((instant, end), (local, local_end))
            )
            row, lasts = np.repeat(row, 2), np.arange(2 * len(row)) % 2 == 0
        offsets = offsets_of(
            np.bincount(points.users.codes[row], minlength=len(points.users.values))
        )
        return cls(
            points.users.values,
            offsets,
            instant,
            local,
            points.lat[row],
            points.lng[row],
            lasts,
            row,
        )

    @cached_property
    def user(self) -> Int32s:
        return group_of_rows(self.offsets)

    @cached_property
    def silence(self) -> Float64s:
        """Seconds until the user's next fix, and infinity after the last."""
        seconds = np.append(np.diff(self.instant), np.inf)
        seconds[self.offsets[1:] - 1] = np.inf
        return seconds

    @cached_property
    def step_meters(self) -> Float32s:
        """The distance to the next fix."""
        return _steps(self.lat, self.lng)

    @cached_property
    def is_tracked(self) -> Bools:
        """Whether each user's device follows their journeys, unlike check-ins. Shape (n_users,)."""
        if self.lasts.any():
            return np.ones(len(self.ids), np.bool_)
        return _follow_journeys(self.offsets, self.silence, self.lat, self.lng)

    @cached_property
    def is_followed(self) -> Bools:
        """Whether the silence after each fix says anything of where the user was."""
        limit = np.where(self.is_tracked, MAX_SILENCE_SECONDS, BRIDGED_SECONDS)
        return self.lasts | (self.silence <= np.repeat(limit, np.diff(self.offsets)))

    @cached_property
    def stays_on(self) -> Bools:
        """Whether the user stayed at each fix until the next one."""
        return self.is_followed & (self.step_meters <= SAME_PLACE_METERS)


@kernel
def _sort_each_user(
    order: Int64s, user: Int32s, instant: Float64s, lat: Float64s, lng: Float64s
) -> None:
    """Sort `order`, which lists rows user by user, by time and then by position."""
    first, is_sorted = 0, True
    for row in range(1, len(order) + 1):
        if row < len(order) and user[order[row]] == user[order[first]]:
            this, last = order[row], order[row - 1]
            is_sorted &= (instant[this], lat[this], lng[this]) >= (
                instant[last],
                lat[last],
                lng[last],
            )
            continue
        if not is_sorted:
            own = order[first:row]
            for key in (lng, lat, instant):
                own[:] = own[np.argsort(key[own], kind="mergesort")]
        first, is_sorted = row, True


@kernel(inline="always")
def meters_apart(lat: Float64s, lng: Float64s, one: int, other: int) -> float:
    """The distance between two fixes on a flat map, which is exact enough within a city."""
    east = ((lng[other] - lng[one] + 180) % 360 - 180) * np.cos(np.radians(lat[one]))
    return float(np.sqrt(east**2 + (lat[other] - lat[one]) ** 2) * 1000 * KM_PER_DEGREE)


@kernel
def _steps(lat: Float64s, lng: Float64s) -> Float32s:
    meters = np.zeros(len(lat), np.float32)
    for row in range(len(lat) - 1):
        meters[row] = meters_apart(lat, lng, row, row + 1)
    return meters


@kernel
def _follow_journeys(offsets: Int64s, silence: Float64s, lat: Float64s, lng: Float64s) -> Bools:
    follows = np.zeros(len(offsets) - 1, np.bool_)
    for user in range(len(follows)):
        first, stop = offsets[user], offsets[user + 1]
        start, has_moved, tracks, moving, covered, elapsed = first, False, 0, 0, 0.0, 0.0
        for row in range(first, stop):
            has_moved = has_moved or meters_apart(lat, lng, start, row) > SAME_PLACE_METERS
            elapsed += min(silence[row], MAX_SILENCE_SECONDS) * (row + 1 < stop)
            if silence[row] <= TRACK_GAP_SECONDS:
                covered += silence[row]
            else:
                start, has_moved, tracks, moving = row + 1, False, tracks + 1, moving + has_moved
        follows[user] = stop - first - tracks >= MIN_TRACKED_SHARE * max(stop - first - 1, 1) and (
            moving >= MIN_MOVING_SHARE * tracks or covered >= MIN_MOVING_SHARE * elapsed
        )
    return follows
