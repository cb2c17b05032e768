"""Working days and days off, from a country's calendar and from people's own records."""

from collections.abc import Sequence
from datetime import date, timedelta

import numpy as np

from nextstop.arrays import Bools, Float64s, Int64s, read_only
from nextstop.data.grid import Grid
from nextstop.data.preprocessing.attendance import daily_attendance
from nextstop.data.trajectories import Slots, Trajectories

MORNING_HOURS = slice(6, 9)
MIN_RECORDS = 100
"""A day with fewer records is judged by its weekday alone."""
BLOCK_ROWS = 1 << 20
MAX_SAMPLED_USERS = 2000
"""How many users' hours are compared with their own habits."""
HABIT_PRIOR_RECORDS = 50
MIN_LOG_ODDS = 5.0
"""The evidence that overrules a country's calendar: two days of perfectly regular people."""


def infer_days_off(
    grid: Grid, times: Sequence[Slots], n_days: int, country: str | None = None
) -> Bools:
    """Whether each day from 0 is a weekend day or a holiday. Shape (n_days,).

    With a `country`, an ISO 3166 code, its calendar holds unless the places in `times[0]` clearly
    show that people keep another weekend, or that they did or did not go to work on a day.

    Without one, the weekend is Saturday and Sunday where there are dates, and otherwise the two
    adjacent weekdays with the quietest mornings. A holiday is another day on which people's
    records are spread over the hours as they are on those same people's weekends.
    """
    if country and grid.first_date:
        weekend, off = _official_days(country, grid.first_date, n_days)
        if isinstance(history := times[0], Trajectories):
            off = _as_people_keep_them(weekend, off, *daily_attendance(history, off))
        return read_only(off, np.bool_)
    hourly = _hourly_counts(grid, times, n_days)
    weekday = np.arange(n_days) % 7
    saturday = (5 - grid.first_date.weekday()) % 7 if grid.first_date else _quietest_pair(hourly)
    weekend = (weekday - saturday) % 7 < 2
    return read_only(weekend | _holidays(hourly, weekend, times), np.bool_)


def _official_days(country: str, first_date: date, n_days: int) -> tuple[Bools, Bools]:
    """Whether each day is of the country's weekend, and whether it is off. Shapes (n_days,)."""
    import holidays

    try:
        official = holidays.country_holidays(country)
    except NotImplementedError:
        official = holidays.HolidayBase()
    dates = [first_date + timedelta(days=day) for day in range(n_days)]
    weekend = np.array([official.is_weekend(day) for day in dates], np.bool_)
    return weekend, ~np.array([official.is_working_day(day) for day in dates], np.bool_)


def _as_people_keep_them(weekend: Bools, off: Bools, at_work: Float64s, seen: Float64s) -> Bools:
    """Correct `off` by how many people were at work: first whole weekdays, then single days."""
    weekday, ordinary = np.arange(len(off)) % 7, weekend == off
    weekly_at_work, weekly_seen, n_dates = (
        np.bincount(weekday, ordinary * counts, 7) for counts in (at_work, seen, seen > 0)
    )
    rates = weekly_at_work[n_dates > 0] / weekly_seen[n_dates > 0]
    if not rates.any():
        return off
    busy = float(np.quantile(rates[rates > 0], 0.75))
    quiet = min(float(rates.min()), busy / 2)
    # People who go to the same place all week say nothing about which days are working days.
    has_weekend = quiet < busy / 2

    def corrected(days: Bools, present: Float64s, total: Float64s, group: Int64s) -> Bools:
        resting, working = _clear_days(present, total, busy, quiet)
        return (days | resting[group]) & ~(working[group] & has_weekend)

    own = corrected(weekend, weekly_at_work, weekly_seen, weekday)
    # One odd date is no habit, unless it is half of an exchange, such as Friday for Sunday.
    if own[:7].sum() != weekend[:7].sum():
        own = np.where(n_dates[weekday] > 1, own, weekend)
    return corrected(np.where(ordinary, own, off), at_work, seen, np.arange(len(off)))


def _clear_days(
    at_work: Float64s, seen: Float64s, busy: float, quiet: float
) -> tuple[Bools, Bools]:
    """Where attendance is clearly at the `quiet` rate, and where clearly at the `busy` one."""
    margin = (busy - quiet) / 3
    high, low = min(busy, 0.95), max(quiet, 0.05 * busy)  # anyone may have an unusual day
    log_odds = at_work * np.log(high / low) + (seen - at_work) * np.log((1 - high) / (1 - low))
    return (
        (at_work < (quiet + margin) * seen) & (log_odds < -MIN_LOG_ODDS),
        (at_work > (busy - margin) * seen) & (log_odds > MIN_LOG_ODDS),
    )


def _hourly_counts(grid: Grid, times: Sequence[Slots], n_days: int) -> Float64s:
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


def _holidays(hourly: Float64s, weekend: Bools, times: Sequence[Slots]) -> Bools:
    """The weekdays that lean clearly towards the weekend, and beyond chance."""
    records = hourly.sum(axis=1)
    judged = records >= MIN_RECORDS
    working, off = judged & ~weekend, judged & weekend
    if working.sum() < 3 or not off.any():
        return np.zeros_like(weekend)
    leisure = _leisure(hourly, weekend, times)
    usual = np.median(leisure[working])
    spread = 1.4826 * np.median(np.abs(leisure[working] - usual))
    threshold = usual + max((np.median(leisure[off]) - usual) / 3, 3 * spread)
    holidays: Bools = working & (leisure > threshold)
    return holidays


def _leisure(hourly: Float64s, weekend: Bools, times: Sequence[Slots]) -> Float64s:
    """Each day's mean log-odds that a record's hour is of its user's weekend. Shape (n_days,).

    A user's habits are taken from their other records, shrunk towards the city's.
    """
    n_users, slots_per_day = times[0].n_users, times[0].grid.slots_per_day
    witnesses = np.arange(0, n_users, n_users // MAX_SAMPLED_USERS + 1)
    parts = [part.take(witnesses) for part in times]
    user, day, slot = np.hstack([(part.user_of_rows(), part.day, part.slot) for part in parts])
    hour, log_odds = slot * 24 // slots_per_day, np.zeros(len(day))
    for sign, days in ((1, weekend), (-1, ~weekend)):
        city, own = hourly[days].sum(axis=0) + 1, days[day]
        habits = np.bincount(user * 24 + hour, own, len(witnesses) * 24).reshape(-1, 24)
        habits += HABIT_PRIOR_RECORDS * city / city.sum()
        log_odds += sign * np.log((habits[user, hour] - own) / (habits.sum(axis=1)[user] - own))
    records = np.bincount(day, minlength=len(weekend))
    return np.bincount(day, log_odds, len(weekend)) / np.maximum(records, 1)
