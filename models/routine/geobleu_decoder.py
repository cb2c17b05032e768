"""The day with the best mean GEO-BLEU against sampled days, by changing one slot at a time.

Scoring a change exactly would redo every sample's matching. So the matchings are kept: a change
withdraws the n-grams that cover its slot, and each new one takes the true n-gram at which it adds
most, displacing a worse match. Samples come in blocks, one to a vector lane.
"""

from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.metrics.geobleu import BETA
from nextstop.metrics.scores import MAX_NGRAM
from nextstop.models.routine.simd import (
    LANES,
    Lanes,
    if_greater,
    in_blocks,
    load,
    splat,
    sqrt,
    store,
    total,
)

ORDERS = MAX_NGRAM[2025]
EARLIER_ORDERS, EARLIER_WEIGHT = MAX_NGRAM[2024], 0.5
"""The 2024 edition's score, of shorter n-grams, is added with this weight."""
SCREENING_BLOCKS = 2
"""Each guess has its first sweep against this many blocks. Only the best goes on against all."""
MAX_DISTANCE_CELLS = 28
MIN_PRECISION = 1e-7
"""These two keep products of closenesses and of precisions normal float32 numbers."""


class NgramMatching(NamedTuple):
    """The state of one day's search. Shapes (n_blocks, n_orders, n_slots, LANES) unless stated."""

    held: Float32s
    """How close each true n-gram's match is, or 0."""
    owner: Float32s
    """The slot at which that match starts."""
    rest: Float32s
    """The sum of the matches that do not cover the slot. Shape (n_blocks, n_orders, LANES)."""
    before: Float32s
    """With the slot laid on a true slot, how close the n slots before it are."""
    after: Float32s
    """And the n slots after it."""
    trial: Float32s
    """Scratch for one order of `held`. Shape (n_slots, LANES)."""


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
    closeness = np.exp(-BETA * distance.clip(max=MAX_DISTANCE_CELLS))
    blocks, best = in_blocks(samples), np.empty(len(samples), np.int64)
    for day in map(slice, offsets[:-1], offsets[1:], strict=False):
        distinct = np.flatnonzero(np.bincount(np.append(guesses[day], choices[day])))
        close = closeness[distinct].take(blocks[:, day], axis=1)
        paths, tried = (
            np.searchsorted(distinct, guesses[day].T),
            np.searchsorted(distinct, choices[day]),
        )
        path, matching = paths[0], _matching_for(close)
        if len(paths) > 1:
            few = close[:, :SCREENING_BLOCKS].copy()
            for guess in paths:
                _hill_climb(guess, tried, few, matching, 1)
            path = paths[
                np.argmax([_hill_climb(guess, tried, close, matching, 0) for guess in paths])
            ]
        _hill_climb(path, tried, close, matching, sweeps - (len(paths) > 1))
        best[day] = distinct[path]
    return best


def _matching_for(close: Float32s) -> NgramMatching:
    n_blocks, length = close.shape[1:3]
    shape = n_blocks, min(ORDERS, length), length, LANES
    held, owner, before, after = np.ones((4, *shape), np.float32)
    rest = np.empty((*shape[:2], LANES), np.float32)
    return NgramMatching(held, owner, rest, before, after, np.empty(shape[2:], np.float32))


@kernel
def _hill_climb(
    path: Int64s, choices: Int64s, close: Float32s, matching: NgramMatching, sweeps: int
) -> float:
    """Improve `path` in place, and return its score. `close` is (place, block, true slot, lane)."""
    length, n_blocks = len(path), close.shape[1]
    matching.held.fill(0)
    options, scores = np.empty(choices.shape[1] + 3, np.int64), np.empty(choices.shape[1] + 3)
    # As plain literals, these would have `_match` compiled twice.
    score, trying, keeping = 0.0, np.bool_(False), np.bool_(True)
    # The first pass only matches the first guess.
    for sweep in range(sweeps + 1):
        changed = sweep == 0
        for slot in range(length):
            n_options = _list_options(path, slot, choices, options) if sweep else 0
            scores.fill(0)
            for block in range(n_blocks):
                _extend(path, slot, block, close, matching)
                _withdraw(slot, block, matching)
                for k in range(n_options):
                    scores[k] += total(_match(options[k], slot, block, close, matching, trying))
            best = 0
            for k in range(n_options):
                best = k if scores[k] > scores[best] else best
            if best:
                path[slot], changed = options[best], True
            score = 0.0
            for block in range(n_blocks):
                score += total(_match(path[slot], slot, block, close, matching, keeping))
        if not changed:
            break
    return float(score / (n_blocks * LANES))


