"""The listwise ranker: a small network scores each candidate, and a softmax compares them.

Scoring needs only NumPy and Numba. `fit_ranker` alone imports torch.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from safetensors import numpy as safetensors

from nextstop.arrays import Bools, Float32s
from nextstop.compiled import kernel
from nextstop.models.ranking.candidates import CandidateLists
from nextstop.models.ranking.imports import import_heavy

BATCH_LISTS = 128
"""Lists in a training step. Their hidden values also fit in the processor's cache."""


@dataclass(frozen=True, eq=False)
class Ranker:
    """One hidden ReLU layer, whose output is added to the prior. With no weights, the prior alone.

    `weights` has `features` and `context`, of shape (n_inputs, n_units), and `bias` and `output`,
    of shape (n_units,). Context is clipped to `least_context` and `most_context`, the range that
    training covered.
    """

    weights: Mapping[str, Float32s] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    """The features that it was fitted on, if they had names."""

    def log_odds(self, lists: CandidateLists) -> Float32s:
        """Each candidate's log-odds against "elsewhere". Shape (n_lists, n_candidates)."""
        if not (weights := self.weights):
            return lists.prior
        features = (lists.select(self.names) if self.names else lists).features
        context = lists.context.clip(weights["least_context"], weights["most_context"])
        log_odds = lists.prior.copy()
        for start in range(0, len(log_odds), BATCH_LISTS):
            rows = slice(start, start + BATCH_LISTS)
            shared = context[rows] @ weights["context"] + weights["bias"]
            # One product for each list, so that its rounding does not depend on the batch.
            hidden = features[rows] @ weights["features"]
            _add_output(hidden, shared, weights["output"], log_odds[rows])
        return log_odds

    def group_effects(self, lists: CandidateLists, groups: Bools, linear: Float32s) -> Float32s:
        """What each group of features adds to the log-odds. (n_lists, n_candidates, n_groups).

        That is the log-odds lost when the group's features are set to their mean over the list.
        `groups` has shape (n_groups, n_features). The prior is taken to be linear in the features,
        with the coefficients `linear`.
        """
        mean = lists.features.mean(axis=1, keepdims=True, where=lists.exists[..., None])
        log_odds, effects = self.log_odds(lists), []
        for group in groups:
            excess = (lists.features - mean) * group
            without = self.log_odds(lists._replace(features=lists.features - excess))
            effects.append(log_odds - without + excess @ linear)
        return np.dstack(effects)

    def to_bytes(self) -> bytes:
        """A safetensors file, in which the names are one more array, of UTF-8 lines."""
        names = np.frombuffer("\n".join(self.names).encode(), np.uint8)
        return safetensors.save({**self.weights, **({"names": names} if self.names else {})})

    @classmethod
    def from_bytes(cls, content: bytes) -> Ranker:
        weights = safetensors.load(content)
        return cls(weights, tuple(bytes(weights.pop("names", b"")).decode().splitlines()))


@dataclass(frozen=True)
class RankerSettings:
    width: int
    """Units in the hidden layer."""
    epochs: int
    learning_rate: float
    """AdamW's largest step."""
    weight_decay: float


def fit_ranker(
    lists: CandidateLists, targets: Float32s | Bools, settings: RankerSettings, seed: int
) -> Ranker:
    """The ranker that makes the observed outcomes likeliest. The same seed gives the same weights.

    `targets` holds the likelihood of each list's observation under each candidate and, last, under
    "elsewhere". Shape (n_lists, n_candidates + 1). With `one_hot` the loss is the cross-entropy.
    """
    import_heavy("torch")
    from nextstop.models.ranking.training import train

    return Ranker(train(lists, targets, settings, np.random.default_rng(seed)), lists.names)


@kernel(fastmath=True)
def _add_output(hidden: Float32s, shared: Float32s, output: Float32s, log_odds: Float32s) -> None:
    """Add `relu(hidden + shared) @ output` to `log_odds`, in one pass over `hidden`."""
    for row in range(hidden.shape[0]):
        for k in range(hidden.shape[1]):
            score = np.float32(0)
            for unit in range(len(output)):
                score += max(hidden[row, k, unit] + shared[row, unit], np.float32(0)) * output[unit]
            log_odds[row, k] += score
