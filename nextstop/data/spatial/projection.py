"""Between degrees and the cells of a grid."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from nextstop.arrays import Bools, Float64s
from nextstop.data.grid import Grid
from nextstop.data.limits import MAX_CELLS
from nextstop.errors import InputError

DEGREES = "EPSG:4326"

Cells = NDArray[np.floating[Any]]


@cache
def transformer(source: str, target: str) -> Any:
    """A pyproj transformer that takes and gives east before north."""
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise InputError(
            f"{source[:60]} is not a known reference system. "
            "--coordinates takes degrees, cells, or a code such as EPSG:2056."
        ) from error


def cell_centers(grid: Grid, x: ArrayLike, y: ArrayLike) -> tuple[Float64s, Float64s]:
    """The latitude and longitude of the middle of each cell. Cells may be fractions."""
    east, north = (
        origin + (np.asarray(cells, np.float64) - 0.5) * grid.cell_meters
        for origin, cells in zip(grid.origin_meters, (x, y), strict=True)
    )
    lng, lat = transformer(grid.crs, DEGREES).transform(east, north)
    return np.asarray(lat), np.asarray(lng)


def cells_of(grid: Grid, lat: Float64s, lng: Float64s) -> tuple[Float64s, Float64s]:
    """The cell of each point, in whole floats. It may be off the grid, infinite or NaN."""
    x, y = map(np.asarray, transformer(DEGREES, grid.crs).transform(lng, lat))
    for meters, origin in zip((x, y), grid.origin_meters, strict=True):
        meters -= origin
        meters /= grid.cell_meters
        np.floor(meters, out=meters)
        meters += 1
    return x, y


def on_grid(grid: Grid, x: Cells, y: Cells) -> Bools:
    """Whether each cell is one of the grid's."""
    return (x >= 1) & (x <= grid.width) & (y >= 1) & (y <= grid.height)


def middle(values: NDArray[np.floating[Any]]) -> float:
    """A median that is one of the values. NaN is passed over."""
    known = values[np.isfinite(values)]
    return (
        float(np.quantile(known, 0.5, method="lower", overwrite_input=True))
        if len(known)
        else np.nan
    )


def lattice_at(lat: Float64s, lng: Float64s, cell_meters: float) -> Grid:
    """A grid at the origin of the UTM zone of the median point.

    Cells lie on multiples of their size, so outliers do not move them, and two files of one
    city share them.
    """
    zone = int((middle(lng) + 180) // 6) % 60 + 1
    return Grid(
        cell_meters=cell_meters, crs=f"EPSG:{(32600 if middle(lat) >= 0 else 32700) + zone}"
    )


def fitted(lattice: Grid, x: Cells, y: Cells, most: int = MAX_CELLS) -> Grid:
    """The smallest grid of the same cells that holds those given, or all but the far ones.

    `x` and `y` are renumbered in place, to count from the new grid's corner.
    """
    near = np.isfinite(x) & np.isfinite(y)
    for cells in (x, y):
        if cells.max(where=near, initial=-np.inf) - cells.min(where=near, initial=np.inf) >= most:
            near &= np.abs(cells - middle(cells)) < most // 2
    if not near.any():
        return lattice
    origin, size = [], []
    for cells, corner in zip((x, y), lattice.origin_meters, strict=True):
        before = float(cells.min(where=near, initial=np.inf)) - 1
        cells -= before
        origin.append(corner + before * lattice.cell_meters)
        size.append(int(cells.max(where=near, initial=1)))
    return lattice.model_copy(
        update={"width": size[0], "height": size[1], "origin_meters": tuple(origin)}
    )


def cropped(grid: Grid, low: Sequence[int], high: Sequence[int]) -> Grid:
    """The grid of the cells from `low` to `high`, each an x and a y, which may lie off `grid`."""
    origin = (o + (c - 1) * grid.cell_meters for o, c in zip(grid.origin_meters, low, strict=True))
    size = {"width": high[0] - low[0] + 1, "height": high[1] - low[1] + 1}
    return grid.model_copy(update={"origin_meters": tuple(origin), **size})


def grid_around(lat: Float64s, lng: Float64s, cell_meters: float) -> Grid:
    """The smallest grid that holds these points, or all but those far from their median."""
    lattice = lattice_at(lat, lng, cell_meters)
    return fitted(lattice, *cells_of(lattice, lat, lng))
