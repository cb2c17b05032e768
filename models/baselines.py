"""Forecasters that only count a user's own visits. Every other model should beat them."""

from collections import Counter
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import Field

from nextstop.arrays import Int64s
from nextstop.compiled import kernel
from nextstop.data.seeding import user_seeds
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Slots, Trajectories
from nextstop.models.base import Explanation
from nextstop.models.forecaster import City, Forecaster, Request
from nextstop.models.settings import Settings, Span

USER_MODE, SLOT_MODE, BIGRAM, LAST_CELL = range(4)
NONE = -1


class VisitSequences(NamedTuple):
    offsets: Int64s
    time: Int64s
    """Slots since the start of day 0."""
    place: Int64s
    """A number for each pair of a user and a cell. Empty where cells are unknown."""


class ContextCounts(NamedTuple):
    """For each context (a slot, or the place before), a linked list of places and their counts."""

    first: Int64s
    entries: Int64s
    """Place, count and next entry. Shape (n_rows + 1, 3); row 0 holds the number in use."""
    visits: Int64s
    """Each place's count in all contexts."""


class _CountingBaseline[SettingsT: Settings](Forecaster[SettingsT, None]):
    rule: ClassVar[int]

    def seconds_per_user(self, task: Task) -> float:
        return 1e-4

    def predict_steps(self, city: City[None], users: Int64s, later: Trajectories) -> Trajectories:
        return self._apply_rule(city.task.history.take(users), later, later)

    def _predict(
        self, city: City[None], users: Int64s, request: Request, tally: Counter[str]
    ) -> Forecast:
        return self._apply_rule(city.task.history.take(users), city.task.slots(users))

    def _explain(self, city: City[None], user: int, request: Request) -> Explanation:
        history = city.task.history.take(np.array([user]))
        visits = pa.table({"x": history.x, "y": history.y}).group_by(["x", "y"], use_threads=False)
        cells = visits.aggregate([([], "count_all")]).rename_columns(["x", "y", "records"])
        return Explanation(
            {"method": str(self.__doc__), "records": history.n_rows},
            {"Most visited cells": cells.sort_by([("records", "descending")])[:10]},
        )

    def _apply_rule(
        self, history: Trajectories, asked: Slots, revealed: Trajectories | None = None
    ) -> Forecast:
        located = [history, revealed] if revealed else [history]
        keys = np.concatenate([rows.user_cells() for rows in located])
        coded = pa.array(keys).dictionary_encode()
        places, place = coded.dictionary.to_numpy(), coded.indices.to_numpy().astype(np.int64)
        grid = history.grid
        answers = _predict_places(
            self.rule,
            VisitSequences(history.offsets, history.time(), place[: history.n_rows]),
            VisitSequences(asked.offsets, asked.time(), place[history.n_rows :]),
            len(places),
            grid.slots_per_day,
            getattr(self.settings, "top_p", 1.0),
            user_seeds(history.ids, self.seed).astype(np.int64),
        )
        return Forecast.of(asked, *np.divmod(places[answers] & 0xFFFFFFFF, grid.height + 1))


class UserMode(_CountingBaseline[Settings]):
    """Always the user's most visited cell."""

    name, settings_type, rule = "user-mode", Settings, USER_MODE


class SlotMode(_CountingBaseline[Settings]):
    """The user's most visited cell at that time of day, or overall if they have none then."""

    name, settings_type, rule = "slot-mode", Settings, SLOT_MODE


class LastCell(_CountingBaseline[Settings]):
    """The user stays in the last cell where they were seen."""

    name, settings_type, rule = "last-cell", Settings, LAST_CELL


class BigramSettings(Settings):
    top_p: float = Field(0.7, gt=0, le=1)
    """Draw only from the fewest next cells that together have this much probability."""

    search_space = {"top_p": Span(0.05, 1.0)}


class Bigram(_CountingBaseline[BigramSettings]):
    """Each cell is drawn from those that followed the previous one in the user's history."""

    name, settings_type, rule = "bigram", BigramSettings, BIGRAM


@kernel
def _count(counts: ContextCounts, context: int, place: int, mode: int) -> int:
    """Count a visit, and return the user's most visited place, which was `mode` before it."""
    counts.visits[place] += 1
    if context != NONE:
        entries, entry = counts.entries, counts.first[context]
        while entry and entries[entry, 0] != place:
            entry = entries[entry, 2]
        if not entry:
            entry = entries[0, 0] = entries[0, 0] + 1
            entries[entry, 0], entries[entry, 2] = place, counts.first[context]
            counts.first[context] = entry
        entries[entry, 1] += 1
    return place if mode == NONE or counts.visits[place] > counts.visits[mode] else mode


@kernel
def _draw_from_nucleus(counts: ContextCounts, context: int, top_p: float, ranked: Int64s) -> int:
    """Sample a place from this context's top-p set. Ties go to the more visited place."""
    entries, entry, size, total = counts.entries, counts.first[context], 0, 0
    while entry:
        rank, position = (entries[entry, 1], counts.visits[entries[entry, 0]]), size
        while position:
            above = ranked[position - 1]
            if (entries[above, 1], counts.visits[entries[above, 0]]) >= rank:
                break
            ranked[position], position = above, position - 1
        ranked[position] = entry
        size, total, entry = size + 1, total + entries[entry, 1], entries[entry, 2]
    nucleus, size = entries[ranked[0], 1], 1
    while nucleus < top_p * total:
        nucleus, size = nucleus + entries[ranked[size], 1], size + 1
    left, position = np.random.random() * nucleus - entries[ranked[0], 1], 0
    while left >= 0:
        position += 1
        left -= entries[ranked[position], 1]
    return entries[ranked[position], 0]  # type: ignore[no-any-return]


@kernel
def _context(rule: int, slot: int, previous: int) -> int:
    return slot if rule == SLOT_MODE else previous if rule == BIGRAM else NONE


@kernel
def _predict_places(
    rule: int,
    history: VisitSequences,
    asked: VisitSequences,
    n_places: int,
    slots: int,
    top_p: float,
    seeds: Int64s,
) -> Int64s:
    """Predict each asked row's place. If `asked` has true places, count each afterwards."""
    counts = ContextCounts(
        np.zeros(max(n_places, slots), np.int64),
        np.zeros((len(history.place) + len(asked.place) + 1, 3), np.int64),
        np.zeros(n_places, np.int64),
    )
    answers, ranked = np.zeros(len(asked.time), np.int64), np.zeros(n_places, np.int64)
    top_p = top_p if rule == BIGRAM else 0.0
    for user in range(len(seeds)):
        np.random.seed(seeds[user])
        counts.first[:slots] = 0
        seen, stop = history.offsets[user], history.offsets[user + 1]
        mode = previous = int(np.int64(NONE))  # a literal would have the callees compiled twice
        for row in range(seen, stop):
            context = _context(rule, history.time[row] % slots, previous)
            previous = history.place[row]
            mode = _count(counts, context, previous, mode)
        previous = history.place[seen]
        for row in range(asked.offsets[user], asked.offsets[user + 1]):
            while seen < stop and history.time[seen] < asked.time[row]:
                previous, seen = history.place[seen], seen + 1
            context = _context(rule, asked.time[row] % slots, previous)
            if context != NONE and counts.first[context]:
                answers[row] = _draw_from_nucleus(counts, context, top_p, ranked)
            else:
                answers[row] = previous if rule == LAST_CELL else mode
            previous = answers[row]
            if len(asked.place):
                previous = asked.place[row]
                mode = _count(counts, context, previous, mode)
    return answers
