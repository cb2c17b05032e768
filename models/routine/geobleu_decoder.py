"""The day with the best mean GEO-BLEU against sampled days, by changing one slot at a time.

Scoring a change exactly would redo every sample's matching. So the matchings are kept: a change
withdraws the n-grams that cover its slot, and each new one takes the true n-gram at which it adds
most, displacing a worse match. Samples lie along the last axis, one to a vector lane.
"""

from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.metrics.geobleu import BETA
from nextstop.metrics.scores import LONGEST_NGRAM

ORDERS = LONGEST_NGRAM[2025]
FARTHEST_CELLS = 28
"""Farther cells count as this far, which keeps a product of closenesses a normal float32."""


class Matching(NamedTuple):
    """For each order, true n-gram and sample. Shapes (n_orders, n_slots, n_samples)."""

    held: Float32s
    """How close its match is, or 0."""
    owner: Float32s
    """Where that predicted n-gram starts."""


def best_geobleu_days(
    distance: Float32s,
    offsets: Int64s,
    samples: Int64s,
    choices: Int64s,
    guesses: Int64s,
    sweeps: int,
) -> Int64s:
    """A place for each row. `offsets` divides the rows into days.

    `samples`, the `choices` to try and the first `guesses` are places, with a row for each row.
    """
    closeness = np.exp(-BETA * distance.clip(max=FARTHEST_CELLS))
    best = np.empty(len(samples), np.int64)
    for day in map(slice, offsets[:-1], offsets[1:]):
        palette, numbers = np.unique(np.hstack([guesses[day], choices[day]]), return_inverse=True)
        close = closeness[palette].take(samples[day], axis=1)
        paths, tried = (
            numbers[:, : guesses.shape[1]].T.copy(),
            numbers[:, guesses.shape[1] :].copy(),
        )
        scores = [_climb(path, tried, close, sweeps) for path in paths]
        best[day] = palette[paths[np.argmax(scores)]]
    return best


@kernel
def _climb(path: Int64s, choices: Int64s, close: Float32s, sweeps: int) -> float:
    """Improve `path` in place, and return its score. `close` is (place, true slot, sample)."""
    length, n_samples = close.shape[1:]
    shape = min(ORDERS, length), length, n_samples
    kept = Matching(np.zeros(shape, np.float32), np.zeros(shape, np.float32))
    trial = Matching(np.zeros(shape, np.float32), np.zeros(shape, np.float32))
    before, after = np.ones(shape, np.float32), np.ones(shape, np.float32)
    totals, lanes = (
        np.zeros((shape[0], n_samples), np.float32),
        np.zeros((3, n_samples), np.float32),
    )
    tried = np.full(len(close), -1)
    score = 0.0
    # The first pass only matches the first guess.
    for sweep in range(sweeps + 1):
        changed = sweep == 0
        for slot in range(length):
            _extend(path, slot, close, before, after)
            _withdraw(kept, slot, totals)
            current, best = path[slot], -1.0
            for option in range(choices.shape[1] + 3 if sweep else 0):
                if option < 3:
                    place = path[min(max(slot + (option + 1) % 3 - 1, 0), length - 1)]
                else:
                    place = choices[slot, option - 3]
                if tried[place] != sweep * length + slot:
                    tried[place] = sweep * length + slot
                    _copy(kept.held.ravel(), trial.held.ravel())
                    found = _match(slot, close[place], before, after, trial, totals, lanes)
                    if found > best:
                        best, path[slot] = found, place
            changed |= path[slot] != current
            score = _match(slot, close[path[slot]], before, after, kept, totals, lanes)
        if not changed:
            break
    return score


@kernel
def _copy(source: Float32s, target: Float32s) -> None:
    for k in range(len(source)):
        target[k] = source[k]


@kernel
def _extend(path: Int64s, slot: int, close: Float32s, before: Float32s, after: Float32s) -> None:
    """With `slot` laid on true slot j, how close the n slots before and after it are: [n, j]."""
    orders, length, n_samples = before.shape
    for n in range(1, min(orders, slot + 1)):
        place = path[slot - n]
        for j in range(n, length):
            for s in range(n_samples):
                before[n, j, s] = before[n - 1, j, s] * close[place, j - n, s]
    for n in range(1, min(orders, length - slot)):
        place = path[slot + n]
        for j in range(length - n):
            for s in range(n_samples):
                after[n, j, s] = after[n - 1, j, s] * close[place, j + n, s]


@kernel
def _withdraw(matching: Matching, slot: int, totals: Float32s) -> None:
    """Undo the matches of the n-grams that cover `slot`, and total the others by order."""
    held, owner = matching
    totals[:] = 0
    for n in range(held.shape[0]):
        first, last = np.float32(slot - n), np.float32(slot)
        for j in range(held.shape[1] - n):
            for s in range(held.shape[2]):
                held[n, j, s] *= np.float32((owner[n, j, s] < first) | (owner[n, j, s] > last))
                totals[n, s] += held[n, j, s]


@kernel
def _match(
    slot: int,
    close: Float32s,
    before: Float32s,
    after: Float32s,
    matching: Matching,
    totals: Float32s,
    lanes: Float32s,
) -> float:
    """Match the n-grams that cover `slot`, given its place's `close`. Returns the mean score."""
    held, owner = matching
    orders, length, n_samples = held.shape
    gain, at, total = lanes[0], lanes[1], lanes[2]
    product = np.ones(n_samples)
    for n in range(orders):
        _copy(totals[n], total)
        for a in range(max(0, slot + n + 1 - length), min(n, slot) + 1):
            gain[:] = at[:] = 0
            for j in range(length - n):
                for s in range(n_samples):
                    gram = before[a, j + a, s] * close[j + a, s] * after[n - a, j + a, s]
                    added = gram - held[n, j, s]
                    at[s] = np.float32(j) if added > gain[s] else at[s]
                    gain[s] = max(added, gain[s])
            for s in range(n_samples):
                if gain[s] > 0:
                    held[n, int(at[s]), s] += gain[s]
                    owner[n, int(at[s]), s] = slot - a
                    total[s] += gain[s]
        for s in range(n_samples):
            product[s] *= total[s] / (length - n)
    score = 0.0
    for s in range(n_samples):
        score += product[s] ** (1 / orders)
    return score / n_samples
