"""Projected coordinates: those of users' files, and the UTM grids of format version 1."""

from functools import cache
from typing import Any

import numpy as np

from nextstop.arrays import Float64s, Int64s
from nextstop.data.grid import Grid
from nextstop.data.limits import MAX_REGION_CELLS
from nextstop.errors import InputError

DEGREES = "EPSG:4326"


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


def middle(values: Float64s) -> float:
    """A median that is one of the values. NaN is passed over."""
    known = values[np.isfinite(values)]
    return float(np.quantile(known, 0.5, method="lower")) if len(known) else np.nan


def utm_centers(grid: Grid, x: Float64s, y: Float64s) -> tuple[Float64s, Float64s]:
    east, north = (
        o + (c - 0.5) * grid.cell_meters for o, c in zip(grid.origin_meters, (x, y), strict=True)
    )
    lng, lat = transformer(grid.crs, DEGREES).transform(east, north)
    return np.asarray(lat), np.asarray(lng)


def utm_cells(grid: Grid, lat: Float64s, lng: Float64s) -> tuple[Int64s, Int64s]:
    """The x and y of each point's cell. Both are 0 for a point off the grid."""
    cells = _unbounded_cells(grid, lat, lng)
    inside = ((cells >= 1) & (cells <= [[grid.width], [grid.height]])).all(axis=0)
    x, y = np.where(inside, cells, 0).astype(np.int64)
    return x, y


def utm_covering(lat: Float64s, lng: Float64s, cell_meters: float, crs: str | None) -> Grid:
    """The smallest grid that holds these points, or all but those far from their median.

    Unless `crs` is given, it is in the UTM zone of the median point.
    """
    zone = (32600 if middle(lat) >= 0 else 32700) + int((middle(lng) + 180) // 6) % 60 + 1
    lattice = Grid(cell_meters=cell_meters, crs=crs or f"EPSG:{zone}")
    cells = _unbounded_cells(lattice, lat, lng)
    near = np.isfinite(cells).all(axis=0)
    for axis in cells:
        if np.ptp(axis[near]) >= MAX_REGION_CELLS:
            near &= np.abs(axis - middle(axis)) < MAX_REGION_CELLS // 2
    origin = tuple(((cells[:, near].min(axis=1) - 1) * cell_meters).tolist())
    width, height = map(int, np.ptp(cells[:, near], axis=1) + 1)
    return lattice.model_copy(update={"width": width, "height": height, "origin_meters": origin})


def _unbounded_cells(grid: Grid, lat: Float64s, lng: Float64s) -> Float64s:
    meters = np.array(transformer(DEGREES, grid.crs).transform(lng, lat))
    cells: Float64s = (
        np.floor((meters - np.array(grid.origin_meters)[:, None]) / grid.cell_meters) + 1
    )
    return cells
