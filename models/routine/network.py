"""A small listwise ranker: a network scores each candidate, and a softmax shares out the mass.

It is written in NumPy, since importing torch would take longer than most fits do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Float64s, Int64s
from nextstop.compiled import kernel
from nextstop.models.routine.settings import RoutineSettings

ABSENT = np.float32(-60)
"""The prior of a padding candidate."""
BATCH_ROWS = 128
ADAM_DECAYS = 0.9, 0.99
WARM_UP_STEPS = 20
SAMPLED_ROWS = 4096


class Lists(NamedTuple):
    """Rows of candidates. Each row has one more outcome, "elsewhere", whose log-odds are 0."""

    features: Float32s
    """Shape (n_rows, n_candidates, n_features)."""
    context: Float32s
    """What a row's candidates share. Shape (n_rows, n_context)."""
    prior: Float32s
    """The log-odds that the network corrects. Shape (n_rows, n_candidates)."""

    def take(self, rows: Int64s | slice) -> Lists:
        return Lists(self.features[rows], self.context[rows], self.prior[rows])


def probabilities(log_odds: Float32s) -> Float32s:
    """Each candidate's probability. What a row lacks of 1 is elsewhere."""
    odds = np.exp(log_odds.clip(ABSENT, -ABSENT))
    shares: Float32s = odds / (1 + odds.sum(axis=1, keepdims=True))
    return shares


def prior_of(chance: Float32s) -> Float32s:
    """The log-odds that give these probabilities. A candidate with none is absent."""
    elsewhere = np.maximum(1 - chance.sum(axis=1, keepdims=True), 1e-6)
    return np.where(chance > 1e-20, np.log((chance + 1e-30) / elsewhere), ABSENT)


@kernel
def top_columns(values: Float32s, size: int) -> Int64s:
    """The columns of each row's `size` greatest values, greatest first, ties to the leftmost."""
    top = np.zeros((len(values), min(size, values.shape[1])), np.int64)
    for row in range(len(top)):
        for column in range(values.shape[1]):
            rank = min(column, top.shape[1])
            while rank and values[row, top[row, rank - 1]] < values[row, column]:
                if rank < top.shape[1]:
                    top[row, rank] = top[row, rank - 1]
                rank -= 1
            if rank < top.shape[1]:
                top[row, rank] = column
    return top


@dataclass(frozen=True, eq=False)
class Ranker:
    """One hidden ReLU layer, whose output is added to the prior. With no weights, the prior alone.

    The weights are `features` and `context` (inputs by units), and `bias` and `output` (units).
    Context is held between `least_context` and `most_context`, the range that training covered.
    """

    weights: Mapping[str, Float32s]

    def log_odds(self, lists: Lists) -> Float32s:
        """Shape (n_rows, n_candidates)."""
        if not self.weights:
            return lists.prior
        context = lists.context.clip(self.weights["least_context"], self.weights["most_context"])
        lists = lists._replace(context=context)
        # In batches, whose hidden values stay in the processor's cache.
        starts = range(0, len(lists.prior), BATCH_ROWS)
        return np.concatenate([self._run(lists.take(slice(i, i + BATCH_ROWS)))[0] for i in starts])

    def gradients(self, lists: Lists, truth: Int64s) -> dict[str, Float32s]:
        """The gradient of the mean cross-entropy. `truth` is a candidate, or -1 for elsewhere."""
        log_odds, hidden = self._run(lists)
        error = probabilities(log_odds)
        listed = np.flatnonzero(truth >= 0)
        error[listed, truth[listed]] -= 1
        error *= (lists.prior > ABSENT) / np.float32(len(truth))
        output = error.ravel() @ _flat(hidden)
        by_row = _propagate(hidden, error, self.weights["output"])
        return {
            "features": _flat(lists.features).T @ _flat(hidden),
            "context": lists.context.T @ by_row,
            "bias": by_row.sum(axis=0),
            "output": output,
        }

    def _run(self, lists: Lists) -> tuple[Float32s, Float32s]:
        """The log-odds, and the hidden values. Shape (n_rows, n_candidates, n_units)."""
        weights = self.weights
        hidden = (_flat(lists.features) @ weights["features"]).reshape(*lists.prior.shape, -1)
        shared = lists.context @ weights["context"] + weights["bias"]
        return lists.prior + _activate(hidden, shared, weights["output"]), hidden


def _flat(values: Float32s) -> Float32s:
    return values.reshape(-1, values.shape[-1])


