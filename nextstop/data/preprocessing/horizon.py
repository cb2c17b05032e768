"""When a forecast should begin: where the data really ends."""

import logging
from collections.abc import Mapping

import numpy as np

from nextstop.arrays import Int64s, padded_sum
from nextstop.data.grid import Grid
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


def recorded_times(history: Presence) -> dict[str, Int64s]:
    """For the users who live in each time zone, their records in each slot from day 0 on."""
    recorded = history.up_to(Evidence.RECORDED)
    zones = home_zones(recorded)
    return {zone: np.bincount(recorded.take(users).time()) for zone, users in zones.items()}


def next_time(times: Mapping[str, Int64s], grid: Grid) -> int:
    """The first slot to forecast after these `recorded_times`, counted from the start of day 0.

    That is the next midnight, or the slot after the last record if the last day is half recorded.
    An export ends at one instant, which is earlier in some time zones, so the earliest decides.
    """
    day = grid.slots_per_day
    stop = (last_real_day(times, grid) + 1) * day
    ends = [_end(counts[:stop], day) for counts in times.values() if counts[:stop].any()]
    return min(end for end in ends if end > max(ends) - day)


def last_real_day(times: Mapping[str, Int64s], grid: Grid) -> int:
    """The last day with records, but for a few that follow the rest after an unusual gap."""
    by_slot = padded_sum(times.values())
    counts = np.bincount(np.arange(len(by_slot)) // grid.slots_per_day, by_slot).astype(np.int64)
    days = np.flatnonzero(counts)
    gaps, later = np.diff(days), counts.sum() - np.cumsum(counts[days])[:-1]
    few = later <= min(max(STRAY_RECORDS, STRAY_SHARE * counts.sum()), counts.sum() / 10)
    for before in np.flatnonzero(few):
        if gaps[before] > 2 * gaps[:before][-USUAL_DAYS:].max(initial=1):
            date = local_times(grid, days[before + 1], 0).astype("datetime64[D]")
            strays = counted(later[before], "record")
            log.warning(
                "%s from %s on, long after the rest, seem misdated and are not used.", strays, date
            )
            return int(days[before])
    return int(days[-1])


def _end(counts: Int64s, slots_per_day: int) -> int:
    day, slot = np.divmod(np.flatnonzero(counts), slots_per_day)
    *earlier, last = slot[np.append(np.diff(day) > 0, True)][-USUAL_DAYS:].tolist()
    is_half = bool(earlier) and last < np.median(earlier) - EARLY_HOURS * slots_per_day / 24
    return int(day[-1]) * slots_per_day + (last + 1 if is_half else slots_per_day)
