"""From probabilities to the answer that is expected to score best on an objective."""

from itertools import repeat

import numpy as np

from nextstop.arrays import Float32s, Float64s, Int64s
from nextstop.compiled import kernel
from nextstop.metrics.geobleu import BETA
from nextstop.models.forecaster import Objective
from nextstop.models.ranking.candidates import probabilities, top_columns
from nextstop.models.ranking.network import Ranker
from nextstop.models.routine.candidates import SlotCandidates
from nextstop.models.routine.days import sample_days
from nextstop.models.routine.dtw_decoder import least_dtw_days
from nextstop.models.routine.geobleu_decoder import MAX_DISTANCE_CELLS, best_geobleu_days
from nextstop.models.routine.settings import RoutineSettings

MAX_DECODED_ROWS = 96
"""A longer day is decoded in pieces, since time and memory grow as the square of its length."""
MEDIAN_STEPS = 12
MAX_STAYS_TO_VARY = 0.6
"""A user with more of their records in the same cell as the one before gets a steady answer."""
CREDIT_DECAY = 0.9
"""The share of a cell's unused credit that carries over to the next slot."""


def decode_slots(candidates: SlotCandidates, log_odds: Float32s, objective: Objective) -> Int64s:
    """Each slot's best cell on its own. Shape (n_asked, 2).

    That is all that can be done when it is not known which of a day's slots will be scored.
    """
    places, place, probability = candidates.places, candidates.place, probabilities(log_odds)
    if objective == "accuracy":
        return places.cells[candidates.likeliest(probability, 1)[0][:, 0]]
    if objective == "distance":
        return _geometric_medians(places.cells[place].astype(np.float32), probability)
    probability = candidates.by_place(probability)
    closeness = probability @ np.exp(-BETA * np.minimum(places.distance, MAX_DISTANCE_CELLS))
    if np.count_nonzero(np.diff(places.of_seen) == 0) > MAX_STAYS_TO_VARY * len(places.of_seen):
        return places.cells[top_columns(closeness, 1)[:, 0]]
    merit = (probability * closeness**2).astype(np.float64) ** 2
    return places.cells[_take_turns(merit / merit.sum(axis=1, keepdims=True))]


def decode_days(
    candidates: SlotCandidates,
    log_odds: Float32s,
    day_ranker: Ranker,
    objective: Objective,
    settings: RoutineSettings,
    rng: np.random.Generator,
) -> Int64s:
    """The cells of whole days, for `geobleu` or `distance`. Shape (n_asked, 2)."""
    places = candidates.places
    offsets = places.episode.day_offsets
    pieces = map(np.arange, offsets[:-1], offsets[1:], repeat(MAX_DECODED_ROWS))
    offsets = np.concatenate([*pieces, offsets[-1:]])
    # First guesses are drawn apart from the samples that judge them, to avoid overfitting.
    n_guesses = settings.starts - 1 if objective == "geobleu" else 0
    drawn = sample_days(candidates, log_odds, day_ranker, settings.samples + n_guesses, rng)
    guesses, samples = np.hsplit(drawn, [n_guesses])
    choices = candidates.likeliest(probabilities(log_odds), settings.choices)[0]
    if objective == "distance":
        guess = decode_slots(candidates, log_odds, objective)
        best = least_dtw_days(places.cells, offsets, samples, choices, guess, settings.sweeps)
        grid = places.episode.timeline.grid
        return best.clip(1, [grid.width, grid.height])
    guesses = np.hstack([choices[:, :1], guesses])
    return places.cells[
        best_geobleu_days(places.distance, offsets, samples, choices, guesses, settings.sweeps)
    ]


@kernel
def _take_turns(shares: Float64s) -> Int64s:
    """A column for each row, so that over nearby rows each is taken about as often as its share.

    GEO-BLEU matches each true n-gram only once, so repeating the likeliest cell wastes matches.
    """
    credit, taken = np.zeros(shares.shape[1]), np.zeros(len(shares), np.int64)
    for row in range(len(shares)):
        for column in range(len(credit)):
            credit[column] = CREDIT_DECAY * credit[column] + shares[row, column]
            if credit[column] > credit[taken[row]]:
                taken[row] = column
        credit[taken[row]] -= 1
    return taken


def _geometric_medians(points: Float32s, weights: Float32s) -> Int64s:
    """Weiszfeld's iteration from the heaviest of each row's points, rounded to a cell."""
    median = points[np.arange(len(points)), weights.argmax(axis=1)]
    for _ in range(MEDIAN_STEPS):
        pull = weights / np.sqrt(((points - median[:, None]) ** 2).sum(axis=2) + 0.1)
        median = (pull[:, None] @ points)[:, 0] / pull.sum(axis=1, keepdims=True)
    cells: Int64s = np.round(median).astype(np.int64)
    return cells
