"""Lists of candidates with named features, and the arithmetic of their probabilities."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s, Int64s
from nextstop.compiled import kernel

ABSENT = np.float32(-60)
"""The prior of a candidate that only pads its list."""

Features = dict[str, Float32s]
"""Named columns that broadcast to (n_lists, n_candidates)."""


class CandidateLists(NamedTuple):
    """A list of candidates for each question, padded to one length."""

    features: Float32s
    """Shape (n_lists, n_candidates, n_features)."""
    context: Float32s
    """Features that a list's candidates share. Shape (n_lists, n_context)."""
    prior: Float32s
    """The log-odds that a ranker corrects, or `ABSENT`. Shape (n_lists, n_candidates)."""
    names: tuple[str, ...] = ()
    """A distinct name for each feature. With none, a ranker takes features by position."""

    @classmethod
    def of(cls, features: Mapping[str, Float32s], prior: Float32s, exists: Bools) -> CandidateLists:
        """Lists without context, from named columns that broadcast to the shape of `exists`."""
        # Filling the middle axis is several times faster than filling the last.
        values = np.empty((len(exists), len(features), exists.shape[1]), np.float32)
        for index, column in enumerate(features.values()):
            values[:, index] = column
        context = np.empty((len(exists), 0), np.float32)
        return cls(values.mT, context, np.where(exists, prior, ABSENT), tuple(features))

    @property
    def exists(self) -> Bools:
        """False for padding. Shape (n_lists, n_candidates)."""
        return self.prior > ABSENT

    def take(self, rows: Int64s | slice) -> CandidateLists:
        return CandidateLists(self.features[rows], self.context[rows], self.prior[rows], self.names)

    def select(self, names: Sequence[str]) -> CandidateLists:
        """Only these features, so that a saved ranker still works after others are added."""
        if tuple(names) == self.names:
            return self
        columns = [self.names.index(name) for name in names]
        return self._replace(features=self.features[..., columns], names=tuple(names))


type Examples = tuple[CandidateLists, NDArray[Any]]
"""Lists, and an array with the targets of each list along its first axis."""


def collect(parts: Iterable[Examples], n_lists: int, reuse: Float32s | None = None) -> Examples:
    """Concatenate parts that have `n_lists` lists in all, without holding the features twice.

    `reuse` is an array of features to overwrite if it is large enough, since the first write to
    new memory is slow.
    """
    start, contexts, priors = 0, [], []
    targets: list[NDArray[Any]] = []
    for lists, target in parts:
        if not targets:
            shape = n_lists, *lists.features.shape[1:]
            if reuse is None or reuse.size < np.prod(shape):
                reuse = np.empty(shape, np.float32)
            features = reuse.ravel()[: np.prod(shape)].reshape(shape)
        features[start : (start := start + len(target))] = lists.features
        contexts.append(lists.context)
        priors.append(lists.prior)
        targets.append(target)
    context, prior = np.concatenate(contexts), np.concatenate(priors)
    return CandidateLists(features, context, prior, lists.names), np.concatenate(targets)


def odds_of(log_odds: Float32s) -> Float32s:
    """Each candidate's odds against "elsewhere", the outcome that is none of its list."""
    odds: Float32s = np.exp(log_odds.clip(ABSENT, -ABSENT))
    return odds


def probabilities(log_odds: Float32s) -> Float32s:
    """A softmax over each list and "elsewhere", whose probability is what the list lacks of 1."""
    odds = odds_of(log_odds)
    shares: Float32s = odds / (1 + odds.sum(axis=1, keepdims=True))
    return shares


def prior_of(probability: Float32s) -> Float32s:
    """The inverse of `probabilities`. A candidate with probability 0 becomes `ABSENT`."""
    elsewhere = np.maximum(1 - probability.sum(axis=1, keepdims=True), 1e-6)
    return np.where(probability > 1e-20, np.log((probability + 1e-30) / elsewhere), ABSENT)


def one_hot(truth: Int64s, n_candidates: int) -> Bools:
    """Targets for the true candidate of each list, or -1 for "elsewhere", the last column."""
    return np.eye(n_candidates + 1, dtype=np.bool_)[truth]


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
