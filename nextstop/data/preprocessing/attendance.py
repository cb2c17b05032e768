"""On which days people were at their usual daytime places."""

import numpy as np

from nextstop.arrays import Bools, Float64s, Int64s
from nextstop.data.trajectories import Trajectories

MAX_SAMPLED_USERS = 2000
MAX_SAMPLED_ROWS = 1 << 21
DAY_HOURS = (10, 16)
NIGHT_HOURS = (22, 6)
MIN_SHARE = 0.25
"""A user spends a day or a night in each cell that has this share of their records of it."""
MIN_DAYS = 3
"""A workplace is a cell in which the user spent at least this many days."""


def daily_attendance(history: Trajectories, off: Bools) -> tuple[Float64s, Float64s]:
    """How many users were at work on each day, and how many were seen at all in its daytime.

    Only users who have a workplace count, and of many only a sample. `off` has the official
    days off. All shapes are (n_days,).
    """
    n_days = len(off)
    stride = max(history.n_users // MAX_SAMPLED_USERS, history.n_rows // MAX_SAMPLED_ROWS) + 1
    sample = history.take(np.arange(0, history.n_users, stride))
    hour = sample.slot * sample.grid.slot_hours
    places, place = np.unique(sample.user_cells(), return_inverse=True)
    owner = places >> 32
    user_day = sample.user_of_rows() * np.int64(n_days) + sample.day

    def spent(rows: Int64s) -> tuple[Int64s, Int64s]:
        """The places in which these rows' days were spent, and those days, in that order."""
        pairs, records = np.unique(place[rows] * n_days + sample.day[rows], return_counts=True)
        where, day = np.divmod(pairs, n_days)
        user_days, totals = np.unique(user_day[rows], return_counts=True)
        long = (
            records >= MIN_SHARE * totals[np.searchsorted(user_days, owner[where] * n_days + day)]
        )
        return where[long], day[long]

    daytime = np.flatnonzero((hour >= DAY_HOURS[0]) & (hour < DAY_HOURS[1]))
    where, day = spent(daytime)
    slept, _ = spent(np.flatnonzero((hour >= NIGHT_HOURS[0]) | (hour < NIGHT_HOURS[1])))
    days, nights = (np.bincount(each, minlength=len(places)) for each in (where, slept))
    for_leisure = np.bincount(where, off[day], len(places)) >= days / 2
    days[(days < MIN_DAYS) | (nights > days / 2) | for_leisure] = 0
    most = np.zeros(sample.n_users, np.int64)
    np.maximum.at(most, owner, days)
    # A new job has few days so far, but they lie close together.
    span = day[np.searchsorted(where, where, "right") - 1] - day[np.searchsorted(where, where)] + 1
    at_work = (days[where] > 0) & (2 * days[where] >= np.minimum(most[owner[where]], span))

    present = np.unique(owner[where[at_work]] * n_days + day[at_work])
    seen = np.unique(user_day[daytime])
    seen = seen[most[seen // n_days] > 0]
    present_by_day, seen_by_day = (
        np.bincount(each % n_days, minlength=n_days).astype(np.float64) for each in (present, seen)
    )
    return present_by_day, seen_by_day
