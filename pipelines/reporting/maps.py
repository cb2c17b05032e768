"""Cells as the tiles of a map, merged until a page can hold them."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextstop.arrays import Float64s, Int64s
from nextstop.data.grid import Grid
from nextstop.data.spatial.distances import KM_PER_DEGREE
from nextstop.data.spatial.regions import cell_centers
from nextstop.data.trajectories import CellCounts
from nextstop.pipelines.reporting.labels import time_label
from nextstop.reports.views import Backdrop, CityMap, Polyline, Tiles

MAX_FRAMES = 768
"""Sixteen days of half hours."""
MAX_TILES = 12_000
MAX_COUNTS = 4_000_000
"""Frames times tiles."""
TAIL_SHARE = 0.15
"""Of all visits, the most that a backdrop leaves out rather than merge cells."""
CUT_LONGITUDE = -169
"""Maps are cut in the Bering Strait, since the date line runs through inhabited land."""

Observations = tuple[Int64s, NDArray[Any], NDArray[Any], Float64s | None]
"""The time in slots, x, y, and the people that each row stands for, if not one."""


def path_of_degrees(lat: Float64s, lng: Float64s) -> Polyline:
    return Polyline(np.where(lng < CUT_LONGITUDE, lng + 360, lng).round(6), lat.round(6))


def path_of_cells(grid: Grid, x: ArrayLike, y: ArrayLike) -> Polyline:
    if not grid.is_on_map:
        return Polyline(np.asarray(x, np.float64), np.asarray(y, np.float64))
    return path_of_degrees(*cell_centers(grid, x, y))


def backdrop_of(grid: Grid, visits: CellCounts, subject: str) -> Backdrop:
    """`subject` follows "Grey shows where"."""
    # The long thin tail, such as one train ride, would otherwise make every tile coarse.
    ascending = np.sort(visits.counts)
    tail = int(np.searchsorted(ascending.cumsum(), TAIL_SHARE * ascending.sum()))
    shown = visits.counts >= ascending[max(min(tail, len(ascending) - MAX_TILES), 0)]
    visits = CellCounts(*(column[shown] for column in visits))
    tiles, tile_of = _tiles(grid, visits, MAX_TILES)
    weight = np.bincount(tile_of, visits.counts).astype(np.float64)
    return Backdrop(grid.is_on_map, tiles, weight, f"Grey shows where {subject}, darker for more.")


def city_map(
    grid: Grid,
    visits: CellCounts,
    times: range,
    blocks: Iterable[Observations],
    caption: str,
    unplaced: dict[str, Float64s] | None = None,
) -> CityMap:
    """The people on each tile in each frame. `visits` says which cells have any.

    Each of `unplaced` has a number for every slot of `times`.
    """
    day = grid.slots_per_day
    steps = (n for n in count(1) if day % n == 0 or n % day == 0)
    step = next(n for n in steps if len(times) <= n * MAX_FRAMES)
    starts = np.arange(0, len(times), step)
    slots = np.diff(starts, append=len(times))
    tiles, tile_of = _tiles(grid, visits, min(MAX_TILES, MAX_COUNTS // len(starts)))
    people = np.zeros((len(starts), len(tiles.x)))
    for time, x, y, weights in blocks:
        position = (time - times.start) // step * len(tiles.x) + tile_of[visits.find(x, y)]
        people += np.bincount(position, weights, people.size).reshape(people.shape)
    if step > 1:
        caption += f" Each step of the slider is the mean of {step * grid.slot_hours:g} hours."
    return CityMap(
        tiles,
        people / slots[:, None],
        [time_label(grid, time) for time in times[::step]],
        caption,
        {name: np.add.reduceat(each, starts) / slots for name, each in (unplaced or {}).items()},
    )


def _tiles(grid: Grid, visits: CellCounts, most: int) -> tuple[Tiles, Int64s]:
    """The smallest squares of cells of which at most `most` are visited, and each cell's square."""
    x, y = visits.x, visits.y
    for side in count(1):
        squares, square = np.unique((x - 1) // side << 16 | (y - 1) // side, return_inverse=True)
        if len(squares) <= most:
            break
    middle = (side + 1) / 2
    path = path_of_cells(grid, (squares >> 16) * side + middle, (squares & 0xFFFF) * side + middle)
    width = height = float(side)
    if grid.is_on_map:
        height *= grid.cell_km / KM_PER_DEGREE
        width = height / np.cos(np.radians(np.average(path.y[square], weights=visits.counts)))
    return Tiles(path.x, path.y, width, height, side * grid.cell_meters), square
