"""A forecast of GPS data, read back from the very bytes that `predict` wrote.

Its rows are in order and one a slot. So each block becomes slots and cells
at once, in a fraction of the time and memory that merging arbitrary points takes.
"""

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int16s
from nextstop.data.grid import Grid
from nextstop.data.io.points import Positions
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Column, Ids, Source
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.regions import grid_cells
from nextstop.data.trajectories import Trajectories


def read_own_output(file: Location, grid: Grid) -> Trajectories:
    """The caller must have checked the file's hash. `grid` is on a map, and has dates."""
    source = Source(file)
    users, times, cells = source.read(Ids("uid"), _Slots(grid), _Cells(source, grid))
    starts = np.flatnonzero(np.append(True, users.codes[1:] != users.codes[:-1]))
    ids, offsets = users.values.take(users.codes[starts]), np.append(starts, len(users.codes))
    return Trajectories(grid, ids, offsets, *times, *cells)


class _Slots(Column):
    """Each row's day and slot. Shape (2, n_rows)."""

    def __init__(self, grid: Grid) -> None:
        super().__init__("datetime")
        self.grid = grid

    def convert(self, *values: pa.Array) -> Int16s:
        start = np.datetime64(self.grid.first_date, "s")
        seconds = (values[0].cast(pa.timestamp("s")).to_numpy() - start).view(np.int64)
        day = seconds // DAY_SECONDS
        slot = (seconds - day * DAY_SECONDS) // (DAY_SECONDS // self.grid.slots_per_day)
        return np.array([day, slot], np.int16)


class _Cells(Column):
    """Each row's x and y. Shape (2, n_rows)."""

    def __init__(self, source: Source, grid: Grid) -> None:
        self.positions, self.grid = Positions.of(source), grid
        super().__init__(*self.positions.names)
        self.parsed_as = self.positions.parsed_as

    def convert(self, *values: pa.Array) -> Int16s:
        lat, lng = self.positions.convert(*values)
        moves = np.flatnonzero(np.append(True, (lat[1:] != lat[:-1]) | (lng[1:] != lng[:-1])))
        cells = np.array(grid_cells(self.grid, lat[moves], lng[moves]), np.int16)
        return np.repeat(cells, np.diff(moves, append=len(lat)), axis=1)
