"""A small listwise ranker: a network scores each candidate, and a softmax shares out the mass.

It is written in NumPy, since importing torch would take longer than most fits do.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int64s

ABSENT = np.float32(-60)
"""The prior of a padding candidate."""
BATCH_ROWS = 128
ADAM_DECAYS = 0.9, 0.99


class Lists(NamedTuple):
    """Rows of candidates. Each row has one more outcome, "elsewhere", whose log-odds are 0."""

    features: Float32s
    """Shape (n_rows, n_candidates, n_features)."""
    context: Float32s
    """What a row's candidates share. Shape (n_rows, n_context)."""
    prior: Float32s
    """The log-odds that the network corrects. Shape (n_rows, n_candidates)."""

    def take(self, rows: Int64s | slice) -> "Lists":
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


@dataclass(frozen=True, eq=False)
class Ranker:
    """Layers `weight0`, `bias0`, `weight1`... with ReLU between them; `context` joins the first.

    With no layers it returns the prior.
    """

    layers: Mapping[str, Float32s]

    @property
    def depth(self) -> int:
        return sum(name.startswith("weight") for name in self.layers)

    def log_odds(self, lists: Lists) -> Float32s:
        """Shape (n_rows, n_candidates)."""
        if not self.layers:
            return lists.prior
        # In batches, whose activations stay in the processor's cache.
        parts = (
            lists.take(slice(i, i + BATCH_ROWS)) for i in range(0, len(lists.prior), BATCH_ROWS)
        )
        output = np.concatenate([self._activations(part)[-1] for part in parts])
        return lists.prior + output.reshape(lists.prior.shape)

    def gradients(self, lists: Lists, truth: Int64s) -> dict[str, Float32s]:
        """The gradient of the mean cross-entropy. `truth` is a candidate, or -1 for elsewhere."""
        *inputs, output = self._activations(lists)
        error = probabilities(lists.prior + output.reshape(lists.prior.shape))
        listed = np.flatnonzero(truth >= 0)
        error[listed, truth[listed]] -= 1
        error[lists.prior <= ABSENT] = 0
        error = error.reshape(-1, 1) / np.float32(len(truth))
        ones, gradients = np.ones(len(error), np.float32), {}
        for layer in reversed(range(self.depth)):
            gradients[f"weight{layer}"] = inputs[layer].T @ error
            gradients[f"bias{layer}"] = ones @ error
            if layer:
                error = np.dot(error, self.layers[f"weight{layer}"].T)
                error *= inputs[layer] > 0
        by_row = ones[: lists.prior.shape[1]] @ error.reshape(*lists.prior.shape, -1)
        return gradients | {"context": lists.context.T @ by_row}

    def _activations(self, lists: Lists) -> list[Float32s]:
        """The input of each layer, then the output, with a row for each candidate."""
        values = [lists.features.reshape(-1, lists.features.shape[2])]
        for layer in range(self.depth):
            summed, bias = values[-1] @ self.layers[f"weight{layer}"], self.layers[f"bias{layer}"]
            if layer:
                summed += bias
            else:
                by_row = summed.reshape(*lists.prior.shape, -1)
                by_row += (lists.context @ self.layers["context"] + bias)[:, None]
            values.append(summed if layer == self.depth - 1 else np.maximum(summed, 0, out=summed))
        return values


def fit_ranker(
    lists: Lists,
    truth: Int64s,
    widths: tuple[int, ...],
    *,
    epochs: int,
    learning_rate: float,
    weight_decay: float,
    rng: np.random.Generator,
) -> Ranker:
    """Train by AdamW, from the prior. `lists` is standardised in place while this runs."""
    scalers = {"weight0": _Scaler.of(lists.features), "context": _Scaler.of(lists.context)}
    scalers["weight0"].apply(lists.features)
    scalers["context"].apply(lists.context)
    layers = _initial_layers(lists, widths, rng)
    ranker = Ranker(layers)
    means, squares = ({name: np.zeros_like(v) for name, v in layers.items()} for _ in range(2))
    n_batches = -(-len(truth) // BATCH_ROWS)
    batches = (
        b for _ in range(epochs) for b in np.array_split(rng.permutation(len(truth)), n_batches)
    )
    for step, batch in enumerate(batches, 1):
        rate = learning_rate * min(step / 20, 1 - (step - 1) / (epochs * n_batches))
        unbiased = rate * (1 - ADAM_DECAYS[1] ** step) ** 0.5 / (1 - ADAM_DECAYS[0] ** step)
        for name, gradient in ranker.gradients(lists.take(batch), truth[batch]).items():
            means[name] += (1 - ADAM_DECAYS[0]) * (gradient - means[name])
            squares[name] += (1 - ADAM_DECAYS[1]) * (gradient * gradient - squares[name])
            layers[name] *= 1 - rate * weight_decay
            layers[name] -= unbiased * means[name] / (np.sqrt(squares[name]) + 1e-8)
    for name, scaler in scalers.items():
        layers[name] *= scaler.scale[:, None]
        layers["bias0"] -= scaler.mean @ layers[name]
    return ranker


class _Scaler(NamedTuple):
    mean: Float32s
    scale: Float32s
    """0 for a column that never varied, so that it has no effect where it does vary."""

    @classmethod
    def of(cls, values: Float32s) -> "_Scaler":
        sample = values[:: len(values) // 4096 + 1].reshape(-1, values.shape[-1])
        mean, spread = sample.mean(axis=0, dtype=np.float64), sample.std(axis=0, dtype=np.float64)
        scale = (spread > 1e-6) / np.maximum(spread, 0.2)
        return cls(mean.astype(np.float32), scale.astype(np.float32))

    def apply(self, values: Float32s) -> None:
        values -= self.mean
        values *= self.scale


def _initial_layers(
    lists: Lists, widths: tuple[int, ...], rng: np.random.Generator
) -> dict[str, Float32s]:
    """Random hidden layers under an output of zero."""
    n_context = lists.context.shape[1]
    layers = {"context": rng.normal(0, 0.5 * n_context**-0.5, (n_context, widths[0]))}
    for layer, (inputs, outputs) in enumerate(pairwise((lists.features.shape[2], *widths, 1))):
        spread = inputs**-0.5 if layer < len(widths) else 0
        layers[f"weight{layer}"] = rng.normal(0, spread, (inputs, outputs))
        layers[f"bias{layer}"] = np.zeros(outputs)
    return {name: values.astype(np.float32) for name, values in layers.items()}
