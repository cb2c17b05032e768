"""Fitting the presence ranker: each user's history is cut, and asked about the days that follow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nextstop.arrays import Bools
from nextstop.data.seeding import sample_users, user_seeds
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Evidence, Presence
from nextstop.models.ranking.candidates import Examples, collect, one_hot
from nextstop.models.ranking.network import Ranker, fit_ranker
from nextstop.models.routine.examples import MIN_ROWS, round_robin
from nextstop.models.routine.presence.answering import PlaceCandidates
from nextstop.models.routine.presence.places import Places, with_quiet_days_off
from nextstop.models.routine.settings import RoutineSettings

PRESENCE = "presence"
"""The name under which the ranker is saved."""
ASKED_DAYS = 7
MIN_ASKED_SHARE = 0.25
"""Neighbouring slots teach much the same, so with data enough only this share is asked."""
MIN_EPISODE_ROWS = 40
"""The fewest rows that an episode counts for in the budget."""
MIDDAY_SHARE = 0.2
"""The share of cuts that fall within a day, like the end of a half-recorded one."""


def fit_presence(tasks: Sequence[Task], settings: RoutineSettings, seed: int) -> Ranker | None:
    """None if there is too little to learn from."""
    examples, spent = [], 0
    for example in round_robin([_city_examples(task, settings, seed) for task in tasks]):
        if spent >= settings.training_rows:
            break
        examples.append(example)
        spent += max(len(example[1]), MIN_EPISODE_ROWS)
    n_rows = sum(len(targets) for _, targets in examples)
    if n_rows < MIN_ROWS:
        return None
    lists, targets = collect((examples.pop() for _ in range(len(examples))), n_rows)
    # The rows of a stay repeat each other, so a ranker of the full size is overconfident.
    decay = 3 * settings.weight_decay * max(MIN_ASKED_SHARE * settings.training_rows / n_rows, 1)
    sizes = replace(settings.ranker, width=max(settings.width // 4, 2), weight_decay=min(decay, 5))
    return fit_ranker(lists, targets, sizes, seed)


def _city_examples(task: Task, settings: RoutineSettings, seed: int) -> Iterator[Examples]:
    history = task.history
    assert isinstance(history, Presence)
    most = settings.training_rows // MIN_EPISODE_ROWS + 1
    users = sample_users(history.ids, np.flatnonzero(history.counts > 1), most, seed)
    seeds = user_seeds(history.ids.take(users), seed)
    # A row may be asked from a cut on any of the days before it.
    available = np.count_nonzero(history.evidence <= Evidence.SHORT_SILENCE) * ASKED_DAYS / 2
    least = MIN_ASKED_SHARE * min(48 / history.grid.slots_per_day, 1)
    share = max(least, MIN_ASKED_SHARE * settings.training_rows / available)
    return round_robin(
        [
            _user_examples(
                history.between(users[i], users[i] + 1), task.days_off, share, settings, seeds[i]
            )
            for i in np.argsort(seeds, kind="stable")
        ]
    )


def _user_examples(
    rows: Presence, days_off: Bools, share: float, settings: RoutineSettings, seed: int
) -> Iterator[Examples]:
    rng, day = np.random.default_rng(seed), rows.grid.slots_per_day
    sure = with_quiet_days_off(rows, days_off).up_to(Evidence.SHORT_SILENCE)
    for cut_day in rng.permutation(np.unique(sure.day)[1:]).tolist():
        cut = cut_day * day + int(rng.integers(day) * (rng.random() < MIDDAY_SHARE))
        time = sure.time()
        is_asked = (time >= cut) & (time < cut + ASKED_DAYS * day)
        asked = sure.where(is_asked & (rng.random(len(time)) < share))
        if asked.n_rows:
            places = Places.of(rows.before(cut), days_off, settings.candidates)
            found = (places.cells[:, 0] == asked.x[:, None]) & (
                places.cells[:, 1] == asked.y[:, None]
            )
            truth = np.where(found.any(axis=1), found.argmax(axis=1), -1)
            lists = PlaceCandidates.of(places, asked, settings.candidates).lists
            yield lists, one_hot(truth, settings.candidates)
