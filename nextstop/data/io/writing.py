"""Tables written as a stream, whole or not at all, in the format that the extension names."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv

from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables.ids import FORMULA_START
from nextstop.data.io.tables.parts import GzipFile, format_of
from nextstop.data.preprocessing.time_zones import local_clock
from nextstop.errors import InputError

BLOCK_ROWS = 1 << 19

EXTENSIONS = ".csv, .tsv or .geojson (each also with .gz), or .parquet"


def check_output(path: PathLike | Location, has_degrees: bool = True) -> None:
    """Refuse a place that `write_tables` could not write, before the work that would fill it."""
    location = Location.of(path)
    extension, compression = format_of(location)
    if location.is_folder():
        raise InputError(f"{location} is a folder. Name a file that ends in {EXTENSIONS}.")
    packed = compression == "gzip" and extension != "parquet"
    if extension not in _WRITERS or not (compression is None or packed):
        raise InputError(f"{location}: the format follows the extension. Use {EXTENSIONS}.")
    if extension == "geojson" and not has_degrees:
        raise InputError(
            f"{location}: GeoJSON needs latitude and longitude, and this data has only grid "
            "cells. Use .csv or .parquet."
        )
    check_writable(location.sibling(""))


def check_writable(folder: Location) -> None:
    """Refuse a local folder that can be neither written in nor made."""
    if folder.is_local:
        path = Path(folder.path)
        nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
        if not nearest.is_dir():
            raise InputError(f"cannot write there: {nearest} is not a folder.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"cannot write in {nearest}: no permission.")


def write_tables(tables: Iterable[pa.Table], path: PathLike | Location) -> int:
    """Write one or more tables of the same columns as one file. Returns the number of rows.

    The bytes depend on the rows alone, and not on how they were divided into tables.
    """
    location = Location.of(path)
    check_output(location)
    extension, compression = format_of(location)
    blocks = _even_blocks(tables)
    first = next(blocks)
    check_output(location, {"lat", "lng"} <= set(first.column_names))
    rows = 0

    def counted() -> Iterator[pa.Table]:
        nonlocal rows
        for block in chain([first], blocks):
            rows += block.num_rows
            yield block

    with (
        location.replace() as file,
        GzipFile("", "wb", fileobj=file, mtime=0) if compression else nullcontext(file) as sink,
    ):
        _WRITERS[extension](first.schema, counted(), sink)
    return rows


def _even_blocks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Regroup the rows into tables of `BLOCK_ROWS`, and a last one with the rest."""
    held = None
    for table in tables:
        held = table if held is None else pa.concat_tables([held, table])
        while held.num_rows > BLOCK_ROWS:
            yield held.slice(0, BLOCK_ROWS).combine_chunks()
            held = held.slice(BLOCK_ROWS)
    if held is None:
        raise ValueError("there is no table to take the columns from")
    yield held.combine_chunks()


def _write_delimited(
    delimiter: str, schema: pa.Schema, blocks: Iterable[pa.Table], sink: Any
) -> None:
    # Arrow would quote the header, which the challenge's validator rejects.
    sink.write((delimiter.join(schema.names) + "\n").encode())
    options = csv.WriteOptions(include_header=False, delimiter=delimiter, batch_size=1 << 14)
    for block in blocks:
        text = pa.BufferOutputStream()
        escaped = pa.table(list(map(_escape_formulas, block.columns)), schema.names)
        csv.write_csv(escaped, text, options)
        sink.write(text.getvalue())


def _escape_formulas(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if getattr(column.type, "tz", None):
        return _zoned_text(column.combine_chunks(), " ", "")
    if column.type not in (pa.string(), pa.large_string()):
        return column
    if not pc.any(pc.match_substring_regex(pc.unique(column), f"^{FORMULA_START}")).as_py():
        return column
    return pc.replace_substring_regex(column, f"^({FORMULA_START})", r"'\1")


def _zoned_text(times: pa.Array, before_clock: str, in_offset: str) -> pa.Array:
    """Times with their offsets, such as 2024-01-31 08:30:00+0100."""
    clock, offsets = local_clock(times)
    distinct, which = np.unique(offsets.astype(np.int64) // 60, return_inverse=True)
    signed = [
        f"{'+-'[m < 0]}{abs(m) // 60:02}{in_offset}{abs(m) % 60:02}" for m in distinct.tolist()
    ]
    text = pc.replace_substring(clock.cast(pa.string()), " ", before_clock)
    return pc.binary_join_element_wise(text, pa.array(signed, pa.string()).take(which), "")


def _write_parquet(schema: pa.Schema, blocks: Iterable[pa.Table], sink: Any) -> None:
    from pyarrow import parquet

    with parquet.ParquetWriter(sink, schema, compression="zstd") as writer:
        for block in blocks:
            writer.write_table(block)


def _write_geojson(schema: pa.Schema, blocks: Iterable[pa.Table], sink: Any) -> None:
    """Write a point for each row, at `lat` and `lng`, with the other columns as properties."""
    sink.write(b'{"type":"FeatureCollection","features":[')
    for number, block in enumerate(filter(len, blocks)):
        values = {name: _as_json(block[name].combine_chunks()) for name in schema.names}
        point = '{"type":"Point","coordinates":[', values.pop("lng"), ",", values.pop("lat"), "]}"
        placed = pc.and_(block["lat"].is_valid(), block["lng"].is_valid()).combine_chunks()
        geometry = pc.if_else(placed, pc.binary_join_element_wise(*point, ""), "null")
        pieces = [',\n{"type":"Feature","geometry":', geometry, ',"properties":{']
        for place, (name, text) in enumerate(values.items()):
            pieces += [f"{',' if place else ''}{json.dumps(name)}:", text]
        features = pc.binary_join_element_wise(*pieces, "}}", "")
        end = pc.sum(pc.binary_length(features)).as_py()
        sink.write(features.buffers()[2][0 if number else len(",") : end])
    sink.write(b"\n]}\n")


def _as_json(column: pa.Array) -> pa.Array:
    """Each value as JSON text."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("null")
    if getattr(column.type, "tz", None):
        column = _zoned_text(column, "T", ":")
    coded = column.dictionary_encode()
    texts = [
        json.dumps(v, default=lambda time: time.isoformat()) for v in coded.dictionary.to_pylist()
    ]
    return pa.array(texts, pa.string()).take(coded.indices).fill_null("null")


_WRITERS: dict[str, Callable[[pa.Schema, Iterable[pa.Table], Any], None]] = {
    "csv": partial(_write_delimited, ","),
    "tsv": partial(_write_delimited, "\t"),
    "parquet": _write_parquet,
    "geojson": _write_geojson,
}
