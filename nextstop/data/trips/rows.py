"""Convert each form of table to one list of points: traces, taps, rides, challenge records."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextstop.arrays import Bools, Float64s
from nextstop.data.io.points import Points, Positions, points_of
from nextstop.data.io.tables import Column, Floats, Ids, Labels, Source, Times, Timestamps
from nextstop.data.io.tables.columns import is_true, listed
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.tessellation import cell_centres, cell_names
from nextstop.data.trajectories import Trajectories
from nextstop.data.trips.places import find_ids
from nextstop.errors import InputError

TAPS_IN = ("in", "tap in", "tap_in", "tap-in", "entry", "enter", "on", "board", "boarding")
TAPS_OUT = ("out", "tap out", "tap_out", "tap-out", "exit", "off", "alight", "alighting")


@dataclass(frozen=True, eq=False)
class TripRows:
    """An entry for each point, in the table's order. What a table lacks is None."""

    points: Points
    """Coordinates are NaN where the table gives only a place's name."""
    place: Labels | None = None
    trip: Labels | None = None
    ride: Labels | None = None
    """For a table of rides with no trip ids, the row that each point came from."""
    departure: Timestamps | None = None
    taps_in: Bools | None = None
    context: list[Float64s] = field(default_factory=list)
    has_dates: bool = True


def holds_rides(source: Source) -> bool:
    """Whether each row is a whole ride, from an origin to a destination."""
    has_points = source.find("place") or has_positions(source)
    chosen = any(map(source.chosen, ("origin", "origin_lat")))
    return chosen or (
        not has_points and any(map(source.find, ("origin", "origin_lat", "destination")))
    )


def has_positions(source: Source) -> bool:
    return all(map(source.find, Positions.roles(source)))


def trip_column(source: Source) -> str | None:
    """MovingPandas' `traj_id` is the user where there is no other, and otherwise the trip."""
    name = source.find("trip")
    return None if name == source.find("uid") else name


def read_named(source: Source, columns: Mapping[str, Column | None]) -> dict[str, Any]:
    """Read the columns that are not None, and return their results under the same keys."""
    present = {key: column for key, column in columns.items() if column}
    return dict(zip(present, source.read(*present.values()), strict=True))


def point_rows(source: Source, context: tuple[str, ...]) -> TripRows:
    """Read a table with one point a row: GPS traces, visits with departures, or taps."""
    place, departure, tap = map(source.find, ("place", "departure", "tap"))
    wanted = _common_columns(source, "time", context) | {
        "position": Positions.of(source) if has_positions(source) or not place else None,
        "place": Ids(place, optional=True) if place else None,
        "departure": Times(departure, source.options, placed=True) if departure else None,
        "tap": Ids(tap, optional=True) if tap and place else None,
    }
    found = read_named(source, wanted)
    n_rows = len(found["time"].local)
    lat, lng = found.get("position") or np.full((2, n_rows), np.nan)
    return TripRows(
        Points(str(source), source.where, _users(found), found["time"], lat, lng),
        found.get("place"),
        found.get("trip"),
        departure=found.get("departure"),
        taps_in=_taps_in(source, found["tap"]) if "tap" in found else None,
        context=[found[f"context {name}"] for name in context],
    )


def ride_rows(source: Source, context: tuple[str, ...], whole: bool) -> TripRows:
    """Read two points for each ride. Unless the rides are `whole`, their ends are never read."""
    sides = ("origin", "destination") if whole else ("origin",)
    wanted = _common_columns(source, "start", context)
    for side in sides:
        if source.find("origin") or not source.find("origin_lat"):
            wanted[side] = Ids(source.require(side)[0], optional=True)
        if source.find("origin_lat"):
            wanted[f"{side} position"] = Positions(source, (f"{side}_lat", f"{side}_lng"))
    if whole and (end := source.find("end")):
        wanted["end"] = Times(end, source.options, _date_column(source, end), placed=True)
    found = read_named(source, wanted)

    start: Timestamps = found["time"]
    n_rides = len(start.local)
    times = [start, _end_times(source, start, found.get("end", start))][: len(sides)]
    ride = np.tile(np.arange(n_rides, dtype=np.int32), len(sides))
    nowhere = np.full((2, n_rides), np.nan)
    lat, lng = np.concatenate([found.get(f"{side} position", nowhere) for side in sides], axis=1)
    users, trip = _users(found), found.get("trip")
    points = Points(
        str(source),
        lambda row: source.where(row % n_rides),
        Labels(users.values, users.codes[ride]),
        Timestamps(
            np.concatenate([time.instant for time in times]),
            np.concatenate([time.local for time in times]),
            np.concatenate([np.broadcast_to(time.unplaced, n_rides) for time in times]),
            start.written_as,
            start.date_order,
        ),
        lat,
        lng,
    )
    return TripRows(
        points,
        _joined([found[side] for side in sides]) if "origin" in found else None,
        trip=trip and Labels(trip.values, trip.codes[ride]),
        ride=None if trip else Labels(pa.array(np.arange(n_rides)), ride),
        context=[found[f"context {name}"][ride] for name in context],
    )


