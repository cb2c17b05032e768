"""CSV and its kin, streamed through Arrow's reader."""

import csv
import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from itertools import islice

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from nextstop.data.limits import MOST_LINE_BYTES
from nextstop.data.storage import Location
from nextstop.data.tables.columns import shown
from nextstop.data.tables.header import HEAD_LINES, Layout, find_layout
from nextstop.data.tables.parts import Part, Wanted, open_stream
from nextstop.errors import InputError


class DelimitedFile(Part):
    is_text = True

    def __init__(self, location: Location, encoding: str, layout: Layout | Collection[str]) -> None:
        """`layout` is given, or found from the folded names of the columns that may be there."""
        self.location, self.label, self.encoding = location, str(location), encoding
        self.layout = layout if isinstance(layout, Layout) else find_layout(self._head(), layout)
        self.names = self.layout.names

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        """Parsed by Arrow as the types wanted while that works, and as text from there on."""
        places = [str(self.names.index(name)) for name in wanted]
        done = 0
        if any(wanted.values()):
            types = {
                p: kind or pa.string() for p, kind in zip(places, wanted.values(), strict=True)
            }
            try:
                for batch in self._parse(types):
                    yield batch.select(places)
                    done += batch.num_rows
                return
            except pa.ArrowInvalid:
                pass
        row = 0
        try:
            for batch in self._parse({str(i): pa.binary() for i in range(len(self.names))}):
                batch = _without_blank_rows(batch).select(places)
                skipped = min(max(done - row, 0), batch.num_rows)
                yield self._decoded(batch.slice(skipped), row + skipped)
                row += batch.num_rows
        except pa.ArrowInvalid as error:
            self._refuse_malformed()
            if "Empty CSV" not in str(error):
                raise InputError(f"{self.label} cannot be read: {error}") from error

    def where(self, row: int) -> str:
        """Found by reading the file again, since blank rows and quoted line ends shift lines."""
        with self._lines() as lines:
            records = self._records(lines)
            next(islice(filter(str.strip, map("".join, records)), row, None), None)
            return f"{self.label}, line {self.layout.lines_above + records.line_num}"

    def where_header(self) -> str:
        return f"{self.label}, line {max(self.layout.lines_above, 1)}"

    def _parse(self, types: dict[str, pa.DataType]) -> Iterator[pa.RecordBatch]:
        """The columns in `types`, which are named by their place."""
        names = [str(place) for place in range(len(self.names))]
        types = {names[-1]: pa.binary()} | types
        last = None
        try:
            with open_stream(self.location) as stream:
                for batch in arrow_csv.open_csv(
                    stream,
                    arrow_csv.ReadOptions(
                        use_threads=False,
                        block_size=MOST_LINE_BYTES,
                        skip_rows=self.layout.lines_above,
                        column_names=names,
                        encoding=self.encoding,
                    ),
                    arrow_csv.ParseOptions(
                        delimiter=self.layout.delimiter,
                        newlines_in_values=True,
                        invalid_row_handler=self._skip_if_blank,
                    ),
                    arrow_csv.ConvertOptions(
                        column_types=types, include_columns=list(types), null_values=[]
                    ),
                ):
                    last = batch[names[-1]][-1].as_py() if batch.num_rows else last
                    yield batch
        except (OSError, UnicodeError) as error:
            self._refuse_malformed()
            raise InputError(f"{self.label} cannot be read: {error}") from error
        # A quote left open in the last column takes the rest of the file for its value.
        if isinstance(last, str | bytes) and len(last.splitlines()) > 1:
            self._refuse_malformed()

    def _skip_if_blank(self, row: arrow_csv.InvalidRow) -> str:
        return "error" if row.text.replace(self.layout.delimiter, "").strip() else "skip"

    def _decoded(self, batch: pa.RecordBatch, first_row: int) -> pa.RecordBatch:
        try:
            return batch.cast(pa.schema(dict.fromkeys(batch.column_names, pa.string())))
        except pa.ArrowInvalid as error:
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            texts = (b" ".join(values) for values in rows)
            row = next(
                i for i, raw in enumerate(texts) if raw.decode(errors="ignore").encode() != raw
            )
            raise self._not_text(self.where(first_row + row)) from error

    def _head(self) -> list[str]:
        with self._lines() as lines:
            head = list(islice(lines, HEAD_LINES))
        if not "".join(head).strip():
            raise InputError(f"{self.label} is empty.")
        if "\0" in "".join(head):
            raise self._not_text(self.label)
        return head

    def _not_text(self, place: str) -> InputError:
        return InputError(
            f"{place}: not {self.encoding} text. Save the table as CSV in UTF-8, or name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16."
        )

    def _refuse_malformed(self) -> None:
        """Raise for the first line that Arrow, which does not count lines, can have met."""
        with self._lines() as lines:
            records, line = self._records(lines, strict=True), self.layout.lines_above + 1
            try:
                for fields in records:
                    if len(fields) != len(self.names) and "".join(fields).strip():
                        raise InputError(
                            f"{self.label}, line {line}: {len(fields)} values where the table has "
                            f"{len(self.names)} columns: {shown(self.layout.delimiter.join(fields))}."
                        )
                    line = self.layout.lines_above + records.line_num + 1
            except csv.Error as error:
                raise InputError(f"{self.label}, line {line}: a quote is left open.") from error

    def _records(self, lines: Iterator[str], strict: bool = False) -> "csv.Reader":
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_LINE_BYTES))
        below = islice(lines, self.layout.lines_above, None)
        return csv.reader(below, delimiter=self.layout.delimiter, strict=strict)

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        with io.TextIOWrapper(open_stream(self.location), encoding, "replace") as text:
            yield self._checked(iter(partial(text.readline, MOST_LINE_BYTES + 1), ""))

    def _checked(self, lines: Iterator[str]) -> Iterator[str]:
        number = 0
        try:
            for number, line in enumerate(lines, 1):
                if len(line) > MOST_LINE_BYTES:
                    raise InputError(
                        f"{self.label}, line {number}: longer than the limit of "
                        f"{MOST_LINE_BYTES >> 20} MiB. Is this a table, with a row on each line?"
                    )
                yield line
        except UnicodeError as error:
            raise self._not_text(self.label) from error
        except OSError as error:
            raise InputError(
                f"{self.label}, after line {number}: the file is truncated or damaged ({error}). "
                "Copy or download it again."
            ) from error


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    def filled(column: pa.Array) -> pa.Array:
        return pc.not_equal(pc.ascii_trim_whitespace(column.view(pa.string())), "")

    if pc.all(filled(batch.column(0))).as_py():
        return batch
    return batch.filter(reduce(pc.or_, map(filled, batch.columns)))
