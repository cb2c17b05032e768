"""Forecasting: where each user will be in given time slots."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast, get_args

import numpy as np

from nextstop.actors.forecasting import AnyForecaster, ScoredForecastQuery
from nextstop.arrays import Float64s, padded_sum
from nextstop.data.io.inputs import naming
from nextstop.data.io.tables import TableInput
from nextstop.data.io.tables.columns import counted
from nextstop.data.partitions.census import Census, span_of
from nextstop.data.partitions.loading import Before, Partition, map_partitions
from nextstop.data.partitions.stages import Stages
from nextstop.data.partitions.tasks import PartitionedTask, TrainingData
from nextstop.data.preprocessing.horizon import last_real_day
from nextstop.data.questions import HiddenDays, Protocol, Question
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Trajectories
from nextstop.data.trips.options import TripOptions
from nextstop.errors import InputError, unknown_name
from nextstop.metrics.scores import Edition, titles
from nextstop.models import registry
from nextstop.models.forecaster import Forecaster, Objective, Request
from nextstop.pipelines.evaluation.forecasts import ForecastEvaluation, evaluate_forecast
from nextstop.pipelines.evaluation.overlap import day_keys
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks.base import HoldOut, HoldOutOptions, PredictionTask
from nextstop.pipelines.tasks.reading import read_city, task_of_city

log = logging.getLogger("nextstop")

DEFAULT_DAYS = 15
MIN_USERS_SHARE = 0.25
"""The hidden days end on the last day that has this share of the busiest day's users."""
PROTOCOLS = {
    "masked": "their record times, and other users' records, stay in view",
    "forecast": "nothing after the cut is in view",
    "next-step": "each record is predicted from the true ones before it",
}


def choose_objective(objective: str | None, times_known: bool) -> Objective:
    """By default GEO-BLEU for masked rows, which are scored by it, and otherwise accuracy."""
    if objective not in (None, *get_args(Objective)):
        raise InputError(unknown_name("objective", str(objective), get_args(Objective)))
    return cast(Objective, objective or ("geobleu" if times_known else "accuracy"))


class ForecastingTask(PredictionTask):
    name = "forecasts"
    interface = Forecaster
    built_in_models = registry.FORECASTERS
    default_model = "routine"
    protocols = tuple(PROTOCOLS)
    hold_out_options = ("days", "objective")
    metrics = {
        "geobleu": "geobleu",
        "dtw": "distance",
        "accuracy": "accuracy",
        "error_km": "distance",
        "within_500m": "accuracy",
    }

    def read(
        self, inputs: Sequence[TableInput], options: TripOptions, execution: Execution
    ) -> list[Task]:
        reading, tasks = options.for_forecasts(), []
        for given in inputs:
            partitions, census = read_city(given, reading, execution)
            with naming(given):
                question = Question.training(census)
            tasks.append(task_of_city(partitions, question, reading, execution))
        return TrainingData(tasks)

    def example_keys(self, training: Sequence[Task]) -> Float64s:
        return np.concatenate([day_keys(task.history) for task in training])

    def backtest_models(self, named: Sequence[Any], protocol: str | None) -> list[Any]:
        if protocol == "next-step":
            # Copying the last record scores so well one step ahead that no table may lack it.
            return [*(named or ("slot-mode", "bigram")), "last-cell"]
        return list(named or (self.default_model, "slot-mode", "user-mode"))

    def hold_out(
        self,
        inputs: Sequence[TableInput],
        options: TripOptions,
        hiding: HoldOutOptions,
        models: Mapping[str, AnyForecaster],
        execution: Execution,
    ) -> HoldOut:
        one_step_ahead = hiding.protocol == "next-step"
        for model in models.values():
            if one_step_ahead and type(model).predict_steps is Forecaster.predict_steps:
                raise InputError(
                    f"{model.name} forecasts whole days and has no next-step protocol. "
                    "Use --protocol masked or forecast."
                )
        reading, whole = options.for_forecasts(), any(m.needs_whole_city for m in models.values())
        cities = [read_city(given, reading, execution, whole) for given in inputs]
        is_masked = any(census.masked.any() for _, census in cities)
        protocol = cast(Protocol, hiding.protocol or ("masked" if is_masked else "forecast"))
        request, queries = Request(choose_objective(hiding.objective, protocol == "masked")), []
        for given, city in zip(inputs, cities, strict=True):
            with naming(given):
                partitions, question = _hide_last_days(*city, protocol, hiding, execution.stages)
            task = task_of_city(partitions, question, reading, execution)
            queries.append(ScoredForecastQuery(task, request, hiding.edition, one_step_ahead))

        days, users = (
            max(len(q.task.question.days) for q in queries),
            sum(q.n_users for q in queries),
        )
        facts: dict[str, Any] = {
            "protocol": protocol,
            "days": days,
            "users": users,
            "edition": hiding.edition,
        }
        period = f"the last {counted(days, 'day')}"
        if hiding.hold_back:
            period = f"the {counted(days, 'day')} before the last {days}, which are held back,"
        description = (
            f"Protocol {protocol} hides {period} of {counted(users, 'user')}; "
            f"{PROTOCOLS[protocol]}. {hiding.edition} edition of the metrics."
        )
        if any(model.has_objectives for model in models.values()):
            facts["objective"] = request.objective
            description += f" Objective {request.objective}."
        names = titles(hiding.edition, all(census.recorded for _, census in cities))
        if one_step_ahead:
            names = {name: names[name] for name in ("error_km", "accuracy")} | names
        training, metric = (
            TrainingData(q.task for q in queries),
            choose_objective(None, protocol == "masked"),
        )
        hidden = partial(_hidden_keys, [query.task for query in queries], execution.stages)
        return HoldOut(training, queries, names, metric, facts, description, hidden)

    def digest(self, held_out: HoldOut, options: TripOptions) -> str:
        digest = hashlib.sha256()
        for query in cast(Sequence[ScoredForecastQuery], held_out.queries):
            digest.update(query.digest.encode())
            if options.reading.version_1:
                truth = cast(HiddenDays, query.task.question).truth(query.task.load(0)[0])
                for name in ("offsets", *truth.row_types):
                    digest.update(getattr(truth, name))
        return digest.hexdigest()

    def recognizes(self, predictions: TableInput, options: TripOptions) -> bool:
        return True

    def evaluate(
        self,
        predictions: TableInput,
        truth: TableInput,
        options: TripOptions,
        edition: Edition,
        execution: Execution,
    ) -> ForecastEvaluation:
        return evaluate_forecast(predictions, truth, edition, options.for_forecasts(), execution)


