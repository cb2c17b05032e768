"""From GPS points to one cell for each user and slot."""

import logging
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float64s, Int32s, Int64s, offsets_of
from nextstop.data.grid import Grid
from nextstop.data.limits import MOST_CELLS, MOST_DAYS
from nextstop.data.options import ReadOptions
from nextstop.data.points import Points
from nextstop.data.projection import cells_of, fitted, lattice_at, on_grid
from nextstop.data.tables.columns import listed
from nextstop.data.tables.times import DAY_SECONDS, EPOCH
from nextstop.data.trajectories import Records, Slots
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

STRAY_GAP_DAYS = 366
STRAY_SHARE = 0.01
STRAY_POINTS = 3
"""Points over a year from the rest are strays if they are this few, or under that share."""
MOST_FAR_SHARE = 1 / 3
"""With more of the points off the largest grid, they are not outliers but a second region."""
_LAST_DAY = 200 * 365
"""Times are counted by day from 1970 to this day. Those outside go to the nearer end."""


class _Sieve:
    """Which of a table's points are kept, and why the others are not."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self.keep = np.ones(len(points.lat), np.bool_)
        self.dropped: list[str] = []
        self.drop(np.isnan(points.time.local), "without a time")
        timed = self.users()
        self.drop(np.isnan(points.lat), "with no, impossible or 0,0 coordinates")
        self.never_placed = timed & ~self.users()

    def drop(self, bad: Bools, reason: str) -> None:
        rows = bad & self.keep
        if count := np.count_nonzero(rows):
            first = self.points.where(int(rows.argmax()))
            self.dropped.append(f"{count:,} {reason} (the first: {first})")
            self.keep &= ~bad
            if not self.keep.any():
                dropped = "; ".join(self.dropped)
                raise InputError(f"{self.points.label}: no point is left. Dropped {dropped}.")

    def users(self) -> Bools:
        """Whether each user has a point left."""
        found = np.zeros(len(self.points.users.values), np.bool_)
        found[self.points.users.codes[self.keep]] = True
        return found


def put_on_grid(
    tables: Sequence[Points], options: ReadOptions, grid: Grid | None = None, widen: bool = False
) -> list[Records]:
    """Each table's records, all on one grid.

    That is `grid` if given, and otherwise one fitted to the points. `widen` keeps the cells and
    slots of `grid`, and fits its extent and first date to the points.
    """
    sieves = [_Sieve(points) for points in tables]
    if options.area and options.coordinates != "cells":
        for sieve in sieves:
            sieve.drop(~_inside(sieve.points, *options.area), "outside --area")
    fit = grid is None or widen
    if fit:
        for sieve in sieves:
            sieve.drop(_stray_times(sieve), "with a stray time, over a year from the rest")
    grid, cells = _place(sieves, options, grid, fit)
    if fit:
        grid = grid.model_copy(update={"first_date": _first_date(sieves)})
    return [_records(sieve, grid, x, y) for sieve, (x, y) in zip(sieves, cells, strict=True)]


def _inside(points: Points, south: float, west: float, north: float, east: float) -> Bools:
    across = (points.lng - west) % 360 <= ((east - west) % 360 or 360)
    inside: Bools = across & (points.lat >= south) & (points.lat <= north)
    return inside


def _stray_times(sieve: _Sieve) -> Bools:
    """The points of small clusters of days before or after all the others."""
    seconds = np.nan_to_num(sieve.points.time.local)
    day = np.clip(seconds / DAY_SECONDS, 0, _LAST_DAY).astype(np.int32)
    counts = np.bincount(day[sieve.keep])
    days = np.flatnonzero(counts)
    clusters = np.split(days, np.flatnonzero(np.diff(days) > STRAY_GAP_DAYS) + 1)
    sizes = np.array([counts[cluster].sum() for cluster in clusters])
    unset_clock = np.array([cluster[-1] < 365 for cluster in clusters])
    real = (sizes > max(STRAY_POINTS, STRAY_SHARE * sizes.sum())) & ~unset_clock
    kept = np.flatnonzero(real) if real.any() else [np.argmax(sizes * ~unset_clock)]
    stray: Bools = (day < clusters[kept[0]][0]) | (day > clusters[kept[-1]][-1])
    return stray


def _first_date(sieves: Sequence[_Sieve]) -> date:
    times = [(sieve.points.time.local, sieve.keep) for sieve in sieves]
    first = int(min(local.min(where=keep, initial=np.inf) for local, keep in times) // DAY_SECONDS)
    last = int(max(local.max(where=keep, initial=-np.inf) for local, keep in times) // DAY_SECONDS)
    if last - first >= MOST_DAYS or abs(first) > _LAST_DAY:
        raise InputError(
            f"{sieves[-1].points.label}: the times run from {np.datetime64(first, 'D')} to "
            f"{np.datetime64(last, 'D')}. The limit is {MOST_DAYS:,} days, within 200 years of "
            "1970: keep the years that matter."
        )
    return EPOCH + timedelta(days=first)


def _place(
    sieves: Sequence[_Sieve], options: ReadOptions, grid: Grid | None, fit: bool
) -> tuple[Grid, list[tuple[Float64s, Float64s]]]:
    """The grid and each table's cells on it. Points off it are dropped."""
    lat = np.concatenate([np.where(sieve.keep, sieve.points.lat, np.nan) for sieve in sieves])
    lng = np.concatenate([np.where(sieve.keep, sieve.points.lng, np.nan) for sieve in sieves])
    in_cells = options.coordinates == "cells"
    if grid is None:
        grid = options.grid() if in_cells else lattice_at(lat, lng, options.cell_meters)
        clock = {"slots_per_day": options.slots_per_day, "timezone": options.timezone}
        grid = grid.model_copy(update=clock)
    x, y = (lng, lat) if in_cells else cells_of(grid, lat, lng)
    del lat, lng
    if fit and not in_cells:
        grid = fitted(grid, x, y)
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
        across = f"{MOST_CELLS * grid.cell_km:,.0f} km"
        if fit and (share := off.sum() / sieve.keep.sum()) > MOST_FAR_SHARE:
            raise InputError(
                f"{where(int(off.argmax()))}: {share:.0%} of the points, like this one, lie off "
                f"the largest grid, {MOST_CELLS:,} cells or {across} across. Use larger "
                "--cell-meters, or choose a region with --area SOUTH,WEST,NORTH,EAST."
            )
        far = f"far away, off a grid of at most {across} around the median point"
        sieve.drop(off, far if fit else "off the grid")
    return grid, cells


