"""The `similarity` forecaster: its four steps, put together for each user."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from nextstop.arrays import Float32s, Int16s, Int64s, read_only
from nextstop.data.seeding import user_seeds
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Slots
from nextstop.models.base import Explanation
from nextstop.models.forecaster import City, Forecaster, Request
from nextstop.models.similarity.blend import Blend
from nextstop.models.similarity.dtw import LANES
from nextstop.models.similarity.explanation import explanation_of, quality_in_words
from nextstop.models.similarity.index import SignatureIndex
from nextstop.models.similarity.patterns import Lenders, Patterns, patterns_of
from nextstop.models.similarity.profiles import HALF_HOURS, affinities, day_contexts, slot_contexts
from nextstop.models.similarity.search import (
    MAX_SEQUENCE,
    Neighbours,
    nearest_matches,
    random_matches,
)
from nextstop.models.similarity.settings import SimilaritySettings
from nextstop.models.similarity.signatures import signatures_of

type PartSummary = tuple[Int16s, Lenders, Task | None]


@dataclass(frozen=True, eq=False)
class SimilaritySummary:
    """The search index, the neighbours' rows and the time weights of one city."""

    index: SignatureIndex
    lenders: Lenders
    """Every user of the city, numbered as in `index`."""
    everyone: Task | None
    """All their records, which only the random search needs."""
    users: Int64s
    """The users who have a record."""
    day_context: Int64s
    slot_context: Int64s
    targets: Int64s
    """The contexts of the period asked about, ascending."""
    affinity: Float32s
    """The weight of a record in each context, for each of `targets`."""

    def first_of(self, task: Task) -> int:
        """The number in the whole city of a partition's first user."""
        first = task.history.ids[0].as_py()
        return bisect_left(self.lenders.period.ids, first, key=methodcaller("as_py"))

    def contexts(self, times: Slots | Patterns) -> Int64s:
        return self.day_context.take(times.day) + self.slot_context.take(times.slot)

    def times(self, slots: Slots) -> Int64s:
        """Return the index of each row's context among `targets`."""
        return self.targets.searchsorted(self.contexts(slots))


class Similarity(Forecaster[SimilaritySettings, SimilaritySummary]):
    """Blend the movements of a user and of those most like them. There is nothing to train."""

    name = "similarity"
    settings_type = SimilaritySettings
    has_probabilities = True

    def seconds_per_user(self, task: Task) -> float:
        settings, history = self.settings, task.history
        records = history.n_rows / max(int(np.count_nonzero(history.counts)), 1)
        seconds = 2e-4 + 4e-5 * settings.components + 2e-5 * settings.neighbours + 2e-7 * records
        if settings.search == "random" and settings.neighbours:
            blocks = -(-min(settings.candidates, history.n_users) // LANES)
            # A block is as long as its longest sequence, about twice the mean.
            table = min(records, MAX_SEQUENCE) * min(2 * records, MAX_SEQUENCE)
            seconds += 7e-11 * blocks * LANES * table
        return seconds + 1e-7 * task.rows_per_user

    def _summarize(self, partition: Task) -> PartSummary:
        signatures = signatures_of(partition.history, partition.days_off, partition.days.start)
        everyone = partition if self.settings.search == "random" else None
        return signatures, Lenders.of(partition), everyone

    def _merge(self, summaries: Sequence[PartSummary], task: Task) -> SimilaritySummary:
        signatures, parts, tasks = zip(*summaries, strict=True)
        lenders = Lenders.concatenate(parts)
        users = read_only(np.flatnonzero(lenders.period.counts), np.int64)
        settings, of_day = self.settings, day_contexts(task.days_off)
        midnights = np.unique(of_day[task.days.start : task.days.stop])
        targets = (midnights[:, None] + np.arange(HALF_HOURS)).ravel()
        return SimilaritySummary(
            SignatureIndex.over(np.concatenate(signatures), users),
            lenders,
            tasks[0] and Task.concatenate(tasks),
            users,
            of_day,
            slot_contexts(task.history.grid.slots_per_day),
            read_only(targets, np.int64),
            affinities(
                targets,
                settings.time_hours,
                settings.other_type_weight,
                settings.other_weekday_weight,
            ),
        )

    def _predict(
        self, city: City[SimilaritySummary], users: Int64s, request: Request, tally: Counter[str]
    ) -> Forecast:
        slots = city.task.slots(users)
        times, cells = city.pool.times(slots), np.empty((slots.n_rows, 2), np.int16)
        top_x, top_y = np.empty((2, slots.n_rows, request.top), np.int16)
        probability = np.empty(top_x.shape, np.float32)
        qualities, first = quality_in_words(self.settings), city.pool.first_of(city.task)
        for number, seed in enumerate(user_seeds(slots.ids, self.seed)):
            rows, rng = slots.rows(number), np.random.default_rng(seed)
            matches, _, blend = self._blend(city, int(users[number]), first, rng)
            _, cells[rows] = self._generate(blend, times[rows], slots, rng)
            if request.top:
                likeliest = blend.top_cells(times[rows], request.top)
                top_x[rows], top_y[rows], probability[rows] = likeliest
            tally[f"users with {qualities[matches.quality(self.settings)]}"] += 1
        return Forecast.of(slots, cells[:, 0], cells[:, 1], (top_x, top_y, probability))

    def _explain(self, city: City[SimilaritySummary], user: int, request: Request) -> Explanation:
        slots = city.task.slots(np.array([user]))
        times = city.pool.times(slots)
        rng = np.random.default_rng(user_seeds(slots.ids, self.seed)[0])
        matches, patterns, blend = self._blend(city, user, city.pool.first_of(city.task), rng)
        components, cells = self._generate(blend, times, slots, rng)
        steps = slots.located(cells[:, 0], cells[:, 1])
        return explanation_of(
            city.pool.lenders.period.ids,
            self.settings,
            matches,
            patterns,
            blend,
            steps,
            times,
            components,
        )

    def _blend(
        self, city: City[SimilaritySummary], user: int, first: int, rng: np.random.Generator
    ) -> tuple[Neighbours, Patterns, Blend]:
        task, pool, settings = city.task, city.pool, self.settings
        if not settings.neighbours:
            matches = Neighbours(
                np.empty(0, np.int64), np.empty(0, np.float32), "none was asked for"
            )
        elif pool.everyone is None:
            matches = nearest_matches(pool.index, first + user, settings)
        else:
            matches = random_matches(pool.everyone, pool.users, first + user, settings, rng)
        signatures = pool.index.signatures[np.append(first + user, matches.users)]
        patterns = patterns_of(task, user, pool.lenders, signatures, matches, settings)
        return (
            matches,
            patterns,
            Blend.of(patterns, pool.contexts(patterns), pool.affinity, settings),
        )

    def _generate(
        self, blend: Blend, times: Int64s, slots: Slots, rng: np.random.Generator
    ) -> tuple[Int64s, Int64s]:
        """The component and the cell for each of `times`. Shapes (n,) and (n, 2)."""
        settings = self.settings
        if settings.generate == "likeliest":
            components, cells = blend.likeliest(times, settings.reach_cells)
        else:
            components, cells = blend.sample(times, rng)
        if settings.generate == "snap":
            cells = blend.snap(cells)
        return components, cells.clip(1, (slots.grid.width, slots.grid.height))
