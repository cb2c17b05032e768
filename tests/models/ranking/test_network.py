import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.special import log_softmax

from nextstop.models.routine import RoutineSettings
from nextstop.models.routine.network import (
    ABSENT,
    Lists,
    Ranker,
    fit_ranker,
    prior_of,
    probabilities,
    top_columns,
)


def random_lists(rng, rows, candidates=5):
    shapes = (rows, candidates, 3), (rows, 2), (rows, candidates)
    return Lists(*(rng.normal(size=shape).astype(np.float32) for shape in shapes))


def plain_log_probabilities(weights, lists):
    """With elsewhere as the last column."""
    shared = lists.context @ weights["context"] + weights["bias"]
    hidden = np.maximum(lists.features @ weights["features"] + shared[:, None], 0)
    return log_softmax(np.pad(lists.prior + hidden @ weights["output"], ((0, 0), (0, 1))), axis=1)


@pytest.fixture
def weights():
    rng = np.random.default_rng(0)
    shapes = {"features": (3, 4), "context": (2, 4), "bias": 4, "output": 4}
    drawn = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    return drawn | {"least_context": np.float32([-9, -9]), "most_context": np.float32([9, 9])}


def test_probabilities_are_a_softmax_with_elsewhere(weights):
    lists = random_lists(np.random.default_rng(1), 300)
    expected = np.exp(plain_log_probabilities(weights, lists))[:, :-1]
    assert probabilities(Ranker(weights).log_odds(lists)) == pytest.approx(expected, abs=1e-5)


def test_gradients_equal_finite_differences(weights):
    rng = np.random.default_rng(2)
    lists, truth = random_lists(rng, 40), rng.integers(-1, 4, 40)
    lists.prior[:, 4] = ABSENT

    def loss(name, index, step):
        moved = {key: value.astype(np.float64) for key, value in weights.items()}
        moved[name][index] += step
        return -plain_log_probabilities(moved, lists)[np.arange(40), truth].mean()

    for name, gradient in Ranker(weights).gradients(lists, truth).items():
        for index in np.ndindex(gradient.shape):
            slope = (loss(name, index, 1e-6) - loss(name, index, -1e-6)) / 2e-6
            assert gradient[index] == pytest.approx(slope, abs=1e-4)


def test_fitting_recovers_the_probabilities_that_made_the_data_whatever_the_scale():
    rng = np.random.default_rng(3)
    lists = random_lists(rng, 12_000)
    chance = probabilities(lists.prior + lists.features[:, :, 0] - np.abs(lists.context[:, :1]))
    truth = (rng.random((len(chance), 1)) > chance.cumsum(axis=1)).sum(axis=1)
    scaled = lists._replace(features=lists.features * 50 + 200)
    ranker = fit_ranker(scaled, np.where(truth == 5, -1, truth), RoutineSettings(width=16), rng)
    assert np.abs(probabilities(ranker.log_odds(scaled)) - chance).mean() < 0.012
    assert np.abs(probabilities(lists.prior) - chance).mean() > 0.06


def test_an_input_that_never_varied_in_training_has_no_effect():
    rng = np.random.default_rng(4)
    lists = random_lists(rng, 1000)
    constant = lists._replace(features=lists.features * np.float32([1, 1, 0]))
    ranker = fit_ranker(constant, rng.integers(-1, 5, 1000), RoutineSettings(width=8), rng)
    assert np.array_equal(ranker.log_odds(lists), ranker.log_odds(constant))


def test_context_beyond_the_range_of_training_is_not_extrapolated():
    rng = np.random.default_rng(5)
    lists = random_lists(rng, 1000)
    ranker = fit_ranker(lists, rng.integers(-1, 5, 1000), RoutineSettings(width=8), rng)
    far, farther = (ranker.log_odds(lists._replace(context=lists.context + k)) for k in (20, 900))
    assert np.array_equal(far, farther)
    assert not np.array_equal(far, ranker.log_odds(lists))


def test_a_prior_gives_back_its_probabilities():
    chance = np.float32([[0.5, 0.2, 0], [0.01, 0.001, 0.9]])
    assert probabilities(prior_of(chance)) == pytest.approx(chance, abs=1e-6)


@given(
    arrays(
        np.float32, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(0, 4)
    ),
    st.integers(1, 10),
)
def test_top_columns_equal_a_stable_sort(values, size):
    assert np.array_equal(top_columns(values, size), np.argsort(-values, kind="stable")[:, :size])
