"""A model's reasons, with cells and slots as positions and local times."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.data.io.output_columns import place_columns, time_columns
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Trajectories
from nextstop.models.base import Explanation
from nextstop.models.countries import Countries
from nextstop.models.forecaster import Forecaster, Request


def explainer(
    model: Forecaster[Any, Any], task: Task, request: Request
) -> Callable[[int], Explanation]:
    """A function that gives the model's reasons for a user, with tables in the user's terms."""
    countries = Countries.of(model, task)

    def explain(user: int) -> Explanation:
        reasons, history = (
            countries.explain(model, user, request),
            task.history.take(np.array([user])),
        )
        tables = {title: _in_user_terms(table, history) for title, table in reasons.tables.items()}
        return replace(reasons, tables=tables)

    return explain


def _in_user_terms(table: pa.Table, history: Trajectories) -> pa.Table:
    """`d` and `t` become local times, and cells such as `answer x`, `answer y` degrees."""
    left = dict(zip(table.column_names, table.columns, strict=True))
    columns: dict[str, Any] = {}
    grid = history.grid
    while left:
        values = left.pop(name := next(iter(left)))
        is_cell = re.fullmatch(r"(.* )?x", name) and pa.types.is_integer(values.type)
        if name == "d" and "t" in left:
            columns |= time_columns(grid, values, left.pop("t"))
        elif is_cell and f"{name[:-1]}y" in left:
            place = place_columns(grid, values, left.pop(f"{name[:-1]}y"), history)
            columns |= {name[:-1] + axis: column for axis, column in place.items()}
        else:
            columns[name] = values
    return pa.table(columns)