def _hide_last_days(
    partitions: list[Partition],
    census: Census,
    protocol: Protocol,
    hiding: HoldOutOptions,
    stages: Stages,
) -> tuple[list[Partition], HiddenDays]:
    """By default `DEFAULT_DAYS` are hidden, or a quarter of the days if that is fewer."""
    first_day = span_of(padded_sum([census.placed, census.masked])).start

    def end_before(day: int) -> None:
        nonlocal partitions, census
        if day < census.days.stop:
            partitions = [Before(each, day * census.grid.slots_per_day) for each in partitions]
            census = Census.over(partitions, stages)

    if census.recorded:
        end_before(last_real_day(census.recorded, census.grid) + 1)
    end_before(_end_of_panel(census))
    span = census.days.stop - first_day
    days = max(min(DEFAULT_DAYS, span // 4), 1) if hiding.days is None else hiding.days
    if hiding.hold_back and 1 <= days < len(census.days):
        end_before(census.days.stop - days)
        if len(census.days) <= days:
            raise InputError(
                f"too few days to hold back {days} and validate on as many. "
                "Use fewer --days, or --no-hold-back."
            )
    return partitions, HiddenDays.of(
        partitions, census, stages, days, protocol, hiding.users, hiding.seed
    )


def _end_of_panel(census: Census) -> int:
    """The first of the last days of a panel that dwindles, which would score only stragglers."""
    days, users = census.days, census.placed
    stop = span_of(users * (users >= MIN_USERS_SHARE * users.max())).stop
    if stop in (days.stop, days.start + 1):
        return days.stop
    log.info("The last %d days are left out: too few users have records.", days.stop - stop)
    return stop


def _hidden_keys(tasks: Sequence[PartitionedTask], stages: Stages) -> Float64s:
    keys: list[Float64s] = []
    for task in tasks:
        stage = partial(_truth_keys, cast(HiddenDays, task.question))
        keys += map_partitions(stage, task.partitions, stages, "Comparing with the training data")
    return np.concatenate(keys)


def _truth_keys(question: HiddenDays, records: Trajectories) -> Float64s:
    return day_keys(question.truth(records))
