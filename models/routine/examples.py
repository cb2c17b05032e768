"""Training examples: episodes cut from users' own histories."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Int64s
from nextstop.data.seeding import sample_users, user_seeds
from nextstop.data.tasks import Task
from nextstop.models.routine.episodes import Episode, UserTimeline
from nextstop.models.routine.population import CityStatistics, PopulationFeatures
from nextstop.models.routine.settings import RoutineSettings

MIN_ROWS = 5000
"""About 1,400 records, each asked several times. With fewer, the built-in score does as well."""
BLOCK_DAYS = 15, 9, 6
"""Records are asked once for each of these lengths of block, if the budget goes that far."""
EPISODE_ROWS = 40, 320
"""The fewest rows that an episode counts for in the budget, and the most that it asks."""
SHORTENED_SHARE = 0.3
MIN_SCATTERED_SHARE = 0.1
"""A block's probabilities of a further episode: with a short history, and with gaps in it."""
MAX_SHORTENED_RECORDS = 200
MAX_HIDDEN_RUN = 32


class TrainingExample(NamedTuple):
    episode: Episode
    population: PopulationFeatures


def draw_examples(
    tasks: Sequence[Task], settings: RoutineSettings, seed: int
) -> list[TrainingExample]:
    """Episodes of about `training_rows` rows in all, shared evenly among cities and users."""
    cities = [_city_examples(task, settings, seed) for task in tasks]
    examples, rows = [], 0
    for example in round_robin(cities):
        if rows >= settings.training_rows:
            break
        examples.append(example)
        rows += max(len(example.episode.asked), EPISODE_ROWS[0])
    return examples if count_rows(examples) >= MIN_ROWS else []


def count_rows(examples: Sequence[TrainingExample]) -> int:
    return sum(len(example.episode.asked) for example in examples)


def round_robin[T](sources: Sequence[Iterator[T]]) -> Iterator[T]:
    """The first item of each source, then the second of each, and so on."""
    waiting = deque(sources)
    while waiting:
        source = waiting.popleft()
        for item in islice(source, 1):
            yield item
            waiting.append(source)


def _city_examples(task: Task, settings: RoutineSettings, seed: int) -> Iterator[TrainingExample]:
    history = task.history
    max_users = settings.training_rows // EPISODE_ROWS[0] + 1
    users = sample_users(history.ids, np.flatnonzero(history.counts > 1), max_users, seed)
    seeds = user_seeds(history.ids.take(users), seed)
    city = CityStatistics.of(task, searchable=settings.neighbours > 0)
    scattered = max(_scattered_share(task), MIN_SCATTERED_SHARE)
    # By seed, so that the users who fill the budget are a random sample too.
    by_user = [
        _user_episodes(task, int(users[i]), scattered, np.random.default_rng(seeds[i]))
        for i in np.argsort(seeds, kind="stable")
    ]
    for episode in round_robin(by_user):
        yield TrainingExample(episode, PopulationFeatures.of(task, city, episode, settings))


def _scattered_share(task: Task) -> float:
    """The share of the asked users who have a known place later than a hidden one."""
    if task.record_times is None:
        return 0.0
    users = task.users[(task.history.counts * task.record_times.counts)[task.users] > 0]
    last_known = task.history.day[task.history.offsets[users + 1] - 1]
    first_hidden = task.record_times.day[task.record_times.offsets[users]]
    return float((first_hidden < last_known).sum() / max(len(users), 1))


def _user_episodes(
    task: Task, user: int, scattered: float, rng: np.random.Generator
) -> Iterator[Episode]:
    """Every record, in blocks of days, with some episodes of other kinds among them."""
    hidden = task.record_times.take(np.array([user])) if task.record_times else None
    timeline = UserTimeline.of(task, user, hidden)
    for seen, asked in chain(*(_blocks(timeline, days) for days in BLOCK_DAYS)):
        if rng.random() < scattered:
            yield from _scattered(timeline, asked, rng)
        yield Episode.of(timeline, seen, asked)
        if rng.random() < SHORTENED_SHARE:
            kept = int(MAX_SHORTENED_RECORDS ** rng.random())
            seen = seen[-kept:] if seen[0] < asked[0] else seen[:kept]
            start = rng.integers(max(len(asked) - EPISODE_ROWS[0], 0) + 1)
            yield Episode(timeline, seen, asked[start : start + EPISODE_ROWS[0]])


def _blocks(timeline: UserTimeline, longest: int) -> Iterator[tuple[Int64s, Int64s]]:
    """The seen and the asked rows of each block of active days, outermost blocks first.

    A late block is predicted from the days before it. An early one is predicted from those after
    it, as if time ran backwards, so that it too has at least half of the history to go on.
    """
    rows = timeline.placed
    day = np.cumsum(np.diff(timeline.day[rows], prepend=-1) > 0) - 1
    n_days = int(day[-1]) + 1
    # Blocks shrink in proportion for a history of under 60 days.
    span, middle = min(longest, -(-n_days * longest // 60)), n_days // 2
    late = [(max(stop - span, middle), stop) for stop in range(n_days, middle, -span)]
    early = [(start, min(start + span, middle)) for start in range(0, middle, span)]
    for block in filter(None, chain(*zip_longest(late, early)) if middle else ()):
        start, stop = np.searchsorted(day, block)
        seen = rows[:start] if block[0] >= middle else rows[stop:]
        pieces = min(-(-(stop - start) // EPISODE_ROWS[1]), block[1] - block[0])
        for piece in range(pieces):
            yield seen, rows[start:stop][day[start:stop] % pieces == piece]


def _scattered(
    timeline: UserTimeline, among: Int64s, rng: np.random.Generator
) -> Iterator[Episode]:
    """Runs of records hidden in the middle of a history."""
    run = np.arange(len(among)) // int(MAX_HIDDEN_RUN ** rng.random())
    asked = among[(rng.random(run[-1] + 1) < rng.uniform(0.1, 0.6))[run]]
    if len(asked):
        yield Episode.of(timeline, np.setdiff1d(timeline.placed, asked, assume_unique=True), asked)
