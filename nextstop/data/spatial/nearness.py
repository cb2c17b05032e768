"""Distances between single points, for kernels."""

import numpy as np

from nextstop.compiled import kernel
from nextstop.data.spatial.distances import KM_PER_DEGREE, RADIUS_KM


@kernel(inline="always")
def km_apart(lat: float, lng: float, to_lat: float, to_lng: float) -> float:
    """The straight line between two points, as between their positions in `to_space`."""
    north, east = np.sin(np.radians(to_lat - lat) / 2), np.sin(np.radians(to_lng - lng) / 2)
    narrowing = np.cos(np.radians(lat)) * np.cos(np.radians(to_lat))
    return float(2 * RADIUS_KM * np.sqrt(north**2 + narrowing * east**2))


@kernel(inline="always")
def is_within(lat: float, lng: float, to_lat: float, to_lng: float, km: float) -> bool:
    """Whether `km_apart` is at most `km`. Most pairs are settled without trigonometry."""
    north, east = (to_lat - lat) * KM_PER_DEGREE, (to_lng - lng) * KM_PER_DEGREE
    if north**2 + east**2 <= km**2:
        return True
    return abs(north) <= km * np.pi / 2 and km_apart(lat, lng, to_lat, to_lng) <= km
