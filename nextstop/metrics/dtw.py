"""The challenge's DTW: distances summed along the cheapest warping path."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Float64s, Int64s
from nextstop.compiled import kernel


@kernel
def dtw_by_day(
    offsets: Int64s,
    predicted: tuple[NDArray[Any], ...],
    truth: tuple[NDArray[Any], ...],
    open_start: bool,
) -> Float64s:
    """Each day's distance, given an array for each coordinate.

    With `open_start` the path may begin anywhere in the truth.
    """
    distances = np.empty(len(offsets) - 1)
    for day in range(len(distances)):
        start, length = offsets[day], offsets[day + 1] - offsets[day]
        above = np.full(length, 0.0 if open_start else np.inf)
        for i in range(length):
            diagonal, left = (np.inf if i else 0.0), np.inf
            for j in range(length):
                squared = 0.0
                for axis in range(len(truth)):
                    squared += (predicted[axis][start + i] - truth[axis][start + j]) ** 2
                left = math.sqrt(squared) + min(diagonal, above[j], left)
                diagonal, above[j] = above[j], left
        distances[day] = above[-1]
    return distances
