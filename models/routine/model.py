"""The `routine` forecaster."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from nextstop.arrays import Float32s, Int16s, Int64s
from nextstop.data.seeding import user_seeds
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Presence
from nextstop.models.base import Explanation
from nextstop.models.forecaster import City, Forecaster, Request
from nextstop.models.ranking.candidates import probabilities
from nextstop.models.ranking.network import Ranker
from nextstop.models.routine.candidates import SlotCandidates
from nextstop.models.routine.decoding import decode_days, decode_slots
from nextstop.models.routine.episodes import MAX_SEEN_RECORDS, UserTimeline, asked_episodes
from nextstop.models.routine.examples import draw_examples
from nextstop.models.routine.explanation import candidate_table, place_table
from nextstop.models.routine.population import CityStatistics, PopulationFeatures
from nextstop.models.routine.presence.answering import candidates_of, forecast_presence
from nextstop.models.routine.presence.explanation import presence_tables
from nextstop.models.routine.presence.training import PRESENCE, fit_presence
from nextstop.models.routine.settings import RoutineSettings
from nextstop.models.routine.training import DAY, TIMED, UNTIMED, fit_rankers

TOO_LITTLE_DATA = "users ranked by the built-in score, since there was too little data to fit on"
OTHER_CASE = (
    "users ranked by the built-in score, since this model was fitted for another kind of "
    "question or data (`train routine` on such data fits it)"
)
SHORT_HISTORY = "users with a short history, lent cells by similar users and the city"


class EpisodeAnswer(NamedTuple):
    """One episode's predicted cells, with the features and scores behind them."""

    population: PopulationFeatures
    candidates: SlotCandidates
    log_odds: Float32s
    cells: Int64s


