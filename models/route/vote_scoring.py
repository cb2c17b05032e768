"""The weight of a vote: its prior, corrected by a network of one small hidden layer."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Float32s
from nextstop.models.route.neighbours import NeighbourVotes
from nextstop.models.route.votes import km_between

HIDDEN = 32
EPOCHS, MIN_STEPS, LEARNING_RATE, WEIGHT_DECAY = 4, 40, 0.02, 0.3
RIGHT_RADIUS = 0.8
"""A vote this far from the destination, as a share of the radius of a hit, is half right."""
ELSEWHERE_FIT = 0.02
"""How well "somewhere new", a vote of weight 1, explains any destination. A right vote does 1."""


@dataclass(frozen=True, eq=False)
class VoteScorer:
    names: tuple[str, ...]
    """The features that it takes."""
    hidden: Float32s
    """Shape (n_units, n_names + 1): the last column is the bias."""
    output: Float32s
    """Shape (n_units,)."""

    @classmethod
    def unfitted(cls) -> VoteScorer:
        """One that corrects nothing."""
        return cls((), np.zeros((1, 1), np.float32), np.zeros(1, np.float32))

    @classmethod
    def fit(
        cls, polls: Sequence[NeighbourVotes], ends: Sequence[Float32s], seed: int
    ) -> VoteScorer:
        """The weights that make the true `ends` likeliest. Each poll is a step of Adam."""
        rng, names = np.random.default_rng(seed), polls[0].names
        # Steps are taken as if the features were standardised, and `scaling` undoes that.
        scaling = _standardising(polls[:16])
        hidden = rng.uniform(-1, 1, (HIDDEN, len(names) + 1)).astype(np.float32) / len(names) ** 0.5
        output = rng.uniform(-0.1, 0.1, HIDDEN).astype(np.float32)
        optimisers = _Adam(hidden), _Adam(output)
        epochs = max(EPOCHS, MIN_STEPS // len(polls))
        order = np.concatenate([rng.permutation(len(polls)) for _ in range(epochs)])
        for done, batch in zip(np.arange(len(order)) / len(order), order, strict=True):
            current = cls(names, hidden @ scaling, output)
            by_hidden, by_output = current.gradients(polls[batch], ends[batch])
            rate = LEARNING_RATE * float(min(10 * done, 1 - done))
            optimisers[0].step(by_hidden @ scaling.T, rate)
            optimisers[1].step(by_output, rate)
        return cls(names, hidden @ scaling, output)

    def weigh(self, poll: NeighbourVotes) -> Float32s:
        """Each vote's weight, and 0 for padding. Shape (n_prefixes, n_votes)."""
        return self._forward(poll)[1]

    def gradients(self, poll: NeighbourVotes, ends: Float32s) -> tuple[Float32s, Float32s]:
        """Those of the negative log likelihood of `ends`, for `hidden` and for `output`."""
        units, weight = self._forward(poll)
        miss = km_between(poll.listed.position, ends[..., None]) / (RIGHT_RADIUS * poll.hit_km)
        right = weight / (1 + np.square(miss * miss))
        slope = weight / (weight.sum(axis=1, keepdims=True) + 1)
        slope -= right / (right.sum(axis=1, keepdims=True) + ELSEWHERE_FIT)
        back = (units > 0) * slope[:, None]
        by_input = (back @ poll.values.transpose(0, 2, 1)).sum(axis=0)
        by_hidden = np.column_stack([by_input, back.sum(axis=(0, 2))]) * self.output[:, None]
        return by_hidden, (units @ slope[..., None]).sum(axis=0)[:, 0]

    def to_json(self) -> str:
        arrays = {"hidden": self.hidden.tolist(), "output": self.output.tolist()}
        return json.dumps({"names": self.names, **arrays})

    @classmethod
    def from_json(cls, text: bytes) -> VoteScorer:
        saved = json.loads(text)
        arrays = (np.array(saved[name], np.float32) for name in ("hidden", "output"))
        return cls(tuple(saved["names"]), *arrays)

    def _forward(self, poll: NeighbourVotes) -> tuple[Float32s, Float32s]:
        hidden = np.zeros((len(self.output), len(poll.names)), np.float32)
        hidden[:, [poll.names.index(name) for name in self.names]] = self.hidden[:, :-1]
        # A product for each prefix, all of one shape, so rounding does not depend on the batch.
        units = np.maximum(hidden @ poll.values + self.hidden[:, -1:], 0)
        correction = np.exp(np.clip(self.output @ units, -20, 20))
        return units, poll.listed.prior * correction * poll.listed.exists


def _standardising(polls: Sequence[NeighbourVotes]) -> Float32s:
    """The matrix that takes a vote's features and a 1 to standardised features and a 1."""
    sample = np.concatenate([poll.values.transpose(0, 2, 1)[poll.listed.exists] for poll in polls])
    matrix = np.eye(sample.shape[1] + 1, dtype=np.float32)
    if len(sample):
        matrix[:-1, -1] = -sample.mean(axis=0)
        matrix[:-1] /= sample.std(axis=0)[:, None] + 0.1
    return matrix


class _Adam:
    """Updates an array in place. Importing PyTorch would take longer than the whole fit."""

    def __init__(self, weights: Float32s) -> None:
        self.weights, self.steps = weights, 0
        self.mean, self.square = np.zeros_like(weights), np.zeros_like(weights)

    def step(self, gradient: Float32s, rate: float) -> None:
        self.steps += 1
        self.mean += 0.1 * (gradient - self.mean)
        self.square += 0.001 * (gradient**2 - self.square)
        mean, square = self.mean / (1 - 0.9**self.steps), self.square / (1 - 0.999**self.steps)
        self.weights -= rate * (mean / (np.sqrt(square) + 1e-8) + WEIGHT_DECAY * self.weights)
