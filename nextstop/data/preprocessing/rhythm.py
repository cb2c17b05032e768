"""Tell from the hours at which people move whether their times are read on the wrong clock."""

import numpy as np

from nextstop.arrays import Float64s, Int32s, Int64s
from nextstop.data.preprocessing.time_zones import DAY_SECONDS

# fmt: off
_MOVES_BY_HOUR = (
    1.0, 0.6, 0.4, 0.4, 0.5, 1.2, 3.0, 6.0, 8.0, 7.0, 6.0, 6.0,
    6.0, 6.0, 6.0, 6.0, 7.0, 8.0, 8.0, 6.0, 4.5, 3.5, 2.5, 1.5,
)
# fmt: on
"""Roughly how much an ordinary population travels in each hour from midnight."""
MAX_SAMPLED_ROWS = 1 << 19
MIN_SAMPLED_USERS = 200
STEP_SECONDS = 900
MOVE_DEGREES = 0.003
"""About 300 m, which is more than a phone at rest drifts."""
MIN_USER_DAYS = 8
MIN_SHIFT_SECONDS = 3 * 3600
"""Habits differ between people and countries by less than this."""
MIN_GAIN = 0.3
"""How much better the other clock must fit, as a log-likelihood ratio for each move."""


def sampled_moves(user: Int32s, seconds: Float64s, lat: Float64s, lng: Float64s) -> Int64s:
    """The rows in which a user is away from their previous position, by user and time.

    A user has at most one in a quarter of an hour. Large tables are sampled.
    """
    n_users = int(user.max(initial=0)) + 1
    stride = max(min(len(user) // MAX_SAMPLED_ROWS, n_users // MIN_SAMPLED_USERS), 1)
    rows = np.flatnonzero((user % stride == 0) & ~np.isnan(seconds) & ~np.isnan(lat))
    rows = rows[:: len(rows) // MAX_SAMPLED_ROWS + 1]
    rows = rows[np.lexsort((seconds[rows], user[rows]))]
    step = np.diff(seconds[rows] // STEP_SECONDS, prepend=np.nan)
    rows = rows[(step != 0) | (np.diff(user[rows], prepend=-1) != 0)]
    east = np.diff(lng[rows]) * np.cos(np.radians(lat[rows[1:]]))
    moved = (np.hypot(np.diff(lat[rows]), east) > MOVE_DEGREES) & (np.diff(user[rows]) == 0)
    moves: Int64s = rows[1:][moved]
    return moves


def is_beyond_doubt(clock: Float64s) -> bool:
    """Whether moves at these times are too few, or too ordinary, for any clock to fit better."""
    return len(clock) < MIN_USER_DAYS or bool(_fit(clock).mean() > -MIN_GAIN)


def fits_other_clock(user: Int32s, clock: Float64s, other: Float64s) -> bool:
    """Whether moves make an ordinary day on the `other` clock, and clearly not on `clock`.

    Both clocks are in seconds since 1970. All shapes are (n_moves,).
    """
    differs = np.abs(other - clock) >= MIN_SHIFT_SECONDS
    if differs.mean() < 0.5:
        return False
    user, clock, other = user[differs], clock[differs], other[differs]
    # A day's moves are not independent, so each user's day counts once.
    day = np.floor(other / DAY_SECONDS).astype(np.int64)
    _, user_day, moves = np.unique(day * 2**31 + user, return_inverse=True, return_counts=True)
    gain = np.bincount(user_day, _fit(other) - _fit(clock)) / moves
    if len(gain) < MIN_USER_DAYS or gain.mean() - 2 * gain.std() / len(gain) ** 0.5 < MIN_GAIN:
        return False
    return _is_whole_day(other) and not _is_night_work(clock, other)


def _fit(clock: Float64s) -> Float64s:
    """The log-likelihood of a move at each time, where the busiest hour has 0."""
    levels = np.log(np.divide(_MOVES_BY_HOUR, max(_MOVES_BY_HOUR)))
    return np.interp(clock / 3600, np.arange(24) + 0.5, levels, period=24)


def _share(clock: Float64s, first_hour: float, last_hour: float) -> float:
    hour = clock % DAY_SECONDS / 3600
    return float(np.mean((hour >= first_hour) & (hour < last_hour)))


def _is_whole_day(clock: Float64s) -> bool:
    """Whether there are moves in the morning and the evening, and few at night.

    One shift of a fleet is too short for that, and a poll at fixed hours too regular.
    """
    return (
        _share(clock, 6, 12.5) > 0.12
        and _share(clock, 16.5, 23) > 0.2
        and _share(clock, 0.5, 5.5) < 0.1
        and len(np.unique(clock % DAY_SECONDS // STEP_SECONDS)) > 4
    )


def _is_night_work(clock: Float64s, other: Float64s) -> bool:
    """Whether night shifts explain the moves, so that a better fit on `other` proves nothing.

    Nights from Monday to Friday would be days from Tuesday to Saturday on the other clock. Moves
    at the usual hours of night shifts count as such, unless they make an office week there.
    """
    day = (other // DAY_SECONDS).astype(np.int64)
    monday, *_, saturday, _ = np.bincount((day + 3) % 7, minlength=7)
    if _share(clock, 19, 24) + _share(clock, 4.5, 8.5) > 0.8:
        office_hours = _share(other, 7, 9.5) + _share(other, 16.5, 19) > 0.8
        return not (office_hours and saturday < monday / 4)
    return bool(np.ptp(day) >= 7 and saturday > 3 * monday)
