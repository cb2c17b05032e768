"""What the commands that answer shard by shard do with their answers: a file, or a table."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from nextstop.data.storage import Location
from nextstop.data.tables import Given, is_path
from nextstop.data.writing import check_output
from nextstop.errors import InputError

log = logging.getLogger("nextstop")


@dataclass(frozen=True)
class Written:
    """Answers in a file."""

    path: str
    users: int
    rows: int
    notes: dict[str, int]
    """Counts of notable cases, such as users who got a fallback."""


def check_outputs(outputs: Iterable[Location | None], inputs: Iterable[Given | None]) -> None:
    """Refuse, before any work, a file that cannot be written or that would replace another."""
    taken = [Location.of(given) for given in inputs if given is not None and is_path(given)]
    for output in filter(None, outputs):
        check_output(output)
        if any(map(output.is_same, taken)):
            raise InputError(f"{output} is named twice, and would be overwritten. Choose another.")
        taken.append(output)


def gathered(results: Sequence[tuple[pa.Table, Counter[str]]], *notes: Counter[str]) -> pa.Table:
    """The shards' tables as one. Their counts of notable cases are logged, after `notes`."""
    log_notes(sum((*notes, *(tally for _, tally in results)), Counter[str]()))
    return pa.concat_tables(table for table, _ in results)


def log_notes(notes: Counter[str]) -> None:
    for note, count in (+notes).items():
        log.info("%s: %d", note, count)
