"""From GPS points to one cell for each user and slot."""

import logging
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np

from nextstop.arrays import Int32s, offsets_of
from nextstop.data.grid import Grid
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import local_times
from nextstop.data.io.points import Points
from nextstop.data.io.tables.columns import counted, joined, listed
from nextstop.data.io.tables.parts import BLOCK_ROWS
from nextstop.data.io.tables.times import EPOCH
from nextstop.data.limits import MAX_DAYS
from nextstop.data.preprocessing.cleaning import LAST_DAY, RowFilter
from nextstop.data.preprocessing.dwell import longest_stays
from nextstop.data.preprocessing.fixes import Fixes
from nextstop.data.preprocessing.presence import presence_rows
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.projection import utm_covering
from nextstop.data.spatial.regions import covering, grid_cells
from nextstop.data.trajectories import Presence, Records, cell_key
from nextstop.errors import InputError

log = logging.getLogger("nextstop")


def put_on_grid(
    tables: Sequence[Points], options: ReadOptions, grid: Grid | None = None, widen: bool = False
) -> list[Records]:
    """Each table's records, all on one grid.

    That is `grid` if given, and otherwise one fitted to the points. `widen` keeps the cells and
    slots of `grid`, and fits its extent and first date to the points.
    """
    row_filters = [RowFilter(points) for points in tables]
    if grid is None or widen:
        for row_filter in row_filters:
            row_filter.drop_stray_times()
        grid = _fitted_grid(row_filters, options, grid)
    return [_records(row_filter, grid) for row_filter in row_filters]


def _fitted_grid(row_filters: Sequence[RowFilter], options: ReadOptions, like: Grid | None) -> Grid:
    """The grid that holds the points, with the cells and slots of `like` if that is given."""
    grid = like or options.grid().model_copy(update={"timezone": options.timezone})
    if options.coordinates != "cells":
        kept = [(each.points, each.kept_rows()) for each in row_filters]
        lat, lng = joined([np.array([points.lat[rows], points.lng[rows]]) for points, rows in kept])
        if options.version_1 or grid.crs:
            extent = utm_covering(lat, lng, grid.cell_meters, grid.crs)
        else:
            extent = covering(lat, lng, grid.cell_meters)
        grid = extent.model_copy(update=grid.model_dump(include={"slots_per_day", "timezone"}))
    return grid.model_copy(update={"first_date": _first_date(row_filters)})


def _first_date(row_filters: Sequence[RowFilter]) -> date:
    times = [(each.points.time.local, each.keep) for each in row_filters]
    first = int(min(local.min(where=keep, initial=np.inf) for local, keep in times) // DAY_SECONDS)
    last = int(max(local.max(where=keep, initial=-np.inf) for local, keep in times) // DAY_SECONDS)
    if last - first >= MAX_DAYS or abs(first) > LAST_DAY:
        raise InputError(
            f"{row_filters[-1].points.label}: the times run from {np.datetime64(first, 'D')} to "
            f"{np.datetime64(last, 'D')}. The limit is {MAX_DAYS:,} days, within 200 years of "
            "1970: keep the years that matter."
        )
    return EPOCH + timedelta(days=first)


def _records(row_filter: RowFilter, grid: Grid) -> Records:
    points, slot_seconds = row_filter.points, DAY_SECONDS // grid.slots_per_day
    assert grid.first_date is not None
    start, span = (grid.first_date - EPOCH).days * DAY_SECONDS, MAX_DAYS * DAY_SECONDS
    outside = (points.time.local < start) | (points.time.local >= start + span)
    row_filter.drop(outside, f"before {grid.first_date} or over {MAX_DAYS:,} days later")
    cell = _cells(row_filter, grid)
    if grid.regions:
        fixes = Fixes.of(row_filter)
        elapsed = (fixes.local - start).clip(0, span - 1)
        found = presence_rows(fixes, elapsed, cell[fixes.row], grid)
        user, step, won = found.key >> 32, found.key & 0xFFFFFFFF, found.cell
    else:
        keep, time = row_filter.kept_rows(), points.time
        columns = points.users.codes[keep], time.instant[keep], time.local[keep] - start, cell[keep]
        user, step, won = longest_stays(*columns, slot_seconds)
    counts = np.bincount(user, minlength=len(points.users.values))
    # A forecast for someone who was only ever elsewhere would put them in the wrong city.
    elsewhere = (counts == 0) & ~row_filter.never_placed
    ids, offsets = points.users.values.filter(~elsewhere), offsets_of(counts[~elsewhere])
    day, slot = np.divmod(step, grid.slots_per_day)
    rows = day, slot, won >> 16, won & 0xFFFF, np.zeros(len(won), np.bool_)
    if grid.regions:
        records: Records = Presence(
            grid, ids, offsets, *rows, found.east, found.north, found.evidence
        )
    else:
        records = Records(grid, ids, offsets, *rows)
    _report(row_filter, records, points.users.values.filter(elsewhere).to_pylist())
    return records


def _cells(row_filter: RowFilter, grid: Grid) -> Int32s:
    """The `cell_key` of each point. Points off the grid are dropped."""
    points, cell = row_filter.points, np.zeros(len(row_filter.keep), np.int32)
    for start in range(0, len(cell), BLOCK_ROWS):
        rows = start + np.flatnonzero(row_filter.keep[start : start + BLOCK_ROWS])
        north, east = points.lat[rows], points.lng[rows]
        if grid.is_on_map:
            x, y = grid_cells(grid, north, east)
        else:
            x, y = (cells.clip(1, grid.width).astype(np.int64) for cells in (east, north))
            if (wrong := (x != east) | (y != north)).any():
                row = int(wrong.argmax())
                raise InputError(
                    f"{points.where(rows[row])}: {east[row]:g},{north[row]:g} is not a cell of "
                    f"1..{grid.width}. --grid-size allows a larger grid."
                )
        cell[rows] = cell_key(x, y)
    row_filter.drop(cell == 0, "off the grid")
    return cell


def _report(row_filter: RowFilter, records: Records, left_out: list[Any]) -> None:
    source, grid, kept = row_filter.points.label, records.grid, np.count_nonzero(row_filter.keep)
    first, last = local_times(grid, [records.day.min(), records.day.max()], 0).astype(
        "datetime64[D]"
    )
    inferred = np.count_nonzero(records.evidence) if isinstance(records, Presence) else 0
    log.info(
        f"{source}: kept {kept:,} of {counted(len(row_filter.keep), 'point')} and merged them into "
        f"{counted(records.n_rows - inferred, 'record')} of {counted(records.n_users, 'user')}, "
        f"from {first} to {last}, in cells of {grid.cell_meters:g} m"
        + (f" in {len(grid.regions)} regions." if len(grid.regions) > 1 else ".")
        + (f" Inferred {counted(inferred, 'more slot')} from silences." if inferred else "")
    )
    row_filter.log_dropped()
    if left_out:
        log.warning(
            f"{source}: left out {counted(len(left_out), 'user')} with no point kept: "
            f"{listed(left_out, 5)}."
        )
