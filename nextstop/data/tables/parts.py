"""One file or in-memory table of a source, for the formats that carry their own types."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
from isal import igzip, igzip_lib

from nextstop.data.limits import MOST_GEOJSON_BYTES
from nextstop.data.storage import Location
from nextstop.errors import InputError

BLOCK_ROWS = 1 << 20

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
    """The file's bytes, decompressed. Reading may raise any of `READ_ERRORS`."""
    if (compression := format_of(location)[1]) == "gzip":
        return GzipFile(fileobj=location.stream(), mode="rb")
    return location.stream(compression)


class Part:
    label: str
    names: list[str]
    crs: str | None = None
    """The reference system of its geometry, if it states one."""

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Every row of these columns, in this order."""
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
        self.values = {name: value for name, value in values.items() if name not in file.names}
        self.names = [*file.names, *self.values]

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
    except (pa.ArrowException, OverflowError):
        pass  # mixed types, which text can hold
    return pa.array(series.map(str, na_action="ignore"), pa.string(), from_pandas=True)


class ParquetFile(Part):
    def __init__(self, location: Location) -> None:
        self.location, self.label = location, str(location)
        schema = self._open().schema_arrow
        self.names = schema.names
        if geo := json.loads((schema.metadata or {}).get(b"geo", "{}")):
            crs = geo["columns"][geo["primary_column"]].get("crs")
            self.crs = json.dumps(crs) if isinstance(crs, dict) else crs

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        try:
            for batch in self._open().iter_batches(BLOCK_ROWS, columns=list(wanted)):
                yield batch.select(list(wanted))
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error

    def _open(self) -> Any:
        from pyarrow import parquet

        try:
            return parquet.ParquetFile(self.location.open())
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from error

    def _damaged(self, error: Exception) -> InputError:
        return InputError(f"{self.label} is not a whole Parquet file: {str(error).strip()}")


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
            with open_stream(location) as stream:
                content = stream.read(MOST_GEOJSON_BYTES + 1)
            if len(content) > MOST_GEOJSON_BYTES:
                raise InputError(
                    f"{self.label} is over the limit of {MOST_GEOJSON_BYTES >> 20} MiB for "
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
        except (pa.ArrowException, OverflowError):
            return pa.array([None if value is None else str(value) for value in values])
