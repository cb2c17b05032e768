import numpy as np
import pytest
from scipy import stats

from nextstop.metrics.intervals import UserMeasure


def test_a_paired_difference_has_the_interval_of_the_paired_t_test():
    first, second = np.random.default_rng(0).normal(size=(2, 30))
    found = (UserMeasure(first, np.ones(30)) - UserMeasure(second, np.ones(30))).estimate()
    assert found[1:] == pytest.approx(tuple(stats.ttest_rel(first, second).confidence_interval()))


def test_intervals_of_row_weighted_means_cover_the_truth_95_times_in_100():
    random = np.random.default_rng(1)
    covered = []
    for _ in range(2000):
        rows = random.integers(1, 300, 80)
        hits = random.binomial(rows, random.beta(3, 7, 80))
        _, low, high = UserMeasure(hits / rows, rows.astype(float)).estimate()
        covered.append(low < 0.3 < high)
    assert 0.93 < np.mean(covered) < 0.965


def test_one_user_gives_no_interval():
    value, low, high = UserMeasure(np.array([0.4]), np.ones(1)).estimate()
    assert value == 0.4
    assert np.isnan([low, high]).all()
