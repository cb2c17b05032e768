"""The `similarity` forecaster: its four steps, put together for each user."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Bools, Float32s, Int16s, Int64s, read_only
from nextstop.data.seeding import user_seeds
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Slots
from nextstop.models.base import Explanation
from nextstop.models.forecaster import City, Forecaster, Request
from nextstop.models.similarity.blend import Blend
from nextstop.models.similarity.dtw import LANES
from nextstop.models.similarity.explanation import explanation_of, quality_in_words
from nextstop.models.similarity.index import SignatureIndex
from nextstop.models.similarity.patterns import Patterns, patterns_of
from nextstop.models.similarity.profiles import HALF_HOURS, affinities, day_contexts, slot_contexts
from nextstop.models.similarity.search import (
    MAX_SEQUENCE,
    Neighbours,
    nearest_matches,
    random_matches,
)
from nextstop.models.similarity.settings import SimilaritySettings
from nextstop.models.similarity.signatures import signatures_of


@dataclass(frozen=True, eq=False)
class SimilaritySummary:
    """The search index and time weights that all predictions for one city share."""

    index: SignatureIndex
    users: Int64s
    """The users who have a record."""
    day_context: Int64s
    slot_context: Int64s
    targets: Int64s
    """The contexts of the period asked about, ascending."""
    affinity: Float32s
    """The weight of a record in each context, for each of `targets`."""

    def contexts(self, times: Slots, rows: Int64s | slice) -> Int64s:
        return self.day_context.take(times.day[rows]) + self.slot_context.take(times.slot[rows])

    def times(self, slots: Slots) -> Int64s:
        """Return the index of each row's context among `targets`."""
        return self.targets.searchsorted(self.contexts(slots, slice(None)))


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

    def _summarize(self, partition: Task) -> tuple[Int16s, Bools]:
        history = partition.history
        return signatures_of(history, partition.days_off, partition.days.start), history.counts > 0

    def _merge(self, summaries: Sequence[tuple[Int16s, Bools]], task: Task) -> SimilaritySummary:
        signatures, has_records = map(np.concatenate, zip(*summaries, strict=True))
        users = read_only(np.flatnonzero(has_records), np.int64)
        settings, of_day = self.settings, day_contexts(task.days_off)
        midnights = np.unique(of_day[task.days.start : task.days.stop])
        targets = (midnights[:, None] + np.arange(HALF_HOURS)).ravel()
        return SimilaritySummary(
            SignatureIndex.over(signatures, users),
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
        qualities = quality_in_words(self.settings)
        for number, seed in enumerate(user_seeds(slots.ids, self.seed)):
            rows, rng = slots.rows(number), np.random.default_rng(seed)
            matches, _, blend = self._blend(city, int(users[number]), rng)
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
        matches, patterns, blend = self._blend(city, user, rng)
        components, cells = self._generate(blend, times, slots, rng)
        steps = slots.located(cells[:, 0], cells[:, 1])
        return explanation_of(
            city.task, self.settings, matches, patterns, blend, steps, times, components
        )

    def _blend(
        self, city: City[SimilaritySummary], user: int, rng: np.random.Generator
    ) -> tuple[Neighbours, Patterns, Blend]:
        task, pool, settings = city.task, city.pool, self.settings
        if not settings.neighbours:
            matches = Neighbours(
                np.empty(0, np.int64), np.empty(0, np.float32), "none was asked for"
            )
        elif settings.search == "exact":
            matches = nearest_matches(pool.index, user, settings)
        else:
            matches = random_matches(task, pool.users, user, settings, rng)
        patterns = patterns_of(task, pool.index.signatures, user, matches, settings)
        context = pool.contexts(task.history, patterns.rows)
        return matches, patterns, Blend.of(patterns, context, pool.affinity, settings)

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
