"""Find the delimiter and the header of delimited text, by looking for known column names."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nextstop.data.io.tables.roles import CHALLENGE_COLUMNS, folded

DELIMITERS = ",;\t|"
HEAD_LINES = 100
"""The header is among a file's first lines."""


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    names: list[str]
    lines_above: int
    """Lines before the first row of data."""
    first_row: Sequence[str] = ()


def find_layout(lines: Sequence[str], known: Collection[str]) -> TextLayout:
    """The layout of a file that begins with `lines`. `known` holds folded column names.

    The header is the line that names the most known columns. With none, columns are numbered
    from 1, unless they are the challenge's five.
    """
    best_count, sep, line = 0, ",", 0
    for number, text in enumerate(lines):
        if best_count >= 2 and any(map(_is_number, _split(text, sep))):
            break  # the data has begun
        for delimiter in DELIMITERS:
            names = {folded(name) for name in _split(text, delimiter) if not _is_number(name)}
            if (named := sum(name in known for name in names)) > best_count:
                best_count, sep, line = named, delimiter, number
    if best_count < 2:
        sep, line = _first_full_line(lines)
        if any(map(_is_number, first := _split(lines[line], sep))):
            return TextLayout(sep, _unnamed(first), line, first)
    rows = (_split(text, sep) for text in lines[line:])
    header, below = next(rows), next(filter(any, rows), [])
    if not any(below[len(header) :]):  # a separator may end the rows and not the header
        header += below[len(header) :]
    while len(header) > len(below) > 0 and not header[-1]:
        header.pop()
    return TextLayout(sep, header, line + 1, below)


def _first_full_line(lines: Sequence[str]) -> tuple[str, int]:
    """Find the delimiter that splits most lines alike, and the first line that is not a title."""
    splits = {sep: [_split(line, sep) for line in lines] for sep in DELIMITERS}
    widths = {sep: _usual_width(rows) for sep, rows in splits.items()}
    # Decimal commas can outnumber semicolons, so the comma is the last resort.
    sep = max(widths, key=lambda sep: (widths[sep] > 1, sep != ",", widths[sep]))
    filled = [sum(map(bool, fields)) for fields in splits[sep]]
    return sep, next((line for line, count in enumerate(filled) if 2 * count > max(filled)), 0)


def row_above(lines: Sequence[str], layout: TextLayout) -> int | None:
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
