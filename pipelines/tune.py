"""`tune`: search for the settings of a model that do best on a validation period."""

import logging
import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import timedelta
from typing import Any, Unpack

from nextstop.data.io.inputs import input_list
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.questions import Protocol
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.errors import InputError, NextstopError, unknown_name
from nextstop.metrics.scores import Edition, is_higher_better
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.runtime.cluster import Compute, connect, placeable_workers
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks import TASKS, task_of
from nextstop.pipelines.tasks.base import HoldOutOptions
from nextstop.pipelines.tasks.model_loading import choose_model, inline_settings, named_class
from nextstop.pipelines.tuning.records import SEARCH_FILE, Search, search_targets
from nextstop.pipelines.tuning.space import choose_space
from nextstop.pipelines.tuning.trial import Objective
from nextstop.pipelines.tuning.trial_log import TrialLog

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
    """Search for the settings of a model that score best on a validation period.

    Parameters
    ----------
    model
        A model's name, with or without settings.
    data
        As for `backtest`.
    out
        The folder for `best.yaml`, `trials.csv` and `search.json`. A search goes on from the
        trials that it holds.
    trials
        How many trials the search should have: by default 30, or no limit with a time budget.
    time_budget
        How long this run may take, such as "90s" or "1h30m".
    metric
        The measure to improve. By default "geobleu" for masked data, "accuracy" for other
        forecasts and "hit@1" for destinations.
    space
        For each setting to search, a list of choices or a mapping with `low`, `high` and perhaps
        `log`. By default the model's own.
    settings
        Settings that hold in every trial. The first trial is the defaults with these over them.
    hold_back
        Keep from every trial the period that `backtest` scores with the same arguments.
    users, days, protocol, edition, prefix_share, missing_rate
        As for `backtest`.
    workers
        How many trials run at once on Ray. With 0 they run one by one in this process.
    seed, address, gpu, **reading
        As for `predict`.

    Returns
    -------
    Search
        With `best`, `best_settings`, `defaults` and `table()`.

    Raises
    ------
    InputError
        For a mistake in the data or the arguments, or if `out` holds another search.
    NextstopError
        If every trial fails.
    """
    deadline = time.monotonic() + _seconds(time_budget)
    if trials is not None and trials < 1:
        raise InputError(f"--trials is {trials}. Give 1 or more.")
    task = task_of(named_class(model))
    chosen = choose_model(task, model, settings, seed, gpu)
    if not chosen.settings_type.model_fields:
        raise InputError(f"{chosen.name} has no settings to tune.")
    fixed = {*(settings or {}), *inline_settings(model)}
    searched = choose_space(chosen.settings_type, space, fixed)
    if metric not in (None, *task.metrics):
        raise InputError(unknown_name("metric", str(metric), list(task.metrics)))
    hiding = HoldOutOptions(
        protocol=protocol,
        users=users,
        days=days,
        prefix_share=prefix_share,
        missing_rate=missing_rate,
        edition=edition,
        seed=seed,
        objective=task.metrics[metric] if metric else None,
        hold_back=hold_back,
    )
    task.check(hiding, TASKS)
    if gpu and workers == 0:
        chosen.use_gpu()
    compute, folder = (
        Compute(workers, address, gpu).checked(),
        None if out is None else Location.of(out),
    )
    inputs, options, version = input_list(data), TripOptions.parse(reading), Search.latest_version()

    with Execution(compute, folder and folder / SEARCH_FILE) as execution:
        if folder:
            guard([*inputs, *options.tables], search_targets(folder))
            execution.lock()
            version = Search.version_at(folder / SEARCH_FILE)
        options = options.as_of(version)
        validation = task.hold_out(inputs, options, hiding, {model: chosen}, execution)
        start, metric = chosen.settings.model_dump(mode="json"), metric or validation.metric
        if metric not in validation.titles:
            raise InputError(f"--metric {metric} needs GPS data.")
        search = Search(
            format_version=version,
            model=chosen.name,
            metric=metric,
            higher_is_better=is_higher_better(metric),
            seed=seed,
            space=searched,
            fixed={name: value for name, value in start.items() if name in fixed},
            start=start,
            validation={"hold_back": hold_back, **validation.facts},
            description=validation.description,
            data_sha256=task.digest(validation, options),
            titles={
                name: validation.titles[name] for name in task.metrics if name in validation.titles
            },
        )
        if folder:
            search = search.resumed_from(folder)
            search.save(folder)
        if search.trials:
            log.info("Going on from the %d trial(s) in %s.", len(search.trials), folder)
        wanted = trials or (DEFAULT_TRIALS if time_budget is None else None)
        trial_log = TrialLog(search, folder, wanted, deadline)
        if trial_log.next_number:
            _run(trial_log, Objective(search, type(chosen), validation, gpu), compute)
    return _concluded(trial_log.search)


def _run(trial_log: TrialLog, objective: Objective, compute: Compute) -> None:
    with nullcontext() if compute.workers == 0 else connect(compute):
        from nextstop.pipelines.tuning.runners import search_in_process, search_on_ray

        if compute.workers == 0:
            search_in_process(trial_log, objective)
            return
        at_once = placeable_workers(compute)
        if compute.workers is None and trial_log.trials:
            at_once = min(at_once, max(trial_log.trials // MIN_ROUNDS, 2))
        log.info("Searching on Ray, %d trial(s) at once.", at_once)
        search_on_ray(trial_log, objective, at_once)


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
