"""`backtest`: hide the last days, predict them with several models, and compare."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

from nextstop.data.io.inputs import input_list
from nextstop.data.io.tables import TableInput
from nextstop.data.questions import Protocol
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.metrics.scores import Edition
from nextstop.models.forecaster import Objective
from nextstop.pipelines.evaluation.comparison import Comparison
from nextstop.pipelines.evaluation.overlap import overlap_warning
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks import FORECASTING, TASKS, task_of
from nextstop.pipelines.tasks.base import HoldOutOptions
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_models, model_class
from nextstop.pipelines.training.fitting import fit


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
    """Hide the last days or trips, predict them with several models, and compare.

    Parameters
    ----------
    data
        A path or a table. For forecasts, a list of them is several cities.
    models
        Each as `predict` takes it; by default the task's default model and some baselines. One that
        is not fitted is fitted on what stays in view. Differences are from the first.
    settings
        Each goes to the models that have it.
    days
        How many days to hide: by default 15, or a quarter of short data.
    protocol
        "masked" (the default if any input has masked rows), "forecast" or "next-step". For
        destination models it is "destinations", which hides the last fifth of each user's trips.
    users
        The most users to score in each city. By default 3,000.
    prefix_share
        The share of a hidden trip's points to show. By default a random number of them.
    missing_rate
        The chance that a trip's point is dropped.
    objective
        As for `predict`.
    edition
        As for `evaluate`.
    seed, workers, address, gpu, **reading
        As for `predict`.

    Returns
    -------
    Comparison
        With `table()`, `estimates()`, `differences()` and `as_dict()`.

    Raises
    ------
    InputError, NextstopError
        As for `predict`.
    """
    hiding = HoldOutOptions(
        protocol=protocol,
        users=users,
        days=days,
        prefix_share=prefix_share,
        missing_rate=missing_rate,
        edition=edition,
        seed=seed,
        objective=objective,
    )
    compute, options = Compute(workers, address, gpu).checked(), TripOptions.parse(reading)
    settings, named = settings or {}, [models] if isinstance(models, str) else list(models)
    configured = [] if named or "model" not in settings else [settings["model"]]
    task = next((task for task in TASKS if task.is_asked_for(hiding)), FORECASTING)
    if task is FORECASTING and (first := [*named, *configured][:1]):
        task = task_of(model_class(first[0]))
    task.check(hiding, TASKS)
    chosen = choose_models(
        task, [*configured, *task.backtest_models(named, protocol)], settings, seed
    )
    with Execution(compute) as execution:
        held_out = task.hold_out(input_list(data), options, hiding, chosen, execution)
        description = held_out.description
        for label, model in chosen.items():
            if model.is_fitted and model.has_learned:
                description += overlap_warning(label, model.training_sketch, held_out.hidden_keys())
            fit(model, held_out.training, compute)
        notes = {label: Counter[str]() for label in chosen}
        pool = execution.workers_for(chosen.values(), held_out.queries)
        measures = {label: held_out.score(chosen[label], pool, notes[label]) for label in chosen}
    counted = {label: dict(+tally) for label, tally in notes.items() if +tally}
    return Comparison(description, held_out.facts, held_out.titles, measures, counted)
