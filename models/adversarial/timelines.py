"""Users' records as flat arrays, from which the network's input windows are taken."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Int32s, Int64s, offsets_of, rows_of_groups
from nextstop.compiled import kernel
from nextstop.data.grid import Grid
from nextstop.data.trajectories import Slots, Trajectories

# Unsigned types spare kernels the check for a negative index. Sixteen bytes, with no padding.
ROW = np.dtype(
    [
        ("place", np.uint32),  # the user's own number for the cell
        ("x", np.int16),
        ("y", np.int16),
        ("day", np.int16),
        ("slot", np.uint16),
        ("kind", np.uint32),  # the weekday from Monday, plus 7 on a day off
    ]
)
KINDS_OF_DAY = 14
Rows = NDArray[Any]
"""An array of `ROW`."""


class Queries(NamedTuple):
    """The times to predict, and the rows that each prediction may read. Arrays have shape (n,)."""

    target: Rows
    """The row to predict. Only its time is read."""
    start: Int64s
    """The user's first row."""
    known: Int64s
    """The rows `start:known` are true records, from which candidates are counted."""
    end: Int64s
    """The window ends before this row. The rows `known:end` are the model's own predictions."""

    def take(self, chosen: Int64s) -> Queries:
        return Queries._make(column[chosen] for column in self)


@dataclass(frozen=True, eq=False)
class Timelines:
    """User `u` has the rows `offsets[u]:offsets[u + 1]`, in time order."""

    slots_per_day: int
    offsets: Int64s
    rows: Rows

    @classmethod
    def of(cls, records: Trajectories, days_off: Bools) -> Self:
        rows, cells = timed_rows(records, days_off), records.cells()
        rows["x"], rows["y"] = records.x, records.y
        numbers = np.zeros(cells.max(initial=0) + 1, np.int32)
        rows["place"] = _number_places(records.offsets, cells, numbers)
        return cls(records.grid.slots_per_day, records.offsets, rows)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
        return cls(parts[0].slots_per_day, offsets, np.concatenate([part.rows for part in parts]))

    def take(self, users: Int64s) -> Self:
        rows, offsets = rows_of_groups(self.offsets, users)
        return replace(self, offsets=offsets, rows=self.rows[rows])


def timed_rows(slots: Slots, days_off: Bools) -> Rows:
    """Make a row for each slot, with its time filled in and its place left at zero."""
    weekday = (np.arange(len(days_off)) + _first_weekday(slots.grid, days_off)) % 7
    rows = np.zeros(slots.n_rows, ROW)
    rows["day"], rows["slot"] = slots.day, slots.slot
    rows["kind"] = (weekday + 7 * days_off).astype(np.uint8)[slots.day]
    return rows


def interleave(history: Trajectories, target: Trajectories) -> tuple[Trajectories, Int64s]:
    """Merge the same users' rows in time order. Also returns where each `target` row went."""
    before = np.searchsorted(history.user_times(), target.user_times())
    columns = {
        name: np.insert(getattr(history, name), before, getattr(target, name))
        for name in Trajectories.row_types
    }
    together = Trajectories(history.grid, history.ids, history.offsets + target.offsets, **columns)
    return together, before + np.arange(target.n_rows)


def _first_weekday(grid: Grid, days_off: Bools) -> int:
    """The weekday of day 0. Without dates, the two weekdays most often off are the weekend."""
    if grid.first_date:
        return grid.first_date.weekday()
    weekday = np.arange(len(days_off)) % 7
    off = np.bincount(weekday, days_off, 7) / np.maximum(np.bincount(weekday, minlength=7), 1)
    return (5 - int(np.argmax(off + np.roll(off, -1)))) % 7


@kernel
def _number_places(offsets: Int64s, cells: Int32s, numbers: Int32s) -> Int32s:
    """Number each user's cells from 0. `numbers` has a zero for every cell, and is left so."""
    place = np.empty_like(cells)
    for user in range(len(offsets) - 1):
        seen = 0
        for row in range(offsets[user], offsets[user + 1]):
            if not numbers[cells[row]]:
                seen += 1
                numbers[cells[row]] = seen
            place[row] = numbers[cells[row]] - 1
        for row in range(offsets[user], offsets[user + 1]):
            numbers[cells[row]] = 0
    return place
