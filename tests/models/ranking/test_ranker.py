import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.special import log_softmax

from nextstop.models.ranking.candidates import (
    CandidateLists,
    collect,
    one_hot,
    prior_of,
    probabilities,
    top_columns,
)
from nextstop.models.ranking.network import Ranker, RankerSettings, fit_ranker
from nextstop.models.ranking.trees import BoostedTrees, TreeSettings, softmax

SETTINGS = RankerSettings(width=16, epochs=3, learning_rate=0.008, weight_decay=0.15)


def random_lists(rng, rows, candidates=5):
    shapes = (rows, candidates, 3), (rows, 2), (rows, candidates)
    values = (rng.normal(size=shape).astype(np.float32) for shape in shapes)
    return CandidateLists(*values, names=("a", "b", "c d"))


def draw(probability, rng):
    """A candidate for each list, or the number of candidates for elsewhere."""
    return (rng.random((len(probability), 1)) > probability.cumsum(axis=1)).sum(axis=1)


def fit_on_noise(lists, rng):
    return fit_ranker(lists, one_hot(rng.integers(-1, 5, len(lists.prior)), 5), SETTINGS, seed=0)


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


def test_a_saved_ranker_finds_its_features_by_name(weights):
    lists = random_lists(np.random.default_rng(2), 9)
    loaded = Ranker.from_bytes(Ranker(weights, lists.names).to_bytes())
    others = lists._replace(
        features=lists.features[..., [2, 0, 0, 1]], names=("c d", "new", "a", "b")
    )
    assert loaded.log_odds(others) == pytest.approx(Ranker(weights).log_odds(lists), abs=1e-5)


def test_a_groups_effect_on_a_linear_ranker_is_its_excess_over_the_list_times_its_slope(weights):
    lists = random_lists(np.random.default_rng(2), 9)
    # With every unit active the network is linear.
    ranker, groups = Ranker(weights | {"bias": np.full(4, 30, np.float32)}), np.eye(3, dtype=bool)
    excess = lists.features - lists.features.mean(axis=1, keepdims=True)
    expected = excess * (weights["features"] @ weights["output"] + [1, 0, 2])
    assert ranker.group_effects(lists, groups, np.float32([1, 0, 2])) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.slow
def test_fitting_recovers_the_probabilities_that_made_the_data_whatever_the_scale():
    rng = np.random.default_rng(3)
    lists = random_lists(rng, 12_000)
    probability = probabilities(
        lists.prior + lists.features[:, :, 0] - np.abs(lists.context[:, :1])
    )
    scaled = lists._replace(features=lists.features * 50 + 200)
    ranker = fit_ranker(scaled, one_hot(draw(probability, rng), 5), SETTINGS, seed=0)
    assert np.abs(probabilities(ranker.log_odds(scaled)) - probability).mean() < 0.012
    assert np.abs(probabilities(lists.prior) - probability).mean() > 0.06


def test_soft_targets_recover_the_probabilities_behind_noisy_observations():
    rng = np.random.default_rng(6)
    lists = random_lists(rng, 20_000)
    probability = probabilities(lists.prior + lists.features[:, :, 0])
    confusion = np.float32(0.6 * np.eye(6) + 0.4 / 6)
    observed = draw(confusion[draw(probability, rng), :-1], rng)
    soft, hard = (
        np.abs(
            probabilities(fit_ranker(lists, targets, SETTINGS, 0).log_odds(lists)) - probability
        ).mean()
        for targets in (confusion[observed], one_hot(observed, 5))
    )
    assert soft < 0.015 < 0.04 < hard


