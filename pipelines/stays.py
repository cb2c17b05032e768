"""`stays`: each user's stays and recurring places, with home and work named."""

import logging
from collections import Counter
from typing import Unpack

import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.io.challenge import is_challenge
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.points import read_points
from nextstop.data.io.prepared import is_prepared
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.io.writing import write_tables
from nextstop.data.preprocessing.cleaning import RowFilter
from nextstop.data.preprocessing.fixes import Fixes
from nextstop.data.preprocessing.places import stay_table
from nextstop.data.preprocessing.stays import find_stays
from nextstop.data.trips.options import TripOptions
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.outputs import Written, log_notes, table_target

log = logging.getLogger("nextstop")


def stays(
    data: TableInput,
    out: PathLike | None = None,
    *,
    stay_meters: float | None = None,
    stay_minutes: float | None = None,
    gap_minutes: float | None = None,
    **reading: Unpack[ReadKeywords],
) -> pa.Table | Written:
    """Find each user's stays and recurring places, and name home and work.

    Parameters
    ----------
    data
        GPS points: a path or a table. Rows with a start and an end are stays already, and only
        get their places and roles.
    out
        The file to write.
    stay_meters
        How far one may move during a stay, and how far a stay may be from its place. Default: 200.
    stay_minutes
        The shortest stay. Default: 20.
    gap_minutes
        Count every silence up to this long as time spent where it began, as trackintel does. By
        default a silence counts only if it ends nearby, and lasts up to 5 days for a device that
        follows its owner's journeys, or 3 hours for check-ins and other sparse records.
    **reading
        As for `predict`, without the options of a grid.

    Returns
    -------
    pyarrow.Table or Written
        `uid,start,end,lat,lng,place,role`, sorted by user and time. Times are on the local clock.
        `place` numbers each user's places from 1. `role` is `home`, `work` or null: what the place
        was at the time of the stay. With `out`, a `Written`.

    Raises
    ------
    InputError
        If an argument or the data is wrong, or the data has grid cells and not coordinates.
    """
    options = ReadOptions.parse(reading)
    for name in sorted(options.model_fields_set & {"cell_meters", "slot_minutes", "grid_size"}):
        raise InputError(f"--{name.replace('_', '-')} is for grids, and stays use none.")
    limits = TripOptions(
        stay_meters=stay_meters, stay_minutes=stay_minutes, gap_minutes=gap_minutes
    ).layout()
    if out is not None:
        guard([data], [table_target(Location.of(out))])
    fixes = _read_fixes(data, options)
    if fixes.lasts.any() and (stay_minutes or gap_minutes):
        log.warning("The rows are stays already: --stay-minutes and --gap-minutes change nothing.")
    found = find_stays(fixes, limits.stay_meters, limits.stay_minutes, limits.gap_minutes)
    table = stay_table(found, limits.stay_meters)

    users, homes, workers = (
        len(pc.unique(rows["uid"]))
        for rows in (table, *(table.filter(pc.field("role") == role) for role in ("home", "work")))
    )
    notes = Counter(
        {
            "users with sparse records, such as check-ins": int((~fixes.is_tracked).sum()),
            "users with no stay, left out": len(fixes.ids) - users,
            "users with too few nights at one place to name a home": users - homes,
            "users with a home and no regular workplace": homes - workers,
        }
    )
    if not users:
        log.warning("No stay was found. See --stay-minutes, --stay-meters and --gap-minutes.")
    if out is None:
        log_notes(notes)
        return table
    return Written(str(Location.of(out)), users, write_tables([table], out), dict(+notes))


def _read_fixes(data: TableInput, options: ReadOptions) -> Fixes:
    need = "Stays need times and coordinates: give the original GPS points."
    if is_path(data) and is_prepared(folder := Location.of(data)):
        raise InputError(f"{folder} is prepared data, which has only grid cells and slots. {need}")
    source = Source(data, options)
    if options.coordinates == "cells" or is_challenge(source):
        raise InputError(f"{source} has grid cells. {need}")
    cleaned = RowFilter(read_points(source))
    cleaned.drop_stray_times()
    cleaned.log_dropped()
    return Fixes.of(cleaned)
