"""Trips as short polylines in space."""

from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int64s, offsets_where, read_only
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.trips import Trips


class Polylines(NamedTuple):
    """Trip `t` has the corners `offsets[t]:offsets[t + 1]`, its first and last point among them."""

    offsets: Int64s
    position: Float32s
    """Km from the Earth's centre, to half a metre. Shape (3, n_corners)."""
    km: Float32s
    """How far the trip has come at each corner."""
    minutes: Float32s

    @classmethod
    def of(cls, trips: Trips, max_corners: int) -> Polylines:
        points, lengths = trips.points, trips.lengths
        position = to_space(points.lat, points.lng).astype(np.float32)
        steps = np.linalg.norm(np.diff(position, axis=0, prepend=position[:1]), axis=1)
        # Whole metres add up exactly, so a trip's path does not depend on the trips before it.
        meters = np.cumsum((steps * 1000).astype(np.int64) + 1)
        meters -= np.repeat(meters[trips.first], lengths)
        total = np.repeat(np.maximum(meters[trips.last], 1), lengths)
        stretch = meters * (max_corners - 1) // total
        keep = np.diff(stretch, prepend=-1) != 0
        keep[trips.first] = True
        seconds = points.arrival - np.repeat(trips.began, lengths)
        measures = position[keep].T, meters[keep] / 1000, seconds[keep] / 60
        offsets = read_only(offsets_where(trips.offsets, keep), np.int64)
        return cls(offsets, *(read_only(measure, np.float32) for measure in measures))

    def origins(self) -> Float32s:
        """Shape (3, n_trips)."""
        return self.position[:, self.offsets[:-1]]

    def ends(self) -> Float32s:
        return self.position[:, self.offsets[1:] - 1]
