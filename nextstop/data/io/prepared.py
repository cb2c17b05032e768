"""Prepared data: Parquet shards of whole users, and a description that is written last."""

import logging
import posixpath
import re
from collections.abc import Sequence
from functools import partial

from nextstop.data.grid import Grid
from nextstop.data.io.documents import Document
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import points_of
from nextstop.data.io.storage import Location
from nextstop.data.io.writing import check_writable
from nextstop.data.limits import excess_rows, memory_bytes
from nextstop.data.partitions.blocks import Block, UserRange, damaged, write_blocks
from nextstop.data.partitions.ingesting import with_text_ids
from nextstop.data.partitions.layers import Layers
from nextstop.data.partitions.loading import (
    Merged,
    Partition,
    Shard,
    points_in,
    table_of_points,
    table_of_records,
)
from nextstop.data.partitions.stages import IN_PROCESS, Stages
from nextstop.data.preprocessing.cleaning import RowFilter
from nextstop.data.trajectories import Records
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

PREPARED_FILE = "prepared.json"
ROWS = "rows/rows"
"""The stem of the files that are no shards: the points of GPS data, and appended rows."""
RECORD_BYTES = 32
"""The memory that a record takes while a whole city is read."""

_FILE_NAME = re.compile(rf"(shard-\d{{5,}}|{ROWS})-[0-9a-f]{{12}}\.parquet")


class Prepared(Document):
    """`prepared.json`. A shard has a row per user: `uid`, and lists for the other columns."""

    describes = "prepared data"

    format_version: int = 2
    grid: Grid
    users: int | None
    """None after an append, which does not look at the earlier rows."""
    rows: int
    """After an append, those that the layers hold, with any overlaps."""
    shards: list[str]
    """File names in user order. Each ends with its hash, so new data never overwrites old.

    An append empties this list. The records are then worked out from the layers.
    """
    layers: list[list[Block]] = []
    """What the records come from, oldest first: GPS points, or challenge records."""

    @classmethod
    def of(cls, folder: Location) -> Prepared:
        described = cls.read(folder / PREPARED_FILE)
        if not described.files or not all(map(_FILE_NAME.fullmatch, described.files)):
            raise damaged(folder / PREPARED_FILE)
        return described

    @property
    def files(self) -> set[str]:
        return {*self.shards, *(block.file for layer in self.layers for block in layer)}

    @property
    def has_points(self) -> bool:
        return self.grid.first_date is not None

    def layers_in(self, folder: Location) -> Layers:
        options = ReadOptions(coordinates=None if self.grid.is_on_map else "cells")
        return Layers(str(folder), folder, self.layers, self.grid, self.has_points, options)

    def partitions(self, folder: Location, scratch: Location, stages: Stages) -> list[Partition]:
        if self.shards:
            return [Shard(folder / name, self.grid) for name in self.shards]
        return self.layers_in(folder).partitions(scratch, stages)

    def commit(self, folder: Location) -> None:
        """Write the description, and then delete the files that it does not list."""
        self.write(folder / PREPARED_FILE)
        listed = self.files
        for file in folder.files(recursive=True):
            name = file.path.removeprefix(folder.path).lstrip("/")
            if _FILE_NAME.fullmatch(name) and name not in listed:
                file.delete()


def is_prepared(location: Location) -> bool:
    """Whether this is a folder of prepared data, whole or not."""
    ours = list(filter(_is_ours, location.files(recursive=True))) if location.is_folder() else []
    if ours and not any(map(_is_ours, location.files())):
        city = posixpath.dirname(ours[0].shown)
        raise InputError(f"{location} holds several prepared cities. Name each, such as {city}.")
    return bool(ours)


def check_prepared_output(folder: Location) -> None:
    """Refuse a place where prepared data would hide, or mix with, something else."""
    check_writable(folder)
    if others := [f.name for f in folder.files() if not _is_ours(f) and f.name[0] != "."]:
        raise InputError(f"--out {folder} holds other files ({others[0]}). Name a new folder.")


