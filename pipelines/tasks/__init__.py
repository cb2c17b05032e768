"""The prediction tasks. `train`, `backtest`, `tune` and `evaluate` are written once over them."""

from typing import Any

from nextstop.models.base import Model
from nextstop.pipelines.tasks.base import PredictionTask
from nextstop.pipelines.tasks.destinations import DestinationTask
from nextstop.pipelines.tasks.forecasting import ForecastingTask

DESTINATIONS, FORECASTING = DestinationTask(), ForecastingTask()
TASKS: tuple[PredictionTask, ...] = (DESTINATIONS, FORECASTING)


def task_of(kind: type[Model[Any]]) -> PredictionTask:
    return next(task for task in TASKS if issubclass(kind, task.interface))
