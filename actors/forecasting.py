"""Queries about a city's users: forecast them, or score their forecasts."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from nextstop.actors.query import Query, ScoredQuery
from nextstop.arrays import Int64s
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.partitions.stages import Stages
from nextstop.data.partitions.tasks import PartitionedTask
from nextstop.data.questions import HiddenDays
from nextstop.data.spatial.positions import OwnPositions
from nextstop.data.tasks import STALE_DAYS, Task
from nextstop.data.trajectories import Presence, Trajectories
from nextstop.metrics.intervals import UserMeasure
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.scores import Edition, Scores, score
from nextstop.models.countries import Countries, Pools, pools_of
from nextstop.models.forecaster import Forecaster, Request

type AnyForecaster = Forecaster[Any, Any]

STALE = f"users last seen over {STALE_DAYS} days before the forecast begins"


class Part(NamedTuple):
    """One partition, ready for a model."""

    records: Trajectories
    task: Task
    countries: Countries


@dataclass(frozen=True, eq=False)
class UserQuery[Result](Query[Result]):
    """A query whose items are the users that a task asks about."""

    task: PartitionedTask
    request: Request

    @property
    def items(self) -> Int64s:
        return np.arange(self.task.n_asked)

    @property
    def n_users(self) -> int:
        return self.task.n_asked

    @property
    def rows_per_item(self) -> float:
        return self.task.rows_per_user

    @property
    def digest(self) -> str:
        return self.task.digest

    @property
    def options(self) -> object:
        return self.request

    def seconds_per_item(self, model: AnyForecaster) -> float:
        return model.seconds_per_user(self.task.sample)

    def prepare(self, model: AnyForecaster, stages: Stages) -> Any:
        return pools_of(model, self.task, stages)

    def answer(
        self, model: AnyForecaster, pools: Pools, asked: Int64s, tally: Counter[str]
    ) -> Result:
        results = []
        for number, users in self.task.split(asked):
            records, task = self.task.load(number)
            part = Part(records, task, Countries.of(task, pools))
            results.append(self._answer(model, part, users, tally))
        return results[0] if len(results) == 1 else self._join(results)

    @abstractmethod
    def _answer(
        self, model: AnyForecaster, part: Part, users: Int64s, tally: Counter[str]
    ) -> Result:
        """Answer for some users of one partition."""

    @abstractmethod
    def _join(self, results: Sequence[Result]) -> Result: ...


class ForecastQuery(UserQuery[pa.Table]):
    activity = "Predicting users"

    def _answer(
        self, model: AnyForecaster, part: Part, users: Int64s, tally: Counter[str]
    ) -> pa.Table:
        forecast, task = part.countries.predict(model, users, self.request, tally), part.task
        tally[STALE] += int(np.isin(users, task.stale_users).sum())
        history = task.history.take(users) if isinstance(task.history, Presence) else None
        return forecast_table(forecast, history, task.has_several_clocks)

    def _join(self, results: Sequence[pa.Table]) -> pa.Table:
        return pa.concat_tables(results)


@dataclass(frozen=True, eq=False)
class ScoredForecastQuery(UserQuery[Scores], ScoredQuery[Scores]):
    """Its task's question is `HiddenDays`."""

    edition: Edition
    one_step_ahead: bool
    """Whether the model is shown each true row after it has answered for it."""

    def _answer(
        self, model: AnyForecaster, part: Part, users: Int64s, tally: Counter[str]
    ) -> Scores:
        truth = cast(HiddenDays, self.task.question).truth(part.records.take(users))
        history, countries = part.task.history.take(users), part.countries
        # A user with no history gets the same fallback under every protocol.
        stepped = (history.counts > 0) & self.one_step_ahead
        parts: list[Trajectories] = []
        positions = []
        for chosen in filter(np.any, (stepped, ~stepped)):
            own = truth.take(at := np.flatnonzero(chosen))
            if chosen is stepped:
                found = countries.predict_steps(model, users[at], own)
            else:
                found, _ = countries.predict(model, users[at], self.request, tally).at(own)
            if isinstance(history, Presence):
                parts.append(OwnPositions(history.take(at)).answers(found))
            else:
                parts.append(own.located(found.x, found.y))
            positions.append(at)
        predicted = type(parts[0]).concatenate(parts).take(np.argsort(np.concatenate(positions)))
        shares = plausibility(predicted, history, part.task.cell_visits)
        return score(predicted, truth, self.edition, shares)

    def _join(self, results: Sequence[Scores]) -> Scores:
        return Scores.concatenate(results)

    def measures(self, shards: Sequence[Scores]) -> dict[str, UserMeasure]:
        scores = Scores.concatenate(shards)
        return {name: scores.by_user(name) for name in scores.values}
