"""Blanks: points of a trip whose time is known and whose place is to be recovered."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Bools, group_of_rows, offsets_of
from nextstop.data.trips.trips import Trips

GAP_STEPS = 3
"""A gap is a step at least this many times as long as the trip's median one."""
BLANKS_IN_TRAINING = 2


class MaskedTrips(NamedTuple):
    """Trips with blanks among their points. The first and the last point are never blank."""

    trips: Trips
    blank: Bools
    """Shape (n_points,). Of a blank, only the arrival may be read."""

    @classmethod
    def unmasked(cls, trips: Trips) -> MaskedTrips:
        return cls(trips, np.zeros(len(trips.points), np.bool_))

    def observed(self) -> Trips:
        return self.trips.where(~self.blank)


def open_gaps(trips: Trips, limit: int) -> MaskedTrips:
    """Fill each gap with evenly spaced blanks, one per missing median step, up to `limit`."""
    points, trip = trips.points, group_of_rows(trips.offsets)
    step = np.append(points.arrival[1:] - points.departure[:-1], 0)
    step[trips.last] = 0
    # Steps of no length sort first, and have no part in the median.
    n_steps = np.add.reduceat(step > 0, trips.first, dtype=np.int64)
    median = step[np.lexsort((step, trip))][trips.last - n_steps // 2]
    steps = step / np.maximum(median, 1)[trip]
    missing = np.where(steps >= GAP_STEPS, np.minimum(np.round(steps) - 1, limit), 0)

    groups = offsets_of(missing.astype(np.int64) + 1)
    row = group_of_rows(groups)
    number = np.arange(len(row)) - groups[row]
    opened, blank = points[row], number > 0
    time = opened.departure + step[row] * number // np.diff(groups)[row]
    opened = replace(opened, arrival=np.where(blank, time, opened.arrival))
    return MaskedTrips(replace(trips, offsets=groups[trips.offsets], points=opened), blank)


def make_gaps(trips: Trips, mean_share: float, random: np.random.Generator) -> MaskedTrips:
    """Remove a random run of inner points from each trip, keeping a few of them as blanks."""
    inner = np.maximum(trips.lengths - 2, 0)
    share, rounding, start = random.random((3, trips.n_trips))
    length = np.minimum(np.floor(2 * mean_share * share * inner + rounding), inner)
    first = 1 + np.floor(start * (inner - length + 1))
    trip = group_of_rows(trips.offsets)
    into_run = trips.position_of_points() - first[trip]
    hidden = (into_run >= 0) & (into_run < length[trip])
    keep = ~hidden | (random.random(len(trip)) * length[trip] < BLANKS_IN_TRAINING)
    return MaskedTrips(trips.where(keep), hidden[keep])
