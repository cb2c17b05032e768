"""GEO-BLEU (Shimizu et al. 2022): n-gram precision in which near cells match in part."""

import math

import numpy as np

from nextstop.arrays import Float64s, Int16s, Int64s, read_only
from nextstop.compiled import kernel

BETA = 0.5
CLOSENESS = read_only(np.exp(-BETA * np.sqrt(np.arange(2.0 * 200**2))), np.float64)
"""The closeness of two cells, by their squared distance."""


@kernel
def closeness(dx: int, dy: int, table: Float64s) -> float:
    """`exp(-BETA * distance)` for an offset in cells. `table` is `CLOSENESS`."""
    squared = dx * dx + dy * dy
    return table[squared] if squared < len(table) else math.exp(-BETA * math.sqrt(squared))


@kernel
def _discard(items: Int64s, position: int, size: int) -> None:
    for k in range(position, size - 1):
        items[k] = items[k + 1]


@kernel
def greedy_match(values: Float64s, size: int, lists: Int64s) -> float:
    """The sum of pairs taken from `values[:size, :size]`, best first, each row and column once.

    Ties go to the lowest row, then the lowest column. A pair that is the best of both its row
    and its column is taken sooner or later, so following row, best column, best row until the
    two agree finds the same pairs as sorting, in O(size^2). `lists` is scratch, (3, >= size).
    """
    rows, columns, chain = lists[0], lists[1], lists[2]
    for k in range(size):
        rows[k] = columns[k] = k
    total, depth = 0.0, 0
    while size:
        if not depth:
            chain[0], depth = rows[0], 1
        row = chain[depth - 1]
        best, at_column = -1.0, 0
        for k in range(size):
            if values[row, columns[k]] > best:
                best, at_column = values[row, columns[k]], k
        column = columns[at_column]
        best, at_row = -1.0, 0
        for k in range(size):
            if values[rows[k], column] > best:
                best, at_row = values[rows[k], column], k
        if rows[at_row] == row:
            total += best
            _discard(rows, at_row, size)
            _discard(columns, at_column, size)
            size, depth = size - 1, depth - 1
        else:
            chain[depth] = rows[at_row]
            depth += 1
    return total


@kernel
def geobleu_of_closeness(
    close: Float64s, length: int, longest_ngram: int, grams: Float64s, lists: Int64s
) -> float:
    """One day's score, from `close[predicted step, true step]`. `grams` is scratch like it."""
    orders = min(longest_ngram, length)
    log_sum = 0.0
    for n in range(orders):
        size = length - n
        for i in range(size):
            # Left to right, as the official scorer multiplies: another order breaks ties otherwise.
            for j in range(size):
                grams[i, j] = (grams[i, j] if n else 1.0) * close[i + n, j + n]
        log_sum += np.log(greedy_match(grams, size, lists) / size)
    return math.exp(log_sum / orders)


@kernel
def _geobleu_by_day(
    offsets: Int64s,
    predicted: tuple[Int16s, Int16s],
    truth: tuple[Int16s, Int16s],
    longest_ngram: int,
    longest_day: int,
    table: Float64s,
) -> Float64s:
    (x, y), (true_x, true_y) = predicted, truth
    close, grams = np.empty((longest_day, longest_day)), np.empty((longest_day, longest_day))
    lists = np.empty((3, longest_day), np.int64)
    scores = np.empty(len(offsets) - 1)
    for day in range(len(scores)):
        start, length = offsets[day], offsets[day + 1] - offsets[day]
        for i in range(length):
            for j in range(length):
                dx, dy = x[start + i] - true_x[start + j], y[start + i] - true_y[start + j]
                close[i, j] = closeness(dx, dy, table)
        scores[day] = geobleu_of_closeness(close, length, longest_ngram, grams, lists)
    return scores


def geobleu_by_day(
    offsets: Int64s,
    predicted: tuple[Int16s, Int16s],
    truth: tuple[Int16s, Int16s],
    longest_ngram: int,
) -> Float64s:
    """The score of each day, whose `x, y` are the rows between two offsets. Shape (n_days,)."""
    longest_day = int(np.diff(offsets).max(initial=0))
    return _geobleu_by_day(offsets, predicted, truth, longest_ngram, longest_day, CLOSENESS)
