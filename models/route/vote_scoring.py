"""The weight of a vote: its odds under the listwise ranker, fitted on soft targets."""

import json

import numpy as np

from nextstop.arrays import Float32s
from nextstop.models.ranking.candidates import CandidateLists, odds_of
from nextstop.models.ranking.network import BATCH_LISTS, Ranker, RankerSettings, fit_ranker

WIDTH, MIN_EPOCHS, MIN_STEPS, LEARNING_RATE, WEIGHT_DECAY = 32, 4, 40, 0.02, 0.3
HALF_LIKELIHOOD_RADIUS = 0.8
"""A vote this far from the destination, as a share of the radius of a hit, has the target 0.5."""
ELSEWHERE_LIKELIHOOD = 0.02
"""The target of "elsewhere", whatever the destination. A vote for the exact point has 1."""


def fit_vote_scorer(votes: CandidateLists, error_in_hits: Float32s, seed: int) -> Ranker:
    """`error_in_hits` is each vote's distance from the destination, over the radius of a hit."""
    likelihood = votes.exists / (1 + np.square(np.square(error_in_hits / HALF_LIKELIHOOD_RADIUS)))
    targets = np.pad(likelihood, ((0, 0), (0, 1)), constant_values=ELSEWHERE_LIKELIHOOD)
    epochs = max(MIN_EPOCHS, MIN_STEPS * BATCH_LISTS // len(targets))
    settings = RankerSettings(WIDTH, epochs, LEARNING_RATE, WEIGHT_DECAY)
    return fit_ranker(votes, targets, settings, seed)


def vote_weights(scorer: Ranker, votes: CandidateLists) -> Float32s:
    """Each vote's weight, and 0 for padding. Shape (n_prefixes, n_votes)."""
    return odds_of(scorer.log_odds(votes)) * votes.exists


def vote_scorer_from_json(content: bytes) -> Ranker:
    """Read format 1, where `hidden` has shape (n_units, n_features + 1) and ends with the bias."""
    saved = json.loads(content)
    if not saved["names"]:
        return Ranker()
    hidden, output = (np.array(saved[name], np.float32) for name in ("hidden", "output"))
    layer, no_context = hidden.T.copy(), np.empty(0, np.float32)
    weights = {"features": layer[:-1], "context": layer[:0], "bias": layer[-1], "output": output}
    limits = {"least_context": no_context, "most_context": no_context}
    return Ranker(weights | limits, tuple(saved["names"]))
