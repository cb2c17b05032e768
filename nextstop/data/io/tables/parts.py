"""One file or in-memory table of a source, for the formats that carry their own types."""

import io
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

import pyarrow as pa
from isal import igzip, igzip_lib

from nextstop.data.io.storage import Location
from nextstop.data.io.tables.columns import too_long
from nextstop.data.limits import (
    FREE_EXPANSION_BYTES,
    GEOJSON_MEMORY_FACTOR,
    MAX_EXPANSION,
    MAX_GEOJSON_BYTES,
    MAX_VALUE_BYTES,
    memory_bytes,
)
from nextstop.errors import InputError

BLOCK_ROWS = 1 << 20
PREFIXED_BLOCK_ROWS = 256
"""Values that are stored as changes to the one before have no known size until they are read."""

VALUE_BYTES, COMPRESSION_RATIO = 4, 4
"""Rough sizes: of a value as text, and of text against its compressed file."""
MAX_ROWS_PER_BYTE = 10

Wanted = Mapping[str, pa.DataType | None]
"""Columns by name, each with the type that its text should be tried as."""

COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}
READ_ERRORS: tuple[Any, ...] = (OSError, EOFError, igzip_lib.IsalError)

GzipFile: Any = igzip.IGzipFile
"""ISA-L's gzip, which reads three times and writes eight times as fast as zlib's."""


def format_of(location: Location) -> tuple[str, str | None]:
    """The extension in lower case, and the compression that a further one names."""
    *words, last = location.name.lower().split(".")
    if last in COMPRESSIONS and words:
        return (words[-1] if len(words) > 1 else ""), COMPRESSIONS[last]
    return (last if words else ""), None


def open_stream(location: Location) -> Any:
    """Open the file as a decompressed stream. Reading may raise any of `READ_ERRORS`."""
    if (compression := format_of(location)[1]) is None:
        return location.stream()
    stored = _CountingStream(location.stream(), lambda count: None)

    def limit(expanded: int) -> None:
        if expanded > FREE_EXPANSION_BYTES + MAX_EXPANSION * stored.count:
            raise InputError(
                f"{location} expands to over {MAX_EXPANSION} times its size, which is the "
                "limit. If it really is a table of records, decompress it first."
            )

    if compression == "gzip":
        return io.BufferedReader(_CountingStream(GzipFile(fileobj=stored, mode="rb"), limit))
    return io.BufferedReader(_CountingStream(pa.CompressedInputStream(stored, compression), limit))


class _CountingStream(io.RawIOBase):
    """A stream that tells `check` how many bytes it has given so far."""

    def __init__(self, stream: Any, check: Callable[[int], None]) -> None:
        self.stream, self.check, self.count = stream, check, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.stream.readinto(memoryview(buffer)[:FREE_EXPANSION_BYTES])
        self.count += size
        self.check(self.count)
        return size


