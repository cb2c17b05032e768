"""Where a table starts in delimited text, found by looking for the columns that we know."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nextstop.data.tables.roles import CHALLENGE_COLUMNS, folded

DELIMITERS = ",;\t|"
HEAD_LINES = 100
"""The header is among a file's first lines."""


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    lines_above: int
    """Lines before the first row of data."""
    first_row: Sequence[str] = ()


def find_layout(lines: Sequence[str], known: Collection[str]) -> Layout:
    """The layout of a file that begins with `lines`. `known` holds folded column names.

    The header is the line that names the most known columns. With none, columns are numbered
    from 1, unless they are the challenge's five.
    """
    splits = {mark: [_split(line, mark) for line in lines] for mark in DELIMITERS}
    named = {
        (mark, line): len({folded(name) for name in fields if not _is_number(name)} & set(known))
        for mark, rows in splits.items()
        for line, fields in enumerate(rows)
    }
    mark, line = max(named, key=named.__getitem__)
    if named[mark, line] < 2:
        # Decimal commas can outnumber semicolons, so the comma is the last resort.
        widths = {mark: _usual_width(rows) for mark, rows in splits.items()}
        mark = max(widths, key=lambda mark: (widths[mark] > 1, mark != ",", widths[mark]))
        filled = [sum(map(bool, fields)) for fields in splits[mark]]
        line = next(i for i, count in enumerate(filled) if 2 * count > max(filled))
        if any(map(_is_number, first := splits[mark][line])):
            return Layout(mark, _unnamed(first), line, first)
    names = splits[mark][line]
    below = next((fields for fields in splits[mark][line + 1 :] if any(fields)), [])
    if not any(below[len(names) :]):  # a separator may end the rows and not the header
        names += below[len(names) :]
    while len(names) > len(below) > 0 and not names[-1]:
        names.pop()
    return Layout(mark, names, line + 1, below)


def row_above(lines: Sequence[str], layout: Layout) -> int | None:
    """The first line above the table, if any, that looks like data and not like a title."""
    for number, line in enumerate(lines[: layout.lines_above], 1):
        fields = _split(line, layout.delimiter)
        numbers = sum(map(_is_number, fields))
        if numbers >= 2 and len(fields) in (numbers, len(layout.names)):
            return number
    return None


def _split(line: str, delimiter: str) -> list[str]:
    try:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # a field too long to be a name
        return []
    return [field.strip() for field in fields]


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    widths = Counter(len(fields) for fields in rows if any(fields))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _unnamed(first_row: Sequence[str]) -> list[str]:
    width = len(CHALLENGE_COLUMNS)
    clock_or_degrees = any(re.search(r":|[.,]\d*[1-9]\d*$", field) for field in first_row[1:])
    if len(first_row) >= width and not any(first_row[width:]) and not clock_or_degrees:
        return [*CHALLENGE_COLUMNS, *first_row[width:]]
    return [str(place + 1) for place in range(len(first_row))]


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d+)?", text))
