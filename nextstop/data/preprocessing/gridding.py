"""From GPS points to one cell for each user and slot."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int32s, offsets_of
from nextstop.data.grid import Grid
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import local_times
from nextstop.data.io.points import Points
from nextstop.data.io.tables.columns import counted, joined, listed
from nextstop.data.io.tables.parts import BLOCK_ROWS
from nextstop.data.io.tables.times import EPOCH
from nextstop.data.limits import MAX_DAYS
from nextstop.data.preprocessing.cleaning import LAST_DAY, Dropped, RowFilter
from nextstop.data.preprocessing.dwell import longest_stays
from nextstop.data.preprocessing.fixes import Fixes
from nextstop.data.preprocessing.presence import presence_rows
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.projection import utm_covering
from nextstop.data.spatial.regions import counted_cells, covering_cells, grid_cells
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
        like = grid or options.grid().model_copy(update={"timezone": options.timezone})
        extents = [Extent.of(each, like, options.coordinates != "cells") for each in row_filters]
        grid = fitted_grid(extents, like, tables[-1].label)
        if grid.is_on_map and (options.version_1 or like.crs):
            grid = _utm_grid(row_filters, grid, like.crs)
    gridded = [records_on(row_filter, grid) for row_filter in row_filters]
    for points, (_, summary) in zip(tables, gridded, strict=True):
        summary.log(points.label, grid)
    return [records for records, _ in gridded]


class Extent(NamedTuple):
    """When and where some points are."""

    first: float
    last: float
    """Local seconds since 1970."""
    cells: pa.Table | None
    """As `counted_cells` gives them, for points on a map."""

    @classmethod
    def of(cls, row_filter: RowFilter, like: Grid, is_on_map: bool) -> Extent:
        points, rows = row_filter.points, row_filter.kept_rows()
        local = points.time.local[rows]
        cells = (
            counted_cells(points.lat[rows], points.lng[rows], like.cell_meters)
            if is_on_map
            else None
        )
        return cls(local.min(initial=np.inf), local.max(initial=-np.inf), cells)


def fitted_grid(extents: Sequence[Extent], like: Grid, label: str) -> Grid:
    """The grid that holds all these extents, with the cells and slots of `like`."""
    first = int(min(extent.first for extent in extents) // DAY_SECONDS)
    last = int(max(extent.last for extent in extents) // DAY_SECONDS)
    if last - first >= MAX_DAYS or abs(first) > LAST_DAY:
        raise InputError(
            f"{label}: the times run from {np.datetime64(first, 'D')} to "
            f"{np.datetime64(last, 'D')}. The limit is {MAX_DAYS:,} days, within 200 years of "
            "1970: keep the years that matter."
        )
    grid = like
    if extents[0].cells is not None:
        grid = covering_cells(pa.concat_tables(each.cells for each in extents), like.cell_meters)
    clock = like.model_dump(include={"slots_per_day", "timezone"})
    return grid.model_copy(update=clock | {"first_date": EPOCH + timedelta(days=first)})


def _utm_grid(row_filters: Sequence[RowFilter], grid: Grid, crs: str | None) -> Grid:
    """`grid` with the cells of the stored formats of version 1."""
    kept = [(each.points, each.kept_rows()) for each in row_filters]
    lat, lng = joined([np.array([points.lat[rows], points.lng[rows]]) for points, rows in kept])
    clock = grid.model_dump(include={"slots_per_day", "timezone", "first_date"})
    return utm_covering(lat, lng, grid.cell_meters, crs).model_copy(update=clock)


@dataclass
class GriddingSummary:
    """What became of some points."""

    dropped: Dropped = field(default_factory=Dropped)
    counts: Counter[str] = field(default_factory=Counter)
    """Of the `kept` points, the `users`, and their `recorded` and `inferred` slots."""
    days: list[int] = field(default_factory=list)
    """Some that have a record, with the first and the last among them."""
    left_out: list[Any] = field(default_factory=list)
    """The ids of the users with no point kept."""

    def add(self, other: GriddingSummary) -> None:
        self.dropped.add(other.dropped)
        self.counts.update(other.counts)
        self.days += other.days
        self.left_out += other.left_out

    def log(self, label: str, grid: Grid) -> None:
        kept, inferred = self.counts["kept"], self.counts["inferred"]
        first, last = local_times(grid, [min(self.days), max(self.days)], 0).astype("datetime64[D]")
        log.info(
            f"{label}: kept {kept:,} of {counted(kept + self.dropped.count, 'point')} and merged "
            f"them into {counted(self.counts['recorded'], 'record')} of "
            f"{counted(self.counts['users'], 'user')}, "
            f"from {first} to {last}, in cells of {grid.cell_meters:g} m"
            + (f" in {len(grid.regions)} regions." if len(grid.regions) > 1 else ".")
            + (f" Inferred {counted(inferred, 'more slot')} from silences." if inferred else "")
        )
        self.dropped.log(label)
        if self.left_out:
            log.warning(
                f"{label}: left out {counted(len(self.left_out), 'user')} with no point kept: "
                f"{listed(self.left_out, 5)}."
            )


def records_on(row_filter: RowFilter, grid: Grid) -> tuple[Records, GriddingSummary]:
    """The records of whole users, on a grid that is known."""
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
    inferred = int(np.count_nonzero(records.evidence)) if isinstance(records, Presence) else 0
    totals = Counter(kept=int(np.count_nonzero(row_filter.keep)), users=records.n_users)
    totals.update(recorded=records.n_rows - inferred, inferred=inferred)
    days = [int(day.min()), int(day.max())] if len(day) else []
    left_out = points.users.values.filter(elsewhere).to_pylist()
    return records, GriddingSummary(row_filter.dropped, totals, days, left_out)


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
