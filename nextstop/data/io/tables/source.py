"""Open a table from a file, a folder or memory, find its columns by role, and read them."""

import logging
import os
import re
from collections.abc import Iterator
from copy import copy
from itertools import groupby
from typing import Any, Protocol, SupportsIndex, TypeGuard
from urllib.parse import unquote

import pyarrow as pa

from nextstop.data.io.options import DEFAULT_OPTIONS, ReadOptions
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables.columns import BadValue, Column, listed, overlong_row, too_long
from nextstop.data.io.tables.delimited import DelimitedFile
from nextstop.data.io.tables.geolife import GeolifeFile
from nextstop.data.io.tables.parts import (
    BLOCK_ROWS,
    GeoJsonFile,
    MemoryTable,
    ParquetFile,
    Part,
    Partition,
    Wanted,
    format_of,
)
from nextstop.data.io.tables.roles import ROLES, Roles, folded
from nextstop.data.limits import excess_rows, memory_bytes
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

UNFINISHED_MARKER = "_UNFINISHED"
"""It lies in a folder while nextstop writes parts there."""

_PARQUET = ("parquet", "geoparquet", "pq")
_PART_FORMATS = ("csv", "tsv", "geojson", *_PARQUET)
_MANIFESTS = (".manifest.json", ".crowd.json")
_FOREIGN_FORMATS = ("xlsx", "xls", "ods", "zip", "gpkg", "shp", "gpx", "kml", "feather", "xz")


class NoRowsError(InputError):
    """A table, or what is left of it, has no rows."""


