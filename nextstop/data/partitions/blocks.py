"""Files of users' rows, sorted by id, in blocks that can be read singly.

A table here has a row for each user: `uid`, and a list for each other column. Files that last are
Parquet, named by their hash. Those of one run are Arrow, which is several times as fast.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc
from pydantic import BaseModel

from nextstop.arrays import Int64s, offsets_of, rows_of_groups
from nextstop.data.io.storage import Location
from nextstop.data.limits import excess_rows, memory_bytes
from nextstop.errors import InputError

PARTITION_ROWS = 1 << 22
BLOCKS_PER_PARTITION = 32
ROW_BYTES = 128
"""The most memory that a row takes while its partition is worked on."""

type Id = int | str


class Block(BaseModel, frozen=True, extra="forbid"):
    file: str
    index: int | None
    """Its row group or record batch, or None for the whole file."""
    first: Id
    last: Id
    rows: int

    @classmethod
    def of(cls, table: pa.Table, file: str, index: int | None) -> Block:
        first, last = (table["uid"][end].as_py() for end in (0, -1))
        return cls(file=file, index=index, first=first, last=last, rows=int(_counts(table).sum()))


def user_table(ids: pa.Array, offsets: Int64s, columns: Mapping[str, NDArray[Any]]) -> pa.Table:
    narrow = offsets.astype(np.int32)
    lists = {name: pa.ListArray.from_arrays(narrow, values) for name, values in columns.items()}
    return pa.table({"uid": ids, **lists})


def write_blocks(table: pa.Table, folder: Location, name: str, whole: bool = False) -> list[Block]:
    """Write users, in order, as one file. A `name` without .arrow is a Parquet file's stem."""
    if not table.num_rows:
        return []
    offsets = offsets_of(_counts(table) + 1)
    size = offsets[-1] if whole else PARTITION_ROWS // BLOCKS_PER_PARTITION + 1
    bounds = np.unique([*np.searchsorted(offsets, range(0, offsets[-1], size)), table.num_rows])
    table = table.combine_chunks()
    parts = [table[first:stop] for first, stop in pairwise(bounds.tolist())]
    sink = pa.BufferOutputStream()
    with _writer(sink, table.schema, name) as writer:
        for part in parts:
            writer.write_table(part, part.num_rows)
    content = sink.getvalue()
    name = name if _is_arrow(name) else f"{name}-{_digest(content)}.parquet"
    (folder / name).write_bytes(content, durable=not _is_arrow(name))
    return [Block.of(part, name, None if whole else n) for n, part in enumerate(parts)]


def _writer(sink: Any, schema: pa.Schema, name: str) -> Any:
    if _is_arrow(name):
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        return pa.ipc.new_file(sink, schema, options=options)
    from pyarrow import parquet

    options = {"write_statistics": False, "write_page_checksum": True}
    return parquet.ParquetWriter(sink, schema, compression="zstd", **options)


def read_file(file: Location, indices: Sequence[int | None] = (None,)) -> pa.Table:
    """These blocks of a file."""
    if _is_arrow(file.name):
        with file.open() as stream:
            reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
            batches = range(reader.num_record_batches) if None in indices else indices
            return pa.Table.from_batches(map(reader.get_batch, batches))
    from pyarrow import parquet

    try:
        if None not in indices:
            with file.open() as stream:
                checked = parquet.ParquetFile(stream, page_checksum_verification=True)
                return checked.read_row_groups(indices)
        if file.name.endswith(f"-{_digest(content := file.read_bytes())}.parquet"):
            return parquet.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowInvalid, OSError) as error:
        raise damaged(file) from error
    raise damaged(file)


def damaged(file: Location) -> InputError:
    return InputError(f"{file} has changed since it was written. Prepare the data again.")


