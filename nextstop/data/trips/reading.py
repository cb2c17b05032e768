"""Read trips and prefixes from any supported form of table."""

import logging
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from nextstop.arrays import Bools, Int32s, Int64s, offsets_of, rows_of_groups
from nextstop.data.io.challenge import is_challenge
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import on_local_clocks
from nextstop.data.io.prepared import is_prepared
from nextstop.data.io.reading import read_records, recorded
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.io.tables.columns import counted, shown
from nextstop.data.preprocessing.cleaning import Dropped, RowFilter
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.trips.cutting import cut_at_gaps_and_stays
from nextstop.data.trips.locating import locate
from nextstop.data.trips.options import DEFAULT_TRIP_OPTIONS, TRIP_ROLES, TripOptions
from nextstop.data.trips.place_tables import read_stations, with_features
from nextstop.data.trips.places import Features, Places
from nextstop.data.trips.rows import (
    TripRows,
    holds_rides,
    point_rows,
    record_rows,
    ride_rows,
    trip_column,
)
from nextstop.data.trips.trips import TripLayout, TripPoints, Trips
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

UNSET_CLOCK_SECONDS = 365 * DAY_SECONDS
MAX_OVERLAP_SECONDS = 12 * 3600
"""Two trips of one user that overlap for longer are several trips that share ids."""


class NoTripsError(InputError):
    """No trip in these rows goes from one place to another."""

    @classmethod
    def of(cls, label: str) -> NoTripsError:
        return cls(
            f"{label} holds no trip that goes from one place to another. If points are far apart "
            "in time, raise --gap-minutes, or number the trips in a column `trip`."
        )


@dataclass
class TripCounts:
    """What became of some rows."""

    dropped: Dropped = field(default_factory=Dropped)
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, other: TripCounts) -> None:
        self.dropped.add(other.dropped)
        self.counts.update(other.counts)

    def log(self, label: str, noun: str = "trips") -> None:
        counts = self.counts
        self.dropped.log(label)
        notes = [
            f"{counts['trips']:,} {noun} of {counts['users']:,} users, {counts['points']:,} points"
        ]
        if counts["repeated"]:
            notes.append(f"merged {counted(counts['repeated'], 'repeated row')}")
        if (left_out := counts["distinct"] - counts["points"]) > 0:
            notes.append(f"left out {counted(left_out, 'point')} of no trip that goes anywhere")
        log.info(f"{label}: {'; '.join(notes)}.")


def read_trips(
    given: TableInput, options: TripOptions = DEFAULT_TRIP_OPTIONS, fitted: TripLayout | None = None
) -> Trips:
    """Read whole trips, of two points or more. `fitted` is the layout of the model to be used."""
    return _read(given, options, options.layout(fitted), given_stations(options), whole=True)


def given_stations(options: TripOptions) -> Places | None:
    if options.places is None:
        return None
    return read_stations(options.places, options.for_side_tables())


def read_prefixes(
    given: TableInput, history: Trips, options: TripOptions = DEFAULT_TRIP_OPTIONS
) -> Trips:
    """Read unfinished trips with the layout of `history`. Of a ride, only the origin is read."""
    stations = None if history.places.are_cells else history.places
    prefixes = _read(given, options, history.layout, stations, whole=False)
    if prefixes.places.are_cells != history.places.are_cells:
        named, other = ("history", "prefixes") if stations else ("prefixes", "history")
        raise InputError(
            f"there is a place column in the {named} and none in the {other}. Give both one, or "
            "do without it: --columns place=."
        )
    return prefixes


def _read(
    given: TableInput,
    options: TripOptions,
    layout: TripLayout,
    stations: Places | None,
    whole: bool,
) -> Trips:
    if not isinstance(rows := open_rows(given, options, layout), Source):
        records = recorded(read_records(given, rows)).observed()
        found = record_rows(records, str(given) if is_path(given) else "the table")
    else:
        found = rows_in(rows, layout, whole)
    if not len(found.points.lat):
        raise InputError(f"{found.points.label}: every row is masked.")
    trips = trips_of(found, options, layout, stations, whole, counts := TripCounts())
    counts.log(found.points.label, "trips" if whole else "prefixes")
    return with_place_features(trips, options, strict=whole)


