"""Which GPS points are dropped, and the count of each kind for the user."""

import logging

import numpy as np

from nextstop.arrays import Bools
from nextstop.data.io.points import Points
from nextstop.data.io.tables.columns import counted
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

STRAY_GAP_DAYS = 366
STRAY_SHARE = 0.01
STRAY_POINTS = 3
"""Points over a year from the rest are strays if they are this few, or under that share."""
LAST_DAY = 200 * 365
"""Times are counted by day from 1970 to this day. Those outside go to the nearer end."""


class RowFilter:
    """Which of a table's points are kept, and why the others are not."""

    def __init__(self, points: Points) -> None:
        self.points = points
        self.keep = np.ones(len(points.lat), np.bool_)
        self.dropped: list[str] = []
        self.drop(np.isnan(points.time.local), "without a time")
        unplaced = np.isnan(points.lat)
        timed = self.users() if unplaced.any() else None
        self.drop(unplaced, "with no, impossible or 0,0 coordinates")
        nobody = np.zeros(len(points.users.values), np.bool_)
        self.never_placed = nobody if timed is None else timed & ~self.users()
        self.drop(~points.usable, "outside --area")

    def drop(self, bad: Bools, reason: str) -> None:
        rows = bad & self.keep
        if count := np.count_nonzero(rows):
            first = self.points.where(int(rows.argmax()))
            self.dropped.append(f"{counted(count, 'point')} {reason} (first at {first})")
            self.keep &= ~bad
            if not self.keep.any():
                dropped = "; ".join(self.dropped)
                raise InputError(f"{self.points.label}: no point is left. Dropped {dropped}.")

    def drop_stray_times(self) -> None:
        """Drop the small clusters of days that lie before or after all the others."""
        day = np.fmin(np.fmax(self.points.time.local / DAY_SECONDS, 0), LAST_DAY).astype(np.int32)
        counts = np.bincount(day[self.kept_rows()])
        days = np.flatnonzero(counts)
        clusters = np.split(days, np.flatnonzero(np.diff(days) > STRAY_GAP_DAYS) + 1)
        sizes = np.array([counts[cluster].sum() for cluster in clusters])
        unset_clock = np.array([cluster[-1] < 365 for cluster in clusters])
        real = (sizes > max(STRAY_POINTS, STRAY_SHARE * sizes.sum())) & ~unset_clock
        kept = np.flatnonzero(real) if real.any() else [np.argmax(sizes * ~unset_clock)]
        stray = (day < clusters[kept[0]][0]) | (day > clusters[kept[-1]][-1])
        self.drop(stray, "with a stray time, over a year from the rest")

    def log_dropped(self) -> None:
        for reason in self.dropped:
            log.warning("%s: dropped %s.", self.points.label, reason)

    def kept_rows(self) -> Bools | slice:
        """An index of the points left, which copies nothing if that is all of them."""
        return self.keep if self.dropped else slice(None)

    def users(self) -> Bools:
        """Whether each user has a point left."""
        found = np.zeros(len(self.points.users.values), np.bool_)
        found[self.points.users.codes[self.kept_rows()]] = True
        return found