@kernel(fastmath=True)
def _activate(hidden: Float32s, shared: Float32s, output: Float32s) -> Float32s:
    """Add each row's `shared` and rectify, in place. Returns each candidate's output."""
    scores = np.empty(hidden.shape[:2], np.float32)
    for row in range(hidden.shape[0]):
        for k in range(hidden.shape[1]):
            score = np.float32(0)
            for unit in range(len(output)):
                value = max(hidden[row, k, unit] + shared[row, unit], np.float32(0))
                hidden[row, k, unit] = value
                score += value * output[unit]
            scores[row, k] = score
    return scores


@kernel(fastmath=True)
def _propagate(hidden: Float32s, error: Float32s, output: Float32s) -> Float32s:
    """Replace the hidden values by the errors of their inputs. Returns each row's sum of those."""
    by_row = np.zeros((hidden.shape[0], len(output)), np.float32)
    for row in range(hidden.shape[0]):
        for k in range(hidden.shape[1]):
            for unit in range(len(output)):
                value = error[row, k] * output[unit] * np.float32(hidden[row, k, unit] > 0)
                hidden[row, k, unit] = value
                by_row[row, unit] += value
    return by_row


def fit_ranker(
    lists: Lists, truth: Int64s, settings: RoutineSettings, rng: np.random.Generator
) -> Ranker:
    """Train by AdamW, starting from the prior, with a step that rises and then falls to 0."""
    standardiser = _Standardiser(lists)
    weights = _initial_weights(lists, settings.width, rng)
    means, squares = ({name: np.zeros_like(v) for name, v in weights.items()} for _ in range(2))
    n_batches = -(-len(truth) // BATCH_ROWS)
    epochs = (
        np.array_split(rng.permutation(len(truth)), n_batches) for _ in range(settings.epochs)
    )
    for step, batch in enumerate(chain.from_iterable(epochs), 1):
        left = 1 - (step - 1) / (settings.epochs * n_batches)
        rate = settings.learning_rate * min(step / WARM_UP_STEPS, left)
        unbiased = rate * (1 - ADAM_DECAYS[1] ** step) ** 0.5 / (1 - ADAM_DECAYS[0] ** step)
        raw = standardiser.ranker(weights).gradients(lists.take(batch), truth[batch])
        for name, gradient in standardiser.gradients(raw).items():
            means[name] += (1 - ADAM_DECAYS[0]) * (gradient - means[name])
            squares[name] += (1 - ADAM_DECAYS[1]) * (gradient * gradient - squares[name])
            weights[name] *= 1 - rate * settings.weight_decay
            weights[name] -= unbiased * means[name] / (np.sqrt(squares[name]) + 1e-8)
    least, most = np.quantile(_sample(lists.context), [0.01, 0.99], axis=0).astype(np.float32)
    return standardiser.ranker({**weights, "least_context": least, "most_context": most})


def _sample(values: Float32s) -> Float64s:
    return _flat(values[:: len(values) // SAMPLED_ROWS + 1]).astype(np.float64)


class _Standardiser:
    """Lets training step as if every input had mean 0 and spread 1, without copying the inputs."""

    def __init__(self, lists: Lists) -> None:
        self.mean, self.scale = {}, {}
        for name, values in (("features", lists.features), ("context", lists.context)):
            sample = _sample(values)
            spread = sample.std(axis=0)[:, None]
            self.mean[name] = sample.mean(axis=0).astype(np.float32)
            # An input that never varied is ignored, so that it cannot mislead in another city.
            self.scale[name] = ((spread > 1e-6) / np.maximum(spread, 0.2)).astype(np.float32)

    def ranker(self, weights: Mapping[str, Float32s]) -> Ranker:
        """The ranker of raw inputs that has these weights on standardised ones."""
        scaled = {name: weights[name] * scale for name, scale in self.scale.items()}
        bias = weights["bias"] - sum(mean @ scaled[name] for name, mean in self.mean.items())
        return Ranker({**weights, **scaled, "bias": bias})

    def gradients(self, raw: dict[str, Float32s]) -> dict[str, Float32s]:
        """The gradients of the weights on standardised inputs, from those of `ranker`."""
        return raw | {
            name: (raw[name] - self.mean[name][:, None] * raw["bias"]) * scale
            for name, scale in self.scale.items()
        }


def _initial_weights(lists: Lists, width: int, rng: np.random.Generator) -> dict[str, Float32s]:
    """A random hidden layer under an output of zero."""
    n_features, n_context = lists.features.shape[2], lists.context.shape[1]
    weights = {
        "features": rng.normal(0, n_features**-0.5, (n_features, width)),
        "context": rng.normal(0, 0.5 * n_context**-0.5, (n_context, width)),
        "bias": np.zeros(width),
        "output": np.zeros(width),
    }
    return {name: values.astype(np.float32) for name, values in weights.items()}
