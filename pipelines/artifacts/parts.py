"""Output as a folder of Parquet parts, which workers write and a marker commits."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from nextstop.data.io.storage import Location
from nextstop.data.io.tables.source import UNFINISHED_MARKER
from nextstop.data.io.writing import write_tables
from nextstop.data.partitions.stages import Stages
from nextstop.errors import InputError

MARKER = "_SUCCESS"
HEADING = "nextstop parts, version 1\n"
"""The first line of both markers. `MARKER` goes on with each part's hash, rows and name."""
PART_ROWS = 1 << 23

_PART = re.compile(r"part-\d{5,}\.parquet")


def is_parts_output(output: Location) -> bool:
    return output.shown.endswith("/")


def is_part(file: Location) -> bool:
    return bool(_PART.fullmatch(file.name))


def check_parts_output(folder: Location) -> None:
    """Refuse a file, or a folder that holds anything but our own earlier parts."""
    if folder.is_file():
        raise InputError(f"{folder} is a file, and parts go in a folder. Change --out.")
    files = [file for file in folder.files(recursive=True) if not file.name.endswith(".partial")]
    markers = [file for file in files if file.name in (MARKER, UNFINISHED_MARKER)]
    is_ours = any(marker.read_bytes().startswith(HEADING.encode()) for marker in markers)
    for file in files:
        if not (is_ours and (file in markers or is_part(file))):
            raise InputError(f"--out {folder} holds other files ({file.name}). Name a new folder.")


def write_parts[T](
    tables_of: Callable[[T, Counter[str]], Iterable[pa.Table]],
    items: Sequence[T],
    folder: Location,
    stages: Stages,
    tally: Counter[str],
) -> int:
    """Write a part for each item, in place of any earlier parts. Returns the number of rows."""
    (folder / UNFINISHED_MARKER).write_bytes(HEADING.encode())
    folder.delete_partials()
    for file in folder.files():
        if file.name == MARKER or is_part(file):
            file.delete()
    stage = partial(_write_part, tables_of, folder)
    lines, rows, notes = zip(
        *stages.map(stage, list(enumerate(items)), "Writing parts"), strict=True
    )
    (folder / MARKER).write_bytes("".join([HEADING, *lines]).encode())
    (folder / UNFINISHED_MARKER).delete()
    for each in notes:
        tally.update(each)
    return int(sum(rows))


def output_sha256(output: Location) -> str:
    """The hash of a file, or of a folder's marker, which has those of its parts."""
    return (output / MARKER if (output / MARKER).is_file() else output).sha256()


def _write_part(
    tables_of: Callable[..., Iterable[pa.Table]], folder: Location, numbered: tuple[int, Any]
) -> tuple[str, int, Counter[str]]:
    file, tally = folder / f"part-{numbered[0]:05}.parquet", Counter[str]()
    rows = write_tables(tables_of(numbered[1], tally), file)
    return f"{file.sha256()} {rows} {file.name}\n", rows, tally
