"""The challenge's DTW: distances summed along the cheapest warping path."""

import math

import numpy as np

from nextstop.arrays import Float64s, Int16s, Int64s
from nextstop.compiled import kernel


@kernel
def dtw_by_day(
    offsets: Int64s,
    predicted: tuple[Int16s, Int16s],
    truth: tuple[Int16s, Int16s],
    open_start: bool,
) -> Float64s:
    """Each day's distance in cells. With `open_start` the path may begin anywhere in the truth."""
    (x, y), (true_x, true_y) = predicted, truth
    distances = np.empty(len(offsets) - 1)
    for day in range(len(distances)):
        start, length = offsets[day], offsets[day + 1] - offsets[day]
        above = np.full(length, 0.0 if open_start else np.inf)
        for i in range(length):
            diagonal, left = (np.inf if i else 0.0), np.inf
            for j in range(length):
                dx, dy = x[start + i] - true_x[start + j], y[start + i] - true_y[start + j]
                left = math.sqrt(dx * dx + dy * dy) + min(diagonal, above[j], left)
                diagonal, above[j] = above[j], left
        distances[day] = above[-1]
    return distances
