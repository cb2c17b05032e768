"""`backtest`: hide the last days, predict them with several models, and compare."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, get_args

import numpy as np

from nextstop.actors.forecasting import ScoreJob
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.reading import read_records
from nextstop.data.io.tables import TableInput
from nextstop.data.io.tables.columns import counted
from nextstop.data.tasks import Protocol, Task, hold_out
from nextstop.data.trajectories import Trajectories
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.errors import InputError, unknown_name
from nextstop.metrics.scores import Edition, Scores, check_edition, day_offsets, titles
from nextstop.models import registry
from nextstop.models.forecaster import Forecaster, Objective, Request
from nextstop.pipelines.evaluation.comparison import Comparison
from nextstop.pipelines.evaluation.destinations import (
    backtest_destinations,
    names_destination_model,
)
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.workers import Workers, workers_for
from nextstop.pipelines.tasks import questions
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_models
from nextstop.pipelines.train import fit

log = logging.getLogger("nextstop")

Split = tuple[Task, Trajectories]
"""A question, and its true answers."""

DEFAULT_DAYS = 15
DEFAULT_MODELS = (questions.DEFAULT_FORECASTER, "slot-mode", "user-mode")
MIN_USERS_SHARE = 0.25
"""The hidden days end on the last day that has this share of the busiest day's users."""
COPY_BASELINE = "last-cell"
PROTOCOLS = {
    "masked": "their record times, and other users' records, stay in view",
    "forecast": "nothing after the cut is in view",
    "next-step": "each record is predicted from the true ones before it",
}


def backtest(
    data: TableInput | Sequence[TableInput],
    *,
    models: Sequence[ModelChoice] = (),
    settings: Mapping[str, Any] | None = None,
    days: int | None = None,
    protocol: Protocol | Literal["destinations"] | None = None,
    users: int | None = None,
    prefix_share: float | None = None,
    missing_rate: float | None = None,
    objective: Objective | None = None,
    edition: Edition = 2025,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[TripKeywords],
) -> Comparison:
    """Score `models` on the last `days` days of at most `users` users in each city.

    The protocol is `masked` for data with masked rows, and otherwise `forecast`. A model given by
    name is fitted on what the protocol leaves in view. Each of `settings` goes to the models
    that have it.

    Destination models follow the protocol `destinations`: the last fifth of each user's trips are
    cut to `prefix_share` of their points, or at random, and lose points at `missing_rate`.
    """
    check_edition(edition)
    if protocol not in (None, *(known := (*get_args(Protocol), "destinations"))):
        raise InputError(unknown_name("protocol", str(protocol), known))
    compute, options = Compute(workers, address, gpu).checked(), TripOptions.parse(reading)
    cuts_trips = (prefix_share, missing_rate) != (None, None)
    models = [models] if isinstance(models, str) else models
    if protocol == "destinations" or cuts_trips or names_destination_model(models, settings):
        other_protocol = None if protocol == "destinations" else protocol
        given = {"days": days, "objective": objective, "protocol": other_protocol}
        for flag in (name for name, value in given.items() if value is not None):
            raise InputError(f"--{flag} is for forecasts, not destinations. Leave it out.")
        cut = prefix_share, missing_rate or 0.0, users
        return backtest_destinations(data, models, settings, cut, seed, compute, options)
    if protocol == "next-step":
        # Copying the last record scores so well one step ahead that no table may lack it.
        models = [*(models or ("slot-mode", "bigram")), COPY_BASELINE]
    chosen = choose_models(models, settings, seed, DEFAULT_MODELS, registry.FORECASTERS)
    contenders = {
        label: as_forecaster(model, protocol == "next-step") for label, (model, _) in chosen.items()
    }
    protocol, splits = read_splits(data, options.for_forecasts(), days, protocol, users, seed)
    tasks = [task for task, _ in splits]
    request = questions.request_for(
        next(iter(contenders.values())), protocol == "masked", objective
    )

    for label, (model, unfitted) in chosen.items():
        if unfitted:
            fit(model, tasks, Compute(workers, address, gpu and model.runs_on_gpu))
        else:
            log.warning(
                "%s is fitted already. If it saw the hidden days, it scores too well.", label
            )
    seconds = sum(questions.seconds_for(model, tasks) for model in contenders.values())
    with workers_for(compute, seconds) as pool:
        results = {
            label: score_model(model, splits, protocol, request, edition, pool, label)
            for label, model in contenders.items()
        }

    hidden, n_users = max(len(task.days) for task in tasks), sum(len(task.users) for task in tasks)
    facts: dict[str, Any] = {
        "protocol": protocol,
        "days": hidden,
        "users": n_users,
        "edition": edition,
    }
    description = (
        f"Protocol {protocol} hides the last {counted(hidden, 'day')} of "
        f"{counted(n_users, 'user')}; {PROTOCOLS[protocol]}. {edition} edition of the metrics."
    )
    if any(model.has_objectives for model in contenders.values()):
        facts["objective"] = request.objective
        description += f" Objective {request.objective}."
    names = titles(edition)
    if protocol == "next-step":
        names = {name: names[name] for name in ("error_km", "accuracy")} | names
    return Comparison(
        description,
        facts,
        names,
        {label: {n: scores.by_user(n) for n in names} for label, (scores, _) in results.items()},
        {label: dict(tally) for label, (_, tally) in results.items() if tally},
    )


