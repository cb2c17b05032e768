"""The one tessellation: square cells that cover the Earth, the same for every file and command."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from nextstop.arrays import Float64s, Int32s, Int64s
from nextstop.data.spatial.distances import KM_PER_DEGREE


def cells_of(lat: Float64s, lng: Float64s, cell_meters: float) -> tuple[Int64s, Int64s]:
    """The column and row of each point's cell.

    Rows count from the equator, and each row is cut into squares from the prime meridian. So a
    point's cell depends on the cell size alone, and never on the rest of a file.
    """
    height = cell_meters / 1000 / KM_PER_DEGREE
    row = np.floor(lat / height).astype(np.int64)
    return np.floor(lng / _cell_width(row, height)).astype(np.int64), row


def shares_of_cells(lat: Float64s, lng: Float64s, cell_meters: float) -> tuple[Float64s, Float64s]:
    """How far east and north each point lies in its cell, from 0 up to 1."""
    height = cell_meters / 1000 / KM_PER_DEGREE
    return lng / _cell_width(np.floor(lat / height).astype(np.int64), height) % 1, lat / height % 1


def distinct_cells(
    lat: Float64s, lng: Float64s, cell_meters: float
) -> tuple[Int64s, Int64s, Int32s]:
    """The columns and rows of the cells that hold these points, and which one holds each."""
    column, row = cells_of(lat, lng, cell_meters)
    coded = pa.array(row << 32 | column & 0xFFFFFFFF).dictionary_encode()
    keys = coded.dictionary.to_numpy()
    return keys.astype(np.int32).astype(np.int64), keys >> 32, coded.indices.to_numpy()


def cell_centres(
    column: Int64s, row: Int64s, cell_meters: float, east: Any = 0.0, north: Any = 0.0
) -> tuple[Float64s, Float64s]:
    """The latitude and longitude of the middle of each cell, or of so many cells from there."""
    height = cell_meters / 1000 / KM_PER_DEGREE
    lat, lng = (row + 0.5 + north) * height, (column + 0.5 + east) * _cell_width(row, height)
    return np.clip(lat, -90, 90), np.clip(lng, -180, 180)


def cell_names(column: Int64s, row: Int64s) -> pa.Array:
    """Each cell's id as a place: `column_row`."""
    parts = (pa.array(numbers).cast(pa.string()) for numbers in (column, row))
    return pc.binary_join_element_wise(*parts, "_")


def columns_east_of(meridian: ArrayLike, column: Int64s, row: Int64s, cell_meters: float) -> Int64s:
    """Number cells from a meridian, the shorter way round.

    Rows have different numbers of cells, so only such numbers line up from one row to the next.
    """
    first, half = _meridian_columns(meridian, row, cell_meters)
    east: Int64s = (column - first + half) % (2 * half) - half
    return east


def columns_at(meridian: ArrayLike, east: Int64s, row: Int64s, cell_meters: float) -> Int64s:
    """The inverse of `columns_east_of`."""
    first, half = _meridian_columns(meridian, row, cell_meters)
    column: Int64s = (east + first + half) % (2 * half) - half
    return column


def _meridian_columns(
    meridian: ArrayLike, row: Int64s, cell_meters: float
) -> tuple[Int64s, Int64s]:
    """In each row, the column whose west edge is nearest a meridian, and half of all columns."""
    width = _cell_width(row, cell_meters / 1000 / KM_PER_DEGREE)
    return np.rint(np.divide(meridian, width)).astype(np.int64), (180 // width + 1).astype(np.int64)


def _cell_width(row: Int64s, height: float) -> Float64s:
    """The degrees of longitude that a cell of each row spans."""
    return height / np.maximum(np.cos(np.radians((row + 0.5) * height)), height / 360)
