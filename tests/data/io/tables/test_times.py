from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextstop.data.io.options import ReadOptions
from nextstop.data.io.tables import Source, Times
from nextstop.errors import InputError


def moments(values, **options):
    table = values if isinstance(values, pd.DataFrame) else pa.table({"time": values})
    return Source(table).read(Times("time", ReadOptions.parse(options)))[0]


def clocks(values, **options):
    return np.round(moments(values, **options).local).astype("datetime64[s]").tolist()


EVENING = datetime(2024, 1, 31, 20, 5)


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31 20:05",
        " 2024-01-31T20:05:00.000000001 ",
        "2024/01/31 20:05:00",
        "31.01.2024 20:05:00,0",
        "31/01/2024 20:05",
        "1/31/24 8:05 PM",
        "31 Jan 2024 20:05",
        "Wed, January 31, 2024, 8:05 pm",
        "2024-01-31T19:05:00Z",
        "2024-01-31 19:05:00 UTC",
        "2024-01-31 19:05:00+00",
        "2024-02-01T00:35:00+0530",
        "2024-01-31 15:35:00 -03:30",
        "1706727900",
        "1706727900000.0",
        "1706727900000000",
        "1706727900000000000",
    ],
)
def test_every_spelling_gives_the_same_local_time(text):
    assert clocks([text, "", "NaT"], timezone="Europe/Zurich") == [EVENING, None, None]


def test_noon_and_midnight_on_a_twelve_hour_clock():
    assert [t.hour for t in clocks(["1/31/2024 12:00 AM", "1/31/2024 12:00 PM"])] == [0, 12]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(10**9, 2 * 10**9), min_size=1, max_size=20),
    st.sampled_from(["Europe/Zurich", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
)
def test_local_times_agree_with_zoneinfo(seconds, zone):
    aware = [datetime.fromtimestamp(second, ZoneInfo(zone)) for second in seconds]
    expected = [time.replace(tzinfo=None) for time in aware]
    written = [time.isoformat() for time in aware]
    assert clocks(seconds, timezone=zone) == expected
    assert clocks(pa.array(seconds, pa.timestamp("s", "UTC")), timezone=zone) == expected
    assert clocks(pa.array(seconds, pa.timestamp("s", zone))) == expected
    assert clocks(written) == clocks(written, timezone=zone) == expected
    assert clocks(expected, timezone=zone) == expected
    assert moments(written).instant.tolist() == seconds


def test_wall_clock_times_keep_their_hour_and_their_true_distance_across_a_clock_change():
    times = ["2024-03-31 01:30", "2024-03-31 02:30", "2024-03-31 03:30"]
    assert [time.hour for time in clocks(times, timezone="Europe/Zurich")] == [1, 2, 3]
    instant = moments(times, timezone="Europe/Zurich").instant
    assert instant[2] - instant[0] == 3600


def test_times_with_and_without_a_zone_may_share_a_column():
    times = ["2024-01-31 20:05", "2024-01-31 19:05Z"]
    assert clocks(times, timezone="Europe/Zurich") == [EVENING] * 2


def test_a_pandas_column_of_several_offsets_keeps_each():
    times = [EVENING.replace(tzinfo=timezone(timedelta(hours=hours))) for hours in (1, 2)]
    assert clocks(pd.DataFrame({"time": times})) == [EVENING] * 2


@pytest.mark.parametrize(
    "values",
    [
        ["2024-01-31T19:05:00Z"],
        ["2024-01-31 19:05+00:00", "2024-01-31 19:05+08:00"],
        [1706727900],
        [EVENING.replace(tzinfo=UTC)],
    ],
)
def test_utc_needs_a_time_zone(values):
    with pytest.raises(InputError, match=r"row 1: time is in UTC.*--timezone"):
        moments(values)


def test_london_offsets_are_local():
    assert [t.hour for t in clocks(["2024-01-01 08:00+00:00", "2024-07-01 08:00+01:00"])] == [8, 8]


def test_day_or_month_first_is_never_guessed():
    unclear = ["01/01/2012 08:00", "04/10/2012 08:00"]
    with pytest.raises(InputError, match=r"row 2: .* 04 October 2012 or 10 April.* --date-order"):
        moments(unclear)
    assert clocks(unclear, date_order="day-first")[1].month == 10
    assert clocks(unclear, date_order="month-first")[1].month == 4
    assert clocks([*unclear, "04/13/2012 08:00"])[1].month == 4
    with pytest.raises(InputError, match="row 3: time is not day-first, as --date-order says"):
        moments([*unclear, "04/13/2012 08:00"], date_order="day-first")
    with pytest.raises(InputError, match="row 1: time is not day-first, as other rows are"):
        moments(["04/13/2012 08:00", "13/04/2012 08:00", "14/04/2012 08:00"])


@pytest.mark.parametrize(
    "spelling", ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d", "%y-%b-%d", "%d/%m/%y", "%d-%b-%y", "%m-%d-%y"]
)
@pytest.mark.parametrize("days", [2, 7, 400])
def test_a_two_digit_year_is_found_wherever_it_stands(spelling, days):
    times = pd.date_range("2024-05-20 08:00", periods=days)
    assert clocks(list(times.strftime(f"{spelling} %H:%M"))) == times.tolist()


def test_one_date_with_a_two_digit_year_is_never_guessed():
    with pytest.raises(InputError, match=r"24 May 2020 or 20 May 2024.*--date-order year-first"):
        moments(["24/05/20 08:00", "24/05/20 09:00"])
    assert clocks(["24/05/20 08:00"], date_order="year-first") == [datetime(2024, 5, 20, 8)]
    assert clocks(["24/05/20 08:00"], date_order="day-first") == [datetime(2020, 5, 24, 8)]
    assert clocks(["May 24, 20 08:00"]) == [datetime(2020, 5, 24, 8)]


def test_one_late_row_settles_the_order_of_every_earlier_part(tmp_path):
    (tmp_path / "a.csv").write_text("uid,time\n1,04/10/2012 08:00\n")
    pd.DataFrame({"time": [EVENING]}).to_parquet(tmp_path / "b.parquet")
    (tmp_path / "c.csv").write_text("uid,time\n1,04/13/2012 08:00\n")
    (found,) = Source(tmp_path).read(Times("time", ReadOptions()))
    assert found.local[2] - found.local[0] == 3 * 86_400


@pytest.mark.parametrize(
    "value",
    [
        "yesterday",
        "2024-01-31",
        "2024-02-30 08:00",
        "2024-01-31 25:00",
        "2024-01-31 08:00 CET",
        "45322.83",
        "20240131083000",
    ],
)
def test_what_is_not_a_time_is_refused(value):
    with pytest.raises(InputError, match=f"row 1: time is '{value}', n"):
        moments([value], timezone="UTC")
