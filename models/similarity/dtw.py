"""DTW of one sequence against many at once. The cost of two points is their distance in cells.

One pair's recurrence is serial, but different pairs are independent: each candidate takes a lane
of the processor's vector registers. A sequence is an array (2, length) of x and y, and a block
is an array (2, length * LANES) of candidates side by side, point after point.
"""

from collections.abc import Sequence

import numpy as np

from nextstop.arrays import Float32s, Int16s, read_only
from nextstop.compiled import kernel

LANES = 64
CACHE_LINE = 64
"""In bytes."""
ROWS_BETWEEN_CHECKS = 4
"""How often `warp_block` asks whether any lane can still win."""


def dtw_distances(query: Int16s, candidates: Sequence[Int16s]) -> Float32s:
    """The distance from `query` to each candidate, with no band. Shape (n_candidates,)."""
    distances = np.empty(len(candidates), np.float32)
    query = read_only(query, np.int16)
    all_lengths = np.array([sequence.shape[1] for sequence in candidates])
    # A block takes as long as its longest lane, so similar lengths go together.
    by_length = np.argsort(all_lengths, kind="stable")
    for first in range(0, len(candidates), LANES):
        group = by_length[first : first + LANES]
        lengths = all_lengths[group]
        block = np.zeros((2, lengths[-1] * LANES), np.int16)
        for lane, candidate in enumerate(group):
            block[:, lane : lengths[lane] * LANES : LANES] = candidates[candidate]
        reach = max(query.shape[1], int(lengths[-1]))
        row, costs = scratch(2 * reach + 3), scratch(int(lengths[-1]))
        warp_block(query, read_only(block, np.int16), reach, np.float32(np.inf), row, costs)
        # Padding after a candidate's end has no effect on the columns before it.
        diagonal = reach + 1 + lengths - query.shape[1]
        distances[group] = row.reshape(-1, LANES)[diagonal, np.arange(len(group))]
    return distances


@kernel
def scratch(columns: int) -> Float32s:
    """Allocate `columns * LANES` floats, aligned to a cache line so that no vector spans two."""
    room = np.empty(columns * LANES + CACHE_LINE // 4, np.float32)
    start = -np.int64(room.ctypes.data) % CACHE_LINE // 4
    return room[start : start + columns * LANES]


@kernel(fastmath={"nnan", "nsz"})
def warp_block(
    query: Int16s, block: Int16s, band: int, limit: np.float32, row: Float32s, costs: Float32s
) -> bool:
    """Leave the last row of every lane's DTW table in `row`, or give up and return False.

    It gives up once no lane can end below `limit`. `costs` is `scratch(length of the block)`.
    `row` is `scratch(2 * band + 3)`, indexed by diagonal: entry (i, j) of a lane is at
    `(band + 1 + j - i) * LANES + lane`. So the entries to the left, on the diagonal and above lie
    LANES apart, and a whole row is one flat loop in place.
    """
    length, costed = block.shape[1] // LANES, 0
    for k in range(_flat(2 * band + 3)):
        row[k] = np.inf
    for k in range(_flat(1)):
        row[_flat(band + 1) + k] = 0
    for i in range(query.shape[1]):
        first, stop = max(i - band, 0), min(i + band + 1, length)
        # While the query stays in one cell its costs still hold, and square roots set the pace.
        if i == 0 or query[0, i] != query[0, i - 1] or query[1, i] != query[1, i - 1]:
            costed = first
        column, entry = _flat(first), _flat(band + first - i)
        for k in range(_flat(costed - first)):
            _advance(row, entry + k, costs[column + k])
        x, y = np.float32(query[0, i]), np.float32(query[1, i])
        column, entry = _flat(costed), _flat(band + costed - i)
        for k in range(_flat(stop - costed)):
            dx, dy = np.float32(block[0, column + k]) - x, np.float32(block[1, column + k]) - y
            costs[column + k] = cost = np.sqrt(dx * dx + dy * dy)
            _advance(row, entry + k, cost)
        costed = stop
        if limit < np.inf and i % ROWS_BETWEEN_CHECKS == ROWS_BETWEEN_CHECKS - 1:
            can_win, entry = False, _flat(band + 1 + first - i)
            for k in range(_flat(stop - first)):
                can_win |= row[entry + k] < limit
            if not can_win:
                return False
    return True


@kernel
def _flat(columns: int) -> np.uint64:
    """Convert columns to entries. Unsigned, as checks for negative indices stop vectorisation."""
    return np.uint64(columns * LANES)


@kernel(fastmath={"nnan", "nsz"})
def _advance(row: Float32s, left: np.uint64, cost: np.float32) -> None:
    """Apply the DTW recurrence to the entry after `left`, overwriting its diagonal neighbour."""
    diagonal, above = left + _flat(1), left + _flat(2)
    row[diagonal] = cost + min(row[left], min(row[diagonal], row[above]))
