from datetime import date

import numpy as np
import pytest
from cities import records_of, rows_of
from hypothesis import given
from hypothesis import strategies as st

from nextstop.data.grid import Grid
from nextstop.data.preprocessing.calendar import infer_days_off
from nextstop.data.questions import forecast_task, hold_out, masked_task
from nextstop.data.synthetic.city import HOLIDAYS, synthesize
from nextstop.errors import InputError

small = st.integers(1, 6)
cities = st.dictionaries(st.tuples(small, small, small), st.tuples(small, small), min_size=1).map(
    lambda cells: sorted((*when, *where) for when, where in cells.items())
)


@given(cities, st.randoms())
def test_where_and_take_agree_with_filtering_rows_one_by_one(rows, random):
    records = records_of(rows)
    keep = np.array([random.random() < 0.5 for _ in rows])
    users = np.array(random.sample(range(records.n_users), random.randint(1, records.n_users)))
    kept = [row for row, wanted in zip(rows, keep, strict=True) if wanted]
    expected = [row for uid in records.ids.take(users).to_pylist() for row in kept if row[0] == uid]
    assert rows_of(records.where(keep).take(users)) == expected


def test_masked_protocol_hides_some_users_places_and_nothing_else(city):
    _, everything = city
    task, truth = hold_out(everything, 5, "masked")
    assert task.days == range(26, 31)
    assert len(task.users) == 20
    assert sorted(rows_of(task.history) + rows_of(truth)) == rows_of(everything)
    assert task.history.take(task.users).day.max() == 25
    assert task.history.day.max() == 30
    assert task.record_times.time().tolist() == truth.time().tolist()


def test_forecast_protocol_hides_everything_after_the_cut(city):
    task, _ = hold_out(city[1], 5, "forecast", users=7)
    assert task.history.day.max() == 25
    assert task.record_times is None
    assert task.slots(task.users).counts.tolist() == [5 * 48] * 7


def test_a_forecast_from_an_earlier_day_hides_later_records(city):
    task = forecast_task(city[0], 3, first_day=20)
    assert (task.days, task.history.day.max()) == (range(20, 23), 19)
    assert forecast_task(city[0], 3).days == range(31, 34)


@pytest.mark.parametrize(
    ("make", "rows", "message"),
    [
        (masked_task, [(1, 0, 0, 1, 1)], "nothing to predict"),
        (masked_task, [(1, 0, 0, 999, 999)], "no history"),
        (lambda records: forecast_task(records, 10**6), [(1, 0, 0, 1, 1)], "outside 1..366"),
        (lambda records: forecast_task(records, 1, 0), [(1, 0, 0, 1, 1)], "after its first day"),
        (lambda records: hold_out(records, 1, "masked"), [(1, 0, 0, 1, 1)], "one day only"),
    ],
)
def test_impossible_questions_are_refused(make, rows, message):
    with pytest.raises(InputError, match=message):
        make(records_of(rows))


def test_weekends_and_holidays_are_found_from_record_times_masked_or_not():
    records, _ = synthesize(1500, masked_users=1500)
    expected = [day for day in range(76) if day % 7 < 2 or day in HOLIDAYS]
    assert np.flatnonzero(masked_task(records).days_off).tolist() == expected


def test_dates_settle_the_weekend():
    thursday = Grid(first_date=date(2024, 2, 1))
    days_off = infer_days_off(thursday, [records_of([(1, 0, 0, 1, 1)], thursday)], 11)
    assert np.flatnonzero(days_off).tolist() == [2, 3, 9, 10]
