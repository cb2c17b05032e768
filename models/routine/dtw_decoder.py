"""The day with the least mean DTW to sampled days, by moving one slot at a time.

With the cheapest warping paths up to a slot and on from it in hand, a new cell for that slot is
scored exactly in one pass over the samples, which lie along the last axis, one to a vector lane.
"""

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel

FAR = np.float32(1e30)


def least_dtw_days(offsets: Int64s, samples: Float32s, choices: Float32s, sweeps: int) -> Float32s:
    """The x and y of each row. Shape (n_rows, 2). `offsets` divides the rows into days.

    `samples` has shape (2, n_rows, n_samples) and `choices` (n_rows, n_choices, 2).
    """
    best = np.round(np.median(samples, axis=2)).T.copy()
    for day in map(slice, offsets[:-1], offsets[1:]):
        x, y = samples[:, day]
        _descend(best[day], choices[day], x, y, x[::-1].copy(), y[::-1].copy(), sweeps)
    return best


@kernel
def _descend(
    path: Float32s,
    choices: Float32s,
    x: Float32s,
    y: Float32s,
    back_x: Float32s,
    back_y: Float32s,
    sweeps: int,
) -> None:
    length, n_samples = x.shape
    # Row i has the costs of the first i slots; column 0 is the start, before any true slot.
    ahead = np.full((length + 1, length + 1, n_samples), FAR, np.float32)
    behind = np.full((length + 1, length + 1, n_samples), FAR, np.float32)
    ahead[0, 0, :] = behind[0, 0, :] = 0
    least = np.empty(n_samples, np.float32)
    for _ in range(sweeps):
        for i in range(1, length):
            _next_row(behind[i - 1], path[-i, 0], path[-i, 1], back_x, back_y, behind[i])
        changed = False
        for i in range(length):
            best, old_x, old_y = np.inf, path[i, 0], path[i, 1]
            for option in range(3 + choices.shape[1] + 8):
                if option < 3:
                    other = min(max(i + (option + 1) % 3 - 1, 0), length - 1)
                    to_x, to_y = path[other, 0], path[other, 1]
                elif option < 3 + choices.shape[1]:
                    to_x, to_y = choices[i, option - 3, 0], choices[i, option - 3, 1]
                else:
                    step = option - 3 - choices.shape[1]
                    to_x, to_y = path[i, 0] + STEPS[step, 0], path[i, 1] + STEPS[step, 1]
                _next_row(ahead[i], to_x, to_y, x, y, ahead[i + 1])
                cost = _joined(ahead[i + 1], behind[length - 1 - i], least)
                if cost < best:
                    best, path[i, 0], path[i, 1] = cost, to_x, to_y
            _next_row(ahead[i], path[i, 0], path[i, 1], x, y, ahead[i + 1])
            changed |= path[i, 0] != old_x or path[i, 1] != old_y
        if not changed:
            break


STEPS = np.array([(2, 0), (-2, 0), (0, 2), (0, -2), (1, 0), (-1, 0), (0, 1), (0, -1)], np.float32)


@kernel(fastmath=True)
def _next_row(
    above: Float32s, at_x: float, at_y: float, x: Float32s, y: Float32s, row: Float32s
) -> None:
    for j in range(x.shape[0]):
        left, here = row[j], row[j + 1]
        for s in range(x.shape[1]):
            dx, dy = x[j, s] - at_x, y[j, s] - at_y
            here[s] = np.sqrt(dx * dx + dy * dy) + min(above[j, s], above[j + 1, s], left[s])


@kernel(fastmath=True)
def _joined(ahead: Float32s, behind: Float32s, least: Float32s) -> float:
    """The summed DTW of paths that leave one row for the next, straight down or diagonally."""
    length = len(ahead) - 1
    least[:] = FAR
    for j in range(length):
        for s in range(len(least)):
            onward = min(behind[length - j, s], behind[length - j - 1, s])
            least[s] = min(least[s], ahead[j + 1, s] + onward)
    return float(least.sum())
