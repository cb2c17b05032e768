"""Cleaned GPS points in order, and what the silences between them mean.

Loggers and phones record while people move, or while an app is open. So a silence that ends where
it began is usually a stay. That holds only for a device that follows its owner's journeys: a
check-in at the same cafe on two mornings is no night there.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from nextstop.arrays import Bools, Float64s, Int32s, Int64s, group_of_rows
from nextstop.compiled import kernel
from nextstop.data.io.points import Points
from nextstop.data.preprocessing.cleaning import RowFilter
from nextstop.data.spatial.nearness import is_within

HOUR = 3600.0
SAME_PLACE_KM = 0.3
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
        """The points that are kept. Neither the order of the table's rows nor repeats matter."""
        points, codes = cleaned.points, cleaned.points.users.codes
        row = np.flatnonzero(cleaned.keep)
        if ((user := codes[cleaned.kept_rows()])[1:] < user[:-1]).any():
            row = row[np.argsort(user, kind="stable")]
        offsets = _sort_each_user(
            row, codes, len(points.users.values), points.time.instant, points.lat, points.lng
        )
        instant = points.time.instant[row]
        if len(repeats := _repeats(points, row, instant)):
            row = _latest_ends(points, row, repeats) if points.end else np.delete(row, repeats)
            instant, offsets = points.time.instant[row], offsets - np.searchsorted(repeats, offsets)
        lasts = np.zeros(len(row), np.bool_)
        local = instant if points.time.local is points.time.instant else points.time.local[row]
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
            offsets = 2 * offsets
        lat, lng = points.lat[row], points.lng[row]
        return cls(points.users.values, offsets, instant, local, lat, lng, lasts, row)

    @cached_property
    def user(self) -> Int32s:
        return group_of_rows(self.offsets)

    @cached_property
    def silence(self) -> Float64s:
        """Seconds until the user's next fix, and infinity after the last."""
        seconds = np.empty_like(self.instant)
        np.subtract(self.instant[1:], self.instant[:-1], out=seconds[:-1])
        seconds[self.offsets[1:] - 1] = np.inf
        return seconds

    @cached_property
    def is_tracked(self) -> Bools:
        """Whether each user's device follows their journeys, unlike check-ins. Shape (n_users,)."""
        if self.lasts.any():
            return np.ones(len(self.ids), np.bool_)
        return _follow_journeys(self.offsets, self.silence, self.lat, self.lng)

    @cached_property
    def is_followed(self) -> Bools:
        """Whether the silence after each fix says anything of where the user was."""
        is_tracked = np.repeat(self.is_tracked, np.diff(self.offsets))
        is_short = self.silence <= BRIDGED_SECONDS
        return self.lasts | is_short | is_tracked & (self.silence <= MAX_SILENCE_SECONDS)

    @cached_property
    def stays_on(self) -> Bools:
        """Whether the user stayed at each fix until the next one."""
        return self.is_followed & _ends_nearby(self.lat, self.lng)


def _repeats(points: Points, row: Int64s, instant: Float64s) -> Int64s:
    """The entries of `row` that have the user, the time and the position of the one before."""
    at = np.flatnonzero(instant[1:] == instant[:-1]) + 1
    for column in (points.users.codes, points.lat, points.lng):
        at = np.compress(column[row[at]] == column[row[at - 1]], at)
    return at


def _latest_ends(points: Points, row: Int64s, repeats: Int64s) -> Int64s:
    """Of each repeated stay, the longest. A feed may export a stay before it has ended."""
    assert points.end is not None
    stay = np.arange(len(row)) - np.searchsorted(repeats, np.arange(len(row)), "right")
    return np.delete(row[np.lexsort((-points.end.instant[row], stay))], repeats)


@kernel
def _sort_each_user(
    order: Int64s, user: Int32s, n_users: int, instant: Float64s, lat: Float64s, lng: Float64s
) -> Int64s:
    """Sort `order`, which lists rows user by user, by time and then position. Returns offsets."""
    offsets = np.zeros(n_users + 1, np.int64)
    for row in order:
        offsets[user[row] + 1] += 1
    offsets = offsets.cumsum()
    for number in range(n_users):
        own, first = order[offsets[number] : offsets[number + 1]], 0
        _sort_by(own, instant)
        for stop in range(1, len(own) + 1):
            if stop == len(own) or instant[own[stop]] != instant[own[first]]:
                if stop - first > 1:
                    _sort_by(own[first:stop], lng)
                    _sort_by(own[first:stop], lat)
                first = stop
    return offsets


@kernel
def _sort_by(rows: Int64s, key: Float64s) -> None:
    """A stable sort, which costs one pass where the rows are in order already."""
    for index in range(1, len(rows)):
        if key[rows[index]] < key[rows[index - 1]]:
            rows[:] = rows[np.argsort(key[rows], kind="mergesort")]
            return


@kernel
def _ends_nearby(lat: Float64s, lng: Float64s) -> Bools:
    """Whether each fix is at the same place as the next one."""
    near = np.zeros(len(lat), np.bool_)
    for row in range(len(lat) - 1):
        near[row] = is_within(lat[row], lng[row], lat[row + 1], lng[row + 1], SAME_PLACE_KM)
    return near


@kernel
def _follow_journeys(offsets: Int64s, silence: Float64s, lat: Float64s, lng: Float64s) -> Bools:
    follows = np.zeros(len(offsets) - 1, np.bool_)
    for user in range(len(follows)):
        first, stop = offsets[user], offsets[user + 1]
        start, has_moved, tracks, moving, covered, elapsed = first, False, 0, 0, 0.0, 0.0
        for row in range(first, stop):
            has_moved = has_moved or not is_within(
                lat[start], lng[start], lat[row], lng[row], SAME_PLACE_KM
            )
            elapsed += min(silence[row], MAX_SILENCE_SECONDS) * (row + 1 < stop)
            if silence[row] <= TRACK_GAP_SECONDS:
                covered += silence[row]
            else:
                start, has_moved, tracks, moving = row + 1, False, tracks + 1, moving + has_moved
        follows[user] = stop - first - tracks >= MIN_TRACKED_SHARE * max(stop - first - 1, 1) and (
            moving >= MIN_MOVING_SHARE * tracks or covered >= MIN_MOVING_SHARE * elapsed
        )
    return follows
