from itertools import product

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from nextstop.metrics.dtw import dtw_by_day
from nextstop.metrics.geobleu import geobleu_by_day
from nextstop.models.routine.dtw_decoder import least_dtw_days
from nextstop.models.routine.geobleu_decoder import best_geobleu_days

CELLS = np.array([(10, 10), (11, 10), (30, 24), (18, 15), (199, 199)])
DISTANCE = cdist(CELLS, CELLS).astype(np.float32)


def sticky_samples(length, seed, n_samples=32):
    """Days that wander among the first four cells, and tend to stay."""
    rng = np.random.default_rng(seed)
    samples = np.array([rng.choice(4, n_samples, p=rng.dirichlet([2] * 4)) for _ in range(length)])
    for slot in range(1, length):
        samples[slot] = np.where(rng.random(n_samples) < 0.5, samples[slot - 1], samples[slot])
    return samples


def mean_score(measure, cells, samples, option):
    """The official measure of one day, averaged over the samples."""
    length, n_samples = samples.shape
    days = np.tile(cells, (n_samples, 1)), CELLS[samples.T.ravel()]
    pair = (tuple(np.ascontiguousarray(day.T, np.int16)) for day in days)
    return measure(np.arange(n_samples + 1) * length, *pair, option).mean()


def every_choice(length):
    return np.tile(np.arange(len(CELLS)), (length, 1))


def geobleu_day(samples, guesses):
    length = len(samples)
    return best_geobleu_days(
        DISTANCE, np.array([0, length]), samples, every_choice(length), guesses, sweeps=4
    )


@pytest.mark.parametrize("length", [1, 2, 3, 5])
@pytest.mark.slow
def test_the_geobleu_search_comes_close_to_the_best_of_all_days(length):
    shares = []
    for seed in range(4):
        samples = sticky_samples(length, seed)
        found = geobleu_day(samples, samples[:, :4])
        days = product(CELLS[:4], repeat=length)
        best = max(mean_score(geobleu_by_day, day, samples, 5) for day in days)
        shares.append(mean_score(geobleu_by_day, CELLS[found], samples, 5) / best)
    assert np.mean(shares) > 0.97


@pytest.mark.parametrize("length", [12, 48])
def test_a_long_day_scores_above_every_sample_and_the_likeliest_cells(length):
    samples = sticky_samples(length, 0, n_samples=48)
    likeliest = np.array([np.bincount(row).argmax() for row in samples])
    found = geobleu_day(samples, np.column_stack([likeliest, samples[:, :3]]))
    rivals = [mean_score(geobleu_by_day, CELLS[day], samples, 5) for day in (likeliest, *samples.T)]
    assert mean_score(geobleu_by_day, CELLS[found], samples, 5) > max(rivals)


def test_a_certain_day_is_kept_and_mostly_found_from_a_wrong_guess():
    days, wrong = np.random.default_rng(0).integers(len(CELLS), size=(2, 1200))
    offsets, choices = np.arange(0, len(days) + 1, 6), every_choice(len(days))
    guess = np.where(np.arange(len(days)) % 3, days, wrong)
    kept, found = (
        best_geobleu_days(DISTANCE, offsets, np.tile(days[:, None], 16), choices, first[:, None], 3)
        for first in (days, guess)
    )
    assert kept.tolist() == days.tolist()
    # A search by single slots can settle on the right day shifted by one.
    assert (found == days).reshape(-1, 6).all(axis=1).mean() > 0.85


def test_certain_days_of_unlike_lengths_are_kept_or_found_from_cells_beside_them():
    days, offsets = np.array([0, 1, 3, 2, 2, 0, 4, 1, 0]), np.array([0, 6, 7, 9])
    samples, choices = np.tile(days[:, None], 16), every_choice(len(days))
    kept = best_geobleu_days(DISTANCE, offsets, samples, choices, days[:, None], sweeps=3)
    assert kept.tolist() == days.tolist()
    cells = least_dtw_days(CELLS, offsets, samples, choices, CELLS[days] + 1, sweeps=3)
    assert cells.tolist() == CELLS[days].tolist()


@pytest.mark.parametrize(("length", "seed"), [(1, 0), (2, 1), (7, 2), (15, 3)])
def test_no_change_of_one_slot_lowers_the_dtw_decoders_official_distance(length, seed):
    samples, guess = sticky_samples(length, seed), np.full((length, 2), 15)
    found = least_dtw_days(CELLS, np.array([0, length]), samples, every_choice(length), guess, 30)
    least = mean_score(dtw_by_day, found, samples, False)
    assert least < mean_score(dtw_by_day, guess, samples, False)
    for slot in range(length):
        for cell in (*CELLS, found[slot] + (1, 0), found[slot] - (0, 1)):
            changed = found.copy()
            changed[slot] = cell
            assert mean_score(dtw_by_day, changed, samples, False) > least - 1e-3
