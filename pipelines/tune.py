"""`tune`: search for the settings of a model that do best on a validation period."""

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from datetime import timedelta
from typing import Any, Unpack, get_args

from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.tasks import Protocol
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.errors import InputError, NextstopError, unknown_name
from nextstop.metrics.destinations import TITLES
from nextstop.metrics.scores import Edition, check_edition
from nextstop.models import registry
from nextstop.models.base import Model
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.resuming import scratch_for
from nextstop.pipelines.backtest import as_forecaster
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.tasks import questions
from nextstop.pipelines.tasks.model_loading import assignments, choose_model, registered_name
from nextstop.pipelines.train import read_training_data
from nextstop.pipelines.tuning.in_process import search_in_process
from nextstop.pipelines.tuning.ledger import Ledger
from nextstop.pipelines.tuning.records import SEARCH_FILE, Search, search_targets
from nextstop.pipelines.tuning.space import Space, choose_space
from nextstop.pipelines.tuning.validation import (
    LOWER_IS_BETTER,
    OBJECTIVES,
    HiddenDays,
    HiddenTrips,
    Validation,
)

log = logging.getLogger("nextstop")

DEFAULT_TRIALS = 30
MIN_ROUNDS = 4
"""Unless told, run at most a quarter of the trials at once: later ones learn from earlier ones."""
UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
DURATION = re.compile(r"(\d+(?:\.\d+)?)([dhms])")


def tune(
    model: str,
    data: TableInput | Sequence[TableInput],
    out: PathLike | None = None,
    *,
    trials: int | None = None,
    time_budget: str | timedelta | None = None,
    metric: str | None = None,
    space: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    hold_back: bool = True,
    users: int | None = None,
    days: int | None = None,
    protocol: Protocol | None = None,
    edition: Edition = 2025,
    prefix_share: float | None = None,
    missing_rate: float | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[TripKeywords],
) -> Search:
    """Search `space`, or the model's own, for the settings with the best `metric`.

    Trial one is the defaults, with `settings` over them. The search ends when it has `trials`
    trials or has run for `time_budget`, and goes on from any trials that the folder `out` holds.
    With `hold_back`, no trial sees the period that `backtest` scores with the same arguments.
    `workers` trials run at once on Ray; with 0, they run one by one in this process.
    """
    deadline = time.monotonic() + _seconds(time_budget)
    if trials is not None and trials < 1:
        raise InputError(f"--trials is {trials}. Give 1 or more.")
    trials = trials or (DEFAULT_TRIALS if time_budget is None else None)
    chosen, fixed = _choose(model, settings, seed)
    searched = choose_space(chosen.settings_type, space, fixed)
    for_trips = chosen.name in registry.DESTINATION_MODELS
    if metric not in (None, *(metrics := list(TITLES if for_trips else OBJECTIVES))):
        raise InputError(unknown_name("metric", str(metric), metrics))
    if for_trips:
        _refuse(chosen, days=days, protocol=protocol)
    else:
        _refuse(chosen, prefix_share=prefix_share, missing_rate=missing_rate)
        _check_protocol(chosen, protocol, edition)
    if gpu and (workers == 0 or not chosen.runs_on_gpu):
        chosen.use_gpu()
    compute = Compute(workers, address, gpu).checked()
    folder = None if out is None else Location.of(out)

    with ExitStack() as stack:
        inputs = questions.listed(data)
        if folder:
            guard([*inputs, *TripOptions.parse(reading).tables], search_targets(folder))
            stack.enter_context(scratch_for(folder / SEARCH_FILE))
        shared: dict[str, Any] = {"metric": metric, "hold_back": hold_back, "users": users}
        validation: Validation
        if for_trips:
            trips, rate = read_training_data(chosen, inputs, reading), missing_rate or 0.0
            validation = HiddenTrips.cut(
                trips, prefix_share=prefix_share, missing_rate=rate, seed=seed, **shared
            )
        else:
            options = TripOptions.parse(reading).for_forecasts()
            validation = HiddenDays.read(
                inputs, options, days=days, protocol=protocol, edition=edition, seed=seed, **shared
            )
        search = _new_search(chosen, fixed, searched, validation)
        if folder:
            search = search.resumed_from(folder)
            search.save(folder)
        if search.trials:
            log.info("Going on from the %d trial(s) in %s.", len(search.trials), folder)
        ledger = Ledger(search, folder, trials, deadline)
        if ledger.wants_more:
            _run(ledger, validation, compute)
    return _concluded(ledger.search)


def _run(ledger: Ledger, validation: Validation, compute: Compute) -> None:
    if compute.workers == 0:
        search_in_process(ledger, validation, compute.gpu)
        return
    with connect(compute):
        from nextstop.pipelines.tuning.on_ray import search_on_ray

        at_once = placeable_workers(compute)
        if compute.workers is None and ledger.trials:
            at_once = min(at_once, max(ledger.trials // MIN_ROUNDS, 2))
        log.info("Searching on Ray, %d trial(s) at once.", at_once)
        search_on_ray(ledger, validation, at_once, compute.gpu)


def _choose(
    model: str, settings: Mapping[str, Any] | None, seed: int
) -> tuple[Model[Any], set[str]]:
    """The model of trial one, and the names of the settings that the user gave."""
    if not registered_name(model):
        raise InputError(unknown_name("model", str(model), list(registry.MODELS)))
    chosen, _ = choose_model(model, settings, seed, model, registry.MODELS)
    if not chosen.settings_type.model_fields:
        raise InputError(f"{chosen.name} has no settings to tune.")
    inline = assignments(model.partition(":")[2].split(","))
    return chosen, {*(settings or {}), *inline} - {"model"}


def _refuse(model: Model[Any], **flags: object) -> None:
    for name in (name for name, value in flags.items() if value is not None):
        raise InputError(f"--{name.replace('_', '-')} is not for {model.name}. Leave it out.")


def _check_protocol(model: Model[Any], protocol: Protocol | None, edition: Edition) -> None:
    check_edition(edition)
    if protocol not in (None, *get_args(Protocol)):
        raise InputError(unknown_name("protocol", str(protocol), get_args(Protocol)))
    as_forecaster(model, protocol == "next-step")


def _new_search(model: Model[Any], fixed: set[str], space: Space, validation: Validation) -> Search:
    start = model.settings.model_dump(mode="json")
    return Search(
        model=model.name,
        metric=validation.metric,
        higher_is_better=validation.metric not in LOWER_IS_BETTER,
        seed=model.seed,
        space=space,
        fixed={name: value for name, value in start.items() if name in fixed},
        start=start,
        validation=validation.facts,
        description=validation.description,
        data_sha256=validation.sha256(),
        titles=validation.titles,
    )


def _concluded(search: Search) -> Search:
    if not search.defaults:
        log.warning("Time ran out before the defaults were scored, so they stand. Run it again.")
    elif not search.best:
        raise NextstopError(f"every trial failed. The defaults: {search.defaults.cause}")
    elif search.defaults.status == "failed":
        log.warning("The defaults failed, so no trial is compared with them. A rerun tries again.")
    return search


def _seconds(budget: str | timedelta | None) -> float:
    if budget is None:
        return math.inf
    if isinstance(budget, timedelta):
        seconds = budget.total_seconds()
    else:
        text = str(budget).replace(" ", "").lower()
        parts = [] if DURATION.sub("", text) else DURATION.findall(text)
        seconds = sum(float(count) * UNIT_SECONDS[unit] for count, unit in parts)
    if seconds <= 0:
        raise InputError(f"--time-budget is {budget}. Give a length such as 90s, 30m or 1h30m.")
    return seconds
