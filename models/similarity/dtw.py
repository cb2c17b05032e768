"""DTW of one sequence against many at once. The cost of two points is their distance in cells.

One pair's recurrence is serial, but different pairs are independent: each candidate takes a lane
of the processor's vector registers. A sequence is an array (2, length) of x and y, and a block
is an array (2, length, LANES) of candidates side by side.
"""

from collections.abc import Sequence

import numpy as np

from nextstop.arrays import Float32s, Int16s, read_only
from nextstop.compiled import kernel

LANES = 64
ROWS_BETWEEN_CHECKS = 4
"""How often `warp_block` asks whether any lane can still win."""


def dtw_distances(query: Int16s, candidates: Sequence[Int16s], band: int | None = None) -> Float32s:
    """The distance from `query` to each candidate. Shape (n_candidates,).

    With a `band`, a point is matched only to points at most that many places before or after
    its own, and all sequences must be equally long.
    """
    distances = np.empty(len(candidates), np.float32)
    query = read_only(query, np.int16)
    for first in range(0, len(candidates), LANES):
        group = candidates[first : first + LANES]
        lengths = np.array([sequence.shape[1] for sequence in group])
        block = np.zeros((2, lengths.max(), LANES), np.int16)
        for lane, sequence in enumerate(group):
            block[:, : lengths[lane], lane] = sequence
        reach = max(query.shape[1], block.shape[1]) if band is None else band
        row = np.empty((2 * reach + 3) * LANES, np.float32)
        warp_block(query, read_only(block, np.int16), reach, np.float32(np.inf), row)
        # Padding after a candidate's end has no effect on the columns before it.
        diagonal = reach + 1 + lengths - query.shape[1]
        distances[first : first + LANES] = row.reshape(-1, LANES)[diagonal, np.arange(len(group))]
    return distances


@kernel(fastmath={"nnan", "nsz"})
def warp_block(query: Int16s, block: Int16s, band: int, limit: np.float32, row: Float32s) -> bool:
    """Leave the last row of every lane's DTW table in `row`, or give up and return False.

    It gives up once no lane can end below `limit`. `row` has shape ((2 * band + 3) * LANES,) and
    is indexed by diagonal: entry (i, j) of a lane is at `(band + 1 + j - i) * LANES + lane`. So
    the entries to the left, on the diagonal and above lie LANES apart, and a whole row is one
    flat loop in place.
    """
    block_x, block_y = block[0].reshape(-1), block[1].reshape(-1)
    row[:] = np.inf
    row[(band + 1) * LANES : (band + 2) * LANES] = 0
    # Unsigned indices spare the test for negative ones, which would stop vectorisation.
    step = np.uint64(LANES)
    for i in range(query.shape[1]):
        x, y = np.float32(query[0, i]), np.float32(query[1, i])
        first, stop = max(i - band, 0), min(i + band + 1, block.shape[1])
        source, target = np.uint64(first * LANES), np.uint64((band + first - i) * LANES)
        size = np.uint64((stop - first) * LANES)
        for k in range(size):
            dx, dy = np.float32(block_x[source + k]) - x, np.float32(block_y[source + k]) - y
            left = target + k
            cheapest = min(row[left], min(row[left + step], row[left + step + step]))
            row[left + step] = np.sqrt(dx * dx + dy * dy) + cheapest
        if limit < np.inf and i % ROWS_BETWEEN_CHECKS == ROWS_BETWEEN_CHECKS - 1:
            hopeful = False
            for k in range(size):
                hopeful |= row[target + step + k] < limit
            if not hopeful:
                return False
    return True
