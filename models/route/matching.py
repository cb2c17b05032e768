"""How closely earlier trips follow a prefix: dynamic time warping, open at both ends."""

from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.route.paths import Paths

PREFIX_CORNERS = 8
TRIP_CORNERS = 32
RECENT_CORNERS = 3


class Matches(NamedTuple):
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


def match(prefixes: Paths, history: Paths, offsets: Int64s, trips: Int64s) -> Matches:
    """Match prefix `p` with each of `trips[offsets[p]:offsets[p + 1]]`."""
    out = np.empty((len(Matches._fields), len(trips)), np.float32)
    _match_all(prefixes, history, offsets, trips, out)
    return Matches(*out)


@kernel
def _match_all(
    prefixes: Paths, history: Paths, offsets: Int64s, trips: Int64s, out: Float32s
) -> None:
    corners = np.empty((3, PREFIX_CORNERS), np.float32)
    distance = np.empty((TRIP_CORNERS, PREFIX_CORNERS), np.float32)
    along = np.empty((TRIP_CORNERS, PREFIX_CORNERS), np.float32)
    cost = np.empty(TRIP_CORNERS, np.float32)
    for prefix in range(len(offsets) - 1):
        last = prefixes.offsets[prefix + 1] - 1
        n_corners = last + 1 - prefixes.offsets[prefix]
        for lane in range(PREFIX_CORNERS):  # The latest corner first.
            for axis in range(3):
                corners[axis, lane] = prefixes.position[axis, last - min(lane, n_corners - 1)]
        for pair in range(offsets[prefix], offsets[prefix + 1]):
            first, final = history.offsets[trips[pair]], history.offsets[trips[pair] + 1] - 1
            n_legs, nearest = max(final - first, 1), 0
            for leg in range(n_legs):
                start, end = first + leg, min(first + leg + 1, final)
                _to_leg(corners, history.position, start, end, distance, along, leg)
                if distance[leg, 0] < distance[nearest, 0]:
                    nearest = leg
            start, end, part = first + nearest, min(first + nearest + 1, final), along[nearest, 0]
            out[0, pair] = distance[nearest, 0]
            out[1, pair] = history.km[start] * (1 - part) + history.km[end] * part
            out[2, pair] = history.minutes[start] * (1 - part) + history.minutes[end] * part
            out[3, pair], out[4, pair] = _warp(distance, n_corners, n_legs - 1, -1, -1, cost)
            out[5, pair], out[6, pair] = _warp(distance, n_corners, 0, n_legs, 1, cost)


@kernel(inline="always")
def _to_leg(
    corners: Float32s,
    position: Float32s,
    start: int,
    end: int,
    distance: Float32s,
    along: Float32s,
    leg: int,
) -> None:
    """Each corner's distance to one straight leg, and how far along it the nearest point is."""
    x, y, z = position[0, start], position[1, start], position[2, start]
    dx, dy, dz = position[0, end] - x, position[1, end] - y, position[2, end] - z
    scale = np.float32(1) / (dx * dx + dy * dy + dz * dz + np.float32(1e-9))
    for lane in range(corners.shape[1]):
        cx, cy, cz = corners[0, lane] - x, corners[1, lane] - y, corners[2, lane] - z
        part = min(max((cx * dx + cy * dy + cz * dz) * scale, np.float32(0)), np.float32(1))
        cx, cy, cz = cx - part * dx, cy - part * dy, cz - part * dz
        distance[leg, lane], along[leg, lane] = np.sqrt(cx * cx + cy * cy + cz * cz), part


@kernel(inline="always")
def _warp(
    distance: Float32s, n_corners: int, first: int, stop: int, step: int, cost: Float32s
) -> tuple[float, float]:
    """The least mean distance of the recent corners, and of all, to legs taken in this order."""
    recent = best = np.float32(0)
    for lane in range(n_corners):
        best = np.float32(np.inf)
        for leg in range(first, stop, step):
            best = min(best, distance[leg, lane] + (cost[leg] if lane else np.float32(0)))
            cost[leg] = best
        if lane < RECENT_CORNERS:
            recent = best
    return float(recent) / min(n_corners, RECENT_CORNERS), float(best) / n_corners
