"""Distances on the Earth, and a grid of cells that covers all of it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextstop.arrays import Float64s, Int64s

RADIUS_KM = 6371.0088
KM_PER_DEGREE = RADIUS_KM * np.pi / 180


def haversine_km(lat: Float64s, lng: Float64s, to_lat: Float64s, to_lng: Float64s) -> Float64s:
    """Great-circle distances between points in degrees. The arguments broadcast."""
    north, east = np.sin(np.radians(to_lat - lat) / 2), np.sin(np.radians(to_lng - lng) / 2)
    half_chord = np.sqrt(north**2 + np.cos(np.radians(lat)) * np.cos(np.radians(to_lat)) * east**2)
    distance: Float64s = 2 * RADIUS_KM * np.arcsin(np.minimum(half_chord, 1))
    return distance


def to_space(lat: Float64s, lng: Float64s) -> Float64s:
    """Positions in km from the Earth's centre. Shape (..., 3).

    A straight line between two of them is within 0.001% of the great circle up to 100 km, so
    distances, means and headings need no projection, and work across the date line.
    """
    phi, lam = np.radians(lat), np.radians(lng)
    ring = RADIUS_KM * np.cos(phi)
    return np.stack([ring * np.cos(lam), ring * np.sin(lam), RADIUS_KM * np.sin(phi)], axis=-1)


def from_space(position: Float64s) -> tuple[Float64s, Float64s]:
    """The latitude and longitude above or below each position of `to_space`."""
    x, y, z = np.moveaxis(position, -1, 0)
    return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def cells_of(lat: Float64s, lng: Float64s, cell_meters: float) -> tuple[Int64s, Int64s]:
    """The column and row of each point's cell.

    Rows count from the equator, and each row is cut into squares from the prime meridian. So a
    point's cell depends on the cell size alone, and never on the rest of a file.
    """
    height = cell_meters / 1000 / KM_PER_DEGREE
    row = np.floor(lat / height).astype(np.int64)
    return np.floor(lng / _cell_width(row, height)).astype(np.int64), row


def cell_centres(column: Int64s, row: Int64s, cell_meters: float) -> tuple[Float64s, Float64s]:
    """The latitude and longitude of the middle of each cell."""
    height = cell_meters / 1000 / KM_PER_DEGREE
    lat, lng = (row + 0.5) * height, (column + 0.5) * _cell_width(row, height)
    return np.clip(lat, -90, 90), np.clip(lng, -180, 180)


def cell_names(column: Int64s, row: Int64s) -> pa.Array:
    """Each cell's id as a place: `column_row`."""
    parts = (pa.array(numbers).cast(pa.string()) for numbers in (column, row))
    return pc.binary_join_element_wise(*parts, "_")


def _cell_width(row: Int64s, height: float) -> Float64s:
    """The degrees of longitude that a cell of each row spans."""
    return height / np.maximum(np.cos(np.radians((row + 0.5) * height)), height / 360)
