"""A city's rows in files sorted by user, and the stages that turn them into records."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from nextstop.data.grid import Grid
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import refuse_wrong_clock
from nextstop.data.io.storage import Location
from nextstop.data.io.tables.columns import counted
from nextstop.data.partitions.blocks import Block, Id, UserRange, user_ranges, write_blocks
from nextstop.data.partitions.loading import Merged, Partition, Shard, points_in, table_of_records
from nextstop.data.partitions.stages import Stages
from nextstop.data.preprocessing.cleaning import Dropped, real_days
from nextstop.data.preprocessing.gridding import Extent, GriddingSummary, fitted_grid, records_on
from nextstop.data.trajectories import Records

log = logging.getLogger("nextstop")


@dataclass(frozen=True, eq=False)
class Layers:
    """A user's rows may lie in any number of blocks. Each append to prepared data is a layer."""

    label: str
    folder: Location
    layers: Sequence[Sequence[Block]]
    grid: Grid
    """The cells and slots. The extent and the first date of points are still to be fitted."""
    has_points: bool
    """Whether the rows are GPS points, and not challenge records."""
    options: ReadOptions
    dropped: Dropped = field(default_factory=Dropped)

    @cached_property
    def ranges(self) -> list[UserRange]:
        return user_ranges(self.folder, self.layers)

    def between(self, low: Id, high: Id | None) -> UserRange:
        return UserRange.of(self.folder, self.layers, low, high)

    def partitions(self, scratch: Location, stages: Stages) -> list[Partition]:
        """The records. Those of points are worked out once, and kept in `scratch`."""
        if not self.has_points:
            self._log_rows()
            return [Merged(users, self.grid, self.label) for users in self.ranges]
        grid, files = self.with_records(partial(_keep, scratch), stages)
        return [Shard(scratch / block.file, grid) for file in files for block in file]

    def with_records[R](
        self, use: Callable[[int, Records], R], stages: Stages
    ) -> tuple[Grid, list[R]]:
        """The grid, and `use(number, records)` for each range of users."""
        numbered = list(enumerate(self.ranges))
        if not self.has_points:
            self._log_rows()
            merge = partial(_merge, self.grid, self.label, use)
            return self.grid, list(stages.map(merge, numbered, "Partitioning by user"))
        (grid, days), results = self.fitted_grid(stages), []
        summary = GriddingSummary(Dropped(dict(self.dropped.reasons)))
        gridding = partial(_grid, grid, days, self.label, use)
        for result, part in stages.map(gridding, numbered, "Putting points on the grid"):
            results.append(result)
            summary.add(part)
        summary.log(self.label, grid)
        return grid, results

    def fitted_grid(self, stages: Stages) -> tuple[Grid, range]:
        """The grid that holds the rows, and for points the days since 1970 that are no strays."""
        if not self.has_points:
            return self.grid, range(0)
        days, extents = self.extents(stages)
        return fitted_grid(extents, self.grid, self.label), days

    def extents(self, stages: Stages) -> tuple[range, list[Extent]]:
        """The days that are no strays, and the extent of each range's points on those days."""
        stage = partial(_survey, self.grid, self.options.coordinates != "cells", self.label)
        found = list(stages.map(partial(stage, None), self.ranges, "Finding the extent"))
        counts = sum((days for days, _ in found), Counter[int]())
        days = real_days(counts)
        if min(counts) not in days or max(counts) not in days:
            found = list(stages.map(partial(stage, days), self.ranges, "Leaving out stray times"))
        return days, [extent for _, extent in found]

    def real_days(self, stages: Stages) -> tuple[range, int]:
        """The days since 1970 on which the points are no strays, and how many are."""
        stage = partial(_survey, self.grid, False, self.label, None)
        found = stages.map(stage, self.ranges, "Finding stray times")
        counts = sum((days for days, _ in found), Counter[int]())
        days = real_days(counts)
        return days, sum(count for day, count in counts.items() if day not in days)

    def check_clock(self, written_as: Any, stages: Stages) -> None:
        """Judge the daily rhythm by the first users, whose days are whole, unlike a chunk's."""
        if self.options.check_rhythm and written_as:
            stage = partial(_check_clock, self.label, self.options, written_as)
            list(stages.map(stage, self.ranges[:1], "Checking the clock"))

    def _log_rows(self) -> None:
        rows = counted(sum(block.rows for layer in self.layers for block in layer), "record")
        log.info("%s: %s in %s.", self.label, rows, counted(len(self.ranges), "partition"))


def _keep(folder: Location, number: int, records: Records) -> list[Block]:
    return write_blocks(table_of_records(records), folder, f"records-{number}.arrow", whole=True)


def _merge[R](
    grid: Grid, label: str, use: Callable[[int, Records], R], numbered: tuple[int, UserRange]
) -> R:
    return use(numbered[0], Merged(numbered[1], grid, label).load())


def _survey(
    like: Grid, is_on_map: bool, label: str, days: range | None, users: UserRange
) -> tuple[Counter[int], Extent]:
    cleaned = points_in(users, label, days)
    return cleaned.day_counts(), Extent.of(cleaned, like, is_on_map)


def _grid[R](
    grid: Grid,
    days: range,
    label: str,
    use: Callable[[int, Records], R],
    numbered: tuple[int, UserRange],
) -> tuple[R, GriddingSummary]:
    records, summary = records_on(points_in(numbered[1], label, days), grid)
    return use(numbered[0], records), summary


def _check_clock(label: str, options: ReadOptions, written_as: Any, users: UserRange) -> None:
    points = points_in(users, label).points
    refuse_wrong_clock(replace(points, time=replace(points.time, written_as=written_as)), options)
