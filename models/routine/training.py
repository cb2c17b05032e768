"""Fitting the rankers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nextstop.arrays import Int64s
from nextstop.models.routine.candidates import SlotCandidates
from nextstop.models.routine.days import follow_truth
from nextstop.models.routine.examples import TrainingExample, count_rows
from nextstop.models.routine.network import Lists, Ranker, fit_ranker
from nextstop.models.routine.settings import RoutineSettings

TIMED, UNTIMED, DAY = "timed-slots", "untimed-slots", "days"
"""The rankers: of slots known to have a record, of any slot, and of a day in progress."""

Examples = tuple[Lists, Int64s]
"""Rows of candidates, and the true one of each."""


def fit_rankers(
    lessons: Sequence[TrainingExample], timed: bool, settings: RoutineSettings, seed: int
) -> dict[str, Ranker]:
    """The rankers for questions with record times, or the one for questions without."""
    described: list[SlotCandidates] = []

    def slot_examples(lesson: TrainingExample) -> Examples:
        candidates = SlotCandidates.of(*lesson, settings.candidates, timed)
        # Kept without its features and its places' cached tables, which are large.
        nothing = Lists(*(np.empty(0, np.float32) for _ in Lists._fields))
        described.append(replace(candidates, places=replace(candidates.places), lists=nothing))
        return candidates.lists, candidates.places.truth_among(candidates.place)

    def fit(examples: Examples) -> Ranker:
        return fit_ranker(*examples, settings, np.random.default_rng(seed))

    examples = _collect(map(slot_examples, lessons), count_rows(lessons))
    slot_ranker = fit(examples)
    if not timed:
        return {UNTIMED: slot_ranker}
    ends = np.cumsum([len(candidates.place) for candidates in described])
    log_odds = np.split(slot_ranker.log_odds(examples[0]), ends[:-1])
    del examples
    days = (follow_truth(described.pop(), log_odds.pop()) for _ in lessons)
    return {TIMED: slot_ranker, DAY: fit(_collect(days, count_rows(lessons)))}


def _collect(parts: Iterator[Examples], n_rows: int) -> Examples:
    """The parts, one after another. Concatenating would hold the features twice."""
    first = next(parts)
    lists = Lists(*(np.empty((n_rows, *array.shape[1:]), np.float32) for array in first[0]))
    truth, start = np.empty(n_rows, np.int64), 0
    for part, answers in chain([first], parts):
        rows = slice(start, start := start + len(answers))
        lists.features[rows], lists.context[rows], lists.prior[rows] = part
        truth[rows] = answers
    return lists, truth
