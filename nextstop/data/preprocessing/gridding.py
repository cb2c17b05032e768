"""From GPS points to one cell for each user and slot."""

import logging
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np

from nextstop.arrays import Float32s, offsets_of
from nextstop.data.grid import Grid
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import Points
from nextstop.data.io.tables.columns import counted, joined, listed
from nextstop.data.io.tables.parts import BLOCK_ROWS
from nextstop.data.io.tables.times import EPOCH
from nextstop.data.limits import MAX_CELLS, MAX_DAYS
from nextstop.data.preprocessing.cleaning import LAST_DAY, RowFilter
from nextstop.data.preprocessing.dwell import longest_stays
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.projection import cells_of, fitted, lattice_at, on_grid
from nextstop.data.trajectories import Records, Slots
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

MAX_FAR_SHARE = 1 / 3
"""With more of the points off the largest grid, they are not outliers but a second region."""


def put_on_grid(
    tables: Sequence[Points], options: ReadOptions, grid: Grid | None = None, widen: bool = False
) -> list[Records]:
    """Each table's records, all on one grid.

    That is `grid` if given, and otherwise one fitted to the points. `widen` keeps the cells and
    slots of `grid`, and fits its extent and first date to the points.
    """
    row_filters = [RowFilter(points) for points in tables]
    fit = grid is None or widen
    if fit:
        for row_filter in row_filters:
            row_filter.drop_stray_times()
    grid, cells = _place(row_filters, options, grid, fit)
    if fit:
        grid = grid.model_copy(update={"first_date": _first_date(row_filters)})
    return [
        _records(row_filter, grid, x, y)
        for row_filter, (x, y) in zip(row_filters, cells, strict=True)
    ]


def _first_date(row_filters: Sequence[RowFilter]) -> date:
    times = [(row_filter.points.time.local, row_filter.keep) for row_filter in row_filters]
    first = int(min(local.min(where=keep, initial=np.inf) for local, keep in times) // DAY_SECONDS)
    last = int(max(local.max(where=keep, initial=-np.inf) for local, keep in times) // DAY_SECONDS)
    if last - first >= MAX_DAYS or abs(first) > LAST_DAY:
        raise InputError(
            f"{row_filters[-1].points.label}: the times run from {np.datetime64(first, 'D')} to "
            f"{np.datetime64(last, 'D')}. The limit is {MAX_DAYS:,} days, within 200 years of "
            "1970: keep the years that matter."
        )
    return EPOCH + timedelta(days=first)


def _place(
    row_filters: Sequence[RowFilter], options: ReadOptions, grid: Grid | None, fit: bool
) -> tuple[Grid, list[tuple[Float32s, Float32s]]]:
    """The grid and each table's cells on it. Points off it are dropped."""
    in_cells = options.coordinates == "cells"
    if grid is None:
        first, rows = row_filters[0].points, row_filters[0].kept_rows()
        grid = options.grid()
        if not in_cells:
            grid = lattice_at(first.lat[rows], first.lng[rows], options.cell_meters)
        clock = {"slots_per_day": options.slots_per_day, "timezone": options.timezone}
        grid = grid.model_copy(update=clock)
    x, y = joined([block for row_filter in row_filters for block in _cells(row_filter, grid)])
    # A grid that is widened may be full already, and none of it may be lost.
    most = MAX_CELLS * len(row_filters)
    if fit and not in_cells:
        grid = fitted(grid, x, y, most)
    ends = np.cumsum([len(row_filter.keep) for row_filter in row_filters])[:-1]
    cells = list(zip(np.split(x, ends), np.split(y, ends), strict=True))
    for row_filter, (x, y) in zip(row_filters, cells, strict=True):
        where, off = row_filter.points.where, row_filter.keep & ~on_grid(grid, x, y)
        if in_cells and (off := off | (x % 1 > 0) | (y % 1 > 0)).any():
            row = int(off.argmax())
            raise InputError(
                f"{where(row)}: {x[row]:g},{y[row]:g} is not a cell of 1..{grid.width}. "
                "--grid-size allows a larger grid."
            )
        across = f"{most * grid.cell_km:,.0f} km"
        if fit and (share := off.sum() / row_filter.keep.sum()) > MAX_FAR_SHARE:
            raise InputError(
                f"{where(int(off.argmax()))}: {share:.0%} of the points, like this one, lie off "
                f"the largest grid, {most:,} cells or {across} across. Use larger "
                "--cell-meters, or choose a region with --area SOUTH,WEST,NORTH,EAST."
            )
        far = f"too far away for a grid {across} across; larger --cell-meters reach further"
        row_filter.drop(off, far if fit else "off the grid")
    return grid, cells


def _cells(row_filter: RowFilter, grid: Grid) -> Iterator[Float32s]:
    """Blocks of the points' x and y, which are NaN for those dropped. Shape (2, n_points)."""
    for start in range(0, len(row_filter.keep), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        lat, lng = row_filter.points.lat[rows], row_filter.points.lng[rows]
        cells = np.array(cells_of(grid, lat, lng) if grid.crs else (lng, lat), np.float32)
        cells[:, ~row_filter.keep[rows]] = np.nan
        yield cells


def _records(row_filter: RowFilter, grid: Grid, x: Float32s, y: Float32s) -> Records:
    points, slot_seconds = row_filter.points, DAY_SECONDS // grid.slots_per_day
    assert grid.first_date is not None
    elapsed = points.time.local - (grid.first_date - EPOCH).days * DAY_SECONDS
    outside = (elapsed < 0) | (elapsed >= MAX_DAYS * DAY_SECONDS)
    row_filter.drop(outside, f"before {grid.first_date} or over {MAX_DAYS:,} days later")
    keep = row_filter.kept_rows()
    cell = x[keep].astype(np.int32) << 16 | y[keep].astype(np.int32)
    elapsed = elapsed[keep]
    user, step, won = longest_stays(
        points.users.codes[keep], points.time.instant[keep], elapsed, cell, slot_seconds
    )
    counts = np.bincount(user, minlength=len(points.users.values))
    # A forecast for someone who was only ever elsewhere would put them in the wrong city.
    elsewhere = (counts == 0) & ~row_filter.never_placed
    ids = points.users.values.filter(~elsewhere)
    slots = Slots(grid, ids, offsets_of(counts[~elsewhere]), *np.divmod(step, grid.slots_per_day))
    records = Records.of(slots.located(won >> 16, won & 0xFFFF))
    _report(row_filter, records, points.users.values.filter(elsewhere).to_pylist())
    return records


def _report(row_filter: RowFilter, records: Records, left_out: list[Any]) -> None:
    source, grid, kept = row_filter.points.label, records.grid, np.count_nonzero(row_filter.keep)
    assert grid.first_date is not None
    first, last = (
        grid.first_date + timedelta(int(d)) for d in (records.day.min(), records.day.max())
    )
    log.info(
        f"{source}: kept {kept:,} of {counted(len(row_filter.keep), 'point')} and merged them into "
        f"{counted(records.n_rows, 'record')} of {counted(records.n_users, 'user')}, "
        f"from {first} to {last}, on {grid.width} x {grid.height} cells "
        f"of {grid.cell_meters:g} m."
    )
    row_filter.log_dropped()
    if left_out:
        log.warning(
            f"{source}: left out {counted(len(left_out), 'user')} with no point kept: "
            f"{listed(left_out, 5)}."
        )