class Routine(Forecaster[RoutineSettings, CityStatistics | None]):
    """Ranks each user's own places for every slot, then decodes for the objective asked for."""

    name = "routine"
    settings_type = RoutineSettings
    has_objectives = True
    has_probabilities = True

    rankers: Mapping[str, Ranker] = {}

    def fit(self, tasks: Sequence[Task]) -> None:
        on_map = [task for task in tasks if isinstance(task.history, Presence)]
        tasks = [task for task in tasks if not isinstance(task.history, Presence)]
        # A task that asks nothing yet needs both cases.
        cases = {task.record_times is not None for task in tasks}
        cases |= {True for task in tasks if not task.days}
        # Sums in BLAS depend on its number of threads.
        with threadpool_limits(1):
            examples = draw_examples(tasks, self.settings, self.seed)
            rankers = fit_rankers(examples, cases, self.settings, self.seed) if examples else {}
            presence = fit_presence(on_map, self.settings, self.seed)
        self.rankers = rankers | ({PRESENCE: presence} if presence else {})

    def weights(self) -> dict[str, bytes]:
        return {f"{name}.safetensors": ranker.to_bytes() for name, ranker in self.rankers.items()}

    def restore(self, weights: Mapping[str, bytes]) -> None:
        self.rankers = {
            name.removesuffix(".safetensors"): Ranker.from_bytes(content)
            for name, content in weights.items()
        }

    def seconds_per_user(self, task: Task) -> float:
        # An upper figure: that of the `geobleu` objective, the slowest.
        settings, rows = self.settings, task.rows_per_user
        if isinstance(task.history, Presence):
            return 1e-3 + 3e-6 * rows
        records = min(task.history.n_rows / max(task.history.n_users, 1), MAX_SEEN_RECORDS)
        seconds = 1.5e-3 + rows * (2.5e-9 * records + 3e-7 * settings.candidates)
        if task.record_times is None:
            return seconds
        passes = settings.sweeps + (settings.starts - 1) / 2
        day_length = min(rows / max(len(task.days), 1), task.history.grid.slots_per_day)
        per_sampled_row = 5e-8 * settings.candidates + 1.5e-8 * day_length * passes
        return seconds + 2e-3 + rows * settings.samples * per_sampled_row

    def _merge(self, summaries: Sequence[None], task: Task) -> CityStatistics | None:
        if isinstance(task.history, Presence):
            return None
        return CityStatistics.of(task, searchable=self.settings.neighbours > 0)

    def _predict(
        self,
        city: City[CityStatistics | None],
        users: Int64s,
        request: Request,
        tally: Counter[str],
    ) -> Forecast:
        task = city.task
        if not self._slot_ranker(task).weights:
            tally[OTHER_CASE if self.rankers else TOO_LITTLE_DATA] += len(users)
        if city.pool is None:
            with threadpool_limits(1):
                ranker, size = self._slot_ranker(task), self.settings.candidates
                return forecast_presence(task, users, request, ranker, size, tally)
        records = task.history.offsets[users + 1] - task.history.offsets[users]
        tally[SHORT_HISTORY] += int((records < self.settings.short_history_records).sum())

        slots = task.slots(users)
        cells, start = np.empty((slots.n_rows, 2), np.int16), 0
        top_cells = np.zeros((slots.n_rows, request.top, 2), np.int16)
        top_probability = np.zeros((slots.n_rows, request.top), np.float32)
        with threadpool_limits(1):
            for user in users.tolist():
                for answer in self._answers(city, user, request):
                    rows = slice(start, start := start + len(answer.cells))
                    cells[rows] = answer.cells
                    if request.top:
                        _fill_top(answer, top_cells[rows], top_probability[rows])
        top = top_cells[..., 0], top_cells[..., 1], top_probability
        return Forecast.of(slots, cells[:, 0], cells[:, 1], top)

    def _explain(
        self, city: City[CityStatistics | None], user: int, request: Request
    ) -> Explanation:
        ranker = self._slot_ranker(city.task)
        rows = city.task.history.rows(user)
        facts: dict[str, str | int | float] = {
            "objective": request.objective,
            "scores from": "the fitted ranker" if ranker.weights else "the built-in score",
            "record times": "known" if city.task.record_times is not None else "not known",
            "records in history": rows.stop - rows.start,
        }
        if not (asked := city.task.slots(np.array([user]))).n_rows:
            return Explanation(facts)
        with threadpool_limits(1):
            if city.pool is None:
                found = candidates_of(city.task, user, asked, self.settings.candidates)
                return Explanation(facts, presence_tables(found, ranker, request.objective))
            answers = list(self._answers(city, user, request))
            slots = [candidate_table(a.candidates, ranker, a.cells) for a in answers]
        tables = {
            "most visited places": place_table(answers[0].candidates),
            "candidates": pa.concat_tables(slots),
        }
        if (neighbours := answers[0].population.neighbours) is not None:
            tables["similar users"] = pa.table({"uid": neighbours.ids})
        return Explanation(facts, tables)

    def _slot_ranker(self, task: Task) -> Ranker:
        name = UNTIMED if task.record_times is None else TIMED
        return self.rankers.get(PRESENCE if isinstance(task.history, Presence) else name, Ranker())

    def _answers(
        self, city: City[CityStatistics | None], user: int, request: Request
    ) -> Iterator[EpisodeAnswer]:
        task, settings = city.task, self.settings
        assert city.pool is not None
        timed, day_ranker = task.record_times is not None, self.rankers.get(DAY, Ranker())
        slots = task.slots(np.array([user]))
        rng = np.random.default_rng(user_seeds(slots.ids, self.seed)[0])
        for episode in asked_episodes(UserTimeline.of(task, user, slots)):
            population = PopulationFeatures.of(task, city.pool, episode, settings)
            candidates = SlotCandidates.of(episode, population, settings.candidates, timed)
            log_odds = self._slot_ranker(task).log_odds(candidates.lists)
            if timed and request.objective != "accuracy":
                cells = decode_days(
                    candidates, log_odds, day_ranker, request.objective, settings, rng
                )
            else:
                cells = decode_slots(candidates, log_odds, request.objective)
            yield EpisodeAnswer(population, candidates, log_odds, cells)


def _fill_top(answer: EpisodeAnswer, cells: Int16s, probability: Float32s) -> None:
    """Write the likeliest cells and their probabilities, as many as there are and as fit."""
    place, found = answer.candidates.likeliest(probabilities(answer.log_odds), probability.shape[1])
    cells[:, : place.shape[1]] = answer.candidates.places.cells[place]
    probability[:, : place.shape[1]] = found
