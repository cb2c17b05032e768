"""People's records as flat typed arrays, with offsets per user."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray
from pyarrow import compute as pc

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

CELL_PARTS = 1 << 16


class CellCounts(NamedTuple):
    """A number for each of some cells, which are sorted by x and then y. Shapes (n_cells,)."""

    x: Int64s
    y: Int64s
    counts: Int64s

    @classmethod
    def of(cls, x: NDArray[Any], y: NDArray[Any]) -> CellCounts:
        """Count how often each cell occurs."""
        found = pa.array(cell_key(x, y)).value_counts()
        keys, counts = (column.to_numpy().astype(np.int64) for column in found.flatten())
        order = np.argsort(keys)
        return cls(keys[order] >> 16, keys[order] & 0xFFFF, counts[order])

    @classmethod
    def sum(cls, parts: Sequence[CellCounts]) -> CellCounts:
        if len(parts) == 1:
            return parts[0]
        x, y, counts = map(np.concatenate, zip(*parts, strict=True))
        keys, cell = np.unique(x << 16 | y, return_inverse=True)
        return cls(keys >> 16, keys & 0xFFFF, np.bincount(cell, counts).astype(np.int64))

    def find(self, x: NDArray[Any], y: NDArray[Any]) -> Int32s:
        """Where each of these cells is listed, or -1."""
        found = pc.index_in(pa.array(cell_key(x, y)), pa.array(cell_key(self.x, self.y)))
        return np.asarray(found.fill_null(-1))

    def at(self, x: NDArray[Any], y: NDArray[Any]) -> Int64s:
        """The count of each of these cells, and 0 for one that is not listed."""
        counts: Int64s = np.append(self.counts, 0)[self.find(x, y)]
        return counts


def cell_key(x: ArrayLike, y: ArrayLike) -> Int32s:
    """One number for each cell, whatever the grid: `x << 16 | y`."""
    keys = np.array(x, np.int32)
    keys <<= 16
    keys |= np.asarray(y)
    return keys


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
        stop, days = self.offsets[users + 1], np.full(len(users), np.nan)
        has_rows = stop > self.offsets[users]
        days[has_rows] = self.day[stop[has_rows] - 1]
        return days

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

    def before(self, time: int) -> Self:
        """The rows that could be known by a slot, counted from the start of day 0."""
        day, slot = divmod(time, self.grid.slots_per_day)
        return self.where((self.day < day) | (self.day == day) & (self.slot < slot))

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

    def fractional_cells(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each row's position in cells, which is here the middle of its own."""
        return self.x, self.y

    def observed(self) -> Trajectories:
        """The rows that have a place."""
        return self

    def cell_visits(self) -> CellCounts:
        """How many rows each cell has."""
        return CellCounts.of(self.x, self.y)

    def at(self, slots: Slots) -> tuple[Self, Bools]:
        """The rows in `slots` of the same users, and whether each of those was found."""
        known, wanted = self.user_times(), slots.user_times()
        rows = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
        return self._with_rows(rows, offsets=slots.offsets), known[rows] == wanted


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


class Evidence(IntEnum):
    """How it is known that a user was at a place in a slot."""

    RECORDED = 0
    SHORT_SILENCE = 1
    """The slot lies in a silence of up to a day that ends where it began."""
    LONG_SILENCE = 2
    """The same, for a longer one."""
    GUESSED = 3
    """It lies in a silence that ends elsewhere, and the place is one of the two ends."""


@dataclass(frozen=True, eq=False)
class Presence(Records):
    """Where people were on a map, in the slots that were recorded and in those inferred."""

    east: NDArray[np.uint16]
    north: NDArray[np.uint16]
    """The position within the cell, in `CELL_PARTS` of its side."""
    evidence: NDArray[np.uint8]

    row_types = {**Records.row_types, "east": np.uint16, "north": np.uint16, "evidence": np.uint8}

    def observed(self) -> Presence:
        return self

    def up_to(self, evidence: Evidence) -> Presence:
        """Only the rows that are known at least this surely."""
        return self.where(self.evidence <= evidence)

    def before(self, time: int) -> Self:
        """What a silence was is known only once it has ended, so the last one is dropped too."""
        earlier = super().before(time)
        latest = np.zeros(self.n_users, np.int64)
        recorded = np.flatnonzero(earlier.evidence == Evidence.RECORDED)
        user = earlier.user_of_rows()
        latest[user[recorded]] = recorded + 1
        return earlier.where(np.arange(earlier.n_rows) < latest[user])

    def fractional_cells(self) -> tuple[Float64s, Float64s]:
        """Each position as x and y, where a whole number is the middle of a cell."""
        x, y = ((part + 0.5) / CELL_PARTS - 0.5 for part in (self.east, self.north))
        return self.x + x, self.y + y


@dataclass(frozen=True, eq=False)
class Forecast(Trajectories):
    """A cell for each slot asked for, and its k likeliest cells, likeliest first.

    The `top_` arrays have shape (n_rows, k), where k is 0 unless they were asked for. A row with
    fewer than k cells is padded with probability 0. The mass left over is "elsewhere".
    """

    top_x: Int16s
    top_y: Int16s
    top_probability: Float32s
    within: NDArray[np.uint16]
    """The answer's position in its cell, as `Presence.east` and `north`. Shape (n_rows, 2).

    Zeros leave that to the user's own position there.
    """

    row_types = {
        **Trajectories.row_types,
        "top_x": np.int16,
        "top_y": np.int16,
        "top_probability": np.float32,
        "within": np.uint16,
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
        return cls(*times, x, y, *(top or (none, none, none)), np.zeros((len(none), 2), np.uint16))
