"""Between degrees and a grid, which lays the occupied regions of the Earth side by side.

Within a region, distances between cells are true. Between regions they are only large.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from nextstop.arrays import Float64s, Int64s
from nextstop.data.grid import Grid, Region
from nextstop.data.limits import MAX_GRID_CELLS, MAX_REGION_CELLS
from nextstop.data.spatial import projection, tessellation
from nextstop.errors import InputError

MARGIN_CELLS = 32
"""Around a region's outermost points, so that these do not limit where others may be forecast."""
MERIDIAN_STEP = 6
"""Degrees between the meridians that a region may have. So few that one user seldom decides."""


def covering(lat: Float64s, lng: Float64s, cell_meters: float) -> Grid:
    """A grid that holds these points."""
    return covering_cells(counted_cells(lat, lng, cell_meters), cell_meters)


def counted_cells(lat: Float64s, lng: Float64s, cell_meters: float) -> pa.Table:
    """The `column` and `row` of each cell that holds any of these points, and their `count`."""
    column, row, cell = tessellation.distinct_cells(lat, lng, cell_meters)
    return pa.table({"column": column, "row": row, "count": np.bincount(cell)})


def covering_cells(cells: pa.Table, cell_meters: float) -> Grid:
    """A grid that holds `counted_cells`. Each region grows around the busiest cell that is left."""
    column, row, count = (values.to_numpy() for values in cells.columns)
    _, first, cell = np.unique(row << 32 | column & 0xFFFFFFFF, True, True)
    column, row = column[first], row[first]
    order = np.lexsort((column, row, -np.bincount(cell, count)))
    column, row, regions = column[order], row[order], []
    while len(row):
        centre = tessellation.cell_centres(column[:1], row[:1], cell_meters)[1][0]
        meridian = (centre // MERIDIAN_STEP + 0.5) * MERIDIAN_STEP
        east = tessellation.columns_east_of(meridian, column, row, cell_meters)
        near = np.maximum(abs(east - east[0]), abs(row - row[0])) < MAX_REGION_CELLS // 2
        west, south = (int(cells[near].min()) - MARGIN_CELLS for cells in (east, row))
        width, height = (int(np.ptp(cells[near])) + 1 + 2 * MARGIN_CELLS for cells in (east, row))
        regions.append(
            Region(meridian=meridian, west=west, south=south, width=width, height=height)
        )
        column, row = column[~near], row[~near]
    return _packed(regions, cell_meters)


def _packed(regions: list[Region], cell_meters: float) -> Grid:
    """Put the regions on shelves, from west to east and then from south to north."""
    placed, x, y, top = [], 1, 1, 1
    for region in regions:
        if x + region.width > MAX_GRID_CELLS:
            x, y = 1, top
        placed.append(region.model_copy(update={"x": x, "y": y}))
        x, top = x + region.width, max(top, y + region.height)
    if top > MAX_GRID_CELLS:
        raise InputError(
            f"the points cover more than the limit of {MAX_GRID_CELLS:,} squared cells "
            f"of {cell_meters:g} m. Use larger --cell-meters, or --area SOUTH,WEST,NORTH,EAST."
        )
    width = max(region.x + region.width - 1 for region in placed)
    return Grid(width=width, height=top - 1, cell_meters=cell_meters, regions=tuple(placed))


def grid_cells(grid: Grid, lat: Float64s, lng: Float64s) -> tuple[Int64s, Int64s]:
    """The x and y of each point's cell. Both are 0 for a point off the grid."""
    if grid.crs:
        return projection.utm_cells(grid, lat, lng)
    column, row, cell = tessellation.distinct_cells(lat, lng, grid.cell_meters)
    x, y = np.zeros((2, len(row)), np.int64)
    for region in reversed(grid.regions):
        east = tessellation.columns_east_of(region.meridian, column, row, grid.cell_meters)
        east, north = east - region.west, row - region.south
        inside = (east >= 0) & (east < region.width) & (north >= 0) & (north < region.height)
        x[inside], y[inside] = region.x + east[inside], region.y + north[inside]
    return x[cell], y[cell]


def cell_centers(grid: Grid, x: ArrayLike, y: ArrayLike) -> tuple[Float64s, Float64s]:
    """The latitude and longitude of the middle of each cell. Cells may be fractions."""
    x, y = np.broadcast_arrays(np.asarray(x, np.float64), np.asarray(y, np.float64))
    if grid.crs:
        return projection.utm_centers(grid, x, y)
    whole_x, whole_y = (np.rint(cells).astype(np.int64) for cells in (x, y))
    meridian, east, row = _origins(grid, whole_x, whole_y)
    east, row = east + whole_x, row + whole_y
    column = tessellation.columns_at(meridian, east, row, grid.cell_meters)
    return tessellation.cell_centres(column, row, grid.cell_meters, x - whole_x, y - whole_y)


def _origins(grid: Grid, x: Int64s, y: Int64s) -> tuple[Float64s, Int64s, Int64s]:
    """The meridian of each cell's region, and what to add to x and y for its column and row.

    A cell in no region belongs to the nearest.
    """
    nearest, least = np.zeros(x.shape, np.int64), np.full(x.shape, np.inf)
    for number, region in enumerate(grid.regions if len(grid.regions) > 1 else ()):
        apart = abs(x - x.clip(region.x, region.x + region.width - 1))
        apart += abs(y - y.clip(region.y, region.y + region.height - 1))
        nearest[apart < least], least = number, np.minimum(apart, least)
    shifts = np.array([(each.west - each.x, each.south - each.y) for each in grid.regions])
    meridians = np.array([each.meridian for each in grid.regions])
    return meridians[nearest], shifts[nearest, 0], shifts[nearest, 1]
