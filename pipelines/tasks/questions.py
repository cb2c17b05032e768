"""From a command's inputs and flags to the tasks and the request that a forecaster gets."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast, get_args

import numpy as np

from nextstop.arrays import Int64s
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import day_of
from nextstop.data.io.reading import read_records
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.tasks import Task, forecast_task, masked_task
from nextstop.errors import InputError, unknown_name
from nextstop.models.forecaster import Forecaster, Objective, Request
from nextstop.pipelines.runtime.workers import split

DEFAULT_FORECASTER = "routine"
MAX_TOP_CELLS = 50
STALE_DAYS = 14
STALE = f"users last seen over {STALE_DAYS} days before the forecast begins"


def listed(data: TableInput | Sequence[TableInput]) -> list[TableInput]:
    """One input or several, as a list."""
    inputs = list(data) if isinstance(data, list | tuple) else [cast(TableInput, data)]
    if not inputs:
        raise InputError("no input was given.")
    return inputs


def read_task(given: TableInput, reading: ReadOptions, days: int | None, start: str | None) -> Task:
    """The masked rows of an input, or with `days` every slot of that many days from `start`."""
    if days is None and start is not None:
        raise InputError("--from says when a forecast begins. Add --days N.")
    records = read_records(given, reading)
    with naming(given):
        if days is None:
            return masked_task(records)
        return forecast_task(records, days, None if start is None else day_of(records.grid, start))


@contextmanager
def naming(given: TableInput) -> Iterator[None]:
    """Put the input's name before the message of a mistake that is found after reading it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{given if is_path(given) else 'the table'}: {error}") from None


def request_for(
    model: Forecaster[Any, Any], times_known: bool, objective: Objective | None, top: int = 0
) -> Request:
    """Masked rows are scored by GEO-BLEU, and a forecast is read slot by slot, unless told."""
    if objective not in (None, *get_args(Objective)):
        raise InputError(unknown_name("objective", str(objective), get_args(Objective)))
    if not 0 <= top <= MAX_TOP_CELLS:
        raise InputError(f"--top is {top}, outside 1..{MAX_TOP_CELLS}.")
    if top and not model.has_probabilities:
        raise InputError(f"{model.name} gives no probabilities. Use --model {DEFAULT_FORECASTER}.")
    return Request(objective or ("geobleu" if times_known else "accuracy"), top)


def stale_users(task: Task) -> int:
    history = task.history
    last_day = history.day[history.offsets[1:][history.counts > 0] - 1]
    return int(np.sum(last_day < task.days.start - STALE_DAYS))


def shards_of(model: Forecaster[Any, Any], task: Task) -> list[Int64s]:
    return split(task.users, model.seconds_per_user(task), task.rows_per_user)


def seconds_for(model: Forecaster[Any, Any], tasks: Sequence[Task]) -> float:
    """Roughly how long one core takes to answer them."""
    return sum(len(task.users) * model.seconds_per_user(task) for task in tasks)
