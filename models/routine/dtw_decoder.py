"""The day with the least mean DTW to sampled days, by moving one slot at a time.

With the cheapest warping paths up to a slot and on from it in hand, a new cell for that slot is
scored exactly in one pass over the samples, which come in blocks, one to a vector lane.
"""

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.routine.simd import (
    LANES,
    Lanes,
    if_greater,
    in_blocks,
    load,
    splat,
    sqrt,
    store,
    total,
)

FAR = np.float32(1e30)
STEPS = np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (3, 0), (-3, 0), (0, 3), (0, -3)])


def least_dtw_days(
    cells: Int64s, offsets: Int64s, samples: Int64s, choices: Int64s, guess: Int64s, sweeps: int
) -> Int64s:
    """A cell for each row, improved from `guess`. `offsets` divides the rows into days.

    `samples` and the `choices` to try are rows of `cells`, with a row for each row.
    """
    best, choices = guess.copy(), cells[choices]
    sampled = in_blocks(cells.T.astype(np.float32).take(samples, axis=1))
    for day in map(slice, offsets[:-1], offsets[1:], strict=False):
        truth = sampled[:, :, day]
        shape = len(truth), truth.shape[2] + 1, truth.shape[2] + 1, LANES
        ahead, behind = np.full((2, *shape), FAR)
        ahead[:, 0, 0] = behind[:, 0, 0] = 0
        _descend(
            best[day], choices[day], truth.copy(), truth[:, :, ::-1].copy(), ahead, behind, sweeps
        )
    return best


@kernel
def _descend(
    path: Int64s,
    choices: Int64s,
    truth: Float32s,
    reversed_truth: Float32s,
    ahead: Float32s,
    behind: Float32s,
    sweeps: int,
) -> None:
    """Improve `path` in place. `truth` is (block, x or y, slot, lane).

    `ahead[block, i, j]` is the cost of the first i slots against the first j true ones, and
    `behind` the same for the last.
    """
    length = len(path)
    for _ in range(sweeps):
        for i in range(1, length):
            _fill_row(behind, i, path[length - i, 0], path[length - i, 1], reversed_truth)
        changed = False
        for i in range(length):
            least, old_x, old_y = np.inf, path[i, 0], path[i, 1]
            for option in range(len(STEPS) + 2 + choices.shape[1]):
                x, y = _option(path, i, choices, option)
                _fill_row(ahead, i + 1, x, y, truth)
                cost = _joined(ahead, behind, i + 1)
                if cost < least:
                    least, path[i, 0], path[i, 1] = cost, x, y
            _fill_row(ahead, i + 1, path[i, 0], path[i, 1], truth)
            changed |= path[i, 0] != old_x or path[i, 1] != old_y
        if not changed:
            break


@kernel
def _option(path: Int64s, i: int, choices: Int64s, option: int) -> tuple[int, int]:
    """The cells of the slot and of those beside it, then its choices, then steps from the best."""
    if option < 3:
        other = min(max(i + (option + 1) % 3 - 1, 0), len(path) - 1)
        return path[other, 0], path[other, 1]
    if option < 3 + choices.shape[1]:
        return choices[i, option - 3, 0], choices[i, option - 3, 1]
    step = len(STEPS) + 2 + choices.shape[1] - option
    return path[i, 0] + STEPS[step, 0], path[i, 1] + STEPS[step, 1]


@kernel
def _least(a: Lanes, b: Lanes) -> Lanes:
    return if_greater(a, b, b, a)


@kernel
def _fill_row(costs: Float32s, i: int, x: int, y: int, truth: Float32s) -> None:
    at_x, at_y = splat(x), splat(y)
    for block in range(len(costs)):
        left = splat(FAR)
        for j in range(truth.shape[2]):
            dx, dy = load(truth, (block, 0, j)) - at_x, load(truth, (block, 1, j)) - at_y
            above = _least(load(costs, (block, i - 1, j)), load(costs, (block, i - 1, j + 1)))
            left = sqrt(dx * dx + dy * dy) + _least(above, left)
            store(costs, (block, i, j + 1), left)


@kernel
def _joined(ahead: Float32s, behind: Float32s, i: int) -> float:
    """The summed DTW of the paths that leave row `i`, straight down or diagonally."""
    length, summed = ahead.shape[1] - 1, splat(0)
    for block in range(len(ahead)):
        least, rest = splat(FAR), length - i
        for j in range(1, length + 1):
            down = load(behind, (block, rest, length - j + 1))
            onward = _least(down, load(behind, (block, rest, length - j)))
            least = _least(least, load(ahead, (block, i, j)) + onward)
        summed = summed + least
    return total(summed)
