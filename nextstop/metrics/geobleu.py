"""GEO-BLEU (Shimizu et al. 2022): n-gram precision in which near cells match in part.

A day's table of predicted against true steps is one flat array, and indices into it are unsigned:
Numba tests every signed index for being negative, which costs a quarter of the time here.
"""

import math

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Float64s, Int16s, Int64s, read_only
from nextstop.compiled import kernel

Index = np.uint64
Indices = NDArray[np.uint64]
Cells = tuple[Int16s, Int16s]

BETA = 0.5
CLOSENESS = read_only(np.exp(-BETA * np.sqrt(np.arange(2.0 * 200**2))), np.float64)
"""The closeness of two cells, by their squared distance."""


def geobleu_by_day(offsets: Int64s, predicted: Cells, truth: Cells, longest_ngram: int) -> Float64s:
    """The score of each day, whose `x, y` are the rows between two offsets. Shape (n_days,)."""
    longest_day = int(np.diff(offsets).max(initial=0))
    return _geobleu_by_day(offsets, predicted, truth, longest_ngram, longest_day, CLOSENESS)


@kernel(inline="always")
def _closeness(dx: int, dy: int, table: Float64s) -> float:
    squared = Index(dx * dx + dy * dy)
    return table[squared] if squared < len(table) else math.exp(-BETA * math.sqrt(squared))


@kernel(inline="always")
def _first_best(values: Float64s, base: Index, free: Indices, size: int) -> tuple[float, Index]:
    """The greatest of `values[base + free[:size]]`, and its first position in `free`."""
    best, position = -1.0, Index(0)
    for k in range(Index(size)):
        value = values[base + free[k]]
        position = Index(k) if value > best else position
        best = max(best, value)
    return best, Index(position)


@kernel(inline="always")
def _discard(free: Indices, position: Index, size: int) -> None:
    for k in range(position + Index(1), Index(size)):
        free[k - Index(1)] = free[k]


@kernel(inline="always")
def _greedy_match(
    values: Float64s, size: int, stride: Index, lists: tuple[Indices, Indices, Indices]
) -> float:
    """The sum of pairs taken from a square table, best first, each row and column once.

    Ties go to the lowest row, then the lowest column. A pair that is the best of both its row
    and its column is taken sooner or later, so following row, best column, best row until the
    two agree finds the same pairs as sorting, in O(size^2).
    """
    rows, columns, chain = lists
    for k in range(Index(size)):
        rows[k], columns[k] = k * stride, k
    total, depth = 0.0, 0
    while size > 1:
        if not depth:
            chain[0], depth = rows[0], 1
        row, at_row = chain[Index(depth - 1)], Index(0)
        best, at_column = _first_best(values, row, columns, size)
        # Nothing beats an exact match in the lowest row.
        if best < 1.0 or row != rows[0]:
            best, at_row = _first_best(values, columns[at_column], rows, size)
        if rows[at_row] == row:
            total += best
            _discard(rows, at_row, size)
            _discard(columns, at_column, size)
            size, depth = size - 1, depth - 1
        else:
            chain[Index(depth)] = rows[at_row]
            depth += 1
    return total + np.float64(values[rows[0] + columns[0]])


@kernel
def _geobleu_by_day(
    offsets: Int64s, predicted: Cells, truth: Cells, longest_ngram: int, room: int, table: Float64s
) -> Float64s:
    (x, y), (true_x, true_y) = predicted, truth
    close, grams = np.empty(room * room), np.empty(room * room)
    lists = np.empty(room, Index), np.empty(room, Index), np.empty(room, Index)
    scores = np.empty(len(offsets) - 1)
    for day in range(len(scores)):
        length = offsets[day + 1] - offsets[day]
        start, stride = Index(offsets[day]), Index(length)
        for i in range(stride):
            for j in range(stride):
                dx, dy = x[start + i] - true_x[start + j], y[start + i] - true_y[start + j]
                close[i * stride + j] = grams[i * stride + j] = _closeness(dx, dy, table)
        orders, log_sum = min(longest_ngram, length), 0.0
        for n in range(orders):
            # Left to right, as the official scorer multiplies: another order breaks ties otherwise.
            shift = Index(n * (length + 1))
            for k in range(stride * stride - shift if n else Index(0)):
                grams[k] *= close[k + shift]
            log_sum += np.log(_greedy_match(grams, length - n, stride, lists) / (length - n))
        scores[day] = math.exp(log_sum / orders)
    return scores
