"""Check a submission's raw lines against the challenge's rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Bools, Int64s
from nextstop.data.io.storage import Location
from nextstop.data.io.tables.parts import READ_ERRORS, open_stream
from nextstop.data.io.tables.roles import CHALLENGE_COLUMNS as COLUMNS
from nextstop.data.trajectories import Slots
from nextstop.errors import InputError

BLOCK_BYTES = 1 << 24
MAX_DIGITS = 18


@dataclass(frozen=True)
class Fault:
    """One kind of fault."""

    cause: str
    count: int
    first: str
    """Where it first occurs: "line 812"."""


class _Faults(dict[str, Fault]):
    def note(self, cause: str, wrong: Bools, where: Callable[[int], str]) -> None:
        if wrong.any():
            known = self.get(cause) or Fault(cause, 0, where(int(wrong.argmax())))
            self[cause] = Fault(cause, known.count + int(wrong.sum()), known.first)

    def note_lines(self, cause: str, wrong: Bools, lines: Int64s) -> None:
        self.note(cause, wrong, lambda row: f"line {lines[row]}")


def find_faults(submission: Location, asked: Slots) -> list[Fault]:
    """Find every kind of fault in a submission that should hold exactly the rows `asked`.

    The rules are the official validator's: an optional first line that begins `uid,`; five bare
    whole numbers on every other line, each in its range; the masked users and no others; and for
    each of them the masked days and slots, in order.
    """
    faults, grid = _Faults(), asked.grid
    ranges = {
        "d": (asked.day.min(), asked.day.max()),
        "t": (0, grid.slots_per_day - 1),
        "x": (1, grid.width),
        "y": (1, grid.height),
    }
    ids, keys, key_lines = asked.ids.to_numpy(), [], []
    for lines, numbers in _numbers(submission, faults):
        columns = dict(zip(COLUMNS, numbers.T, strict=True))
        inside = {}
        for name, (low, high) in ranges.items():
            inside[name] = (columns[name] >= low) & (columns[name] <= high)
            faults.note_lines(f"{name} is outside {low}..{high}", ~inside[name], lines)
        user = np.minimum(np.searchsorted(ids, columns["uid"]), len(ids) - 1)
        masked = (ids[user] == columns["uid"]) & (asked.counts[user] > 0)
        faults.note_lines("the user has no masked row in the data", ~masked, lines)
        usable = masked & inside["d"] & inside["t"]
        keys.append((user << 32 | columns["d"] * grid.slots_per_day + columns["t"])[usable])
        key_lines.append(lines[usable])
    _compare_rows(np.concatenate(keys), np.concatenate(key_lines), asked, faults)
    return list(faults.values())


def _compare_rows(keys: Int64s, lines: Int64s, asked: Slots, faults: _Faults) -> None:
    """`keys` are the submission's `Slots.user_times`, in the file's order."""
    wanted = asked.user_times()
    if np.array_equal(keys, wanted):
        return
    by_user = np.argsort(keys >> 32, kind="stable")
    backwards = np.diff(keys[by_user], prepend=-1) < 0
    faults.note_lines("a user's rows are out of time order", backwards, lines[by_user])
    order = np.argsort(keys, kind="stable")
    repeated = np.diff(keys[order], prepend=-1) == 0
    faults.note_lines("a row repeats an earlier one's uid, d and t", repeated, lines[order])
    faults.note_lines("the data has no masked row at this d and t", ~np.isin(keys, wanted), lines)

    absent = (asked.counts > 0) & (np.bincount(keys >> 32, minlength=asked.n_users) == 0)
    faults.note("a masked user is missing", absent, lambda user: f"uid {asked.ids[user]}")
    users = asked.user_of_rows()
    faults.note(
        "a masked row is missing",
        ~np.isin(wanted, keys) & ~absent[users],
        lambda row: f"uid {asked.ids[users[row]]}, d {asked.day[row]}, t {asked.slot[row]}",
    )


def _numbers(submission: Location, faults: _Faults) -> Iterator[tuple[Int64s, Int64s]]:
    """Yield blocks of well-formed lines: their line numbers, and values of shape (n_lines, 5)."""
    seen = 0
    for block in _lines(submission):
        lines = np.arange(len(block)) + seen + 1
        if not seen and len(block) and _is_header(block[0].as_buffer().to_pybytes(), faults):
            block, lines, seen = block[1:], lines[1:], 1
        seen += len(block)
        fields = pc.split_pattern(pc.ascii_rtrim_whitespace(block), ",")
        five = pc.list_value_length(fields).to_numpy() == len(COLUMNS)
        faults.note_lines("the line is blank or does not have 5 columns", ~five, lines)
        texts, lines = fields.filter(five).flatten(), lines[five]
        digits = pc.and_(pc.ascii_is_decimal(texts), pc.less(pc.binary_length(texts), MAX_DIGITS))
        bare = digits.to_numpy(zero_copy_only=False).reshape(-1, len(COLUMNS)).all(axis=1)
        cause = "a value is not a bare whole number (no quotes, sign, space or decimal point)"
        faults.note_lines(cause, ~bare, lines)
        numbers = texts.filter(np.repeat(bare, len(COLUMNS))).cast(pa.int64()).to_numpy()
        yield lines[bare], numbers.reshape(-1, len(COLUMNS))


def _is_header(line: bytes, faults: _Faults) -> bool:
    header = b"uid" in line.lower()
    if header and not line.startswith(b"uid,"):
        cause = "the header does not begin with `uid,` (no quotes, capitals or byte-order mark)"
        faults.note_lines(cause, np.array([True]), np.array([1]))
    return header


def _lines(submission: Location) -> Iterator[pa.Array]:
    """Yield raw lines, since a CSV reader would forgive what the official validator does not."""
    rest = b""
    try:
        with open_stream(submission) as stream:
            while block := stream.read(BLOCK_BYTES):
                whole, newline, rest = (rest + block).rpartition(b"\n")
                if len(rest) > BLOCK_BYTES:
                    raise InputError(f"{submission} is not lines of text. Submit CSV or CSV.gz.")
                if newline:
                    yield pc.split_pattern(pa.array([whole]), "\n").flatten().view(pa.string())
    except READ_ERRORS as error:
        raise InputError(f"{submission} is damaged or cut short: {error}.") from error
    yield pa.array([rest] if rest else [], pa.binary()).view(pa.string())
