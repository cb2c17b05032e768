import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.mixture import GaussianMixture

from nextstop.models.similarity.mixture import CELL_VARIANCE, TOLERANCE, Mixture

WEIGHTS = np.array([0.7, 0.3])
MEANS = np.array([[0.0, 0.0], [30.0, -12.0]])
COVARIANCES = np.array([[[4.0, 1.5], [1.5, 2.0]], [[9.0, -4.0], [-4.0, 16.0]]])


@given(st.integers(0, 2**32 - 1), st.integers(1, 5))
@settings(max_examples=20)
def test_weighted_em_equals_scikit_learn_on_repeated_points(seed, components):
    rng = np.random.default_rng(seed)
    labels, repeats = np.arange(80) % components, rng.integers(1, 6, 80)
    points = rng.normal(0, 6, (components, 2))[labels] + rng.normal(0, 3, (80, 2))
    repeated = np.repeat(points, repeats, axis=0)
    groups = [repeated[np.repeat(labels, repeats) == label] for label in range(components)]
    start = [np.cov(group.T, bias=True) + CELL_VARIANCE * np.eye(2) for group in groups]
    expected = GaussianMixture(
        components,
        tol=TOLERANCE,
        reg_covar=CELL_VARIANCE,
        weights_init=[len(group) / len(repeated) for group in groups],
        means_init=[group.mean(axis=0) for group in groups],
        precisions_init=np.linalg.inv(start),
    ).fit(repeated)

    mixture = Mixture.refine(points.T.copy(), repeats / repeats.sum(), labels)
    np.testing.assert_allclose(mixture.weights, expected.weights_, atol=1e-6)
    np.testing.assert_allclose(mixture.means, expected.means_, atol=1e-5)
    np.testing.assert_allclose(mixture.covariances, expected.covariances_, atol=1e-4)
    np.testing.assert_array_equal(mixture.labels, expected.predict(points))


def test_known_parameters_are_recovered_from_counts_of_cells():
    rng = np.random.default_rng(0)
    sizes = (WEIGHTS * 40_000).astype(int)
    draws = np.vstack(list(map(rng.multivariate_normal, MEANS, COVARIANCES, sizes, strict=False)))
    cells, counts = np.unique(np.rint(draws).astype(int), axis=0, return_counts=True)
    mixture = Mixture.fit(cells.T.copy(), counts.astype(float), 2)
    np.testing.assert_allclose(mixture.weights, WEIGHTS, atol=0.005)
    np.testing.assert_allclose(mixture.means, MEANS, atol=0.1)
    np.testing.assert_allclose(mixture.covariances, COVARIANCES, atol=0.5)


def test_draws_have_their_components_moments_and_concentration():
    mixture = Mixture(WEIGHTS, MEANS, COVARIANCES, np.empty(0, int))
    draws = mixture.draw(np.ones(50_000, int), np.random.default_rng(0))
    np.testing.assert_allclose(draws.mean(axis=0), MEANS[1], atol=0.1)
    np.testing.assert_allclose(np.cov(draws.T), COVARIANCES[1], atol=0.3)
    window = np.exp(-((draws - MEANS[1]) ** 2).sum(axis=1) / (2 * 3**2))
    assert mixture.concentration(3)[1] == pytest.approx(window.mean(), abs=0.005)


def test_there_are_no_more_components_than_points_with_mass():
    cells = np.array([[0, 30_000, 4], [0, -30_000, 4]])
    mixture = Mixture.fit(cells, np.array([3.0, 1.0, 0.0]), 8)
    np.testing.assert_allclose(mixture.weights, [0.75, 0.25])
    np.testing.assert_allclose(mixture.means, cells.T[:2], atol=1e-6)
    np.testing.assert_allclose(mixture.covariances, [np.eye(2) * CELL_VARIANCE] * 2, atol=1e-5)
