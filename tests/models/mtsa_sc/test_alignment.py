from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from nextstop.models.mtsa_sc.alignment import align, window_paths


def paths(rows, columns, cell=(0, 0)):
    if cell == (rows - 1, columns - 1):
        return [[cell]]
    steps = [(cell[0] + down, cell[1] + right) for down, right in ((0, 1), (1, 0), (1, 1))]
    inside = [step for step in steps if step[0] < rows and step[1] < columns]
    return [[cell, *rest] for step in inside for rest in paths(rows, columns, step)]


def literal(matrix, rows, columns):
    """Cell by cell and path by path, as the paper words it."""
    n, m = matrix.shape
    result = []
    for r, c in product(range(n), range(m)):
        top, left = r - (rows - 1) // 2, c - (columns - 1) // 2
        sums = []
        for path in paths(rows, columns):
            cells = [(top + i, left + j) for i, j in path]
            sums.append(sum(matrix[i, j] for i, j in cells if 0 <= i < n and 0 <= j < m))
        sums = torch.stack([total + 0 * matrix[0, 0] for total in sums])
        result.append(sums.softmax(0) @ sums)
    return torch.stack(result).view(n, m)


@pytest.mark.parametrize(("window", "kernels"), [(2, 3), (3, 13), (4, 63), (5, 321)])
def test_a_window_sums_over_one_kernel_for_each_path(window, kernels):
    # Where every score is 0, each path weighs 1.
    weight = window_paths(torch.zeros(1, 1, 1), window, window).log_weight.exp()
    assert weight.item() == pytest.approx(kernels, rel=1e-5)
    assert len(paths(window, window)) == kernels


@settings(max_examples=25)
@given(
    st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.integers(1, 4), st.integers(0, 99)
)
def test_alignment_and_its_gradient_equal_a_literal_loop_over_paths(rows, columns, n, m, seed):
    random = np.random.default_rng(seed)
    matrix = torch.tensor(random.normal(0, 2, (n, m)), requires_grad=True)
    direction = torch.tensor(random.normal(size=(n, m)))
    ours = align(matrix[None, None, :, None], torch.tensor(True), rows, columns)[0, 0, :, 0]
    expected = literal(matrix, rows, columns)
    torch.testing.assert_close(ours, expected)
    gradients = (torch.autograd.grad(each, matrix, direction)[0] for each in (ours, expected))
    torch.testing.assert_close(*gradients)


def test_a_window_neither_spans_two_history_trips_nor_counts_padding():
    scores = torch.tensor(np.random.default_rng(0).normal(size=(1, 1, 5, 2, 4)))
    lengths, points = [4, 2], 3
    real = (torch.arange(5) < points)[:, None, None] & (torch.arange(4) < torch.tensor([[4], [2]]))
    aligned = align(scores, real, 3, 3)
    for trip, length in enumerate(lengths):
        alone = literal(scores[0, 0, :points, trip, :length], 3, 3)
        torch.testing.assert_close(aligned[0, 0, :points, trip, :length], alone)


def test_a_run_of_matches_outscores_a_stronger_single_match():
    matrix = torch.zeros(5, 9)
    matrix[[1, 2, 3], [1, 2, 3]] = 2.0
    matrix[2, 7] = 3.0
    aligned = align(matrix[None, None, :, None], torch.tensor(True), 3, 3)[0, 0, :, 0]
    assert aligned[2].argmax() == 2


def test_huge_scores_give_the_best_path_and_finite_gradients():
    scores = torch.tensor([[1e4, -1e4], [3e4, 2e4]], requires_grad=True)
    best = window_paths(scores[..., None], 2, 2).score[0, 0, 0]
    best.backward()
    assert best.item() == 6e4
    assert scores.grad.tolist() == [[1, 0], [1, 1]]