def trips_of(
    rows: TripRows,
    options: TripOptions,
    layout: TripLayout,
    stations: Places | None,
    whole: bool,
    summary: TripCounts,
    is_part: bool = False,
) -> Trips:
    """Locate, clean and group the rows of whole users. What became of them goes in `summary`."""
    if stations and whole and not rows.place:
        raise InputError(
            f"{rows.points.label} has no place column for --places to locate. Name it with "
            "--columns place=NAME."
        )
    rows, named = locate(rows, stations, strict=whole)
    rows = replace(rows, points=on_local_clocks(rows.points, _reading(options, layout)))
    row_filter = _filter_rows(rows, options, is_part)
    summary.dropped = row_filter.dropped
    if not row_filter.keep.any():
        raise NoTripsError.of(rows.points.label)
    order = _time_order(rows, row_filter.keep)
    summary.counts.update(distinct=len(order), repeated=int(row_filter.keep.sum()) - len(order))
    trips = _group(rows, order, _points(rows, named, order, layout), layout, whole)
    summary.counts.update(trips=trips.n_trips, users=trips.n_users, points=len(trips.points))
    return trips


def with_place_features(trips: Trips, options: TripOptions, strict: bool) -> Trips:
    if options.place_features is None:
        return trips
    side = options.place_features, options.for_side_tables(), trips.layout.cell_meters
    return replace(
        trips,
        points=replace(trips.points, places=with_features(trips.places, *side, strict=strict)),
    )


def _reading(options: TripOptions, layout: TripLayout) -> ReadOptions:
    known = {"timezone": layout.timezone, "cell_meters": layout.cell_meters}
    return options.reading.model_copy(update=known)


def open_rows(given: TableInput, options: TripOptions, layout: TripLayout) -> Source | ReadOptions:
    """A source for `rows_in`; or for data in grid cells, the options to read its records with."""
    reading = _reading(options, layout)
    if is_path(given) and is_prepared(Location.of(given)):
        return options.reading
    source = Source(given, reading, TRIP_ROLES)
    if holds_rides(source):
        return source
    if reading.coordinates != "cells" and (source.find("place") or not is_challenge(source)):
        return source
    if name := trip_column(source):
        raise InputError(
            f"{source} is in grid cells, whose trips are always cut at gaps and stays. To do "
            f"so without its column {name}, use --columns trip=."
        )
    if layout.context:
        raise InputError(f"{source} is in grid cells, and such data has no --context.")
    return reading


def rows_in(source: Source, layout: TripLayout, whole: bool) -> TripRows:
    if holds_rides(source):
        return ride_rows(source, layout.context, whole)
    return point_rows(source, layout.context)


def _filter_rows(rows: TripRows, options: TripOptions, is_part: bool) -> RowFilter:
    area = options.reading.area if rows.has_dates else None
    row_filter = RowFilter(replace(rows.points, area=area), is_part)
    if rows.place:
        row_filter.drop(rows.place.codes < 0, "without a place")
    if rows.trip:
        row_filter.drop(rows.trip.codes < 0, "without a trip")
    if rows.has_dates:
        row_filter.drop(
            rows.points.time.instant < UNSET_CLOCK_SECONDS, "from an unset clock, in 1970"
        )
    return row_filter


def _time_order(rows: TripRows, keep: Bools) -> Int64s:
    """The rows to keep, by user, trip and time, without exact repeats."""
    order, points = np.flatnonzero(keep), rows.points
    group = points.users.codes[order].astype(np.int64) << 32
    if trip := rows.trip or rows.ride:
        group |= trip.codes[order]
    time = points.time.instant[order]
    step = np.diff(group)
    if not ((step > 0) | ((step == 0) & (np.diff(time) >= 0))).all():
        by_time = np.lexsort((time, group))
        order, group, time = order[by_time], group[by_time], time[by_time]
    differs = [np.diff(key) != 0 for key in (group, time, points.lat[order], points.lng[order])]
    is_new: Bools = np.append(True, np.logical_or.reduce(differs))
    return order[is_new]