def write_prepared(source: Layers, folder: Location, stages: Stages) -> None:
    """Store the records. Earlier prepared data in the folder stays whole until the end."""
    grid, written = source.with_records(partial(_write_shard, folder), stages)
    shards = [block for file, _ in written for block in file]
    Prepared(
        grid=grid,
        users=sum(users for _, users in written),
        rows=sum(block.rows for block in shards),
        shards=[block.file for block in shards],
        layers=[_write_layer(source, folder, stages) if source.has_points else shards],
    ).commit(folder)


def append_prepared(
    added: Sequence[Layers], earlier: Prepared | None, folder: Location, stages: Stages
) -> None:
    """Add a layer for each source. The earlier rows are not read, and stay whole until the end."""
    layers = (
        list(map(list, stored_layers(earlier, folder, folder, stages).layers)) if earlier else []
    )
    for source in added:
        layers.append(_write_layer(source, folder, stages))
        source.dropped.log(source.label)
        log.info("%s: added %s rows.", source.label, f"{sum(b.rows for b in layers[-1]):,}")
    if any(isinstance(layer[0].first, str) for layer in layers):
        layers = [with_text_ids(layer, folder, stages) for layer in layers]
    rows = sum(block.rows for layer in layers for block in layer)
    grid = earlier.grid if earlier else added[0].fitted_grid(stages)[0]
    Prepared(grid=grid, users=None, rows=rows, shards=[], layers=layers).commit(folder)


def stored_layers(described: Prepared, folder: Location, out: Location, stages: Stages) -> Layers:
    """A folder's layers. Version 1 lists none, so its shards become one, which is put in `out`."""
    if described.layers:
        return described.layers_in(folder)
    shards = [Shard(folder / name, described.grid) for name in described.shards]
    files = stages.map(partial(_as_rows, out), shards, "Reading shards")
    layer = [block for file in files for block in file]
    return described.model_copy(update={"layers": [layer]}).layers_in(out)


def read_prepared(folder: Location) -> Records:
    """The whole city, in memory."""
    described = Prepared.of(folder)
    if excess := excess_rows(described.rows, RECORD_BYTES, memory_bytes()):
        raise InputError(f"{folder} {excess}")
    if described.shards:
        parts = [Shard(folder / name, described.grid).load() for name in described.shards]
        if sum(part.n_rows for part in parts) != described.rows:
            raise damaged(folder / PREPARED_FILE)
    else:
        _, parts = described.layers_in(folder).with_records(lambda _, part: part, IN_PROCESS)
    return parts[0] if len(parts) == 1 else type(parts[0]).concatenate(parts)


def _write_shard(folder: Location, number: int, records: Records) -> tuple[list[Block], int]:
    table = table_of_records(records)
    return write_blocks(table, folder, f"shard-{number:05}", whole=True), records.n_users


def _write_layer(source: Layers, folder: Location, stages: Stages) -> list[Block]:
    stage = partial(_write_rows, source.has_points, source.grid, source.label, folder)
    return [block for file in stages.map(stage, source.ranges, "Storing rows") for block in file]


def _write_rows(
    has_points: bool, grid: Grid, label: str, folder: Location, users: UserRange
) -> list[Block]:
    if has_points:
        return write_blocks(table_of_points(points_in(users, label)), folder, ROWS)
    return write_blocks(table_of_records(Merged(users, grid, label).load()), folder, ROWS)


def _as_rows(folder: Location, shard: Shard) -> list[Block]:
    records = shard.load()
    if shard.grid.first_date is None:
        return write_blocks(table_of_records(records), folder, ROWS)
    cleaned = RowFilter(points_of(records, str(shard.file)), is_part=True)
    cleaned.never_placed = records.counts == 0
    return write_blocks(table_of_points(cleaned), folder, ROWS)


def _is_ours(file: Location) -> bool:
    return file.name == PREPARED_FILE or bool(_FILE_NAME.fullmatch(file.name))
