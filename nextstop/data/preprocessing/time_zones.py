"""The time zone of a position, and zones' rules from the `tzdata` package alone.

Arrow and `zoneinfo` both prefer the operating system's database, which may be old or missing.
"""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from importlib import resources
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Float64s
from nextstop.errors import InputError

DAY_SECONDS = 86_400
_STEP_SECONDS = 900
"""Clocks change on quarter hours."""
_STEPS_PER_DEGREE = 1000
_BLOCK_POINTS = 1 << 18


@cache
def zone_names() -> frozenset[str]:
    return frozenset(resources.files("tzdata").joinpath("zones").read_text("utf-8").split())


@cache
def zone_rules(name: str) -> tzinfo:
    """The rules of a zone such as Europe/Zurich, or of a fixed offset such as +01:00."""
    if re.fullmatch(r"[+-]\d\d(:?\d\d)?", name):
        return timezone(timedelta(seconds=written_offset(name)))
    if name not in zone_names():
        raise InputError(f"the times are in {name!r}, which is no time zone. Use --timezone ZONE.")
    with resources.files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return ZoneInfo.from_file(file, name)


def written_offset(text: str) -> float:
    """Seconds ahead of UTC, from Z, +01, +0100 or +01:00. NaN from no text."""
    if text[:1] not in ("+", "-"):
        return 0 if text else np.nan
    return int(text[0] + "1") * (int(text[1:3]) * 3600 + int(text[3:].lstrip(":") or 0) * 60)


def utc_offsets(seconds: Float64s, zone: str, *, local: bool) -> Float64s:
    """How many seconds `zone` is ahead of UTC at these times, given in seconds since 1970.

    With `local` they are on the zone's own clock, where a time that comes twice means the first.
    """
    rules, epoch = zone_rules(zone), datetime(1970, 1, 1, tzinfo=UTC)

    def at(starts: Float64s) -> Float64s:
        times = (epoch + timedelta(seconds=start) for start in starts.tolist())
        zoned = (time.replace(tzinfo=rules) if local else time.astimezone(rules) for time in times)
        return np.array([(time.utcoffset() or timedelta()).total_seconds() for time in zoned])

    # One look-up serves a whole day, unless the clocks change on it.
    seconds = np.fmin(np.fmax(seconds, -1e10), 1e10)
    coded = pa.array(np.floor(seconds / DAY_SECONDS).astype(np.int32)).dictionary_encode()
    days, day = coded.dictionary.to_numpy() * float(DAY_SECONDS), coded.indices.to_numpy()
    at_start = at(days)
    changing = (at_start != at(days + DAY_SECONDS))[day]
    steps, step = np.unique(seconds[changing] // _STEP_SECONDS, return_inverse=True)
    offsets: Float64s = at_start[day]
    offsets[changing] = at(steps * _STEP_SECONDS)[step]
    return offsets


def epoch_seconds(timestamps: pa.Array) -> Float64s:
    """Seconds since 1970, and NaN for null."""
    per_second = 1000.0 ** ["s", "ms", "us", "ns"].index(timestamps.type.unit)
    seconds: Float64s = timestamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / per_second
    return seconds


def local_clock(timestamps: pa.Array) -> tuple[pa.Array, Float64s]:
    """What the clocks of these timestamps' zone showed, to the second, and their UTC offsets."""
    seconds = epoch_seconds(timestamps)
    offsets = utc_offsets(seconds, timestamps.type.tz, local=False)
    clock = pa.array(np.floor(seconds + offsets), from_pandas=True).cast(pa.int64())
    return clock.cast(pa.timestamp("s")), offsets


def zones_at(lat: Float64s, lng: Float64s) -> pa.DictionaryArray:
    """The name of each point's time zone, or null where it has no position. Shape (n_points,).

    Positions are rounded to about 100 m. The open sea has nautical zones, such as Etc/GMT+3.
    The dictionary holds only the zones that occur.
    """
    import tzfpy

    numbers: dict[str, int] = {}
    codes = np.full(len(lat), -1, np.int16)
    for start in range(0, len(lat), _BLOCK_POINTS):
        rows = slice(start, start + _BLOCK_POINTS)
        placed = (np.abs(lat[rows]) <= 90) & np.isfinite(lng[rows])
        north, east = (
            np.rint(degrees[rows][placed] * _STEPS_PER_DEGREE).astype(np.int64)
            for degrees in (lat, lng)
        )
        turn = 360 * _STEPS_PER_DEGREE
        spots = pa.array(north * turn + (east + turn // 2) % turn).dictionary_encode()
        north, east = np.divmod(spots.dictionary.to_numpy(), turn)
        spot_lat, spot_lng = north / _STEPS_PER_DEGREE, east / _STEPS_PER_DEGREE - 180
        names = pa.array(tzfpy.get_tz_batch(spot_lng, spot_lat), pa.string())
        # Northern Vietnam shares Bangkok's zone but not its holidays. Laos lies along this line.
        in_vietnam = pc.and_(pc.equal(names, "Asia/Bangkok"), spot_lat + spot_lng > 122.8)
        names = pc.if_else(in_vietnam, "Asia/Ho_Chi_Minh", names).dictionary_encode()
        found = [
            numbers.setdefault(name or "Etc/UTC", len(numbers))
            for name in names.dictionary.to_pylist()
        ]
        codes[rows][placed] = np.array(found, np.int16)[names.indices][spots.indices]
    return pa.DictionaryArray.from_arrays(
        codes, pa.array(list(numbers), pa.string()), mask=codes < 0
    )


def utc_offsets_at(seconds: Float64s, lat: Float64s, lng: Float64s) -> Float64s:
    """How many seconds each position is ahead of UTC at its time. 0 for no position."""
    zones = zones_at(lat, lng)
    codes = zones.indices.fill_null(-1).to_numpy()
    order, offsets = np.argsort(codes, kind="stable"), np.zeros(len(seconds))
    starts = np.searchsorted(codes[order], np.arange(len(zones.dictionary), dtype=codes.dtype))
    for zone, rows in zip(zones.dictionary.to_pylist(), np.split(order, starts)[1:], strict=True):
        offsets[rows] = utc_offsets(seconds[rows], zone, local=False)
    return offsets


def country_of(zone: str) -> str | None:
    """The ISO 3166 code of a zone's country. None for the sea, UTC and aliases like US/Eastern."""
    return _zone_table()[zone][0] if zone in _zone_table() else None


def zone_city(zone: str) -> tuple[float, float] | None:
    """The latitude and longitude of the city that a time zone is named after, to a degree."""
    if zone not in _zone_table():
        return None
    place = _zone_table()[zone][1]  # +DDMM+DDDMM, or the same with seconds
    return float(place[:3]), float(place[len(place) // 2 :][:4])


@cache
def _zone_table() -> dict[str, list[str]]:
    """The country and the position of each zone."""
    table = resources.files("tzdata").joinpath("zoneinfo/zone.tab").read_text("utf-8")
    rows = (line.split("\t") for line in table.splitlines() if not line.startswith("#"))
    return {row[2]: row[:2] for row in rows}
