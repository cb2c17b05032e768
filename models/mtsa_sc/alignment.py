"""Subsequence alignment: scores that reward a run of matching points, not a single one."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class WarpingPaths(NamedTuple):
    """A set of paths through a window, each scored by the sum of its cells."""

    log_weight: Tensor
    """The log of the sum of exp(score) over the paths."""
    score: Tensor
    """The mean of the scores, weighted by their softmax."""


def window_paths(scores: Tensor, rows: int, columns: int) -> WarpingPaths:
    """Aggregate the paths through the `rows` x `columns` window around each cell of `scores`.

    A path leads from the top left to the bottom right by steps right, down or diagonal. The
    paper convolves `scores`, padded with zeros, with one 0/1 kernel per path: 13 for a window of
    3 and 321 for 5. Paths that reach the same cell go on alike, so this merges them there, as
    soft DTW does, and gets the same result in rows * columns steps.

    `scores` has shape (n, m, n_matrices), and so have the results. With the matrices last, each
    shifted view is made of long contiguous runs.
    """
    n, m, _ = scores.shape
    margins = (0, 0, (columns - 1) // 2, columns // 2, (rows - 1) // 2, rows // 2)
    padded = functional.pad(scores, margins)
    reaching: dict[tuple[int, int], WarpingPaths] = {}
    for i in range(rows):
        band = padded[i : i + n]
        for j in range(columns):
            sources = [(i - 1, j), (i, j - 1), (i - 1, j - 1)]
            before = [reaching[cell] for cell in sources if cell in reaching]
            reaching[i, j] = _extend(before, band[:, j : j + m])
    return reaching[rows - 1, columns - 1]


def align(scores: Tensor, real: Tensor, rows: int, columns: int) -> Tensor:
    """Replace each attention score by its aligned score. The shape is that of `scores`.

    `scores` has shape (batch, heads, points, history trips, history points), and `real`, which
    broadcasts to it, is false for padding. Each history trip is a matrix of its own, so no window
    spans two of them, and padding adds nothing to a path, like the margin around a matrix.
    """
    matrices = (scores * real).permute(2, 4, 0, 1, 3)
    aligned = window_paths(matrices.flatten(2).contiguous(), rows, columns).score
    return aligned.view(matrices.shape).permute(2, 3, 0, 4, 1)


def _extend(before: list[WarpingPaths], cell: Tensor) -> WarpingPaths:
    """Merge the paths of `before`, and extend each by one cell."""
    if len(before) > 1:
        merged = reduce(_merge, before)
        return WarpingPaths(merged.log_weight + cell, merged.score + cell)
    # Along the top and the left edge there is one path, whose log weight is its score.
    score = before[0].score + cell if before else cell
    return WarpingPaths(score, score)


def _merge(first: WarpingPaths, second: WarpingPaths) -> WarpingPaths:
    log_odds = second.log_weight - first.log_weight
    return WarpingPaths(
        first.log_weight + functional.softplus(log_odds),
        torch.lerp(first.score, second.score, torch.sigmoid(log_odds)),
    )
