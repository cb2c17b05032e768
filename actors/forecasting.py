"""The jobs that a worker does for one shard of a city's users: predict it, or score it."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int64s
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.trajectories import Forecast, Trajectories
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.scores import Edition, Scores, score
from nextstop.models.forecaster import City, Forecaster, Request


@dataclass(frozen=True, eq=False)
class ForecastJob:
    """What the jobs share: a fitted model, and a city that it has prepared."""

    model: Forecaster[Any, Any]
    city: City[Any]
    request: Request
    gpu: bool

    @cached_property
    def placed_model(self) -> Forecaster[Any, Any]:
        """The model on this worker's device, which the driver may not have."""
        if self.gpu:
            self.model.use_gpu()
        return self.model

    def forecast(self, users: Int64s) -> tuple[Forecast, Counter[str]]:
        tally: Counter[str] = Counter()
        return self.placed_model.predict(self.city, users, self.request, tally), tally


@dataclass(frozen=True, eq=False)
class PredictJob(ForecastJob):
    def __call__(self, users: Int64s) -> tuple[pa.Table, Counter[str]]:
        """The shard's rows of the output, and its counts of notable cases."""
        forecast, tally = self.forecast(users)
        return forecast_table(forecast), tally


@dataclass(frozen=True, eq=False)
class ScoreJob(ForecastJob):
    truth: Trajectories
    edition: Edition
    one_step_ahead: bool
    """Whether the model is shown each true row after it has answered for it."""

    def __call__(self, users: Int64s) -> tuple[Scores, Counter[str]]:
        task, truth = self.city.task, self.truth.take(users)
        if self.one_step_ahead:
            predicted, tally = self._steps(users, truth)
        else:
            forecast, tally = self.forecast(users)
            predicted = forecast.at(truth)[0]
        shares = plausibility(predicted, task.history.take(users), task.cell_visits)
        return score(predicted, truth, self.edition, shares), tally

    def _steps(self, users: Int64s, truth: Trajectories) -> tuple[Trajectories, Counter[str]]:
        """Users with no history get the same fallback as under the other protocols."""
        known = self.city.task.history.counts[users] > 0
        x, y, tally = np.empty_like(truth.x), np.empty_like(truth.y), Counter[str]()
        rows = np.repeat(known, truth.counts)
        if known.any():
            later = truth.take(np.flatnonzero(known))
            steps = self.placed_model.predict_steps(self.city, users[known], later)
            x[rows], y[rows] = steps.x, steps.y
        if not known.all():
            fallback, tally = self.forecast(users[~known])
            x[~rows], y[~rows] = fallback.x, fallback.y
        return truth.located(x, y), tally
