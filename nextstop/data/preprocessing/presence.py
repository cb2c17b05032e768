"""Where each user was in every slot for which the fixes, or the silences between them, say so."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Float64s, Int32s, Int64s, group_of_rows, offsets_of
from nextstop.data.grid import Grid
from nextstop.data.preprocessing.dwell import longest_stays
from nextstop.data.preprocessing.fixes import Fixes
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.tessellation import shares_of_cells
from nextstop.data.trajectories import CELL_PARTS, Evidence


class SlotRows(NamedTuple):
    """Shapes (n_rows,)."""

    key: Int64s
    """`user << 32 | slot`, with slots counted from the start of day 0."""
    cell: NDArray[Any]
    east: NDArray[np.uint16]
    north: NDArray[np.uint16]
    evidence: NDArray[np.uint8]


def presence_rows(fixes: Fixes, elapsed: Float64s, cell: Int32s, grid: Grid) -> SlotRows:
    """A row for each user and slot, in order. `elapsed` is local seconds since day 0 began."""
    slot_seconds = DAY_SECONDS // grid.slots_per_day
    key = fixes.user.astype(np.int64) << 32 | (elapsed // slot_seconds).astype(np.int64)
    user, slot, winner = longest_stays(
        fixes.user, fixes.instant, elapsed, cell.copy(), slot_seconds
    )
    recorded = user << 32 | slot
    row = np.searchsorted(recorded, key)
    inside = np.flatnonzero(cell == winner[row])
    shares = shares_of_cells(fixes.lat[inside], fixes.lng[inside], grid.cell_meters)
    n_inside = np.bincount(row[inside])
    east, north = (_parts(np.bincount(row[inside], share) / n_inside) for share in shares)
    known = SlotRows(recorded, winner, east, north, np.zeros(len(recorded), np.uint8))

    silent, fix, evidence = _silent_slots(fixes, key)
    east, north = map(_parts, shares_of_cells(fixes.lat[fix], fixes.lng[fix], grid.cell_meters))
    inferred = SlotRows(silent, cell[fix], east, north, evidence)
    # Where the clocks go back, an inferred slot may have been recorded too.
    _, first = np.unique(np.append(recorded, silent), return_index=True)
    return SlotRows._make(column[first] for column in map(np.append, known, inferred, strict=True))


def _silent_slots(fixes: Fixes, key: Int64s) -> tuple[Int64s, Int64s, NDArray[np.uint8]]:
    """The keys of the slots inside silences, the fix whose place each gets, and the evidence."""
    informative = fixes.stays_on | (fixes.is_followed & fixes.is_tracked[fixes.user])
    before = np.flatnonzero(informative[:-1] & (np.diff(key) > 1))
    counts = key[before + 1] - key[before] - 1
    evidence = np.select(
        [fixes.lasts[before], ~fixes.stays_on[before], fixes.silence[before] > DAY_SECONDS],
        [Evidence.RECORDED, Evidence.GUESSED, Evidence.LONG_SILENCE],
        Evidence.SHORT_SILENCE,
    )
    silence = group_of_rows(offsets := offsets_of(counts))
    step = np.arange(len(silence)) - offsets[silence]
    # The first half of a silence is spent where it began, and the second where it ends.
    fix = before[silence] + (2 * step >= counts[silence])
    return key[before][silence] + 1 + step, fix, evidence.astype(np.uint8)[silence]


def _parts(shares: NDArray[Any]) -> NDArray[np.uint16]:
    return np.asarray(np.minimum(shares * CELL_PARTS, CELL_PARTS - 1), np.uint16)
