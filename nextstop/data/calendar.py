"""Working days and days off, inferred from when a city's records fall."""

from collections.abc import Iterable

import numpy as np

from nextstop.arrays import Bools, Float64s, read_only
from nextstop.data.grid import Grid
from nextstop.data.trajectories import Slots

MORNING_HOURS = slice(6, 9)
FEWEST_RECORDS = 100
"""A day with fewer records is judged by its weekday alone."""
BLOCK_ROWS = 1 << 20


def infer_days_off(grid: Grid, times: Iterable[Slots], n_days: int) -> Bools:
    """Whether each day from 0 is a weekend day or a holiday. Shape (n_days,).

    The weekend is Saturday and Sunday where there are dates, and otherwise the two adjacent
    weekdays with the quietest mornings. A holiday is another day whose records are spread over
    the hours as the weekend's are.
    """
    hourly = _hourly_counts(grid, times, n_days)
    weekday = np.arange(n_days) % 7
    saturday = (5 - grid.first_date.weekday()) % 7 if grid.first_date else _quietest_pair(hourly)
    weekend = (weekday - saturday) % 7 < 2
    return read_only(weekend | _holidays(hourly, weekend), np.bool_)


def _hourly_counts(grid: Grid, times: Iterable[Slots], n_days: int) -> Float64s:
    """Records by day and hour. Shape (n_days, 24)."""
    counts = np.zeros(n_days * 24)
    hour_of_slot = np.arange(grid.slots_per_day) * 24 // grid.slots_per_day
    for part in times:
        for start in range(0, part.n_rows, BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            hours = part.day[rows] * np.int64(24) + hour_of_slot[part.slot[rows]]
            counts += np.bincount(hours, minlength=len(counts))
    return counts.reshape(n_days, 24)


def _quietest_pair(hourly: Float64s) -> int:
    """The first `day % 7` of the two adjacent weekdays with the lowest morning share."""
    weekday = np.arange(len(hourly)) % 7
    morning = np.bincount(weekday, hourly[:, MORNING_HOURS].sum(axis=1), minlength=7)
    total = np.bincount(weekday, hourly.sum(axis=1), minlength=7)
    usual = morning.sum() / max(total.sum(), 1)
    share = (morning + usual) / (total + 1)
    return int(np.argmin(share + np.roll(share, -1)))


def _holidays(hourly: Float64s, weekend: Bools) -> Bools:
    """The weekdays that are nearer to the weekend than to other weekdays, and beyond chance."""
    records = hourly.sum(axis=1)
    judged = records >= FEWEST_RECORDS
    working, off = judged & ~weekend, judged & weekend
    if working.sum() < 3 or not off.any():
        return np.zeros_like(weekend)
    off_profile, working_profile = (hourly[days].sum(axis=0) + 1 for days in (off, working))
    evidence = np.log(off_profile / off_profile.sum() * working_profile.sum() / working_profile)
    leisure = hourly @ evidence / np.maximum(records, 1)
    usual = np.median(leisure[working])
    spread = 1.4826 * np.median(np.abs(leisure[working] - usual))
    threshold = usual + max((np.median(leisure[off]) - usual) / 2, 3 * spread)
    holidays: Bools = working & (leisure > threshold)
    return holidays
