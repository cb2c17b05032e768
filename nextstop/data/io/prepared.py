"""Prepared data: Parquet shards of whole users, and a description that is written last."""

import hashlib
import posixpath
import re
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.arrays import offsets_of
from nextstop.data.grid import Grid
from nextstop.data.io.documents import Document
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.writing import check_writable
from nextstop.data.limits import excess_rows, memory_bytes
from nextstop.data.trajectories import Presence, Records
from nextstop.errors import InputError

PREPARED_FILE = "prepared.json"
SHARD_ROWS = 1 << 22

_SHARD_NAME = re.compile(r"shard-\d{5,}-[0-9a-f]{12}\.parquet")


class Prepared(Document):
    """`prepared.json`. A shard has a row per user: `uid`, and lists for the other columns."""

    describes = "prepared data"

    format_version: int = 2
    grid: Grid
    users: int
    rows: int
    shards: list[str]
    """File names in user order. Each ends with its hash, so new data never overwrites old."""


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


def write_prepared(records: Records, folder: PathLike | Location) -> None:
    """Store the records. Earlier prepared data in the folder stays whole until the end."""
    from pyarrow import parquet

    location = Location.of(folder)
    check_prepared_output(location)
    shards: list[str] = []
    for part in starmap(records.between, records.partitions(SHARD_ROWS)):
        offsets = part.offsets.astype(np.int32)
        columns = {
            name: pa.ListArray.from_arrays(offsets, getattr(part, name))
            for name in records.row_types
        }
        sink, table = pa.BufferOutputStream(), pa.table({"uid": part.ids, **columns})
        parquet.write_table(table, sink, compression="zstd", write_statistics=False)
        content = sink.getvalue().to_pybytes()
        shards.append(f"shard-{len(shards):05}-{_digest(content)}.parquet")
        (location / shards[-1]).write_bytes(content)
    described = Prepared(
        grid=records.grid, users=records.n_users, rows=records.n_rows, shards=shards
    )
    described.write(location / PREPARED_FILE)
    for file in location.files():
        if _SHARD_NAME.fullmatch(file.name) and file.name not in shards:
            file.delete()


def read_prepared(folder: Location) -> Records:
    from pyarrow import parquet

    described = Prepared.read(folder / PREPARED_FILE)
    kind = Presence if described.grid.regions else Records
    row_bytes = sum(np.dtype(dtype).itemsize for dtype in kind.row_types.values())
    if excess := excess_rows(described.rows, row_bytes, memory_bytes()):
        raise InputError(f"{folder} {excess}")
    columns: dict[str, Any] = {
        name: np.empty(described.rows, dtype) for name, dtype in kind.row_types.items()
    }
    ids, counts, row = [], [], 0
    for shard in described.shards:
        content = (folder / shard).read_bytes() if _SHARD_NAME.fullmatch(shard) else b""
        if not shard.endswith(f"-{_digest(content)}.parquet"):
            raise _damaged(folder / shard)
        table = parquet.ParquetFile(pa.BufferReader(content)).read()
        ids.append(table["uid"].combine_chunks())
        counts.append(table["day"].combine_chunks().value_lengths().to_numpy())
        rows = slice(row, row := row + int(counts[-1].sum()))
        if row > described.rows:
            break
        for name, column in columns.items():
            column[rows] = table[name].combine_chunks().flatten().to_numpy(zero_copy_only=False)
    if row != described.rows or not ids:
        raise _damaged(folder / PREPARED_FILE)
    offsets = offsets_of(np.concatenate(counts))
    return kind(described.grid, pa.concat_arrays(ids), offsets, **columns)


def _damaged(file: Location) -> InputError:
    return InputError(f"{file} has changed since it was written. Prepare the data again.")


def _is_ours(file: Location) -> bool:
    return file.name == PREPARED_FILE or bool(_SHARD_NAME.fullmatch(file.name))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
