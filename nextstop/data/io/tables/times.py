"""Parse ISO text, local spellings, epoch numbers or timestamps, and convert them to local time."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Bools, Float64s
from nextstop.data.io.options import LOCAL, DateOrder, ReadOptions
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
    utc_offsets_at,
    written_offset,
    zone_city,
)

log = logging.getLogger("nextstop")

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
    unplaced: Bools | bool = False
    """The rows whose `local` depends on where they are, and is not final until `at` is called."""
    written_as: Literal["unmarked", "utc"] | None = None
    """How the times are written, if all in one of these ways."""
    date_order: DateOrder | None = None
    """The order of day, month and year that they were read in, if there was a choice."""

    def at(self, lat: Float64s, lng: Float64s) -> Timestamps:
        """These times, with the unplaced ones on the clocks of their own positions."""
        if not np.any(self.unplaced):
            return self
        local = utc_offsets_at(self.instant, lat, lng)
        local += self.instant
        np.copyto(local, self.local, where=np.logical_not(self.unplaced))
        return replace(self, local=local, unplaced=False)


@dataclass
class _Block:
    written: Float64s
    """The clock as written."""
    offset: Float64s | float
    """Seconds ahead of UTC, or NaN for a time without a zone."""
    example: pa.Array
    """The first row that has a time, as the table has it."""
    zoned: bool = False
    """Whether the table gives a zone other than UTC, even if `offset` is 0."""
    readings: Float64s | None = None
    """`written` in each of `_ORDERS`, where those differ. Shape (3, n_rows)."""

    def offsets(self) -> Float64s:
        """The distinct offsets of the rows that have a time."""
        if np.ndim(self.offset):
            return np.unique(np.asarray(self.offset)[~np.isnan(self.written)])
        return np.full(0 if np.isnan(self.written).all() else 1, self.offset)


class Times(Column):
    """Times, as `Timestamps`. `date` names a column with the day, if `name` has only the clock.

    With `placed`, the caller has coordinates for `Timestamps.at`, so UTC needs no `--timezone`.
    """

    row_bytes = 48

    def __init__(
        self, name: str, options: ReadOptions, date: str | None = None, placed: bool = False
    ) -> None:
        super().__init__(*([name, date] if date else [name]))
        self.options = options
        self.placed = placed and not options.version_1 and options.coordinates != "cells"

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
            seconds, zone = epoch_seconds(given), given.type.tz
            zoned = zone not in (None, "UTC", "Etc/UTC", "GMT", "+00:00")
            if zone is None or self.options.timezone:
                return _Block(seconds, 0.0 if zone else np.nan, example, zoned)
            offset = utc_offsets(seconds, zone, local=False)
            return _Block(seconds + offset, offset, example, zoned)
        if is_number(given.type):
            return _Block(self._epoch(given), 0.0, example)
        if not pa.types.is_string(given.type):
            refuse(is_true(given.is_valid()), given, self.name, _NOT_A_TIME)
        if matches(example, r"^-?\d+([.,]\d*)?(e\+?\d+)?$")[0]:
            return _Block(self._epoch(given), 0.0, example)
        return self._iso(given, example) or self._spelled(given, example)

    def combine(self, blocks: list[_Block], from_text: bool) -> Timestamps:
        date_order = self._resolve_date_order(blocks)
        zone, stated = self.options.timezone, self.options.times_in
        offsets = np.concatenate([block.offsets() for block in blocks])
        unmarked = np.isnan(offsets).all()
        all_utc = not unmarked and (offsets == 0).all() and not any(b.zoned for b in blocks)
        # Offset 0 beside offsets of +-1 h suggests a zone with summer time, and not UTC.
        zero_is_utc = set(np.abs(offsets[np.abs(offsets) > 0])) != {3600}
        if stated and all_utc and stated != "UTC":
            log.info(f"{self.name} is marked as UTC, and is read as --times-in {stated} says.")
        instants, clocks, unplaced = [], [], []
        n_rows = 0
        while blocks:
            block = blocks.pop(0)
            offset = np.nan if stated and all_utc else block.offset
            needs_place = np.equal(offset, 0) & zero_is_utc
            if stated and stated != LOCAL:
                wall = np.isnan(offset)
                offset = np.where(wall, utc_offsets(block.written, stated, local=True), offset)
                needs_place = needs_place | (wall & (self.placed or zone_city(stated) is None))
            needs_place = needs_place & ~np.isnan(block.written) & (zone is None)
            if not self.placed and needs_place.any():
                raise self._needs_zone(block, n_rows, int(needs_place.argmax()))
            instant, local = _on_local_clock(block.written, offset, zone)
            instants.append(instant)
            clocks.append(local)
            unplaced.append(needs_place)
            n_rows += len(local)
        return Timestamps(
            joined(instants),
            joined(clocks),
            joined(unplaced) if any(map(np.any, unplaced)) else False,
            "unmarked" if unmarked else "utc" if all_utc else None,
            date_order,
        )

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
                if kind.tz is None:
                    return _Block(seconds, np.nan, example)
                if (is_utc := _all_end_in_utc(text)) or self.options.timezone:
                    return _Block(seconds, 0.0, example, zoned=not is_utc)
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

    def _resolve_date_order(self, blocks: list[_Block]) -> DateOrder | None:
        """Leave in `written` the one order of day, month and year that fits every row."""
        if all(block.readings is None for block in blocks):
            return None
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
        return order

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

    def _needs_zone(self, block: _Block, first_row: int, row: int) -> BadValue:
        is_example = np.isnan(block.written[:row]).all()
        value = f" ({shown(block.example.cast(pa.string())[0].as_py())})" if is_example else ""
        return BadValue(
            first_row + row,
            f"{self.name} is in {self.options.times_in or 'UTC'}{value}, and daily habits "
            "follow the local clock. Say where the people live, such as --timezone Europe/Zurich.",
        )


def _all_end_in_utc(text: pa.Array) -> bool:
    return any(pc.all(pc.ends_with(text, mark)).as_py() for mark in ("Z", "+00:00", "+00", "+0000"))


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
