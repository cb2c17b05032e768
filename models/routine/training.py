"""Fitting the slot rankers and the day ranker on training examples."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nextstop.models.ranking.candidates import Examples, collect, one_hot
from nextstop.models.ranking.network import Ranker, fit_ranker
from nextstop.models.routine.candidates import SlotCandidates
from nextstop.models.routine.days import follow_truth
from nextstop.models.routine.examples import TrainingExample, count_rows
from nextstop.models.routine.settings import RoutineSettings

TIMED, UNTIMED, DAY = "timed-slots", "untimed-slots", "days"
"""The rankers: of slots known to have a record, of any slot, and of a day in progress."""
MAX_DECAY = 3.0


def fit_rankers(
    examples: Sequence[TrainingExample],
    cases: Collection[bool],
    settings: RoutineSettings,
    seed: int,
) -> dict[str, Ranker]:
    """The rankers for each of `cases`: questions with record times (True) and without (False)."""
    n_rows, rankers, memory = count_rows(examples), {}, None
    # Too few records to fill the budget are each asked many times, and soon learned by heart.
    decay = settings.weight_decay * max(settings.training_rows / n_rows, 1) ** 2
    sizes = replace(settings.ranker, weight_decay=min(decay, max(settings.weight_decay, MAX_DECAY)))
    described: list[SlotCandidates] = []

    def slot_examples(timed: bool) -> Iterator[Examples]:
        for example in examples:
            found = SlotCandidates.of(*example, settings.candidates, timed)
            if timed:
                # Kept without its features and its places' cached tables, which are large.
                no_lists = found.lists.take(np.arange(0))
                described.append(replace(found, places=replace(found.places), lists=no_lists))
            yield found.lists, one_hot(found.places.truth_among(found.place), settings.candidates)

    for timed in sorted(cases):
        lists, targets = collect(slot_examples(timed), n_rows, memory)
        rankers[TIMED if timed else UNTIMED] = fit_ranker(lists, targets, sizes, seed)
        memory = lists.features
    if described:
        ends = np.cumsum([len(found.place) for found in described])
        log_odds = np.split(rankers[TIMED].log_odds(lists), ends[:-1])
        days = (follow_truth(described.pop(), log_odds.pop()) for _ in examples)
        rankers[DAY] = fit_ranker(*collect(days, n_rows, memory), sizes, seed)
    return rankers