def _records(sieve: _Sieve, grid: Grid, x: Float64s, y: Float64s) -> Records:
    points, slot_seconds = sieve.points, DAY_SECONDS // grid.slots_per_day
    assert grid.first_date is not None
    elapsed = points.time.local - (grid.first_date - EPOCH).days * DAY_SECONDS
    outside = (elapsed < 0) | (elapsed >= MOST_DAYS * DAY_SECONDS)
    sieve.drop(outside, f"before {grid.first_date} or over {MOST_DAYS:,} days later")
    keep = sieve.keep
    n_steps = MOST_DAYS * grid.slots_per_day
    elapsed = elapsed[keep]
    step = (elapsed / slot_seconds).astype(np.int32)
    seconds_left = ((step + 1.0) * slot_seconds - elapsed).astype(np.float32)
    del elapsed
    cell = x[keep].astype(np.int32) << 16 | y[keep].astype(np.int32)
    user_step, cell = _longest_stays(
        points.users.codes[keep], points.time.instant[keep], step, seconds_left, cell, n_steps
    )
    user, step = np.divmod(user_step, n_steps)
    counts = np.bincount(user, minlength=len(points.users.values))
    # A forecast for someone who was only ever elsewhere would put them in the wrong city.
    elsewhere = (counts == 0) & ~sieve.never_placed
    ids = points.users.values.filter(~elsewhere)
    slots = Slots(grid, ids, offsets_of(counts[~elsewhere]), *np.divmod(step, grid.slots_per_day))
    records = Records.of(slots.located(cell >> 16, cell & 0xFFFF))
    _report(sieve, records, points.users.values.filter(elsewhere).to_pylist())
    return records


def _longest_stays(
    user: Int32s,
    instant: Float64s,
    step: Int32s,
    seconds_left: NDArray[Any],
    cell: Int32s,
    n_steps: int,
) -> tuple[Int64s, Int32s]:
    """Each `user * n_steps + step` that has a point, ascending, and the cell of longest dwell.

    A point's dwell lasts until the user's next point or the end of its slot. Of equal dwells,
    the lower cell wins, so that the order of rows never matters.
    """
    order = _time_order(user, instant, cell)
    if order is not None:
        for column in (user, instant, step, seconds_left, cell):
            column[:] = column[order]
    dwell = seconds_left
    np.minimum(dwell[:-1], np.diff(instant), out=dwell[:-1], where=user[1:] == user[:-1])
    stays = _run_starts(user, step, cell)
    dwell = np.add.reduceat(dwell, stays, dtype=np.float64)
    key, cell = user[stays] * np.int64(n_steps) + step[stays], cell[stays]

    # Numbering the slots leaves room for the cell in one sort key.
    keys, slot = np.unique(key, return_inverse=True)
    visits, visit = np.unique(slot << 32 | cell, return_inverse=True)
    dwell, slot = np.round(np.bincount(visit, dwell), 2), visits >> 32
    longest = np.flatnonzero(dwell == np.maximum.reduceat(dwell, _run_starts(slot))[slot])
    winners = longest[_run_starts(slot[longest])]
    return keys, (visits[winners] & 0xFFFFFFFF).astype(np.int32)


def _time_order(user: Int32s, instant: Float64s, cell: Int32s) -> Int64s | None:
    """The rows by user, time and cell. None if they are in that order already."""
    later = (instant[1:] > instant[:-1]) | ((instant[1:] == instant[:-1]) & (cell[1:] >= cell[:-1]))
    if ((user[1:] > user[:-1]) | ((user[1:] == user[:-1]) & later)).all():
        return None
    return np.lexsort((cell, instant, user))


def _run_starts(*columns: NDArray[Any]) -> Int64s:
    """The first row, and each row that differs from the one before in any column."""
    changes = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.append(0, np.flatnonzero(changes) + 1)


def _report(sieve: _Sieve, records: Records, left_out: list[Any]) -> None:
    source, grid, kept = sieve.points.label, records.grid, np.count_nonzero(sieve.keep)
    assert grid.first_date is not None
    first, last = (
        grid.first_date + timedelta(int(d)) for d in (records.day.min(), records.day.max())
    )
    log.info(
        f"{source}: kept {kept:,} of {len(sieve.keep):,} points and merged them into "
        f"{records.n_rows:,} records of {records.n_users:,} users, from {first} to {last}, on "
        f"{grid.width} x {grid.height} cells of {grid.cell_meters:g} m."
    )
    for reason in sieve.dropped:
        log.info("%s: dropped %s.", source, reason)
    if left_out:
        log.info(
            f"{source}: left out {len(left_out):,} users with no point kept: {listed(left_out, 5)}."
        )
