"""Read CSV and other delimited text as a stream, through Arrow's reader."""

import csv
import io
from collections import deque
from collections.abc import Collection, Generator, Iterator
from dataclasses import replace
from functools import partial, reduce
from itertools import islice, pairwise
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from nextstop.data.io.storage import Location
from nextstop.data.io.tables.arrow_reader import RaggedRowHandler, read_batches
from nextstop.data.io.tables.columns import shown
from nextstop.data.io.tables.header import HEAD_LINES, TextLayout, find_layout, row_above
from nextstop.data.io.tables.parts import (
    COMPRESSION_RATIO,
    READ_ERRORS,
    Part,
    Wanted,
    format_of,
    open_stream,
)
from nextstop.data.limits import MAX_LINE_BYTES
from nextstop.errors import InputError

SEARCH_BYTES = 1 << 16


class DelimitedFile(Part):
    """A file of delimited text, which can report the line number of each row.

    Arrow does not count lines. While rows are regular, one a line, a sum gives them. Past the
    first blank row or quoted line end, a message's line is found by reading the file again.
    """

    def __init__(
        self, location: Location, encoding: str, layout: TextLayout | Collection[str]
    ) -> None:
        """`layout` is given, or found from the folded names of the columns that may be there."""
        self.location, self.label, self.encoding = location, str(location), encoding
        self.layout = layout if isinstance(layout, TextLayout) else self._find_layout(layout)
        self.names = self.layout.names
        self._regular_rows = 0
        self._regular = True

    def text_bytes(self) -> int:
        size: int = self.location.info().size
        return size * COMPRESSION_RATIO if format_of(self.location)[1] else size

    def split(self, size: int) -> list[Part]:
        """Cut at line ends. One inside quotes leaves the part before it with a quote left open."""
        total = self.text_bytes()
        if total <= size or format_of(self.location)[1] or self.encoding != "utf-8":
            return [self]
        with self.location.open() as file:
            ends = {
                at: file.read_at(SEARCH_BYTES, at).find(b"\n") for at in range(size, total, size)
            }
        cuts = sorted({0, total} | {at + found + 1 for at, found in ends.items() if found >= 0})
        below = replace(self.layout, lines_above=0)
        return [
            DelimitedFile(
                self.location.span(start, stop), self.encoding, below if start else self.layout
            )
            for start, stop in pairwise(cuts)
        ]

    def is_text(self, name: str) -> bool:
        return True

    def first_value(self, name: str) -> object:
        return dict(zip(self.names, self.layout.first_row, strict=False)).get(name)

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Yield batches of the wanted types while Arrow can parse those, and then of text."""
        places = [self.names.index(name) for name in wanted]
        self._regular_rows, self._regular = 0, True
        try:
            if not (any(wanted.values()) and (yield from self._typed(places, wanted))):
                yield from self._text(places)
        except READ_ERRORS as error:
            raise self._damaged(self._first_irregular_line, error) from error
        except UnicodeError as error:
            raise self._not_text(self.label) from error

    def where(self, row: int) -> str:
        if row < self._regular_rows:
            return f"{self.label}, line {self.layout.lines_above + row + 1}"
        records = self._irregular_records()
        filled = filter(str.strip, map("".join, records))
        next(islice(filled, row - self._regular_rows, None), None)
        return f"{self.label}, line {self._first_irregular_line + records.line_num - 1}"

    def where_header(self) -> str:
        return f"{self.label}, line {max(self.layout.lines_above, 1)}"

    @property
    def _first_irregular_line(self) -> int:
        return self.layout.lines_above + self._regular_rows + 1

    def _typed(self, places: list[int], wanted: Wanted) -> Generator[pa.RecordBatch, None, bool]:
        """Yield batches until one is irregular. Returns whether that was the whole file."""
        types = {p: kind or pa.string() for p, kind in zip(places, wanted.values(), strict=True)}
        try:
            for batch in self._parse(types):
                if _has_line_ends(batch):
                    return False
                self._regular_rows += batch.num_rows
                yield batch.select(places)
        except pa.ArrowInvalid:
            return False
        return True

    def _text(self, places: list[int]) -> Iterator[pa.RecordBatch]:
        row, quoted_line_ends = self._regular_rows, False
        try:
            for whole in self._parse({}, self._skip_if_blank):
                batch = _without_blank_rows(whole)
                quoted_line_ends |= _has_line_ends(whole)
                self._regular &= len(batch) == len(whole) and not quoted_line_ends
                self._regular_rows += len(batch) * self._regular
                yield self._decoded(batch.select(places), row)
                row += len(batch)
        except pa.ArrowInvalid as error:
            if self._refuse_malformed():
                raise InputError(f"{self.label} cannot be read: {error}") from error
        if quoted_line_ends:  # a quote left open takes the rows below for its value
            self._refuse_malformed()

    def _parse(
        self, types: dict[int, pa.DataType], on_ragged_row: RaggedRowHandler | None = None
    ) -> Generator[pa.RecordBatch]:
        """Batches of the rows after the regular ones. Columns not in `types` stay bytes."""
        kinds = {str(place): types.get(place, pa.binary()) for place in range(len(self.names))}
        stream = pa.input_stream(open_stream(self.location), None)
        return read_batches(
            pa.transcoding_input_stream(stream, self.encoding, "utf-8"),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=MAX_LINE_BYTES,
                skip_rows=self.layout.lines_above,
                skip_rows_after_names=self._regular_rows,
                column_names=list(kinds),
            ),
            {
                "delimiter": self.layout.delimiter,
                "newlines_in_values": not types,  # slower, and such rows are irregular anyway
                "ignore_empty_lines": False,
            },
            arrow_csv.ConvertOptions(column_types=kinds, null_values=[]),
            on_ragged_row,
        )

    def _skip_if_blank(self, row: arrow_csv.InvalidRow) -> str:
        self._regular = False
        return "error" if row.text.replace(self.layout.delimiter, "").strip() else "skip"

    def _decoded(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        try:
            return batch.cast(pa.schema(dict.fromkeys(batch.column_names, pa.string())))
        except pa.ArrowInvalid as error:
            rows = map(b" ".join, zip(*batch.to_pydict().values(), strict=True))
            row = next(
                i for i, raw in enumerate(rows) if raw.decode(errors="ignore").encode() != raw
            )
            raise self._not_text(self.where(first_row + row)) from error

    def _find_layout(self, known: Collection[str]) -> TextLayout:
        head = list(islice(self._lines(), HEAD_LINES))
        if not "".join(head).strip():
            raise InputError(f"{self.label} is empty.")
        if "\0" in "".join(head):
            raise self._not_text(self.label)
        layout = find_layout(head, known)
        if line := row_above(head, layout):
            raise InputError(
                f"{self.label}, line {line}: numbers above the table, whose rows start on line "
                f"{layout.lines_above + 1}. Put the header first, and fill every row."
            )
        return layout

    def _refuse_malformed(self) -> bool:
        """Raise for a row that is too long, ragged or badly quoted. Returns if there are rows."""
        records, line = self._irregular_records(strict=True), self._first_irregular_line
        try:
            for fields in records:
                if len(fields) != len(self.names) and "".join(fields).strip():
                    raise InputError(
                        f"{self.label}, line {line}: {len(fields)} values, where the table has "
                        f"{len(self.names)} columns: {shown(self.layout.delimiter.join(fields))}."
                    )
                line = self._first_irregular_line + records.line_num
        except csv.Error as error:
            raise InputError(f"{self.label}, line {line}: a quote is left open.") from error
        return bool(records.line_num)

    def _irregular_records(self, strict: bool = False) -> Any:
        """Read the rows after the regular ones with Python's reader, which counts lines."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
        lines = self._lines(self._first_irregular_line)
        return csv.reader(lines, delimiter=self.layout.delimiter, strict=strict)

    def _lines(self, number: int = 1) -> Iterator[str]:
        """Yield the file's lines, starting at line `number`."""
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with io.TextIOWrapper(open_stream(self.location), encoding, "replace") as text:
                deque(islice(text, number - 1), maxlen=0)
                for line in iter(partial(text.readline, MAX_LINE_BYTES + 1), ""):
                    if len(line) > MAX_LINE_BYTES:
                        raise InputError(
                            f"{self.label}, line {number}: longer than the limit of "
                            f"{MAX_LINE_BYTES >> 20} MiB. Is this a table, with a row a line?"
                        )
                    yield line
                    number += 1
        except UnicodeError as error:
            raise self._not_text(self.label) from error
        except READ_ERRORS as error:
            raise self._damaged(number, error) from error

    def _not_text(self, place: str) -> InputError:
        return InputError(
            f"{place}: not {self.encoding} text. Save the table as CSV in UTF-8, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        )

    def _damaged(self, line: int, error: Exception) -> InputError:
        return InputError(
            f"{self.label}, line {line} or later: the file is truncated or cannot be read "
            f"({error}). Copy or download it again."
        )


def _has_line_ends(batch: pa.RecordBatch) -> bool:
    """Whether any value of a batch fresh from the parser spans lines."""
    texts = (c for c in batch.columns if c.type in (pa.string(), pa.binary()))
    joined = (column.buffers()[2].to_pybytes() for column in texts)
    return any(b"\n" in text or b"\r" in text for text in joined)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    def filled(column: pa.Array) -> pa.Array:
        return pc.not_equal(pc.ascii_trim_whitespace(column.view(pa.string())), "")

    if pc.all(filled(batch.column(0))).as_py():
        return batch
    return batch.filter(reduce(pc.or_, map(filled, batch.columns)))
