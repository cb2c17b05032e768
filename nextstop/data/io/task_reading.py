"""From an input and the flags `--days` and `--from` to the task that a forecaster gets."""

import logging
from datetime import date

from nextstop.data.grid import Grid
from nextstop.data.io.inputs import naming
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import local_times
from nextstop.data.io.reading import read_records
from nextstop.data.io.tables import TableInput
from nextstop.data.io.tables.columns import counted, listed
from nextstop.data.tasks import STALE_DAYS, Task, forecast_task, masked_task
from nextstop.errors import InputError

log = logging.getLogger("nextstop")


def read_task(
    given: TableInput, reading: ReadOptions, days: int | None, start: int | str | date | None
) -> Task:
    """Ask for the masked rows of an input, or with `days` for every slot of that many days."""
    if days is None and start is not None:
        raise InputError("--from says when a forecast begins. Add --days N.")
    records = read_records(given, reading)
    with naming(given):
        if days is None:
            return masked_task(records)
        task = forecast_task(records, days, None if start is None else day_of(records.grid, start))
    first, last = (_time_label(records.grid, task.times[end]) for end in (0, -1))
    log.info("Forecasting from %s to %s.", first, last)
    if stale := task.history.ids.take(task.stale_users).to_pylist():
        count = counted(len(stale), "user")
        log.warning("%s last seen over %d days before that: %s.", count, STALE_DAYS, listed(stale))
    return task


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
