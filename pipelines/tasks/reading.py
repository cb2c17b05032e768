"""From an input and the flags `--days` and `--from` to the task that a forecaster gets."""

import logging
from dataclasses import replace
from datetime import date

from nextstop.data.grid import Grid
from nextstop.data.io.inputs import naming
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import local_times
from nextstop.data.io.tables import TableInput
from nextstop.data.io.tables.columns import counted, listed
from nextstop.data.partitions.census import Census
from nextstop.data.partitions.loading import Partition
from nextstop.data.partitions.tasks import PartitionedTask
from nextstop.data.questions import MaskedRows, NextDays, Question
from nextstop.data.tasks import STALE_DAYS
from nextstop.errors import InputError
from nextstop.pipelines.runtime.execution import Execution

log = logging.getLogger("nextstop")

LISTED_IDS = 100


def read_task(
    given: TableInput,
    options: ReadOptions,
    days: int | None,
    start: int | str | date | None,
    execution: Execution,
    whole: bool = False,
    private: bool = False,
) -> PartitionedTask:
    """Ask for the masked rows of an input, or with `days` for every slot of that many days."""
    if days is None and start is not None:
        raise InputError("--from says when a forecast begins. Add --days N.")
    partitions, census = read_city(given, options, execution, whole)
    with naming(given):
        if days is None:
            question: Question = MaskedRows.of(census)
        else:
            first_day = None if start is None else day_of(census.grid, start)
            question = replace(NextDays.of(census, days, first_day), private=private)
    task = task_of_city(partitions, question, options, execution)
    if days is not None:
        first, last = (_time_label(census.grid, task.sample.times[end]) for end in (0, -1))
        log.info("Forecasting from %s to %s.", first, last)
    if len(stale := task.stale_ids):
        count, ids = counted(len(stale), "user"), listed(stale[:LISTED_IDS].to_pylist())
        log.warning("%s last seen over %d days before that: %s.", count, STALE_DAYS, ids)
    return task


def read_city(
    given: TableInput, options: ReadOptions, execution: Execution, whole: bool = False
) -> tuple[list[Partition], Census]:
    partitions = execution.partitions(given, options, whole or options.version_1)
    return partitions, Census.over(partitions, execution.stages)


def task_of_city(
    partitions: list[Partition], question: Question, options: ReadOptions, execution: Execution
) -> PartitionedTask:
    """The stored formats of version 1 were made from every user, and hash them otherwise."""
    if not options.version_1:
        return PartitionedTask.of(partitions, question, execution.stages)
    task = PartitionedTask.of(partitions, replace(question, sample_share=1.0), execution.stages)
    return replace(task, digest=task.sample.sha256())


def _time_label(grid: Grid, time: int) -> str:
    day, slot = divmod(time, grid.slots_per_day)
    if grid.first_date is None:
        return f"day {day}, slot {slot}"
    return f"{local_times(grid, day, slot).item():%a %Y-%m-%d %H:%M}"


def day_of(grid: Grid, given: str | int | date) -> int:
    """The day that `--from` means, by its number or its date."""
    text = str(given).strip()
    if text.isdecimal() and len(text) < len("20240131"):
        return int(text)
    try:
        day = date.fromisoformat(text.removesuffix(" 00:00:00"))
    except ValueError:
        raise InputError(
            f"--from {text} is neither a day's number nor a date such as 2024-01-31."
        ) from None
    if grid.first_date is None:
        raise InputError(f"--from {text} is a date, and the data numbers its days. Give a number.")
    return (day - grid.first_date).days
