"""People's records as flat typed arrays, with offsets per user."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextstop.arrays import (
    Bools,
    Float32s,
    Float64s,
    Int16s,
    Int32s,
    Int64s,
    group_of_rows,
    offsets_of,
    offsets_where,
    read_only,
    rows_of_groups,
)
from nextstop.data.grid import Grid


@dataclass(frozen=True, eq=False)
class Slots:
    """Users and times. User `u` has the id `ids[u]` and the rows `offsets[u]:offsets[u + 1]`.

    A user's rows are in time order, one a slot at most, and there may be none. Arrays are
    read-only.
    """

    grid: Grid
    ids: pa.Array
    """The ids as the user's file has them, int64 or text, ascending. Shape (n_users,)."""
    offsets: Int64s
    day: Int16s
    slot: Int16s

    row_types: ClassVar[dict[str, type[np.generic]]] = {"day": np.int16, "slot": np.int16}

    def __post_init__(self) -> None:
        for name, dtype in (self.row_types | {"offsets": np.int64}).items():
            object.__setattr__(self, name, read_only(getattr(self, name), dtype))

    @property
    def n_users(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_rows(self) -> int:
        return len(self.day)

    @property
    def counts(self) -> Int64s:
        """Each user's number of rows. Shape (n_users,)."""
        return np.diff(self.offsets)

    def user_of_rows(self) -> Int32s:
        """The user that each row belongs to. Shape (n_rows,)."""
        return group_of_rows(self.offsets)

    def time(self) -> Int64s:
        """Each row's slot, counted from the start of day 0. Shape (n_rows,)."""
        return self.day * np.int64(self.grid.slots_per_day) + self.slot

    def user_times(self) -> Int64s:
        """One number for each row's user and time, ascending. Shape (n_rows,)."""
        return self.user_of_rows().astype(np.int64) << 32 | self.time()

    def rows(self, user: int) -> slice:
        return slice(int(self.offsets[user]), int(self.offsets[user + 1]))

    def last_days(self, users: Int64s) -> Float64s:
        """The day of each of these users' last row, and NaN for one who has none."""
        stop = self.offsets[users + 1]
        return np.where(stop > self.offsets[users], self.day[stop - 1], np.nan)

    def where(self, keep: Bools) -> Self:
        """The same users, with only the rows in `keep`."""
        return self._with_rows(keep, offsets=offsets_where(self.offsets, keep))

    def take(self, users: NDArray[np.integer[Any]]) -> Self:
        """Only these users, numbered from 0 in the order given."""
        rows, offsets = rows_of_groups(self.offsets, users)
        return self._with_rows(rows, ids=self.ids.take(users), offsets=offsets)

    def between(self, first: int, stop: int) -> Self:
        """The users from `first` up to `stop`, numbered from 0, without copying their rows."""
        offsets = self.offsets[first : stop + 1]
        rows = slice(offsets[0], offsets[-1])
        return self._with_rows(rows, ids=self.ids[first:stop], offsets=offsets - offsets[0])

    def partitions(self, rows: int) -> list[tuple[int, int]]:
        """The bounds of runs of whole users that have about this many rows each."""
        firsts = np.searchsorted(self.offsets, np.arange(0, max(self.n_rows, 1), rows))
        return list(pairwise(np.unique([*firsts, self.n_users]).tolist()))

    def times(self) -> Slots:
        """Who and when, without where."""
        return Slots(self.grid, self.ids, self.offsets, self.day, self.slot)

    def located(self, x: NDArray[Any], y: NDArray[Any]) -> Trajectories:
        """These rows, placed in the cells `x`, `y`."""
        return Trajectories(self.grid, self.ids, self.offsets, self.day, self.slot, x, y)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The users of every part, one part after another."""
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.row_types
        }
        ids = pa.concat_arrays([part.ids for part in parts])
        offsets = offsets_of(np.concatenate([part.counts for part in parts]))
        return cls(parts[0].grid, ids, offsets, **columns)

    def _with_rows(self, rows: NDArray[Any] | slice, **changes: Any) -> Self:
        columns = {name: getattr(self, name)[rows] for name in self.row_types}
        return replace(self, **columns, **changes)


@dataclass(frozen=True, eq=False)
class Trajectories(Slots):
    """Where users were, or are predicted to be: a cell for every row."""

    x: Int16s
    y: Int16s

    row_types = {**Slots.row_types, "x": np.int16, "y": np.int16}

    def cells(self) -> Int32s:
        """One number for each row's cell, below `(width + 1) * (height + 1)`. Shape (n_rows,)."""
        return self.x * np.int32(self.grid.height + 1) + self.y

    def user_cells(self) -> Int64s:
        """One number for each row's user and cell, the cell in its low 32 bits. Shape (n_rows,)."""
        return self.user_of_rows().astype(np.int64) << 32 | self.cells()

    def cell_visits(self) -> Int64s:
        """The rows in each cell, indexed `[x, y]`. Shape (width + 1, height + 1)."""
        visits = np.zeros((self.grid.width + 1, self.grid.height + 1), np.int64)
        np.add.at(visits.reshape(-1), self.cells(), 1)
        return visits

    def at(self, slots: Slots) -> tuple[Trajectories, Bools]:
        """The cells in `slots` of the same users, and whether each of those rows was found."""
        known, wanted = self.user_times(), slots.user_times()
        rows = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        return slots.located(self.x[rows], self.y[rows]), known[rows] == wanted


@dataclass(frozen=True, eq=False)
class Records(Trajectories):
    """A city as its file has it. A masked row has a time but no place: `x` and `y` are 0."""

    masked: Bools

    row_types = {**Trajectories.row_types, "masked": np.bool_}

    @classmethod
    def of(cls, known: Trajectories, masked: Bools | None = None) -> Self:
        """`known`, with the places of the rows in `masked` erased."""
        if masked is None:
            masked = np.zeros(known.n_rows, np.bool_)
        x, y = known.x * ~masked, known.y * ~masked
        return cls(known.grid, known.ids, known.offsets, known.day, known.slot, x, y, masked)

    def observed(self) -> Trajectories:
        """The rows that have a place."""
        everything = self.located(self.x, self.y)
        return everything.where(~self.masked) if self.masked.any() else everything


@dataclass(frozen=True, eq=False)
class Forecast(Trajectories):
    """A cell for each slot asked for, and its k likeliest cells, likeliest first.

    The `top_` arrays have shape (n_rows, k), where k is 0 unless they were asked for. A row with
    fewer than k cells is padded with probability 0. The mass left over is "elsewhere".
    """

    top_x: Int16s
    top_y: Int16s
    top_probability: Float32s

    row_types = {
        **Trajectories.row_types,
        "top_x": np.int16,
        "top_y": np.int16,
        "top_probability": np.float32,
    }

    @classmethod
    def of(
        cls,
        slots: Slots,
        x: NDArray[Any],
        y: NDArray[Any],
        top: tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None = None,
    ) -> Self:
        """`slots` placed at `x`, `y`. `top` is x, y and probability of the likeliest cells."""
        none: NDArray[Any] = np.empty((slots.n_rows, 0))
        times = slots.grid, slots.ids, slots.offsets, slots.day, slots.slot
        return cls(*times, x, y, *(top or (none, none, none)))