class Part:
    label: str
    names: list[str]
    crs: str | None = None
    """The reference system of its geometry, if it states one."""
    stated_rows: int = 0
    """How many rows it has, if that is known before they are read."""

    def text_bytes(self) -> int | None:
        """About how large it is as plain text. None if only this process can read it, and whole."""
        return None

    def split(self, size: int) -> list[Part]:
        """Parts of about `size` bytes of text that have the same rows, if the format allows."""
        return [self]

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Yield every row of the wanted columns, in the order of `wanted`."""
        raise NotImplementedError

    def is_text(self, name: str) -> bool:
        """Whether the column is text only because the format has no types."""
        return False

    def first_value(self, name: str) -> object:
        batch = next(filter(len, self.batches({name: None})), None)
        return None if batch is None else batch[0][0].as_py()

    def where(self, row: int) -> str:
        return f"{self.label}, row {row + 1}"

    def where_header(self) -> str:
        return self.label


class Partition(Part):
    """A file in folders such as `uid=7/`, which stand for columns that it leaves out."""

    def __init__(self, file: Part, values: Mapping[str, str]) -> None:
        self.file, self.label, self.crs = file, file.label, file.crs
        self.stated_rows = file.stated_rows
        self.values = {name: value for name, value in values.items() if name not in file.names}
        self.names = [*file.names, *self.values]

    def text_bytes(self) -> int | None:
        return self.file.text_bytes()

    def split(self, size: int) -> list[Part]:
        return [Partition(part, self.values) for part in self.file.split(size)]

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        stored = {name: kind for name, kind in wanted.items() if name not in self.values}
        for batch in self.file.batches(stored or {self.file.names[0]: None}):
            columns = dict(zip(stored, batch.columns, strict=False))
            columns |= {name: pa.repeat(value, len(batch)) for name, value in self.values.items()}
            yield pa.record_batch({name: columns[name] for name in wanted})

    def is_text(self, name: str) -> bool:
        return name in self.values or self.file.is_text(name)

    def where(self, row: int) -> str:
        return self.file.where(row)


class MemoryTable(Part):
    """A pandas, Polars or Arrow table. A pandas index counts as columns if it has names."""

    label = "the table"

    def __init__(self, table: Any) -> None:
        self.from_pandas = hasattr(table, "set_index")
        if self.from_pandas:
            named = [name for name in table.index.names if name and name not in table.columns]
            self.table = (table.reset_index(named) if named else table).rename(columns=str)
            self.names = list(self.table.columns)
            geometry_crs: Any = getattr(table, "crs", None)
            self.crs = geometry_crs.to_wkt() if hasattr(geometry_crs, "to_wkt") else None
        elif hasattr(table, "__arrow_c_stream__"):
            self.table = pa.table(table)
            self.names = self.table.column_names
        else:
            raise InputError(
                f"expected a path or a pandas, Polars or Arrow table, not {type(table).__name__}."
            )
        self.stated_rows = len(self.table)

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        table = self.table
        if self.from_pandas:
            table = pa.table({name: _from_pandas(table[name]) for name in wanted})
        yield from table.select(list(wanted)).to_batches(BLOCK_ROWS)


def _from_pandas(series: Any) -> pa.Array:
    if hasattr(series, "to_wkb"):
        series = series.to_wkb()
    try:
        # Arrow would give a column of objects with several UTC offsets the first one's zone.
        if series.dtype != object or not hasattr(next(iter(series), None), "tzinfo"):
            return pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:
        pass  # mixed types, which text can hold
    return pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)


class ParquetFile(Part):
    def __init__(self, location: Location) -> None:
        self.location, self.label = location, str(location)
        file = self._open()
        schema, self.stated_rows = file.schema_arrow, file.metadata.num_rows
        self.names, self.row_groups = schema.names, range(file.metadata.num_row_groups)
        if geo := json.loads((schema.metadata or {}).get(b"geo", "{}")):
            crs = geo["columns"][geo["primary_column"]].get("crs")
            self.crs = json.dumps(crs) if isinstance(crs, dict) else crs

    def text_bytes(self) -> int | None:
        # A small file that states more rows than records compress to gets no more room for that.
        is_plausible = self.stated_rows <= MAX_ROWS_PER_BYTE * self.location.info().size
        return self.stated_rows * VALUE_BYTES * len(self.names) if is_plausible else None

    def split(self, size: int) -> list[Part]:
        step = max(len(self.row_groups) * size // ((self.text_bytes() or 0) + 1), 1)
        parts = [copy(self) for _ in self.row_groups[::step]]
        for part, first in zip(parts, self.row_groups[::step], strict=True):
            part.row_groups = self.row_groups[first : first + step]
            part.stated_rows = self.stated_rows // len(parts)
        return [*parts] or [self]

    def where(self, row: int) -> str:
        earlier = map(self._open().metadata.row_group, range(self.row_groups.start))
        return super().where(row + sum(group.num_rows for group in earlier))

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Repeated text stays in its dictionary, so that its length is known before it expands."""
        coded, prefixed, metadata = set(), set(), self._open().metadata
        for group in map(metadata.row_group, self.row_groups):
            for chunk in map(group.column, range(group.num_columns)):
                path = chunk.path_in_schema
                if not any(f"{path}.".startswith(f"{name}.") for name in wanted):
                    continue
                size = max(chunk.total_uncompressed_size, 8 * chunk.num_values)
                if size > FREE_EXPANSION_BYTES + 2 * MAX_VALUE_BYTES * group.num_rows:
                    raise InputError(f"{self.label}: {too_long(path)}")
                if "DELTA_BYTE_ARRAY" in chunk.encodings:
                    prefixed.add(path)
                elif chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                    coded.add(path)
        file, rows = self._open(coded - prefixed), PREFIXED_BLOCK_ROWS if prefixed else BLOCK_ROWS
        with self._explained():
            for batch in file.iter_batches(rows, self.row_groups, columns=list(wanted)):
                yield batch.select(list(wanted))

    def _open(self, coded: Collection[str] = ()) -> Any:
        from pyarrow import parquet

        with self._explained():
            return parquet.ParquetFile(self.location.open(), read_dictionary=list(coded))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise
        except (pa.ArrowException, OSError) as error:
            cause = str(error).strip()
            raise InputError(f"{self.label} is not a whole Parquet file: {cause}") from error