def test_fitting_neither_depends_on_nor_changes_the_callers_torch_state():
    import torch

    lists, found = random_lists(np.random.default_rng(7), 1000), set()
    original = torch.get_num_threads()
    try:
        for threads, mode in (
            (1, torch.enable_grad),
            (2, torch.no_grad),
            (3, torch.inference_mode),
        ):
            torch.set_num_threads(threads)
            random_state = torch.get_rng_state()
            with mode():
                found.add(fit_on_noise(lists, np.random.default_rng(0)).to_bytes())
                assert torch.is_grad_enabled() == (mode is torch.enable_grad)
            assert torch.get_num_threads() == threads
            assert torch.equal(torch.get_rng_state(), random_state)
    finally:
        torch.set_num_threads(original)
    assert len(found) == 1


@pytest.mark.slow
def test_fitting_does_not_import_torchs_compiler_and_scoring_does_not_import_torch():
    script = """
import sys, numpy as np
from nextstop.models import route, routine
from nextstop.models.ranking.network import *
one = np.ones((1, 1), np.float32)
lists = CandidateLists(one[None], one, one)
weights = dict.fromkeys(["bias", "output", "least_context", "most_context"], one[0])
Ranker.from_bytes(Ranker(weights | {"features": one, "context": one}).to_bytes()).log_odds(lists)
assert "torch" not in sys.modules
fit_ranker(lists, np.float32([[1, 0]]), RankerSettings(2, 1, 0.1, 0), seed=0)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_listwise_trees_recover_the_probabilities_that_made_the_data():
    rng = np.random.default_rng(8)
    drawn = random_lists(rng, 8000)
    exists = np.arange(5) < rng.integers(1, 6, (8000, 1))
    columns = dict(zip(drawn.names, np.moveaxis(drawn.features, 2, 0), strict=True))
    lists = CandidateLists.of(columns, drawn.prior, exists)
    probability = np.exp(log_softmax(lists.prior + 2 * (columns["c d"] > 0), axis=1))
    is_true = one_hot(draw(probability, rng), 5)[:, :-1]
    trees = BoostedTrees.fit_listwise(lists, is_true, TreeSettings(60, 2, 0.3), seed=0)
    found = softmax(lists.prior + trees.scores(lists), exists)
    assert np.abs(found - probability).mean() < 0.01
    assert not found[~exists].any()


@pytest.mark.parametrize("spare", [0, 500])
def test_collecting_equals_concatenating_with_or_without_room_to_reuse(spare):
    lists, memory = random_lists(np.random.default_rng(9), 10), np.empty(spare, np.float32)
    parts = ((lists.take(rows), rows) for rows in np.split(np.arange(10), [3, 4]))
    collected, targets = collect(parts, 10, memory)
    assert all(map(np.array_equal, (*collected, targets), (*lists, np.arange(10)), strict=True))
    assert np.shares_memory(collected.features, memory) == bool(spare)


def test_an_input_that_never_varied_in_training_has_no_effect():
    rng = np.random.default_rng(4)
    lists = random_lists(rng, 1000)
    constant = lists._replace(features=lists.features * np.float32([1, 1, 0]))
    ranker = fit_on_noise(constant, rng)
    assert np.array_equal(ranker.log_odds(lists), ranker.log_odds(constant))


def test_context_beyond_the_range_of_training_is_not_extrapolated():
    rng = np.random.default_rng(5)
    lists = random_lists(rng, 1000)
    ranker = fit_on_noise(lists, rng)
    far, farther = (ranker.log_odds(lists._replace(context=lists.context + k)) for k in (20, 900))
    assert np.array_equal(far, farther)
    assert not np.array_equal(far, ranker.log_odds(lists))


def test_a_prior_gives_back_its_probabilities():
    probability = np.float32([[0.5, 0.2, 0], [0.01, 0.001, 0.9]])
    assert probabilities(prior_of(probability)) == pytest.approx(probability, abs=1e-6)


@given(
    arrays(
        np.float32, array_shapes(min_dims=2, max_dims=2, max_side=9), elements=st.integers(0, 4)
    ),
    st.integers(1, 10),
)
def test_top_columns_equal_a_stable_sort(values, size):
    assert np.array_equal(top_columns(values, size), np.argsort(-values, kind="stable")[:, :size])
