"""Tables in the challenge's form: uid, d, t, x, y."""

import logging
import re

import numpy as np

from nextstop.arrays import Bools, Int16s, Int32s, Int64s
from nextstop.data.grid import Grid
from nextstop.data.io.tables import Ids, Integers, Source
from nextstop.data.io.tables.columns import counted, shown
from nextstop.data.io.tables.parts import BLOCK_ROWS
from nextstop.data.io.tables.roles import CHALLENGE_COLUMNS
from nextstop.data.limits import MAX_DAYS
from nextstop.data.trajectories import Records
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

MASK = 999
"""x and y of a row whose place is hidden."""


def is_challenge(source: Source) -> bool:
    """Whether the table numbers its days and slots, rather than giving times."""
    if source.chosen("d") or (source.chosen("time") and not source.chosen("t")):
        return bool(source.chosen("d"))
    day, slot = source.find("d"), source.find("t")
    if slot:  # MovingPandas calls its time t, so the first value decides
        first = str(source.first_value(slot))
        if re.search(r"\d:\d|(?<![.,\d])\d{5}", first) or not (day or first[:1].isdigit()):
            return False
    if day and slot and source.find("x"):
        return True
    has_times = source.find("time") not in (None, slot)
    has_degrees = any(map(source.find, ("lat", "lng", "geometry")))
    return bool(day or slot) and not (has_times or has_degrees)


def read_challenge(source: Source, grid: Grid) -> Records:
    """The rows by user and time, whatever their order in the table, with repeats merged."""
    records, n_read = challenge_records(source, grid)
    log.info("%s: %s.", source, _summary(records, n_read))
    return records


def challenge_records(source: Source, grid: Grid) -> tuple[Records, int]:
    """The same, and how many rows the table has."""
    names = source.require(*CHALLENGE_COLUMNS)
    off_grid = "The cell is off the grid; --grid-size allows a larger one."
    users, day, slot, x, y = source.read(
        Ids(names[0]),
        Integers(names[1], 0, MAX_DAYS - 1, remedy="Days are numbered from 0 or 1."),
        Integers(names[2], 0, grid.slots_per_day - 1, remedy="--slot-minutes allows other slots."),
        Integers(names[3], 1, grid.width, MASK, off_grid),
        Integers(names[4], 1, grid.height, MASK, off_grid),
    )
    ids, user, n_read = users.values, users.codes, len(day)
    del users
    masked = x == MASK
    if (half := masked != (y == MASK)).any():
        row = half.argmax()
        raise source.fault(
            row, f"x is {x[row]} and y is {y[row]}. A masked row has {MASK} in both."
        )
    del half
    if not is_ascending(user, day, slot):
        order = np.argsort(_keys(user, day, slot))
        for column in (user, day, slot, x, y, masked):
            column[:] = column[order]
        repeated = (user[1:] == user[:-1]) & (day[1:] == day[:-1]) & (slot[1:] == slot[:-1])
        if (conflicts := repeated & ((x[1:] != x[:-1]) | (y[1:] != y[:-1]))).any():
            at = int(conflicts.argmax())
            earlier, later = sorted((at, at + 1), key=lambda row: order[row])
            raise InputError(
                f"{source.where(order[later])}: user {shown(ids[user[at]].as_py())} is in cell "
                f"{x[later]},{y[later]} on day {day[at]}, slot {slot[at]}, which conflicts with "
                f"cell {x[earlier]},{y[earlier]} ({source.where(order[earlier])}). Keep one."
            )
        del order
        if repeated.any():
            keep: Bools = np.append(True, ~repeated)
            user, day, slot, x, y, masked = (c[keep] for c in (user, day, slot, x, y, masked))
    x[masked] = y[masked] = 0
    offsets = np.searchsorted(user, np.arange(len(ids) + 1, dtype=np.int32))
    return Records(grid, ids, offsets, day, slot, x, y, masked), n_read


def _summary(records: Records, n_read: int) -> str:
    text = f"{counted(records.n_rows, 'record')} of {counted(records.n_users, 'user')}"
    text += f" on days {records.day.min()}..{records.day.max()}"
    if n_masked := np.count_nonzero(records.masked):
        text += f", {n_masked:,} of them masked"
    if n_read > records.n_rows:
        text += f"; merged {counted(n_read - records.n_rows, 'repeated row')}"
    return text


def _keys(user: Int32s, day: Int16s, slot: Int16s) -> Int64s:
    keys = user.astype(np.int64)
    for column in (day, slot):
        keys <<= 16
        keys |= column
    return keys


def is_ascending(user: Int32s, day: Int16s, slot: Int16s) -> bool:
    """Whether the rows are in order already, with no slot twice."""
    for start in range(0, len(user), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS + 1)
        keys = _keys(user[rows], day[rows], slot[rows])
        if (keys[1:] <= keys[:-1]).any():
            return False
    return True
