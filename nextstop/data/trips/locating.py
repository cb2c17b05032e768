"""Coordinates for named places: from a table of stations, or from the rows themselves."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int32s
from nextstop.data.io.tables.columns import listed
from nextstop.data.trips.places import Features, Places, find_ids
from nextstop.data.trips.rows import TripRows
from nextstop.errors import InputError

log = logging.getLogger("nextstop")


def locate(
    rows: TripRows, stations: Places | None, strict: bool
) -> tuple[TripRows, tuple[Places, Int32s] | None]:
    """The rows with coordinates; and if they name places, those and each row's number among them.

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
    telling = np.flatnonzero((place >= len(known)) & points.usable)
    telling = telling[np.argsort(points.time.instant[telling], kind="stable")]
    told, earliest = np.unique(place[telling], return_index=True)
    lat[told], lng[told] = points.lat[telling[earliest]], points.lng[telling[earliest]]
    ids = pa.concat_arrays([known.ids, names.take(new)])
    if (lost := np.isnan(lat)).any():
        row = int(np.append(lost, False)[place].argmax())
        fact = f"{points.where(row)}: no coordinates for {listed(ids.filter(lost).to_pylist(), 5)}."
        if strict or not stations:
            mend = "Add them to --places" if stations else "Give a table place,lat,lng as --places"
            raise InputError(f"{fact} {mend}.")
        log.warning(f"{fact} Their prefixes are answered as if from the middle of the network.")
        lat[lost], lng[lost] = np.median(known.lat), np.median(known.lng)

    unplaced = np.isnan(points.lat) & (place >= 0)
    filled = np.where(unplaced, lat[place], points.lat), np.where(unplaced, lng[place], points.lng)
    located = replace(rows, points=replace(points, lat=filled[0], lng=filled[1]))
    return located, (Places(ids, lat, lng, Features.none(len(ids)), are_cells=False), place)