def _points(
    rows: TripRows, named: tuple[Places, Int32s] | None, order: Int64s, layout: TripLayout
) -> TripPoints:
    lat, lng = rows.points.lat[order], rows.points.lng[order]
    places, place = (
        (named[0], named[1][order]) if named else Places.of_cells(lat, lng, layout.cell_meters)
    )
    instant = rows.points.time.instant[order]
    departure = np.fmax(rows.departure.instant[order], instant) if rows.departure else instant
    shift = np.round(rows.points.time.local[order] - instant)
    context = Features.none(len(order))
    if rows.context:
        values = np.stack([column[order] for column in rows.context], axis=1, dtype=np.float32)
        context = Features(layout.context, values)
    times = instant.astype(np.int64), departure.astype(np.int64), shift.astype(np.int32)
    return TripPoints(places, place, lat, lng, *times, context)


def _group(
    rows: TripRows, order: Int64s, points: TripPoints, layout: TripLayout, whole: bool
) -> Trips:
    """Group points, which are in the order of `_time_order`, into trips."""
    users = rows.points.users
    user = users.codes[order]
    starts = np.diff(user, prepend=-1) != 0
    if given := rows.trip or rows.ride:
        starts |= np.diff(given.codes[order], prepend=-1) != 0
    elif rows.taps_in is not None:
        taps_in = rows.taps_in[order]
        starts |= taps_in | ~np.roll(taps_in, 1)
    if given or rows.taps_in is not None:
        first = np.flatnonzero(starts)
        last = np.append(first[1:], len(order)) - 1
        wanted = last > first if whole else rows.taps_in is None or rows.taps_in[order[first]]
        first, last = (bound[np.broadcast_to(wanted, len(bound))] for bound in (first, last))
    else:
        first, last = cut_at_gaps_and_stays(points, starts, layout, whole)
    if not len(first):
        raise NoTripsError.of(rows.points.label)
    taken, _ = rows_of_groups(
        np.stack([first, last + 1], axis=1).ravel(), 2 * np.arange(len(first))
    )
    offsets = offsets_of(last + 1 - first)
    if not given:
        points = _without_stays(points[taken], offsets, whole)
    elif len(taken) < len(points):
        points = points[taken]
    ids = rows.trip.values.take(rows.trip.codes[order[first]]) if rows.trip else pa.array(first)
    trips = Trips.of(layout, users.values, user[first], ids, offsets, points)
    if rows.trip:
        _refuse_shared_ids(trips, rows.points.label)
        return trips
    number = np.arange(1, trips.n_trips + 1) - trips.user_offsets[trips.user]
    return replace(trips, trip_ids=pa.array(number))


def _without_stays(points: TripPoints, offsets: Int64s, whole: bool) -> TripPoints:
    """A trip cut from visits begins as it leaves the first, and ends as it reaches the last."""
    arrival, departure = points.arrival.copy(), points.departure.copy()
    first, last = offsets[:-1], offsets[1:] - 1
    arrival[first] = departure[first]
    if whole:
        departure[last] = arrival[last]
    return replace(points, arrival=arrival, departure=departure)


def _refuse_shared_ids(trips: Trips, label: str) -> None:
    left, arrived = trips.points.departure[trips.first], trips.points.arrival[trips.last]
    overlap = np.minimum(arrived[:-1], arrived[1:]) - np.maximum(left[:-1], left[1:])
    clash = (overlap > MAX_OVERLAP_SECONDS) & (np.diff(trips.user) == 0)
    if clash.any():
        at = int(clash.argmax())
        one, other = (shown(trips.trip_ids[trip].as_py()) for trip in (at, at + 1))
        raise InputError(
            f"{label}: trips {one} and {other} of user {shown(trips.ids[trips.user[at]].as_py())} "
            f"overlap for {overlap[at] / 3600:,.0f} hours. Are trip ids used again on other days? "
            "Give each trip its own, or have trips cut at gaps and stays: --columns trip=."
        )
