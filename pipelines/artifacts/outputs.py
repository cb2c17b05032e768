"""What the commands that answer shard by shard do with their answers: a file, or a table."""

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from nextstop.data.io.storage import Location
from nextstop.data.io.writing import check_output
from nextstop.pipelines.artifacts.guard import Target
from nextstop.pipelines.artifacts.parts import check_parts_output, is_parts_output

log = logging.getLogger("nextstop")


@dataclass(frozen=True)
class Written:
    """Answers in a file."""

    path: str
    users: int
    rows: int
    notes: dict[str, int]
    """Counts of notable cases, such as users who got a fallback."""


def table_target(
    output: Location, is_ours: Callable[[Location], bool] | None = None, parts: bool = False
) -> Target:
    """A file for a table, in a format that can be written, or with `parts` a folder."""
    if parts and is_parts_output(output):
        check_parts_output(output)
    else:
        check_output(output)
    return Target(output, is_ours)


def log_notes(notes: Counter[str]) -> None:
    for note, count in (+notes).items():
        log.info("%s: %d", note, count)
