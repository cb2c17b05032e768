"""Distances on the Earth."""

import numpy as np

from nextstop.arrays import Float64s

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
