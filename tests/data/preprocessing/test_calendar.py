from datetime import date

import numpy as np
import pytest
from cities import records_of

from nextstop.data.grid import Grid
from nextstop.data.preprocessing.calendar import infer_days_off


def test_a_holiday_is_found_although_the_city_as_a_whole_records_as_on_any_day():
    """Half of the people are out by day when they work and by night when not, half the reverse."""
    rng, days_off = np.random.default_rng(0), {0, 1, 7, 8, 10, 14, 15, 21, 22}
    rows = []
    for uid in range(60):
        for day in range(28):
            first = 20 if (day in days_off) == (uid % 2 == 0) else 34
            rows += [(uid, day, slot, 1, 1) for slot in first + rng.choice(12, 5, replace=False)]
    records = records_of(rows, Grid(first_date=date(2024, 2, 3)))
    assert set(np.flatnonzero(infer_days_off(records.grid, [records], 28))) == days_off


def commuters(first_date, n_days, off, users=6, recorded=1.0, new_job=None):
    """People who are at work from 08:00 to 18:00, except on the days in `off`."""
    rng = np.random.default_rng(0)
    rows = [
        (uid, day, slot, uid + 1, 1 if day in off or not 16 <= slot < 36 else work)
        for uid in range(users)
        for day in range(n_days)
        for work in [3 if new_job and day >= new_job else 2]
        for slot in range(48)
        if rng.random() < recorded
    ]
    return records_of(rows, Grid(first_date=first_date))


def days_off(records, n_days, country):
    return set(np.flatnonzero(infer_days_off(records.grid, [records], n_days, country)).tolist())


def weekly(*weekdays, n_days=35):
    return {day for day in range(n_days) if day % 7 in weekdays}


JULY = date(2024, 7, 1)
"""A Monday. Day 31 is the Swiss national day."""


@pytest.mark.parametrize(("users", "recorded"), [(6, 1.0), (60, 0.06)])
@pytest.mark.parametrize("weekend", [(5, 6), (4, 5), (6,), (0, 1), (4, 5, 6)])
def test_peoples_own_weekend_and_holidays_join_the_countrys(weekend, users, recorded):
    off = weekly(*weekend) | {9}
    assert days_off(commuters(JULY, 28, off, users, recorded), 35, "CH") == off | {31}


def test_a_public_holiday_on_which_people_went_to_work_is_a_working_day():
    assert days_off(commuters(JULY, 35, weekly(5, 6)), 35, "CH") == weekly(5, 6)


@pytest.mark.parametrize(("country", "weekend"), [("SA", (4, 5)), ("DE", (5, 6)), ("ZZ", (5, 6))])
@pytest.mark.parametrize("off", [range(28), ()], ids=["never at work", "always at work"])
def test_the_calendar_holds_where_all_days_are_alike(country, weekend, off):
    assert days_off(commuters(JULY, 28, off), 35, country) == weekly(*weekend)


def test_one_week_shows_an_exchange_of_days_but_no_longer_weekend():
    assert days_off(commuters(JULY, 7, {4, 5}), 14, "DE") == {4, 5, 11, 12}
    assert days_off(commuters(JULY, 7, {4, 5, 6}), 14, "DE") == {4, 5, 6, 12, 13}


def test_a_new_job_is_no_holiday():
    records = commuters(JULY, 28, weekly(5, 6), new_job=22)
    assert days_off(records, 35, "DE") == weekly(5, 6)


def test_a_place_visited_all_through_a_holiday_is_no_workplace():
    """Days 28 to 34 are of China's Spring Festival of 2024."""
    weekends = weekly(0, 1, n_days=28)
    records = commuters(date(2024, 1, 13), 35, weekends, new_job=28)
    assert days_off(records, 35, "CN") == weekends | set(range(28, 35))


def test_chinas_make_up_working_days_are_forecast():
    """In 2024, 1 to 7 October were off, and Sunday 29 September and Saturday 12 October not."""
    records = commuters(date(2024, 9, 23), 3, ())
    assert days_off(records, 21, "CN") == {5, *range(8, 15), 20}
