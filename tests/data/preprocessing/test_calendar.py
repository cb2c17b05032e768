from datetime import date

import numpy as np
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