def record_rows(records: Trajectories, label: str) -> TripRows:
    """Convert gridded records. If the grid is not on a map, its cells become places named `x_y`.

    They are laid out from latitude and longitude 0, so that distances between them are right.
    """
    grid = records.grid
    if grid.is_on_map:
        return TripRows(points_of(records, label))
    seconds = records.time().astype(np.float64) * (DAY_SECONDS // grid.slots_per_day)
    if grid.first_date:
        seconds = points_of(records, label).time.local
    cells, cell = np.unique(records.cells(), return_inverse=True)
    x, y = np.divmod(cells.astype(np.int64), grid.height + 1)
    lat, lng = cell_centres(x, y, grid.cell_meters)
    users, time = Labels(records.ids, records.user_of_rows()), Timestamps(seconds, seconds)
    points = Points(label, lambda row: f"record {row + 1}", users, time, lat[cell], lng[cell])
    return TripRows(points, Labels(cell_names(x, y), cell.astype(np.int32)), has_dates=False)


def _common_columns(
    source: Source, time: str, context: tuple[str, ...]
) -> dict[str, Column | None]:
    alone, trip = source.chosen("uid") == "", trip_column(source)
    if time == "start" and source.chosen("time"):
        time = "time"
    *uid, clock = source.require(time) if alone else source.require("uid", time)
    if absent := [name for name in context if name not in source.names]:
        raise InputError(
            f"{source} lacks the context columns {listed(absent)}. It has: {listed(source.names)}."
        )
    return {
        "time": Times(clock, source.options, _date_column(source, clock), placed=True),
        "uid": Ids(uid[0]) if uid else None,
        "trip": Ids(trip, optional=True) if trip else None,
        **{f"context {name}": Floats(name) for name in context},
    }


def _date_column(source: Source, clock: str) -> str | None:
    date = source.find("date")
    return None if date == clock else date


def _users(found: Mapping[str, Any]) -> Labels:
    alone = Labels(pa.array([1]), np.zeros(len(found["time"].local), np.int32))
    users: Labels = found.get("uid", alone)
    return users


def _end_times(source: Source, start: Timestamps, end: Timestamps) -> Timestamps:
    """A ride with no end time ends as it starts. One that ends before it starts has none."""
    backwards = end.instant < start.instant
    # One date column serves both clocks, so a ride past midnight seems to run backwards.
    shift = np.where(backwards, DAY_SECONDS if source.find("date") else np.nan, 0)
    untimed = np.isnan(end.instant)
    pairs = (start.instant, end.instant), (start.local, end.local)
    instant, local = (np.where(untimed, first, last + shift) for first, last in pairs)
    return Timestamps(instant, local, np.where(untimed, start.unplaced, end.unplaced))


def _joined(parts: list[Labels]) -> Labels:
    """Concatenate several columns of names into one."""
    values = pc.unique(pa.concat_arrays([part.values.cast(pa.string()) for part in parts]))
    codes = [np.append(find_ids(part.values, values), np.int32(-1))[part.codes] for part in parts]
    return Labels(values, np.concatenate(codes))


def _taps_in(source: Source, taps: Labels) -> Bools | None:
    """Whether each tap starts a ride. None if the column turns out to say something else."""
    words = pc.utf8_lower(taps.values.cast(pa.string()))
    is_in, is_out = (is_true(pc.is_in(words, pa.array(known))) for known in (TAPS_IN, TAPS_OUT))
    if len(words) and (is_in | is_out).all():
        taps_in: Bools = np.append(is_in, False)[taps.codes]
        return taps_in
    if source.chosen("tap") or is_in.any():
        raise InputError(
            f"{source}: {source.find('tap')} should say in or out, and holds "
            f"{listed(words.to_pylist(), 5)}. To do without it, use --columns tap=."
        )
    return None