@kernel
def _list_options(path: Int64s, slot: int, choices: Int64s, options: Int64s) -> int:
    """List the slot's own place, those beside it and its choices, each once. Returns how many."""
    options[0], options[1] = path[slot], path[max(slot - 1, 0)]
    options[2] = path[min(slot + 1, len(path) - 1)]
    count = 1
    for k in range(1, len(options)):
        options[count] = options[k] if k < 3 else choices[slot, k - 3]
        first = 0
        while options[first] != options[count]:
            first += 1
        count += first == count
    return count


@kernel
def _extend(path: Int64s, slot: int, block: int, close: Float32s, matching: NgramMatching) -> None:
    before, after = matching.before, matching.after
    orders, length = before.shape[1:3]
    for n in range(1, min(orders, slot + 1)):
        place = path[slot - n]
        for j in range(n, length):
            shorter = load(before, (block, n - 1, j))
            store(before, (block, n, j), shorter * load(close, (place, block, j - n)))
    for n in range(1, min(orders, length - slot)):
        place = path[slot + n]
        for j in range(length - n):
            shorter = load(after, (block, n - 1, j))
            store(after, (block, n, j), shorter * load(close, (place, block, j + n)))


@kernel
def _withdraw(slot: int, block: int, matching: NgramMatching) -> None:
    """Undo the matches of the n-grams that cover `slot`."""
    held, owner = matching.held, matching.owner
    orders, length = held.shape[1:3]
    for n in range(orders):
        rest, first, last = splat(0), splat(slot - n), splat(slot)
        for j in range(length - n):
            start, value = load(owner, (block, n, j)), load(held, (block, n, j))
            value = if_greater((start - first) * (start - last), splat(0), value, splat(0))
            store(held, (block, n, j), value)
            rest = rest + value
        store(matching.rest, (block, n), rest)


@kernel
def _match(
    place: int, slot: int, block: int, close: Float32s, matching: NgramMatching, keep: np.bool_
) -> Lanes:
    """Each sample's score with `place` in `slot`. With `keep`, the new matches are recorded."""
    held, owner, rest, before, after, trial = matching
    orders, length = held.shape[1:3]
    product, shorter, zero, one = splat(1), splat(1), splat(0), splat(1)
    for n in range(orders):
        matched = load(rest, (block, n))
        for j in range(length - n):
            store(trial, (j,), load(held, (block, n, j)))
        for lead in range(max(0, slot + n + 1 - length), min(n, slot) + 1):
            gain, at, here = zero, splat(-1), zero
            for j in range(length - n):
                around = load(before, (block, lead, j + lead)) * load(
                    after, (block, n - lead, j + lead)
                )
                added = around * load(close, (place, block, j + lead)) - load(trial, (j,))
                at, gain = if_greater(added, gain, here, at), if_greater(added, gain, added, gain)
                here = here + one
            matched = matched + gain
            for j in range(length - n):
                missed = at * at
                store(trial, (j,), load(trial, (j,)) + if_greater(missed, zero, zero, gain))
                if keep:
                    start = if_greater(missed, zero, load(owner, (block, n, j)), splat(slot - lead))
                    store(owner, (block, n, j), start)
                    store(held, (block, n, j), load(trial, (j,)))
                at = at - one
        product = product * (matched * splat(1 / (length - n)) + splat(MIN_PRECISION))
        if n < EARLIER_ORDERS:
            shorter = product
    earlier = _root(shorter, min(orders, EARLIER_ORDERS))
    return _root(product, orders) + splat(EARLIER_WEIGHT) * earlier


@kernel
def _root(lanes: Lanes, degree: int) -> Lanes:
    """The root to eight binary places of its exponent, since only square roots vectorise."""
    root = lanes if degree == 1 else splat(1)
    for bit in range(7, -1, -1):
        lanes = sqrt(lanes)
        if 256 // degree >> bit & 1:
            root = root * lanes
    return root
