"""From GPS points to one cell for each user and slot."""

import logging
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np

from nextstop.arrays import Float32s, offsets_of
from nextstop.data.dwell import longest_stays
from nextstop.data.grid import Grid
from nextstop.data.limits import MOST_CELLS, MOST_DAYS
from nextstop.data.options import ReadOptions
from nextstop.data.points import Points
from nextstop.data.projection import cells_of, fitted, lattice_at, on_grid
from nextstop.data.sieve import LAST_DAY, Sieve
from nextstop.data.tables.columns import counted, joined, listed
from nextstop.data.tables.parts import BLOCK_ROWS
from nextstop.data.tables.times import EPOCH
from nextstop.data.time_zones import DAY_SECONDS
from nextstop.data.trajectories import Records, Slots
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

MOST_FAR_SHARE = 1 / 3
"""With more of the points off the largest grid, they are not outliers but a second region."""


def put_on_grid(
    tables: Sequence[Points], options: ReadOptions, grid: Grid | None = None, widen: bool = False
) -> list[Records]:
    """Each table's records, all on one grid.

    That is `grid` if given, and otherwise one fitted to the points. `widen` keeps the cells and
    slots of `grid`, and fits its extent and first date to the points.
    """
    sieves = [Sieve(points) for points in tables]
    fit = grid is None or widen
    if fit:
        for sieve in sieves:
            sieve.drop_stray_times()
    grid, cells = _place(sieves, options, grid, fit)
    if fit:
        grid = grid.model_copy(update={"first_date": _first_date(sieves)})
    return [_records(sieve, grid, x, y) for sieve, (x, y) in zip(sieves, cells, strict=True)]


def _first_date(sieves: Sequence[Sieve]) -> date:
    times = [(sieve.points.time.local, sieve.keep) for sieve in sieves]
    first = int(min(local.min(where=keep, initial=np.inf) for local, keep in times) // DAY_SECONDS)
    last = int(max(local.max(where=keep, initial=-np.inf) for local, keep in times) // DAY_SECONDS)
    if last - first >= MOST_DAYS or abs(first) > LAST_DAY:
        raise InputError(
            f"{sieves[-1].points.label}: the times run from {np.datetime64(first, 'D')} to "
            f"{np.datetime64(last, 'D')}. The limit is {MOST_DAYS:,} days, within 200 years of "
            "1970: keep the years that matter."
        )
    return EPOCH + timedelta(days=first)


def _place(
    sieves: Sequence[Sieve], options: ReadOptions, grid: Grid | None, fit: bool
) -> tuple[Grid, list[tuple[Float32s, Float32s]]]:
    """The grid and each table's cells on it. Points off it are dropped."""
    in_cells = options.coordinates == "cells"
    if grid is None:
        first, rows = sieves[0].points, sieves[0].kept_rows()
        grid = options.grid()
        if not in_cells:
            grid = lattice_at(first.lat[rows], first.lng[rows], options.cell_meters)
        clock = {"slots_per_day": options.slots_per_day, "timezone": options.timezone}
        grid = grid.model_copy(update=clock)
    x, y = joined([block for sieve in sieves for block in _cells(sieve, grid)])
    # A grid that is widened may be full already, and none of it may be lost.
    most = MOST_CELLS * len(sieves)
    if fit and not in_cells:
        grid = fitted(grid, x, y, most)
    ends = np.cumsum([len(sieve.keep) for sieve in sieves])[:-1]
    cells = list(zip(np.split(x, ends), np.split(y, ends), strict=True))
    for sieve, (x, y) in zip(sieves, cells, strict=True):
        where, off = sieve.points.where, sieve.keep & ~on_grid(grid, x, y)
        if in_cells and (off := off | (x % 1 > 0) | (y % 1 > 0)).any():
            row = int(off.argmax())
            raise InputError(
                f"{where(row)}: {x[row]:g},{y[row]:g} is not a cell of 1..{grid.width}. "
                "--grid-size allows a larger grid."
            )
        across = f"{most * grid.cell_km:,.0f} km"
        if fit and (share := off.sum() / sieve.keep.sum()) > MOST_FAR_SHARE:
            raise InputError(
                f"{where(int(off.argmax()))}: {share:.0%} of the points, like this one, lie off "
                f"the largest grid, {most:,} cells or {across} across. Use larger "
                "--cell-meters, or choose a region with --area SOUTH,WEST,NORTH,EAST."
            )
        far = f"too far away for a grid {across} across; larger --cell-meters reach further"
        sieve.drop(off, far if fit else "off the grid")
    return grid, cells


def _cells(sieve: Sieve, grid: Grid) -> Iterator[Float32s]:
    """Blocks of the points' x and y, which are NaN for those dropped. Shape (2, n_points)."""
    for start in range(0, len(sieve.keep), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        lat, lng = sieve.points.lat[rows], sieve.points.lng[rows]
        cells = np.array(cells_of(grid, lat, lng) if grid.crs else (lng, lat), np.float32)
        cells[:, ~sieve.keep[rows]] = np.nan
        yield cells


def _records(sieve: Sieve, grid: Grid, x: Float32s, y: Float32s) -> Records:
    points, slot_seconds = sieve.points, DAY_SECONDS // grid.slots_per_day
    assert grid.first_date is not None
    elapsed = points.time.local - (grid.first_date - EPOCH).days * DAY_SECONDS
    outside = (elapsed < 0) | (elapsed >= MOST_DAYS * DAY_SECONDS)
    sieve.drop(outside, f"before {grid.first_date} or over {MOST_DAYS:,} days later")
    keep = sieve.kept_rows()
    cell = x[keep].astype(np.int32) << 16 | y[keep].astype(np.int32)
    elapsed = elapsed[keep]
    user, step, won = longest_stays(
        points.users.codes[keep], points.time.instant[keep], elapsed, cell, slot_seconds
    )
    counts = np.bincount(user, minlength=len(points.users.values))
    # A forecast for someone who was only ever elsewhere would put them in the wrong city.
    elsewhere = (counts == 0) & ~sieve.never_placed
    ids = points.users.values.filter(~elsewhere)
    slots = Slots(grid, ids, offsets_of(counts[~elsewhere]), *np.divmod(step, grid.slots_per_day))
    records = Records.of(slots.located(won >> 16, won & 0xFFFF))
    _report(sieve, records, points.users.values.filter(elsewhere).to_pylist())
    return records


def _report(sieve: Sieve, records: Records, left_out: list[Any]) -> None:
    source, grid, kept = sieve.points.label, records.grid, np.count_nonzero(sieve.keep)
    assert grid.first_date is not None
    first, last = (
        grid.first_date + timedelta(int(d)) for d in (records.day.min(), records.day.max())
    )
    log.info(
        f"{source}: kept {kept:,} of {counted(len(sieve.keep), 'point')} and merged them into "
        f"{counted(records.n_rows, 'record')} of {counted(records.n_users, 'user')}, "
        f"from {first} to {last}, on {grid.width} x {grid.height} cells "
        f"of {grid.cell_meters:g} m."
    )
    sieve.log_dropped()
    if left_out:
        log.warning(
            f"{source}: left out {counted(len(left_out), 'user')} with no point kept: "
            f"{listed(left_out, 5)}."
        )
