"""`stays`: each user's stays and recurring places, with home and work named."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Unpack

import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.io.challenge import is_challenge
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.points import read_points
from nextstop.data.io.prepared import Prepared, is_prepared
from nextstop.data.io.reading import check_prepared_options
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.io.tables.columns import counted
from nextstop.data.partitions.loading import points_in
from nextstop.data.preprocessing.cleaning import RowFilter
from nextstop.data.preprocessing.fixes import Fixes
from nextstop.data.preprocessing.places import stay_table
from nextstop.data.preprocessing.stays import find_stays
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.trips import TripLayout
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.outputs import Written, log_notes, table_target
from nextstop.pipelines.artifacts.resuming import ShardStore
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import ROW_BYTES, Execution
from nextstop.pipelines.tasks.answering import write_stored

log = logging.getLogger("nextstop")

ROWS_PER_PART = 100_000
"""Roughly the stays of one partition."""


def stays(
    data: TableInput,
    out: PathLike | None = None,
    *,
    stay_meters: float | None = None,
    stay_minutes: float | None = None,
    gap_minutes: float | None = None,
    workers: int | None = None,
    address: str | None = None,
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
    workers, address, **reading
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
    compute, output = Compute(workers, address).checked(), None if out is None else Location.of(out)
    if output:
        guard([data], [table_target(output, parts=True)])
    with Execution(compute, output) as execution:
        parts = _cleaned_points(data, options, execution)
        store = ShardStore(execution.folder(), len(parts))
        stage = partial(_find_and_keep, limits, store)
        found = sum(
            execution.stages.map(stage, list(enumerate(parts)), "Finding stays"), Counter[str]()
        )
        if found["given"] and (stay_minutes or gap_minutes):
            log.warning(
                "The rows are stays already: --stay-minutes and --gap-minutes change nothing."
            )
        if not found["users"]:
            log.warning("No stay was found. See --stay-minutes, --stay-meters and --gap-minutes.")
        if output:
            rows, notes = write_stored(store, output, store.count * ROWS_PER_PART, execution.stages)
            return Written(str(output), found["users"], rows, dict(+notes))
        table = pa.concat_tables(store.tables(range(store.count), notes := Counter[str]()))
    log_notes(notes)
    return table


def _cleaned_points(
    data: TableInput, options: ReadOptions, execution: Execution
) -> list[Callable[[], RowFilter]]:
    """For each partition of the users, a function that gives their points."""
    need = "Stays need times and coordinates: give the original GPS points."
    if is_path(data) and is_prepared(folder := Location.of(data)):
        described = Prepared.of(folder)
        if not (described.grid.is_on_map and described.layers):
            raise InputError(f"{folder} is prepared data with only grid cells and slots. {need}")
        check_prepared_options(folder, described.grid, options)
        execution.reaches([folder], described.rows * ROW_BYTES)
        layers = described.layers_in(folder)
    else:
        source = Source(data, options)
        if options.coordinates == "cells" or is_challenge(source):
            raise InputError(f"{source} has grid cells. {need}")
        if not (ingested := execution.layers_if_large(source, data)):
            cleaned = RowFilter(read_points(source))
            cleaned.drop_stray_times()
            cleaned.log_dropped()
            return [lambda: cleaned]
        layers = ingested
    days, strays = layers.real_days(execution.stages)
    layers.dropped.log(layers.label)
    if strays:
        log.warning("%s: dropped %s with a stray time.", layers.label, counted(strays, "point"))
    return [partial(points_in, users, layers.label, days) for users in layers.ranges]


def _find_and_keep(
    limits: TripLayout, store: ShardStore, numbered: tuple[int, Callable[[], RowFilter]]
) -> Counter[str]:
    """Store one partition's stays. Counts the `users` who have any, and the stays `given`."""
    fixes = Fixes.of(numbered[1]())
    found = find_stays(fixes, limits.stay_meters, limits.stay_minutes, limits.gap_minutes)
    table = stay_table(found, limits.stay_meters)
    users, homes, workers = (
        len(pc.unique(rows["uid"]))
        for rows in (table, *(table.filter(pc.field("role") == role) for role in ("home", "work")))
    )
    notes = {
        "users with sparse records, such as check-ins": int((~fixes.is_tracked).sum()),
        "users with no stay, left out": len(fixes.ids) - users,
        "users with too few nights at one place to name a home": users - homes,
        "users with a home and no regular workplace": homes - workers,
    }
    store.keep(numbered[0], (table, Counter(notes)))
    return Counter(users=users, given=int(fixes.lasts.sum()))
