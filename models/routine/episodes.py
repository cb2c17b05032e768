"""One user's records, divided into those that are seen and those that are asked about."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from nextstop.arrays import Bools, Float64s, Int64s
from nextstop.data.grid import Grid
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Slots

MAX_SEEN_RECORDS = 3000
MAX_ASKED_RECORDS = 1024
"""With the limit above, this bounds an episode's time and memory however long a history is."""
MAX_GAP_HOURS = 12.0


@dataclass(frozen=True, eq=False)
class UserTimeline:
    """A user's records in time order, placed or not. Every array has shape (n_records,)."""

    grid: Grid
    user: int
    day: Int64s
    slot: Int64s
    day_off: Bools
    x: Int64s
    y: Int64s
    """`x` and `y` are 0 where the place is not known."""

    @classmethod
    def of(cls, task: Task, user: int, unplaced: Slots | None) -> UserTimeline:
        """The user's history, merged with the rows of `unplaced`, which holds that user alone."""
        history, rows = task.history, task.history.rows(user)
        columns = np.array([c[rows] for c in (history.day, history.slot, history.x, history.y)])
        if unplaced is not None:
            nowhere = np.zeros_like(unplaced.day)
            columns = np.hstack([columns, [unplaced.day, unplaced.slot, nowhere, nowhere]])
        day, slot, x, y = columns[:, np.lexsort(columns[1::-1])].astype(np.int64, order="C")
        return cls(history.grid, user, day, slot, task.days_off[day], x, y)

    def is_day_off(self, days: Int64s) -> Bools:
        """Whether each of these days, on which the user has records, is a day off."""
        return self.day_off[np.searchsorted(self.day, days)]

    @cached_property
    def placed(self) -> Int64s:
        """The rows whose place is known."""
        return np.flatnonzero(self.x)

    @cached_property
    def hours(self) -> Float64s:
        """Hours since day 0 began."""
        return self.day * 24.0 + self.slot * self.grid.slot_hours

    @cached_property
    def gaps(self) -> Float64s:
        """Hours between records: row `i` has `gaps[i]` before it and `gaps[i + 1]` after it."""
        return np.diff(self.hours, prepend=-np.inf, append=np.inf).clip(max=MAX_GAP_HOURS)

    @cached_property
    def day_bounds(self) -> tuple[Int64s, Int64s]:
        """The first and the last row of each row's day."""
        return np.searchsorted(self.day, self.day), np.searchsorted(self.day, self.day, "right") - 1


@dataclass(frozen=True, eq=False)
class Episode:
    """The rows of a timeline that are seen and asked. Both are ascending and not empty."""

    timeline: UserTimeline
    seen: Int64s
    asked: Int64s

    @classmethod
    def of(cls, timeline: UserTimeline, seen: Int64s, asked: Int64s) -> Episode:
        """The episode that keeps, of a long history, the records nearest to those asked."""
        if len(seen) > MAX_SEEN_RECORDS:
            apart = np.abs(timeline.hours[seen] - np.median(timeline.hours[asked]))
            seen = np.sort(seen[np.argsort(apart, kind="stable")[:MAX_SEEN_RECORDS]])
        return cls(timeline, seen, asked)

    @cached_property
    def seen_days(self) -> Int64s:
        return np.flatnonzero(np.bincount(self.timeline.day[self.seen]))

    @cached_property
    def asked_days(self) -> Int64s:
        return self.timeline.day[self.asked[self.day_offsets[:-1]]]

    @cached_property
    def asked_day(self) -> Int64s:
        """Which of `asked_days` each asked row is on."""
        return np.searchsorted(self.asked_days, self.timeline.day[self.asked])

    @cached_property
    def seen_day(self) -> Int64s:
        """Which of `seen_days` each seen row is on."""
        return np.searchsorted(self.seen_days, self.timeline.day[self.seen])

    @cached_property
    def ages(self) -> Float64s:
        """The seen days between each asked day and each seen one. (n_asked_days, n_seen_days).

        Days without records do not count, so a stale history is as good a guide as it can be.
        """
        position = np.searchsorted(self.seen_days, self.asked_days)[:, None] - 0.5
        return np.abs(position - np.arange(len(self.seen_days))) - 0.5

    @property
    def weekday_weight(self) -> float:
        """From 0 with one week of seen days to 1 with three.

        A week's history has each weekday once, which is too little to learn its effect from.
        """
        return min(max((len(self.seen_days) - 7) / 14, 0), 1)

    @cached_property
    def day_offsets(self) -> Int64s:
        """Where each day starts among the asked rows, and where the last ends."""
        return np.flatnonzero(np.diff(self.timeline.day[self.asked], prepend=-1, append=-1))


def asked_episodes(timeline: UserTimeline) -> Iterator[Episode]:
    """Episodes of whole days that together ask for every unplaced row, in time order."""
    asked = np.flatnonzero(timeline.x == 0)
    days = timeline.day[asked]
    part = np.searchsorted(days, days) // MAX_ASKED_RECORDS
    for rows in np.split(asked, np.flatnonzero(np.diff(part)) + 1):
        if len(rows):
            yield Episode.of(timeline, timeline.placed, rows)
