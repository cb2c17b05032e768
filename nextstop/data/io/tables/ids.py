"""Read ids of any type, so that they can be written back as the user wrote them."""

import logging
import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Int32s
from nextstop.data.io.tables.columns import (
    MISSING_WORDS,
    BadValue,
    Column,
    is_number,
    is_true,
    listed,
    matches,
    shown,
)

log = logging.getLogger("nextstop")

FORMULA_START = r"'*[=+\-@\t\r]"
"""Text that a spreadsheet would run. In delimited text it gets one more apostrophe in front."""

_WHOLE = r"(0|-?[1-9]\d{0,18})"
_DIGITS = r"^-?\d+([.,]0+)?$"
_SCIENTIFIC = r"^\d([.,]\d+)?[eE]\+\d\d?$"
_FAILED_FORMULA = r"^(#[\w/]+[!?]|-?inf(inity)?)$"
_SPREADSHEET_DIGITS = 11
"""A spreadsheet shows, and saves, a longer number rounded: 1.23457E+11."""


@dataclass(frozen=True)
class Labels:
    values: pa.Array
    """The distinct ids, int64 or text, ascending."""
    codes: Int32s
    """Each row's index into `values`, or -1 where an optional id is missing."""


class Ids(Column):
    """A column of ids. In delimited text they become numbers only if all are, with no leading 0."""

    row_bytes = 8

    def __init__(self, name: str, optional: bool = False) -> None:
        super().__init__(name)
        self.optional = optional

    def convert(self, *values: pa.Array) -> tuple[pa.Array, Int32s]:
        (given,) = values
        if given.type.num_fields or given.type in (pa.binary(), pa.float16()):
            raise BadValue(0, f"{self.name} holds {given.type}, and ids are numbers or text.")
        # Rows mostly come user by user, and comparing neighbours is cheaper than hashing.
        changes = pc.not_equal(given[1:], given[:-1]).fill_null(True)
        starts = np.append(0, np.flatnonzero(is_true(changes)) + 1)
        coded = given.take(starts).dictionary_encode(null_encoding="encode")
        codes = np.repeat(coded.indices.to_numpy(), np.diff(starts, append=len(given)))
        return coded.dictionary, codes

    def combine(self, blocks: list[tuple[pa.Array, Int32s]], from_text: bool) -> Labels:
        written = pa.concat_arrays([_as_text(distinct) for distinct, _ in blocks])
        spellings = written.dictionary_encode(null_encoding="encode")
        text = pc.utf8_trim_whitespace(spellings.dictionary) if from_text else spellings.dictionary
        ids = pc.if_else(pc.equal(text, ""), None, text)
        if from_text:
            ids = pc.replace_substring_regex(ids, f"^'({FORMULA_START})", r"\1")
            ids = _null_missing_numbers(ids)
        if from_text or all(is_number(distinct.type) for distinct, _ in blocks):
            ids = _as_numbers(ids)
        values = pc.unique(ids).drop_null().sort()
        places = pc.index_in(ids, values).fill_null(-1).take(spellings.indices).to_numpy()
        codes = np.empty(sum(len(block) for _, block in blocks), np.int32)
        row = 0
        while blocks:
            distinct, block = blocks.pop(0)
            codes[row : row + len(block)] = places[block]
            row, places = row + len(block), places[len(distinct) :]
        if ids.null_count and not self.optional:
            raise BadValue(int(codes.argmin()), f"{self.name} is missing.")
        if from_text and pa.types.is_string(values.type):
            self._check_text(values, codes)
        return Labels(values, codes)

    def _check_text(self, values: pa.Array, codes: Int32s) -> None:
        """Refuse ids that a spreadsheet rounded, and log any few words among numeric ids."""
        for code in np.flatnonzero(matches(values, _SCIENTIFIC)):
            if _is_rounded(values[code].as_py()):
                raise BadValue(
                    (codes == code).argmax(),
                    f"{self.name} is {shown(values[code].as_py())}: a spreadsheet has rounded the "
                    "ids, which merges people. Export the column again, as text.",
                )
        words = ~matches(values, _DIGITS)
        if 0 < words.mean() <= 0.5:
            others = listed(values.filter(words).to_pylist(), 5)
            log.info("%s is read as text, since it holds %s among its numbers.", self.name, others)


def _as_text(ids: pa.Array) -> pa.Array:
    if pa.types.is_floating(ids.type):
        exact = [None if v is None or v != v else f"{Decimal(repr(v)):f}" for v in ids.to_pylist()]
        return pa.array(exact, pa.string())
    return ids.cast(pa.string())


def _null_missing_numbers(text: pa.Array) -> pa.Array:
    """Make NaN, NULL, #REF! and the like null among numeric ids. Among names, NA is a name."""
    digits, lost = matches(text, _DIGITS), matches(text, f"{MISSING_WORDS}|{_FAILED_FORMULA}")
    among_numbers = digits.any() and (digits | lost).sum() + text.null_count == len(text)
    return pc.if_else(lost & among_numbers, None, text)


def _as_numbers(text: pa.Array) -> pa.Array:
    """The ids as int64 if every one is a whole number, such as 12, 12.0 or 1.2e+01."""
    bare = text
    if matches(text, _SCIENTIFIC).any():
        bare = pa.array([spelling and _in_full(spelling) for spelling in text.to_pylist()])
    bare = pc.replace_substring_regex(bare, rf"^{_WHOLE}[.,]0+$", r"\1")
    if matches(bare, f"^{_WHOLE}$").sum() + bare.null_count < len(bare):
        return text
    try:
        return bare.cast(pa.int64())
    except pa.ArrowInvalid:
        return text


def _in_full(spelling: str) -> str:
    if re.match(_SCIENTIFIC, spelling) and not _is_rounded(spelling):
        return f"{Decimal(spelling.replace(',', '.')):f}"
    return spelling


def _is_rounded(scientific: str) -> bool:
    number = Decimal(scientific.replace(",", "."))
    return _SPREADSHEET_DIGITS <= number.adjusted() >= len(number.as_tuple().digits)
