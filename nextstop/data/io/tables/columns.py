"""Columns of numbers, and what every kind of column has in common."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from nextstop.arrays import Bools, Float64s, Int16s
from nextstop.data.limits import MAX_VALUE_BYTES

MISSING_WORDS = r"^(|na|n/a|#n/a|nan|nat|null|none|<na>|\\n)$"


class BadValue(Exception):
    """A value that cannot be read. `Source.read` adds the file and the line."""

    def __init__(self, row: SupportsIndex, cause: str) -> None:
        super().__init__(cause)
        self.row = int(row)


class Column:
    """What to read from a table, and how. It converts block by block, to save memory."""

    parsed_as: pa.DataType | None = None
    """The type that delimited text is tried as first. Failing that, it arrives as text."""
    row_bytes = 16
    """The memory that a row takes while the whole column is read."""

    def __init__(self, *names: str) -> None:
        self.names = names
        self.name = names[0]

    def convert(self, *values: pa.Array) -> Any:
        """Convert one block of each named column. `BadValue` rows count from the block's start."""
        raise NotImplementedError

    def combine(self, blocks: list[Any], from_text: bool) -> Any:
        """Combine all converted blocks. `BadValue` rows count from the table's start."""
        return joined(blocks)


class Floats(Column):
    """Finite numbers, and NaN where a cell is empty. `small` ones have no thousands mark."""

    parsed_as = pa.float64()

    def __init__(self, name: str, small: bool = False) -> None:
        super().__init__(name)
        self.small = small

    def convert(self, *values: pa.Array) -> Float64s:
        return numbers(values[0], self.name, self.small)


class Integers(Column):
    """Whole numbers in `low..high`, or equal to `also`, as int16. `remedy` ends the message."""

    parsed_as = pa.int16()
    row_bytes = 3

    def __init__(
        self, name: str, low: int, high: int, also: int | None = None, remedy: str = ""
    ) -> None:
        super().__init__(name)
        self.low, self.high, self.also, self.remedy = low, high, also, remedy

    def convert(self, *values: pa.Array) -> Int16s:
        (given,) = values
        if pa.types.is_integer(given.type) and not given.null_count:
            found = given.to_numpy()
        else:
            found = numbers(given, self.name)
            refuse(found != np.floor(found), given, self.name, "not a whole number.")
        if found.min() < self.low or found.max() > self.high:
            outside = (found < self.low) | (found > self.high)
            if self.also is not None:
                outside &= found != self.also
            refuse(outside, given, self.name, f"outside {self.low}..{self.high}. {self.remedy}")
        whole: Int16s = found.astype(np.int16)
        return whole


def numbers(values: pa.Array, name: str, small: bool = False) -> Float64s:
    """Convert numbers of any type, or text with a decimal point or comma. NaN where missing."""
    parsed = values
    if pa.types.is_string(values.type):
        text = without_missing(values)
        commas = is_true(pc.match_substring(text, ","))
        if commas.any():
            if not small and matches(text.filter(commas), r"^-?[1-9]\d{0,2},\d{3}$").all():
                refuse(commas, text, name, "which may be a decimal or thousands. Use no comma.")
            text = pc.replace_substring(text, ",", ".")
        try:
            parsed = text.cast(pa.float64())
        except pa.ArrowInvalid:
            number = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
            refuse(~matches(text, number) & ~is_true(text.is_null()), values, name, "not a number.")
            raise
    elif not (is_number(values.type) or pa.types.is_boolean(values.type)):
        refuse(is_true(values.is_valid()), values, name, "not a number.")
        return np.full(len(values), np.nan)
    found: Float64s = parsed.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    refuse(np.isinf(found), values, name, "not a finite number.")
    return found


def is_number(kind: pa.DataType) -> bool:
    return any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
    )


def without_missing(text: pa.Array) -> pa.Array:
    """Trim the text, and make it null where it is empty or says NA or the like."""
    text = pc.ascii_trim_whitespace(text)
    missing = is_true(pc.less_equal(pc.binary_length(text), 4)).copy()
    missing[missing] = matches(text.filter(missing), MISSING_WORDS)
    return pc.if_else(missing, None, text) if missing.any() else text


def matches(text: pa.Array, pattern: str) -> Bools:
    return is_true(pc.match_substring_regex(text, pattern, ignore_case=True))


def is_true(flags: pa.Array) -> Bools:
    known = flags.fill_null(False) if flags.null_count else flags
    found: Bools = known.to_numpy(zero_copy_only=False)
    return found


def refuse(bad: Bools, values: pa.Array, name: str, cause: str) -> None:
    """Raise for the first bad row, if any, quoting its value."""
    if bad.any():
        row = int(bad.argmax())
        raise BadValue(row, f"{name} is {shown(values[row].as_py())}, {cause}".rstrip())


def overlong_row(values: pa.Array) -> int | None:
    """The first row whose text or bytes are past the limit, found without decoding a dictionary."""
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_dictionary(values.type):
        lengths = _lengths(values.dictionary)
        lengths = lengths and lengths.take(values.indices)
    else:
        lengths = _lengths(values)
    if lengths and (over := is_true(pc.greater(lengths, MAX_VALUE_BYTES))).any():
        return int(over.argmax())
    return None


def _lengths(values: pa.Array) -> pa.Array | None:
    """Return each value's length in bytes, or None if none is over the limit."""
    if values.type in (pa.string_view(), pa.binary_view()):
        # Each view is four 32-bit fields, of which the first is its length.
        fields = np.frombuffer(values.buffers()[1] or b"", np.int32)
        lengths = pa.array(fields[4 * values.offset :: 4][: len(values)])
    elif values.type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        lengths = pc.binary_length(values)
    else:
        return None
    return lengths if (pc.max(lengths).as_py() or 0) > MAX_VALUE_BYTES else None


def too_long(name: str) -> str:
    return f"{name} is longer than the limit of {MAX_VALUE_BYTES} bytes. Is it the right column?"


def shown(value: object) -> str:
    """Format a value for a message: short, and with no control characters."""
    if value is None or not str(value).strip():
        return "empty"
    text = repr(value.strip()) if isinstance(value, str) else str(value)
    return text if len(text) <= 60 else text[:57] + "..."


def counted(count: SupportsIndex, noun: str) -> str:
    return f"{int(count):,} {noun}{'' if int(count) == 1 else 's'}"


def listed(names: Sequence[object], limit: int = 20) -> str:
    """Format at most `limit` names for a message, separated by commas."""
    texts = [text if text.isprintable() else repr(text) for text in map(str, names[:limit])]
    return ", ".join(text[:40] for text in texts) + (", ..." if len(names) > limit else "")


def joined(blocks: list[NDArray[Any]]) -> NDArray[Any]:
    """Concatenate blocks along their last axis. The list is emptied, to free them."""
    whole = np.concatenate(blocks, axis=-1)
    blocks.clear()
    return whole
