"""Forecasting: where each user will be in given time slots."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast, get_args

import numpy as np

from nextstop.actors.forecasting import AnyForecaster, ScoredForecastQuery
from nextstop.arrays import Float64s
from nextstop.data.io.inputs import naming
from nextstop.data.io.reading import read_records
from nextstop.data.io.tables import TableInput
from nextstop.data.io.tables.columns import counted
from nextstop.data.preprocessing.horizon import last_real_day
from nextstop.data.tasks import Protocol, Task, hold_out, training_task, training_tasks
from nextstop.data.trajectories import Evidence, Presence, Records, Trajectories
from nextstop.data.trips.options import TripOptions
from nextstop.errors import InputError, unknown_name
from nextstop.metrics.scores import Edition, day_offsets, titles
from nextstop.models import registry
from nextstop.models.forecaster import Forecaster, Objective, Request
from nextstop.pipelines.evaluation.forecasts import ForecastEvaluation, evaluate_forecast
from nextstop.pipelines.evaluation.overlap import day_keys
from nextstop.pipelines.tasks.base import HoldOut, HoldOutOptions, PredictionTask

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

    def read(self, inputs: Sequence[TableInput], options: TripOptions) -> list[Task]:
        reading, tasks = options.for_forecasts(), []
        for given in inputs:
            records = read_records(given, reading)
            with naming(given):
                tasks.append(training_task(records))
        return training_tasks(tasks)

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
    ) -> HoldOut:
        one_step_ahead = hiding.protocol == "next-step"
        for model in models.values():
            if one_step_ahead and type(model).predict_steps is Forecaster.predict_steps:
                raise InputError(
                    f"{model.name} forecasts whole days and has no next-step protocol. "
                    "Use --protocol masked or forecast."
                )
        cities = [read_records(given, options.for_forecasts()) for given in inputs]
        is_masked = any(records.masked.any() for records in cities)
        protocol = cast(Protocol, hiding.protocol or ("masked" if is_masked else "forecast"))
        request, queries = Request(choose_objective(hiding.objective, protocol == "masked")), []
        for given in inputs:
            with naming(given):
                task, truth = _hide_last_days(cities.pop(0), protocol, hiding)
            queries.append(
                ScoredForecastQuery(task, request, truth, hiding.edition, one_step_ahead)
            )

        days, users = max(len(q.task.days) for q in queries), sum(q.n_users for q in queries)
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
        names = titles(hiding.edition, all(isinstance(q.truth, Presence) for q in queries))
        if one_step_ahead:
            names = {name: names[name] for name in ("error_km", "accuracy")} | names
        tasks, metric = [q.task for q in queries], choose_objective(None, protocol == "masked")
        hidden = np.concatenate([day_keys(query.truth) for query in queries])
        return HoldOut(training_tasks(tasks), queries, names, metric, facts, description, hidden)

    def digest(self, held_out: HoldOut) -> str:
        digest = hashlib.sha256()
        for query in cast(Sequence[ScoredForecastQuery], held_out.queries):
            digest.update(query.digest.encode())
            for name in ("offsets", *query.truth.row_types):
                digest.update(getattr(query.truth, name))
        return digest.hexdigest()

    def recognizes(self, predictions: TableInput, options: TripOptions) -> bool:
        return True

    def evaluate(
        self, predictions: TableInput, truth: TableInput, options: TripOptions, edition: Edition
    ) -> ForecastEvaluation:
        return evaluate_forecast(predictions, truth, edition, options.for_forecasts())


def _hide_last_days(
    records: Records, protocol: Protocol, hiding: HoldOutOptions
) -> tuple[Task, Trajectories]:
    """By default `DEFAULT_DAYS` are hidden, or a quarter of the days if that is fewer."""
    observed = records.observed()
    if isinstance(observed, Presence) and observed.n_rows:
        last_day = last_real_day(observed.up_to(Evidence.RECORDED))
        observed = observed.before((last_day + 1) * observed.grid.slots_per_day)
    observed = _without_dwindling_end(observed)
    span = int(observed.day.max(initial=0)) - int(records.day.min()) + 1
    days = max(min(DEFAULT_DAYS, span // 4), 1) if hiding.days is None else hiding.days
    task, truth = hold_out(observed, days, protocol, hiding.users, hiding.seed)
    if not hiding.hold_back:
        return task, truth
    earlier = observed.before(task.times.start)
    if np.ptp(earlier.day) < days:
        raise InputError(
            f"too few days to hold back {days} and validate on as many. "
            "Use fewer --days, or --no-hold-back."
        )
    return hold_out(earlier, days, protocol, hiding.users, hiding.seed)


def _without_dwindling_end(observed: Trajectories) -> Trajectories:
    """Drop the last days of a panel that dwindles, which would score only a straggler or two."""
    users = np.bincount(observed.day[day_offsets(observed)[:-1]], minlength=1)
    last = np.flatnonzero(users >= MIN_USERS_SHARE * users.max())[-1]
    if last == len(users) - 1 or last == observed.day.min():
        return observed
    log.info("The last %d days are left out: too few users have records.", len(users) - 1 - last)
    return observed.before(int(last + 1) * observed.grid.slots_per_day)
