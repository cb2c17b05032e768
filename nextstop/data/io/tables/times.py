"""Parse ISO text, local spellings, epoch numbers or timestamps, and convert them to local time."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import get_args

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Float64s
from nextstop.data.io.options import DateOrder, ReadOptions
from nextstop.data.io.tables.columns import (
    BadValue,
    Column,
    is_number,
    is_true,
    joined,
    matches,
    numbers,
    refuse,
    shown,
    without_missing,
)
from nextstop.data.preprocessing.time_zones import (
    DAY_SECONDS,
    epoch_seconds,
    local_clock,
    utc_offsets,
    written_offset,
)

EPOCH = date(1970, 1, 1)

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_SPELLING = (
    r"(?i)^(?P<date>.{6,}?)[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?$"
)
_NOT_A_TIME = "not a date and time such as 2024-01-31 08:30:00."
_ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
_YEAR_SPREAD = 5
"""A two-digit year is not where it would make the records span this many times as long."""
_EPOCH_YEARS = range(1990, 2100)
"""Numbers are epoch times only if most fall in these years."""


@dataclass(frozen=True)
class Timestamps:
    """Seconds since 1970, NaN where the time is missing. Both have shape (n_rows,)."""

    instant: Float64s
    """For order and durations: it runs evenly through a change of the clocks."""
    local: Float64s
    """For the hour and the weekday: what the local clock showed."""


@dataclass
class _Block:
    written: Float64s
    """The clock as written."""
    offset: Float64s | float
    """Seconds ahead of UTC, or NaN for a time without a zone."""
    example: pa.Array
    """The first row that has a time, as the table has it."""
    readings: Float64s | None = None
    """`written` in each of `_ORDERS`, where those differ. Shape (3, n_rows)."""


class Times(Column):
    """Times, as `Timestamps`. `date` names a column with the day, if `name` has only the clock."""

    row_bytes = 48

    def __init__(self, name: str, options: ReadOptions, date: str | None = None) -> None:
        super().__init__(*([name, date] if date else [name]))
        self.options = options

    def convert(self, *values: pa.Array) -> _Block:
        given = values[0]
        if len(values) == 2:
            given = _with_date(given, values[1])
        if pa.types.is_string(given.type):
            given = without_missing(given)
        example = given[is_true(given.is_valid()).argmax() :][:1]
        example = pa.concat_arrays([example])  # a copy, so that the block can be freed
        if given.null_count == len(given):
            return _Block(np.full(len(given), np.nan), np.nan, example)
        if pa.types.is_timestamp(given.type):
            example = example.cast(pa.timestamp(given.type.unit))  # its text then needs no zone
            if given.type.tz is None or self.options.timezone:
                return _Block(epoch_seconds(given), 0.0 if given.type.tz else np.nan, example)
            offset = utc_offsets(epoch_seconds(given), given.type.tz, local=False)
            return _Block(epoch_seconds(given) + offset, offset, example)
        if is_number(given.type):
            return _Block(self._epoch(given), 0.0, example)
        if not pa.types.is_string(given.type):
            refuse(is_true(given.is_valid()), given, self.name, _NOT_A_TIME)
        if matches(example, r"^-?\d+([.,]\d*)?(e\+?\d+)?$")[0]:
            return _Block(self._epoch(given), 0.0, example)
        return self._iso(given, example) or self._spelled(given, example)

    def combine(self, blocks: list[_Block], from_text: bool) -> Timestamps:
        self._resolve_date_order(blocks)
        zone = self.options.timezone
        if zone is None:
            self._refuse_utc(blocks)
        instants, clocks = [], []
        while blocks:
            block = blocks.pop(0)
            instant, local = _on_local_clock(block.written, block.offset, zone)
            instants.append(instant)
            clocks.append(local)
        return Timestamps(joined(instants), joined(clocks))

    def _epoch(self, given: pa.Array) -> Float64s:
        """Seconds, from counts of seconds, milliseconds, microseconds or nanoseconds."""
        counts = numbers(given, self.name)
        seconds: Float64s = counts / 1000.0 ** np.searchsorted([1e11, 1e14, 1e17], np.abs(counts))
        years = EPOCH.year + seconds / (365.25 * DAY_SECONDS)
        odd = (years < _EPOCH_YEARS.start) | (years >= _EPOCH_YEARS.stop)
        if (odd & (counts != 0)).mean() > 0.5:
            cause = (
                "neither a date and time nor an epoch time. If it is a spreadsheet's serial "
                "number, format it as a date and save again."
            )
            refuse(odd, given, self.name, cause)
        return seconds

    def _iso(self, text: pa.Array, example: pa.Array) -> _Block | None:
        """Parse with Arrow, if it can: ISO 8601, all with a zone or all without. Otherwise None."""
        to_the_minute = len("2024-01-31 08:30")
        if pc.min(pc.binary_length(text)).as_py() < to_the_minute:
            return None
        for kind in (pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")):
            with suppress(pa.ArrowInvalid):
                example.cast(kind)  # a cast that fails is slow, so one row goes first
                seconds = epoch_seconds(text.cast(kind))
                if kind.tz is None or self.options.timezone:
                    return _Block(seconds, 0.0 if kind.tz else np.nan, example)
                clock = pc.binary_slice(text.view(pa.binary()), 0, to_the_minute).view(pa.string())
                offset = epoch_seconds(clock.cast(pa.timestamp("s"))) - np.floor(seconds / 60) * 60
                return _Block(seconds + offset, offset, example)
        return None

    def _spelled(self, text: pa.Array, example: pa.Array) -> _Block:
        """Parse any spelling of a date and time. Dates and zones repeat, and are parsed once."""
        parts = pc.extract_regex(text, _SPELLING)
        present = is_true(text.is_valid())
        refuse(present & is_true(parts.is_null()), text, self.name, _NOT_A_TIME)
        dates, *clock, halves, zones = parts.flatten()
        hour, minute, second = (numbers(part, self.name, small=True) for part in clock)
        twelve_hour, afternoon = matches(halves, "m"), matches(halves, "p")
        wrong = (hour > np.where(twelve_hour, 12, 23)) | (minute > 59) | (second >= 61)
        hour = np.where(twelve_hour, hour % 12 + 12 * afternoon, hour)
        seconds = hour * 3600 + minute * 60 + np.nan_to_num(second)

        dates, zones = (column.fill_null("").dictionary_encode() for column in (dates, zones))
        days = np.array([_days(spelling) for spelling in dates.dictionary.to_pylist()])
        readings = days[dates.indices.to_numpy()].T * DAY_SECONDS + seconds
        wrong |= present & np.isnan(readings).all(axis=0)
        refuse(wrong, text, self.name, _NOT_A_TIME)
        offsets = np.array([written_offset(zone) for zone in zones.dictionary.to_pylist()])
        block = _Block(readings[0], offsets[zones.indices.to_numpy()], example)
        if not np.array_equal(days[:, 1:], days[:, :-1], equal_nan=True):
            block.readings = readings
        return block

    def _resolve_date_order(self, blocks: list[_Block]) -> None:
        """Leave in `written` the one order of day, month and year that fits every row."""
        if all(block.readings is None for block in blocks):
            return
        readings = [
            np.broadcast_to(b.written, (len(_ORDERS), len(b.written)))
            if b.readings is None
            else b.readings
            for b in blocks
        ]
        times = dict(zip(_ORDERS, np.concatenate(readings, axis=1), strict=True))
        present = ~np.logical_and.reduce([np.isnan(seconds) for seconds in times.values()])
        invalid = {order: np.isnan(seconds) & present for order, seconds in times.items()}
        fitting = {order: times[order] for order in _ORDERS if not invalid[order].any()}
        least_wrong = min(invalid, key=lambda order: invalid[order].sum())
        order = self.options.date_order or (self._pick_order(fitting) if fitting else least_wrong)
        if invalid[order].any():
            basis = "--date-order says" if self.options.date_order else "other rows are"
            raise BadValue(invalid[order].argmax(), f"{self.name} is not {order}, as {basis}.")
        for block, each in zip(blocks, readings, strict=True):
            block.written = each[_ORDERS.index(order)]

    def _pick_order(self, fitting: dict[DateOrder, Float64s]) -> DateOrder:
        """Pick the intended order among those that fit every row. Raises if two are plausible."""
        spans = {order: np.nanmax(t) - np.nanmin(t) + DAY_SECONDS for order, t in fitting.items()}
        # Days taken for years spread a week's records over seven years.
        if (year_first := spans.pop("year-first", None)) and spans:
            if _YEAR_SPREAD * year_first < min(spans.values()):
                return "year-first"
            if year_first > _YEAR_SPREAD * min(spans.values()):
                del fitting["year-first"]
        (order, seconds), *others = fitting.items()
        for other, alternative in others:
            if (differs := np.abs(seconds - alternative) > 0).any():
                row = int(differs.argmax())
                a, b = (np.datetime64(int(t[row]), "s").item() for t in (seconds, alternative))
                raise BadValue(
                    row,
                    f"{self.name} may mean {a:%d %B %Y} or {b:%d %B %Y}, and no row settles "
                    f"it. Use --date-order {order} or --date-order {other}.",
                )
        return order

    def _refuse_utc(self, blocks: list[_Block]) -> None:
        """Refuse UTC times when no zone is given, since offsets are then taken as local. Offset 0
        passes beside offsets of +-1 h, which suggest a zone with summer time."""
        offsets = np.concatenate([np.unique(block.offset) for block in blocks])
        summer_time = set(np.abs(offsets[np.abs(offsets) > 0])) == {3600}
        if not (offsets == 0).any() or summer_time:
            return
        row = 0
        for block in blocks:
            if (utc := np.atleast_1d(block.offset == 0)).any():
                value = f" ({shown(block.example.cast(pa.string())[0].as_py())})" if utc[0] else ""
                raise BadValue(
                    row + utc.argmax(),
                    f"{self.name} is in UTC{value}, and daily habits follow the local clock. "
                    "Say where the people live, such as --timezone Europe/Zurich.",
                )
            row += len(block.written)


def _with_date(clock: pa.Array, day: pa.Array) -> pa.Array:
    """`clock`, with the day put in front of the values that have none."""
    if pa.types.is_timestamp(day.type):
        day = (local_clock(day)[0] if day.type.tz else day).cast(pa.date32())
    has_clock = pa.types.is_string(clock.type) or pa.types.is_time(clock.type)
    if not has_clock or day.type.num_fields or pa.types.is_binary(day.type):
        return clock
    clock, day = (without_missing(column.cast(pa.string())) for column in (clock, day))
    return pc.if_else(
        matches(clock, r"^\d\d?:\d\d"), pc.binary_join_element_wise(day, clock, " "), clock
    )


def _days(spelling: str) -> tuple[float, float, float]:
    """Days since 1970 in each of `_ORDERS`. NaN for no such date."""
    words = re.findall(r"\d+|[^\W\d]+", spelling.lower())
    figures = [word for word in words if word.isdigit()]
    months = [_MONTHS.index(word[:3]) + 1 for word in words if word[:3] in _MONTHS]
    if len(figures) == 1 and len(figures[0]) == 8:
        figures = [figures[0][:4], figures[0][4:6], figures[0][6:]]
    is_named = len(figures) == 2 and len(months) == 1
    if is_named:
        figures.insert(1, str(months[0]))
    if len(figures) != 3:
        return np.nan, np.nan, np.nan
    first, second, third = figures
    if len(first) == 4:
        return (_day_number(first, second, third),) * 3
    day_first = _day_number(third, second, first)
    month_first = day_first if is_named or "." in spelling else _day_number(third, first, second)
    # A date such as May 20, 24 ends with its year, as one with a year in full does.
    if is_named and (len(third) == 4 or words[words.index(first) + 1].isdigit()):
        return day_first, day_first, day_first
    has_short_year = len(first) == 2 and len(third) <= 2
    return day_first, month_first, _day_number(first, second, third) if has_short_year else np.nan


def _day_number(year: str, month: str, day: str) -> float:
    century = (1900 if int(year) >= 69 else 2000) if len(year) == 2 else 0
    try:
        return (date(century + int(year), int(month), int(day)) - EPOCH).days
    except ValueError, OverflowError:
        return np.nan


def _on_local_clock(
    written: Float64s, offset: Float64s | float, zone: str | None
) -> tuple[Float64s, Float64s]:
    """The instant and the local clock. A time without an offset is on that clock already."""
    wall = np.isnan(offset)
    if zone is None:
        return written - np.nan_to_num(offset), written
    if wall.all():
        return written - utc_offsets(written, zone, local=True), written
    if wall.any():
        offset = np.where(wall, utc_offsets(written, zone, local=True), offset)
    instant = written - offset
    return instant, np.where(wall, written, instant + utc_offsets(instant, zone, local=False))
