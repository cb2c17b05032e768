"""How closely earlier trips follow a prefix: dynamic time warping, open at both ends."""

from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.route.paths import Polylines

PREFIX_CORNERS = 8
TRIP_CORNERS = 32
RECENT_CORNERS = 3


class PathMatches(NamedTuple):
    """For pairs of a prefix and a trip. Shapes (n_pairs,)."""

    stop_km: Float32s
    """From the prefix's last point to the nearest point of the trip's path."""
    km: Float32s
    """How far the trip had come there."""
    minutes: Float32s
    recent_km: Float32s
    """The mean distance from the prefix's last corners to the path, when matched in order."""
    path_km: Float32s
    """The same for all of its corners."""
    reverse_recent_km: Float32s
    """The same two, with the trip run backwards."""
    reverse_path_km: Float32s


def match(prefixes: Polylines, history: Polylines, offsets: Int64s, trips: Int64s) -> PathMatches:
    """Match prefix `p` with each of `trips[offsets[p]:offsets[p + 1]]`."""
    out = np.empty((len(PathMatches._fields), len(trips)), np.float32)
    _match_all(prefixes, history, offsets, trips, out)
    return PathMatches(*out)


@kernel(fastmath={"nnan", "nsz"})
def _match_all(
    prefixes: Polylines, history: Polylines, offsets: Int64s, trips: Int64s, out: Float32s
) -> None:
    legs, cost = np.zeros((6, TRIP_CORNERS), np.float32), np.empty((2, TRIP_CORNERS), np.float32)
    km, along = np.empty(TRIP_CORNERS, np.float32), np.empty(TRIP_CORNERS, np.float32)
    for prefix in range(len(offsets) - 1):
        last = prefixes.offsets[prefix + 1] - 1
        n_corners = last + 1 - prefixes.offsets[prefix]
        for pair in range(offsets[prefix], offsets[prefix + 1]):
            first, final = history.offsets[trips[pair]], history.offsets[trips[pair] + 1] - 1
            n_legs = _load_legs(history.position, first, final, legs)
            cost[:] = 0
            for back in range(n_corners):
                _to_legs(prefixes.position, last - back, legs, km, along)
                if back == 0:
                    leg = km[:n_legs].argmin()
                    start, end, part = first + leg, min(first + leg + 1, final), along[leg]
                    out[0, pair] = km[leg]
                    out[1, pair] = history.km[start] * (1 - part) + history.km[end] * part
                    out[2, pair] = history.minutes[start] * (1 - part) + history.minutes[end] * part
                forward, backward = _warp(km, n_legs, cost)
                out[4, pair], out[6, pair] = forward / (back + 1), backward / (back + 1)
                if back < RECENT_CORNERS:
                    out[3, pair], out[5, pair] = out[4, pair], out[6, pair]


@kernel(inline="always")
def _load_legs(position: Float32s, first: int, final: int, legs: Float32s) -> int:
    """Each straight leg's start and extent on three axes. Returns how many there are."""
    n_legs = max(final - first, 1)
    for axis in range(3):
        for leg in range(n_legs):
            legs[axis, leg] = position[axis, first + leg]
            legs[3 + axis, leg] = position[axis, min(first + leg + 1, final)] - legs[axis, leg]
    return n_legs


@kernel(inline="always")
def _to_legs(position: Float32s, at: int, legs: Float32s, km: Float32s, along: Float32s) -> None:
    """A point's distance to each leg, and how far along the leg the nearest point is."""
    px, py, pz = position[0, at], position[1, at], position[2, at]
    # Also the slots past the last leg: a loop of fixed length compiles to a few vector steps.
    for leg in range(TRIP_CORNERS):
        x, y, z = px - legs[0, leg], py - legs[1, leg], pz - legs[2, leg]
        dx, dy, dz = legs[3, leg], legs[4, leg], legs[5, leg]
        part = (x * dx + y * dy + z * dz) / (dx * dx + dy * dy + dz * dz + np.float32(1e-9))
        part = min(max(part, np.float32(0)), np.float32(1))
        x, y, z = x - part * dx, y - part * dy, z - part * dz
        km[leg], along[leg] = np.sqrt(x * x + y * y + z * z), part


@kernel(inline="always")
def _warp(km: Float32s, n_legs: int, cost: Float32s) -> tuple[float, float]:
    """Match one more corner, an earlier one. Returns the least total, forwards and backwards.

    `cost[0, leg]` is the least total with the earliest corner at this leg or a later one, and
    `cost[1, leg]` at this leg or an earlier one.
    """
    forward = backward = np.float32(1e30)
    for step in range(n_legs):
        leg, mirror = np.uint32(step), np.uint32(n_legs - 1 - step)
        cost[0, mirror] = forward = min(forward, km[mirror] + cost[0, mirror])
        cost[1, leg] = backward = min(backward, km[leg] + cost[1, leg])
    return float(forward), float(backward)