class GeoJsonFile(Part):
    """A FeatureCollection of points. Its columns are the properties and `geometry`."""

    def __init__(self, location: Location) -> None:
        self.label = str(location)
        document = self._load(location)
        if not isinstance(document, dict) or not isinstance(document.get("features"), list):
            raise InputError(f"{self.label} is not a GeoJSON FeatureCollection.")
        self.properties: list[dict[str, Any]] = []
        self.points: list[tuple[float, float]] = []
        try:
            for feature in document["features"]:
                geometry = feature.get("geometry") or {"type": "Point", "coordinates": []}
                if geometry["type"] != "Point":
                    place = self.where(len(self.points))
                    raise InputError(f"{place}: the geometry is a {geometry['type']}, not a Point.")
                x, y = geometry["coordinates"][:2] or (math.nan, math.nan)
                self.properties.append(dict(feature.get("properties") or {}))
                self.points.append((float(x), float(y)))
            self.crs = (document.get("crs") or {}).get("properties", {}).get("name")
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{self.where(len(self.points))}: not a GeoJSON point.") from error
        names = {name: None for properties in self.properties for name in properties}
        self.names = list(names | {"geometry": None})

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({name: self._column(name) for name in wanted})

    def where(self, row: int) -> str:
        return f"{self.label}, feature {row + 1}"

    def _load(self, location: Location) -> Any:
        unreadable: tuple[type[Exception], ...] = (*READ_ERRORS, UnicodeError, RecursionError)
        try:
            limit = min(MAX_GEOJSON_BYTES, memory_bytes() // GEOJSON_MEMORY_FACTOR)
            with open_stream(location) as stream:
                content = stream.read(limit + 1)
            if len(content) > limit:
                raise InputError(
                    f"{self.label} is over the limit of {limit >> 20} MiB for "
                    "GeoJSON. Save it as Parquet or CSV."
                )
            return json.loads(content)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{self.label}, line {error.lineno}: not JSON: {error.msg}."
            ) from error
        except unreadable as error:
            raise InputError(f"{self.label} cannot be read: {error}.") from error

    def _column(self, name: str) -> pa.Array:
        if name == "geometry":
            return pa.array(self.points, pa.struct({"x": pa.float64(), "y": pa.float64()}))
        values = [properties.get(name) for properties in self.properties]
        try:
            return pa.array(values)
        except pa.ArrowException, OverflowError:
            return pa.array([None if value is None else str(value) for value in values])