@dataclass(frozen=True, eq=False)
class UserRows:
    """The rows of some users, as flat columns."""

    ids: pa.Array
    offsets: Int64s
    columns: dict[str, NDArray[Any]]
    layer: NDArray[np.int32] | None
    """Each row's layer, if any user's rows come from several blocks, and so may be out of order."""

    @classmethod
    def of(cls, tables: Sequence[pa.Table], layers: Sequence[int]) -> UserRows:
        table = pa.concat_tables(tables, promote_options="default")
        ids, counts = table["uid"].combine_chunks(), _counts(table)
        order = pc.sort_indices(ids).to_numpy()
        # A column that only some tables have, such as the ends of stays, is NaN in the others.
        columns = {
            name: np.concatenate([piece for each in tables for piece in _flat(each, name)])
            for name in table.column_names[1:]
        }
        offsets, layer = offsets_of(counts), None
        if (order[1:] < order[:-1]).any():
            rows, offsets = rows_of_groups(offsets, order.astype(np.int64))
            ids, columns = ids.take(order), {name: flat[rows] for name, flat in columns.items()}
        is_first = np.append(True, pc.not_equal(ids[1:], ids[:-1]))[: len(ids)]
        if not is_first.all():
            of_user = np.repeat(np.array(layers, np.int32), [each.num_rows for each in tables])
            layer = np.repeat(of_user[order], counts[order])
        return cls(ids.filter(is_first), offsets[np.append(is_first, True)], columns, layer)


@dataclass(frozen=True)
class UserRange:
    """The users from `low` up to `high`, and the blocks that may hold them, each with its layer."""

    folder: Location
    blocks: Sequence[tuple[int, Block]]
    low: Id
    high: Id | None

    @classmethod
    def of(
        cls, folder: Location, layers: Sequence[Sequence[Block]], low: Any, high: Any
    ) -> UserRange:
        """Where no block may hold them it keeps one all the same, which tells the columns."""
        blocks = [(number, block) for number, layer in enumerate(layers) for block in layer]
        own = [(n, b) for n, b in blocks if b.last >= low and (high is None or b.first < high)]
        return cls(folder, own or blocks[-1:], low, high)

    def read(self) -> UserRows:
        stated = sum(block.rows for _, block in self.blocks if self._holds_all_of(block))
        if excess := excess_rows(stated, ROW_BYTES, memory_bytes()):
            raise InputError(f"the data of user {self.low} and those after it {excess}")
        tables, layers = [], []
        for (layer, file), group in groupby(self.blocks, lambda pair: (pair[0], pair[1].file)):
            table = read_file(self.folder / file, [block.index for _, block in group])
            ids = table["uid"]
            first, stop = (
                len(ids) if bound is None else pc.sum(pc.less(ids, bound)).as_py()
                for bound in (self.low, self.high)
            )
            tables.append(table[first:stop])
            layers.append(layer)
        return UserRows.of(tables, layers)

    def _holds_all_of(self, block: Any) -> bool:
        return bool(block.first >= self.low and (self.high is None or block.last < self.high))


def user_ranges(folder: Location, layers: Sequence[Sequence[Block]]) -> list[UserRange]:
    """Cut the ids into ranges of about `PARTITION_ROWS` rows. It reads nothing."""
    blocks: list[Any] = [block for layer in layers for block in layer]
    ending = sorted(blocks, key=attrgetter("last"), reverse=True)
    starts = sorted({block.first for block in blocks})
    lows, rows = starts[:1], 0
    for start in starts:
        while ending and ending[-1].last < start:
            rows += ending.pop().rows
        if rows >= 0.75 * PARTITION_ROWS:
            lows, rows = [*lows, start], 0
    return [UserRange.of(folder, layers, *bounds) for bounds in pairwise([*lows, None])]


def _counts(table: pa.Table) -> Int64s:
    return np.asarray(pc.list_value_length(table.column(1)), np.int64)


def _flat(table: pa.Table, name: str) -> list[NDArray[Any]]:
    if name not in table.column_names:
        return [np.full(_counts(table).sum(), np.nan)]
    chunks = table[name].chunks or [table[name].combine_chunks()]
    return [chunk.flatten().to_numpy(zero_copy_only=False) for chunk in chunks]


def _is_arrow(name: str) -> bool:
    return name.endswith(".arrow")


def _digest(content: Any) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
