"""A model's reasons, with cells and slots as positions and local times."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nextstop.data.grid import Grid
from nextstop.data.io.output_columns import place_columns, time_columns
from nextstop.models.base import Explanation
from nextstop.models.forecaster import City, Forecaster, Request


def explain_user(
    model: Forecaster[Any, Any], city: City[Any], user: int, request: Request
) -> Explanation:
    """The model's reasons, with their tables in the user's terms."""
    reasons, grid = model.explain(city, user, request), city.task.history.grid
    tables = {title: _in_user_terms(table, grid) for title, table in reasons.tables.items()}
    return replace(reasons, tables=tables)


def _in_user_terms(table: pa.Table, grid: Grid) -> pa.Table:
    """`d` and `t` become local times, and cells such as `answer x`, `answer y` degrees."""
    left = dict(zip(table.column_names, table.columns, strict=True))
    columns: dict[str, Any] = {}
    while left:
        values = left.pop(name := next(iter(left)))
        is_cell = re.fullmatch(r"(.* )?x", name) and pa.types.is_integer(values.type)
        if name == "d" and "t" in left:
            columns |= time_columns(grid, values, left.pop("t"))
        elif is_cell and f"{name[:-1]}y" in left:
            place = place_columns(grid, values, left.pop(f"{name[:-1]}y"))
            columns |= {name[:-1] + axis: column for axis, column in place.items()}
        else:
            columns[name] = values
    return pa.table(columns)
