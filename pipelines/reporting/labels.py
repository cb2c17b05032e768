"""What a report calls days, times and measures."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from nextstop.data.grid import Grid
from nextstop.data.io.options import MINUTES_PER_DAY
from nextstop.metrics.scores import is_higher_better
from nextstop.reports.views import MeasureView


def day_label(grid: Grid, day: int, year: bool = False) -> str:
    if grid.first_date is None:
        return f"day {day}"
    date = grid.first_date + timedelta(int(day))
    return f"{date:%a} {date.day} {date:%b}" + (f" {date.year}" if year else "")


def period_label(grid: Grid, first: int, last: int) -> str:
    end = day_label(grid, last, year=True)
    return end if first == last else f"{day_label(grid, first)} to {end}"


def time_label(grid: Grid, time: int) -> str:
    """`time` counts slots from the start of day 0."""
    day, slot = divmod(time, grid.slots_per_day)
    hour, minute = divmod(slot * MINUTES_PER_DAY // grid.slots_per_day, 60)
    return f"{day_label(grid, day, year=True)}, {hour:02d}:{minute:02d}"


def measures_of(names: Iterable[str], titles: Mapping[str, str]) -> dict[str, MeasureView]:
    return {name: MeasureView(titles.get(name, name), is_higher_better(name)) for name in names}