def read_splits(
    data: TableInput | Sequence[TableInput],
    reading: ReadOptions,
    days: int | None,
    protocol: Protocol | None,
    users: int | None,
    seed: int,
) -> tuple[Protocol, list[Split]]:
    """Each city with its last days hidden: by default `DEFAULT_DAYS`, or a quarter if fewer."""
    if users is not None and users < 1:
        raise InputError(f"--users is {users}. Give 1 or more.")
    splits = []
    for given in questions.listed(data):
        records = read_records(given, reading)
        protocol = protocol or ("masked" if records.masked.any() else "forecast")
        observed = _until_most_have_left(records.observed())
        span = int(observed.day.max(initial=0)) - int(records.day.min()) + 1
        hidden = max(min(DEFAULT_DAYS, span // 4), 1) if days is None else days
        with questions.naming(given):
            splits.append(hold_out(observed, hidden, protocol, users, seed))
    assert protocol is not None
    return protocol, splits


def _until_most_have_left(observed: Trajectories) -> Trajectories:
    """Without the last days of a panel that dwindles, which would score a straggler or two."""
    users = np.bincount(observed.day[day_offsets(observed)[:-1]], minlength=1)
    last = np.flatnonzero(users >= MIN_USERS_SHARE * users.max())[-1]
    if last == len(users) - 1 or last == observed.day.min():
        return observed
    log.info("The last %d days are left out: too few users have records.", len(users) - 1 - last)
    return observed.where(observed.day <= last)


def score_model(
    model: Forecaster[Any, Any],
    splits: Sequence[Split],
    protocol: Protocol,
    request: Request,
    edition: Edition,
    workers: Workers,
    label: str,
) -> tuple[Scores, Counter[str]]:
    """A fitted model's scores on every city, and its counts of notable cases."""
    results = []
    gpu, one_step_ahead = workers.gpu and model.runs_on_gpu, protocol == "next-step"
    for task, truth in splits:
        job = ScoreJob(model, model.prepare(task), request, gpu, truth, edition, one_step_ahead)
        results += workers.collect(job, questions.shards_of(model, task), f"Scoring {label}")
    tally = sum((tally for _, tally in results), Counter[str]())
    return Scores.concatenate([scores for scores, _ in results]), tally


def as_forecaster(model: object, one_step_ahead: bool) -> Forecaster[Any, Any]:
    assert isinstance(model, Forecaster)
    if one_step_ahead and type(model).predict_steps is Forecaster.predict_steps:
        raise InputError(
            f"{model.name} forecasts whole days and has no next-step protocol. "
            "Use --protocol masked or forecast."
        )
    return model
