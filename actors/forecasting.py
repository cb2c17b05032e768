"""Queries about a city's users: forecast them, or score their forecasts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.actors.query import Query, ScoredQuery
from nextstop.arrays import Int64s
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.spatial.positions import OwnPositions
from nextstop.data.tasks import STALE_DAYS, Task
from nextstop.data.trajectories import Presence, Trajectories
from nextstop.metrics.intervals import UserMeasure
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.scores import Edition, Scores, score
from nextstop.models.countries import Countries
from nextstop.models.forecaster import Forecaster, Request

type AnyForecaster = Forecaster[Any, Any]

STALE = f"users last seen over {STALE_DAYS} days before the forecast begins"


@dataclass(frozen=True, eq=False)
class UserQuery[Result](Query[Result]):
    """A query whose items are the users that a task asks about."""

    task: Task
    request: Request

    @property
    def items(self) -> Int64s:
        return self.task.users

    @property
    def n_users(self) -> int:
        return len(self.task.users)

    @property
    def rows_per_item(self) -> float:
        return self.task.rows_per_user

    @cached_property
    def digest(self) -> str:
        return self.task.sha256()

    @property
    def options(self) -> object:
        return self.request

    def seconds_per_item(self, model: AnyForecaster) -> float:
        return model.seconds_per_user(self.task)

    def prepare(self, model: AnyForecaster) -> Countries:
        return Countries.of(model, self.task)


class ForecastQuery(UserQuery[pa.Table]):
    activity = "Predicting users"

    def answer(
        self, model: AnyForecaster, countries: Countries, users: Int64s, tally: Counter[str]
    ) -> pa.Table:
        forecast = countries.predict(model, users, self.request, tally)
        tally[STALE] += int(np.isin(users, self.task.stale_users).sum())
        history = self.task.history.take(users) if self.task.home_zones else None
        return forecast_table(forecast, history, self.task.has_several_clocks)


@dataclass(frozen=True, eq=False)
class ScoredForecastQuery(UserQuery[Scores], ScoredQuery[Scores]):
    truth: Trajectories
    edition: Edition
    one_step_ahead: bool
    """Whether the model is shown each true row after it has answered for it."""

    def answer(
        self, model: AnyForecaster, countries: Countries, users: Int64s, tally: Counter[str]
    ) -> Scores:
        truth, history = self.truth.take(users), self.task.history.take(users)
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
        shares = plausibility(predicted, history, self.task.cell_visits)
        return score(predicted, truth, self.edition, shares)

    def measures(self, shards: Sequence[Scores]) -> dict[str, UserMeasure]:
        scores = Scores.concatenate(shards)
        return {name: scores.by_user(name) for name in scores.values}
