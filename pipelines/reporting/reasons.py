"""A model's explanation, with its days, slots and cells in the user's terms."""

import re
from dataclasses import replace

import pyarrow as pa

from nextstop.data.grid import Grid
from nextstop.data.terms import place_columns, time_columns
from nextstop.models.base import Explanation


def in_user_terms(reasons: Explanation, grid: Grid) -> Explanation:
    """`d` and `t` become local times, and each pair such as `answer x`, `answer y` degrees."""
    return replace(
        reasons, tables={t: _converted(rows, grid) for t, rows in reasons.tables.items()}
    )


def _converted(table: pa.Table, grid: Grid) -> pa.Table:
    left, columns = dict(zip(table.column_names, table.columns, strict=True)), {}
    while left:
        values = left.pop(name := next(iter(left)))
        if name == "d" and "t" in left:
            columns |= time_columns(grid, values, left.pop("t"))
        elif re.fullmatch(r"(.* )?x", name) and f"{name[:-1]}y" in left and _is_cell(values):
            place = place_columns(grid, values, left.pop(f"{name[:-1]}y"))
            columns |= {name[:-1] + axis: column for axis, column in place.items()}
        else:
            columns[name] = values
    return pa.table(columns)


def _is_cell(values: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_integer(values.type))