class ArrowLike(Protocol):
    """A pandas, Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableInput = PathLike | Location | ArrowLike


def is_path(given: object) -> TypeGuard[PathLike | Location]:
    return isinstance(given, str | os.PathLike | Location)


class Source:
    """A file, a folder of parts or an in-memory table. Rows count from 0, blank ones aside."""

    def __init__(
        self, given: TableInput, options: ReadOptions = DEFAULT_OPTIONS, roles: Roles = ROLES
    ) -> None:
        self.options, self.roles = options, roles
        self._aliases = {folded(name) for role in roles for name in (role, *roles[role])}
        for role in options.columns:
            if folded(role) not in self._aliases:
                raise InputError(
                    f"--columns names a column for {role}, which is none of {listed([*roles])}. "
                    "Write ROLE=NAME, with your column's name after the sign."
                )
        if is_path(given):
            location = Location.of(given)
            self._label = str(location)
            self._parts = list(self._open_all(location))
        else:
            self._parts = [MemoryTable(given)]
            self._label = self._parts[0].label
        self.names = self._parts[0].names
        self.crs = self._parts[0].crs
        self._rows_read: list[int] = []
        self._chunk_rows: int | None = None
        self._chunk_start = self._chunk_stop = 0
        self._pending: Iterator[pa.Table] | None = None
        self._has_more = True

    def text_bytes(self) -> int | None:
        """About how large it is as plain text. None if only this process can read it, and whole."""
        sizes = [part.text_bytes() for part in self._parts]
        return None if None in sizes else sum(filter(None, sizes))

    def splits(self, size: int, within_files: bool = True) -> list[Source]:
        """Sources of about `size` bytes of text, which can be read in different processes."""
        groups: list[list[Part]] = []
        room = 0
        for whole in self._parts:
            parts = whole.split(size) if within_files else [whole]
            for part in parts:
                if room <= 0:
                    room = size
                    groups.append([])
                groups[-1].append(part)
                room -= size if len(parts) > 1 else part.text_bytes() or 0
        splits = [copy(self) for _ in groups]
        for split, group in zip(splits, groups, strict=True):
            split._parts = group
        return splits

    def chunks(self, rows: int) -> Iterator[Source]:
        """Yield a source again and again, whose `read` each time gives about the next `rows`."""
        source = copy(self)
        source._chunk_rows = rows
        while source._has_more:
            source._has_more = False
            yield source

    def __str__(self) -> str:
        return self._label

    def chosen(self, role: str) -> str | None:
        """Return the column that `--columns` gives for a role, under any of the role's names."""
        if role in self.options.columns:
            return self.options.columns[role]
        aliases = {folded(alias) for alias in self.roles.get(role, ())} - {"date"}
        return next((v for k, v in self.options.columns.items() if folded(k) in aliases), None)

    def find(self, role: str) -> str | None:
        """Find the column with this role, if any. `--columns role=` says that there is none."""
        if (chosen := self.chosen(role)) is not None:
            if (name := _named(self._parts[0], chosen)) or not chosen:
                return name
            raise InputError(
                f"{self} has no column {chosen}, which --columns names for {role}. "
                f"It has: {listed(self.names)}."
            )
        return next(self._candidates(role), None)

    def log_ambiguous(self, role: str) -> None:
        """Log which column was taken for a role, if several match and the user has not chosen."""
        names = [name for name in self._candidates(role) if folded(name) != "date"]
        if self.chosen(role) is None and len(names) > 1:
            log.info(
                f"{self}: {role} is the column {names[0]}. For another, use "
                f"--columns {role}={names[1]}."
            )

    def require(self, *roles: str) -> list[str]:
        """Find the column for each role, or raise `InputError` naming those that are missing."""
        found = [self.find(role) for role in roles]
        if missing := [role for role, name in zip(roles, found, strict=True) if name is None]:
            raise InputError(
                f"{self._parts[0].where_header()}: no column for {listed(missing)}. Needed: "
                f"{listed(roles)}. Found: {listed(self.names)}. If yours has another name, use "
                f"--columns {','.join(f'{role}=NAME' for role in missing)}."
            )
        return list(filter(None, found))

    def first_value(self, name: str) -> object:
        """Return a column's value in the first row, to tell what kind of column it is."""
        return self._parts[0].first_value(name)

    def read(self, *columns: Column) -> list[Any]:
        """Read these columns in one pass over the table, and return each one's result."""
        wanted: dict[str, pa.DataType | None] = {}
        for column in columns:
            wanted |= {name: None if name in wanted else column.parsed_as for name in column.names}
        blocks: list[list[Any]] = [[] for _ in columns]
        first_row, row_bytes, memory = 0, sum(c.row_bytes for c in columns), memory_bytes()
        stated_rows = 0 if self._chunk_rows else sum(part.stated_rows for part in self._parts)
        try:
            for table in self._chunk(wanted):
                if excess := excess_rows(max(stated_rows, first_row), row_bytes, memory):
                    raise InputError(f"{self} {excess}")
                arrays = dict(zip(wanted, map(_plain, table.columns), strict=True))
                for column, converted in zip(columns, blocks, strict=True):
                    converted.append(column.convert(*(arrays[name] for name in column.names)))
                first_row += table.num_rows
            if not first_row:
                raise NoRowsError(f"{self} has no rows of data.")
            first_row = 0
            return [
                column.combine(converted, any(part.is_text(column.name) for part in self._parts))
                for column, converted in zip(columns, blocks, strict=True)
            ]
        except BadValue as bad:
            raise self.fault(first_row + bad.row, str(bad)) from None

    def where(self, row: SupportsIndex) -> str:
        """The file and line of a row that has been read. It may read that file again."""
        row = int(row) + self._chunk_start
        for part, rows in zip(self._parts, self._rows_read, strict=False):
            if row < rows:
                return part.where(row)
            row -= rows
        return str(self)

    def fault(self, row: SupportsIndex, cause: str) -> InputError:
        return InputError(f"{self.where(row)}: {cause}")

    def _candidates(self, role: str) -> Iterator[str]:
        taken = {folded(name) for name in self.options.columns.values()}
        free = (alias for alias in self.roles.get(role, (role,)) if folded(alias) not in taken)
        return filter(None, (_named(self._parts[0], alias) for alias in free))

    def _open_all(self, location: Location) -> Iterator[Part]:
        if location.is_file():
            yield self._open(location)
        elif not location.is_folder():
            raise InputError(f"{location}: no such file or folder.")
        else:
            for file in _parts_in(location):
                keys = re.findall(r"([^/=]+)=([^/]*)/", file.path.removeprefix(location.path))
                values = {name: unquote(value) for name, value in keys}
                yield Partition(self._open(file), values) if values else self._open(file)

    def _open(self, file: Location) -> Part:
        extension, _ = format_of(file)
        if extension in _FOREIGN_FORMATS:
            raise InputError(f"{file}: .{extension} is not read. Use CSV, Parquet or GeoJSON.")
        if extension in _PARQUET:
            return ParquetFile(file)
        if extension in ("geojson", "json"):
            return GeoJsonFile(file)
        if extension == "plt":
            return GeolifeFile(file)
        known = self._aliases | {folded(name) for name in self.options.columns.values() if name}
        return DelimitedFile(file, self.options.encoding, known)

    def _chunk(self, wanted: Wanted) -> Iterator[pa.Table]:
        """The blocks of the whole table, or of its next chunk."""
        if self._chunk_rows is None:
            yield from self._blocks(wanted)
            return
        self._chunk_start, self._pending = self._chunk_stop, self._pending or self._blocks(wanted)
        for table in self._pending:
            self._chunk_stop += table.num_rows
            yield table
            if self._chunk_stop - self._chunk_start >= self._chunk_rows:
                self._has_more = True
                return

    def _blocks(self, wanted: Wanted) -> Iterator[pa.Table]:
        """The rows in tables of about `BLOCK_ROWS`, however small the parts and their batches."""
        for _, batches in groupby(self._batches(wanted), lambda batch: batch.schema.types):
            held, rows = [], 0
            for batch in batches:
                held.append(batch.rename_columns(list(wanted)))
                if (rows := rows + batch.num_rows) >= BLOCK_ROWS:
                    yield pa.concat_tables(map(pa.table, held), promote_options="default")
                    held, rows = [], 0
            if held:
                yield pa.concat_tables(map(pa.table, held), promote_options="default")

    def _batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        self._rows_read = []
        for part in self._parts:
            own = {}
            for name, kind in wanted.items():
                if (own_name := _named(part, name)) is None:
                    raise InputError(f"{part.where_header()}: no column {name}.")
                own[own_name] = kind
            if part.crs != self.crs:
                raise InputError(f"{part.label} has another reference system than the first part.")
            self._rows_read.append(0)
            for batch in filter(len, part.batches(own)):
                for name, values in zip(own, batch.columns, strict=True):
                    if (row := overlong_row(values)) is not None:
                        where = part.where(self._rows_read[-1] + row)
                        raise InputError(f"{where}: {too_long(name)}")
                self._rows_read[-1] += batch.num_rows
                yield batch


