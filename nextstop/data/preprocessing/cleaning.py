"""Which GPS points are dropped, and the count of each kind for the user."""

import logging
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from nextstop.arrays import Bools, Int32s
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


@dataclass
class Dropped:
    """For each reason, how many points were dropped and where the first one is."""

    reasons: dict[str, tuple[int, str]] = field(default_factory=dict)

    def add(self, other: Dropped) -> None:
        for reason, (count, where) in other.reasons.items():
            earlier, first = self.reasons.get(reason, (0, where))
            self.reasons[reason] = earlier + count, first

    @property
    def count(self) -> int:
        return sum(count for count, _ in self.reasons.values())

    def log(self, label: str) -> None:
        for text in self._texts():
            log.warning("%s: dropped %s.", label, text)

    def nothing_left(self, label: str) -> InputError:
        return InputError(f"{label}: no point is left. Dropped {'; '.join(self._texts())}.")

    def _texts(self) -> list[str]:
        return [
            f"{counted(count, 'point')} {reason} (first at {where})"
            for reason, (count, where) in self.reasons.items()
        ]


class RowFilter:
    """Which of a table's points are kept, and why the others are not.

    Of a whole table some point must be left. Of a part, with `is_part`, none need be.
    """

    def __init__(self, points: Points, is_part: bool = False) -> None:
        self.points, self.is_part = points, is_part
        self.keep = np.ones(len(points.lat), np.bool_)
        self.dropped = Dropped()
        self.drop(np.isnan(points.time.local), "without a time")
        unplaced = np.isnan(points.lat)
        timed = self.users() if unplaced.any() else None
        self.drop(unplaced, "with no, impossible or 0,0 coordinates")
        nobody = np.zeros(len(points.users.values), np.bool_)
        self.never_placed = nobody if timed is None else timed & ~self.users()
        self.drop(~points.usable, "outside --area")

    def drop(self, bad: Bools, reason: str) -> None:
        rows = bad & self.keep
        if count := int(np.count_nonzero(rows)):
            self.dropped.reasons[reason] = count, self.points.where(int(rows.argmax()))
            self.keep &= ~bad
            if not (self.is_part or self.keep.any()):
                raise self.dropped.nothing_left(self.points.label)

    def day_counts(self) -> Counter[int]:
        """The points left on each day since 1970."""
        counts = np.bincount(self._days()[self.kept_rows()])
        days = np.flatnonzero(counts)
        return Counter(dict(zip(days.tolist(), counts[days].tolist(), strict=True)))

    def drop_stray_times(self, days: range | None = None) -> None:
        """Drop the points outside `days`, by default the `real_days` of these points alone."""
        days, day = days or real_days(self.day_counts()), self._days()
        stray = (day < days.start) | (day >= days.stop)
        self.drop(stray, "with a stray time, over a year from the rest")

    def log_dropped(self) -> None:
        self.dropped.log(self.points.label)

    def kept_rows(self) -> Bools | slice:
        """An index of the points left, which copies nothing if that is all of them."""
        return self.keep if self.dropped.reasons else slice(None)

    def users(self) -> Bools:
        """Whether each user has a point left."""
        found = np.zeros(len(self.points.users.values), np.bool_)
        found[self.points.users.codes[self.kept_rows()]] = True
        return found

    def _days(self) -> Int32s:
        return np.fmin(np.fmax(self.points.time.local / DAY_SECONDS, 0), LAST_DAY).astype(np.int32)


def real_days(counts: Counter[int]) -> range:
    """The span of the days, less the small clusters that lie before or after all the others."""
    days = np.array(sorted(counts))
    clusters = np.split(days, np.flatnonzero(np.diff(days) > STRAY_GAP_DAYS) + 1)
    sizes = np.array([sum(counts[day] for day in cluster.tolist()) for cluster in clusters])
    unset_clock = np.array([cluster[-1] < 365 for cluster in clusters])
    real = (sizes > max(STRAY_POINTS, STRAY_SHARE * sizes.sum())) & ~unset_clock
    kept = np.flatnonzero(real) if real.any() else [np.argmax(sizes * ~unset_clock)]
    return range(clusters[kept[0]][0], clusters[kept[-1]][-1] + 1)
