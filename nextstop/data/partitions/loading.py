"""A partition: the records of a run of whole users, wherever they are kept."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.arrays import group_of_rows, offsets_of
from nextstop.data.grid import Grid
from nextstop.data.io.challenge import is_ascending
from nextstop.data.io.points import Points
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Labels, Timestamps
from nextstop.data.io.tables.columns import shown
from nextstop.data.partitions import blocks
from nextstop.data.partitions.blocks import UserRange, UserRows, read_file, user_table
from nextstop.data.partitions.stages import IN_PROCESS, Stages
from nextstop.data.preprocessing.cleaning import RowFilter
from nextstop.data.trajectories import Presence, Records, Trajectories
from nextstop.errors import InputError


class Partition:
    @property
    def is_stored(self) -> bool:
        """Whether it is in files, which workers read for themselves."""
        return not isinstance(self, InMemory)

    def load(self) -> Trajectories:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class InMemory(Partition):
    records: Trajectories

    def load(self) -> Trajectories:
        return self.records


def in_memory(records: Trajectories) -> list[Partition]:
    """Views of the records, so that nothing is copied."""
    bounds = records.partitions(blocks.PARTITION_ROWS)
    return list(map(InMemory, starmap(records.between, bounds)))


@dataclass(frozen=True, eq=False)
class Shard(Partition):
    file: Location
    grid: Grid

    def load(self) -> Records:
        return records_of(UserRows.of([read_file(self.file)], [0]), self.grid, str(self.file))


@dataclass(frozen=True, eq=False)
class Merged(Partition):
    """Challenge data that is gathered from the blocks of several files."""

    users: UserRange
    grid: Grid
    label: str

    def load(self) -> Records:
        return records_of(self.users.read(), self.grid, self.label)


@dataclass(frozen=True, eq=False)
class Before(Partition):
    """What could be known of another partition by a slot, counted from the start of day 0."""

    partition: Partition
    time: int

    @property
    def is_stored(self) -> bool:
        return self.partition.is_stored

    def load(self) -> Trajectories:
        return self.partition.load().observed().before(self.time)


def map_partitions[R](
    stage: Callable[[Any], R], partitions: Sequence[Partition], stages: Stages, title: str
) -> Iterable[R]:
    """`stage` of each partition's records. Those that are in memory stay in this process."""
    where = stages if partitions[0].is_stored else IN_PROCESS
    return where.map(partial(on_loaded, stage), partitions, title)


def on_loaded[R](stage: Callable[[Any], R], partition: Partition) -> R:
    return stage(partition.load())


def table_of_records(records: Trajectories) -> pa.Table:
    columns = {name: getattr(records, name) for name in records.row_types}
    return user_table(records.ids, records.offsets, columns)


def records_of(rows: UserRows, grid: Grid, label: str) -> Records:
    """Where layers differ on a slot the latest holds. Within one, that is an error."""
    columns: dict[str, Any] = rows.columns
    records = (Presence if grid.regions else Records)(grid, rows.ids, rows.offsets, **columns)
    if rows.layer is None or is_ascending(records.user_of_rows(), records.day, records.slot):
        return records
    keys = records.user_times()
    order = np.argsort(keys, kind="stable")
    is_replaced = np.diff(keys[order]) == 0
    earlier, later = order[:-1][is_replaced], order[1:][is_replaced]
    cells = records.cells()
    clash = (cells[earlier] != cells[later]) & (rows.layer[earlier] == rows.layer[later])
    if clash.any():
        one, other = earlier[clash][0], later[clash][0]
        uid = records.ids[int(keys[one] >> 32)].as_py()
        raise InputError(
            f"{label}: user {shown(uid)} is in cell {records.x[other]},{records.y[other]} on day "
            f"{records.day[one]}, slot {records.slot[one]}, which conflicts with cell "
            f"{records.x[one]},{records.y[one]}. Keep one."
        )
    columns = {name: values[order] for name, values in columns.items()}
    return Records(grid, rows.ids, rows.offsets, **columns).where(np.append(~is_replaced, True))


def table_of_points(cleaned: RowFilter) -> pa.Table:
    """The points that are kept. A user whose points had times but no positions has no rows."""
    points, rows = cleaned.points, np.flatnonzero(cleaned.keep)
    user = points.users.codes[rows]
    if (user[1:] < user[:-1]).any():
        rows = rows[np.argsort(user, kind="stable")]
    counts = np.bincount(user, minlength=len(points.users.values))
    listed = (counts > 0) | cleaned.never_placed
    columns = {"instant": points.time.instant, "local": points.time.local}
    columns |= {"lat": points.lat, "lng": points.lng}
    if points.end:
        columns |= {"end_instant": points.end.instant, "end_local": points.end.local}
    kept = {name: values[rows] for name, values in columns.items()}
    return user_table(points.users.values.filter(listed), offsets_of(counts[listed]), kept)


def points_in(users: UserRange, label: str, days: range | None = None) -> RowFilter:
    """What `table_of_points` stored of these users, less the strays outside `days`."""
    rows = users.read()
    columns, user = rows.columns, group_of_rows(rows.offsets)
    time, end = Timestamps(columns["instant"], columns["local"]), None
    if "end_instant" in columns:
        end = Timestamps(columns["end_instant"], columns["end_local"])

    def where(row: int) -> str:
        return f"{label}, user {shown(rows.ids[user[row]].as_py())}"

    points = Points(label, where, Labels(rows.ids, user), time, columns["lat"], columns["lng"], end)
    cleaned = RowFilter(points, is_part=True)
    cleaned.never_placed = np.diff(rows.offsets) == 0
    if days:
        cleaned.drop_stray_times(days)
    return cleaned