def _named(part: Part, name: str) -> str | None:
    """The column called `name`, or failing that the one that differs only in case or spacing."""
    found = [own for own in part.names if own == name and own]
    found = found or [own for own in part.names if own and folded(own) == folded(name)]
    if len(found) > 1:
        raise InputError(f"{part.where_header()}: {len(found)} columns are called {name}.")
    return found[0] if found else None


def _plain(column: pa.ChunkedArray) -> pa.Array:
    """Make one array of a plain type, decoding dictionary, extension, view and large types."""
    if pa.types.is_dictionary(column.type):
        values = column.type.value_type
        values = pa.string() if pa.types.is_string_view(values) else values
        column = column.cast(pa.dictionary(pa.int32(), values)).cast(values)
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(array, pa.UuidArray):
        return pa.array([uuid and str(uuid) for uuid in array.to_pylist()], pa.string())
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if array.type in (pa.large_string(), pa.string_view(), pa.null()):
        return array.cast(pa.string())
    return array.cast(pa.binary()) if array.type in (pa.large_binary(), pa.binary_view()) else array


def _parts_in(folder: Location) -> list[Location]:
    """The tables under a folder. Names that begin with . or _ are other programs' bookkeeping."""
    inside = len(folder.path.rstrip("/"))
    files = folder.files(recursive=True)
    if any(file.name == UNFINISHED_MARKER for file in files):
        raise InputError(
            f"{folder} is not whole: the run that wrote it has not ended. Run it again."
        )
    files = [file for file in files if not re.search("/[._]", file.path[inside:])]
    models = tuple(f.path.removesuffix("model.json") for f in files if f.name == "model.json")
    files = [f for f in files if not f.path.startswith(models)] or files
    if tracks := [file for file in files if format_of(file)[0] == "plt"]:
        return tracks
    parts = [file for file in files if format_of(file)[0] in _PART_FORMATS]
    if not parts:
        raise InputError(f"{folder} holds no CSV, TSV, Parquet, GeoJSON or Geolife files.")
    paths = {file.path for file in files}
    results = [part for part in parts if _is_result(part, paths)]
    if 0 < len(results) < len(parts):
        names = listed([result.name for result in results], 5)
        log.warning("%s: left out %s, which nextstop wrote as a result.", folder, names)
        parts = [part for part in parts if part not in results]
    if others := [file.name for file in files if format_of(file)[0] not in _PART_FORMATS]:
        log.info("%s: read as parts of one table, without %s.", folder, listed(others, 5))
    return parts


def _is_result(part: Location, paths: set[str]) -> bool:
    """Whether a manifest lies beside this file, or beside the folder of parts that holds it."""
    places = part.path, part.path.rpartition("/")[0]
    return any(place + end in paths for place in places for end in _MANIFESTS)
