"""Of several points in a slot, the cell where the person stayed longest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Float64s, Int32s, Int64s

TICKS_PER_SECOND = 100
_TICK_BITS = 36
"""Enough for the longest span of days, with over a day to spare between two users."""


def longest_stays(
    user: Int32s, instant: Float64s, elapsed: Float64s, cell: Int32s, slot_seconds: int
) -> tuple[Int64s, Int64s, Int64s]:
    """The user, the slot and the winning cell of every slot that has a point, in order.

    `elapsed` is the local clock's seconds since slot 0 began. A point's dwell lasts until the
    user's next point or the end of its slot. Of equal dwells the lower cell wins, so the order
    of rows never matters. `cell` is overwritten.
    """
    ticks = _ticks(instant - instant.min())
    ticks |= user.astype(np.int64) << _TICK_BITS
    slot, dwell = _slots(elapsed, slot_seconds)
    _sort_by_time(ticks, cell, slot, dwell)
    np.minimum(dwell[:-1], np.diff(ticks), out=dwell[:-1], casting="unsafe")
    ticks >>= _TICK_BITS

    stays = _run_starts(ticks, slot, cell)
    # When the clocks go back, a slot comes twice. Numbering the slots also leaves room for the
    # cell in one sort key.
    slots, number = np.unique(ticks[stays] << 32 | slot[stays], return_inverse=True)
    visits, visit = np.unique(number << 32 | cell[stays], return_inverse=True)
    total, number = np.bincount(visit, np.add.reduceat(dwell, stays)), visits >> 32
    longest = np.flatnonzero(total == np.maximum.reduceat(total, _run_starts(number))[number])
    winners = visits[longest[_run_starts(number[longest])]]
    return slots >> 32, slots & 0xFFFFFFFF, winners & 0xFFFFFFFF


def _ticks(seconds: Float64s) -> Int64s:
    return (seconds * TICKS_PER_SECOND + 0.5).astype(np.int64)


def _slots(elapsed: Float64s, slot_seconds: int) -> tuple[Int32s, Int32s]:
    """Each point's slot, and the ticks until that ends."""
    slot = (elapsed / slot_seconds).astype(np.int32)
    return slot, _ticks((slot + 1.0) * slot_seconds - elapsed).astype(np.int32)


def _sort_by_time(ticks: Int64s, cell: Int32s, *others: Int32s) -> None:
    """Put the columns in order of `ticks` and then of `cell`, in place."""
    if (ticks[1:] < ticks[:-1]).any():
        order = np.argsort(ticks)
        ticks[:] = ticks[order]
        for column in (cell, *others):
            column[:] = column[order]
    same = ticks[1:] == ticks[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    order = tied[np.lexsort((cell[tied], ticks[tied]))]
    for column in (cell, *others):
        column[tied] = column[order]


def _run_starts(*columns: NDArray[Any]) -> Int64s:
    """The first row, and each row that differs from the one before in any column."""
    changes = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.append(0, np.flatnonzero(changes) + 1)
