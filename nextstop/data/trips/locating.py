"""Coordinates for named places: from a table of stations, or from the rows themselves."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int32s, Int64s
from nextstop.data.io.points import Points
from nextstop.data.io.tables.columns import listed
from nextstop.data.trips.places import Features, Places, find_ids
from nextstop.data.trips.rows import TripRows
from nextstop.errors import InputError

log = logging.getLogger("nextstop")


def locate(
    rows: TripRows, stations: Places | None, strict: bool
) -> tuple[TripRows, tuple[Places, Int32s] | None]:
    """Fill in coordinates. If rows name places, also return those and each row's place number.

    A place that `stations` lacks is where its earliest row is. If no row says, that is an error
    when `strict`, and otherwise the place is put in the middle of the stations.
    """
    if rows.place is None:
        return rows, None
    points, names, codes = rows.points, rows.place.values.cast(pa.string()), rows.place.codes
    if not len(names):
        raise InputError(f"{points.label}: no row names a place. To use cells: --columns place=.")
    known = stations or Places(names[:0], np.empty(0), np.empty(0), Features.none(0), False)
    number = find_ids(names, known.ids).copy()
    new = np.flatnonzero(number < 0)
    number[new] = len(known) + np.arange(len(new))
    place = np.append(number, np.int32(-1))[codes]

    lat, lng = (np.append(degrees, np.full(len(new), np.nan)) for degrees in (known.lat, known.lng))
    found, first_row = earliest_rows(points, np.where(place >= len(known), place, -1))
    lat[found], lng[found] = points.lat[first_row], points.lng[first_row]
    ids = pa.concat_arrays([known.ids, names.take(new)])
    if (unknown := np.isnan(lat)).any():
        row = int(np.append(unknown, False)[place].argmax())
        missing = listed(ids.filter(unknown).to_pylist(), 5)
        fact = f"{points.where(row)}: no coordinates for {missing}."
        if strict or not stations:
            hint = "Add them to --places" if stations else "Give a table place,lat,lng as --places"
            raise InputError(f"{fact} {hint}.")
        log.warning(f"{fact} Their prefixes are answered as if from the middle of the network.")
        lat[unknown], lng[unknown] = np.median(known.lat), np.median(known.lng)

    unplaced = np.isnan(points.lat) & (place >= 0)
    filled = np.where(unplaced, lat[place], points.lat), np.where(unplaced, lng[place], points.lng)
    located = replace(rows, points=replace(points, lat=filled[0], lng=filled[1]))
    return located, (Places(ids, lat, lng, Features.none(len(ids)), are_cells=False), place)


def earliest_rows(points: Points, place: Int32s) -> tuple[Int32s, Int64s]:
    """The places, from 0 up, that have a row with a position, and the earliest such row of each."""
    with_position = np.flatnonzero((place >= 0) & points.usable)
    with_position = with_position[np.argsort(points.time.instant[with_position], kind="stable")]
    found, earliest = np.unique(place[with_position], return_index=True)
    return found, with_position[earliest]
