"""When a forecast should begin: where the data really ends."""

import logging

import numpy as np

from nextstop.arrays import Int64s
from nextstop.data.io.output_columns import local_times
from nextstop.data.io.tables.columns import counted
from nextstop.data.preprocessing.countries import home_zones
from nextstop.data.trajectories import Evidence, Presence

log = logging.getLogger("nextstop")

STRAY_RECORDS, STRAY_SHARE = 3, 0.01
"""The records after an unusual gap are strays if they are this few, or under this share."""
USUAL_DAYS = 60
"""The days with records by which a gap, or the hour at which a day ends, is judged."""
EARLY_HOURS = 1.0
"""A last day is half recorded if it ends this much earlier than most."""


def next_time(history: Presence) -> int:
    """The first slot to forecast, counted from the start of day 0.

    That is the next midnight, or the slot after the last record if the last day is half recorded.
    An export ends at one instant, which is earlier in some time zones, so the earliest decides.
    """
    day, recorded = history.grid.slots_per_day, history.up_to(Evidence.RECORDED)
    last_day = last_real_day(recorded)
    recorded = recorded.where(recorded.day <= last_day)
    ends = [_end(recorded.take(users).time(), day) for users in home_zones(recorded).values()]
    return min(end for end in ends if end > max(ends) - day)


def last_real_day(recorded: Presence) -> int:
    """The last day with records, but for a few that follow the rest after an unusual gap."""
    counts = np.bincount(recorded.day)
    days = np.flatnonzero(counts)
    gaps, later = np.diff(days), counts.sum() - np.cumsum(counts[days])[:-1]
    few = later <= min(max(STRAY_RECORDS, STRAY_SHARE * counts.sum()), counts.sum() / 10)
    for before in np.flatnonzero(few):
        if gaps[before] > 2 * gaps[:before][-USUAL_DAYS:].max(initial=1):
            date = local_times(recorded.grid, days[before + 1], 0).astype("datetime64[D]")
            strays = counted(later[before], "record")
            log.warning(
                "%s from %s on, long after the rest, seem misdated and are not used.", strays, date
            )
            return int(days[before])
    return int(days[-1])


def _end(times: Int64s, slots_per_day: int) -> int:
    day, slot = np.divmod(np.flatnonzero(np.bincount(times)), slots_per_day)
    *earlier, last = slot[np.append(np.diff(day) > 0, True)][-USUAL_DAYS:].tolist()
    is_half = bool(earlier) and last < np.median(earlier) - EARLY_HOURS * slots_per_day / 24
    return int(day[-1]) * slots_per_day + (last + 1 if is_half else slots_per_day)
