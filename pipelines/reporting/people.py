"""Single users: their history, forecast and truth over one list of places, and the reasons."""

from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.arrays import Float64s, Int64s
from nextstop.data.io.tables.columns import counted
from nextstop.data.trajectories import Evidence, Presence, Trajectories
from nextstop.data.trips.places import find_ids
from nextstop.metrics.regularity import TOP_CELLS, regularity
from nextstop.metrics.scores import MEASURES
from nextstop.models.base import Explanation
from nextstop.pipelines.evaluation.forecasts import ForecastEvaluation
from nextstop.pipelines.reporting.labels import day_label
from nextstop.pipelines.reporting.maps import path_of_cells
from nextstop.pipelines.reporting.sources import Sources
from nextstop.reports.views import Calendar, PersonView, TableView

SHOWN_DAYS = 21
"""Of a history, the last days that have records. Of a forecast and its truth, the first days."""
SHOWN_ROWS = 150


def people_of(sources: Sources, users: Int64s) -> list[PersonView]:
    periods, ids = sources.periods_of(users), sources.predicted.ids.take(users).cast(pa.string())
    scores = _scores(sources.evaluation, ids)
    people = []
    for number, uid in enumerate(ids.to_pylist()):
        own = {title: rows.take(np.array([number])) for title, rows in periods.items()}
        own = {title: rows for title, rows in own.items() if rows.n_rows}
        reasons = sources.explain(uid) if sources.explain else Explanation()
        facts = _history_facts(own.get("History")) if sources.known else {}
        tables = [_table(title, table) for title, table in reasons.tables.items()]
        (x, y), calendars = _calendars(own, np.array(sources.days[:SHOWN_DAYS]))
        facts |= scores[number]
        people.append(PersonView(uid, x, y, calendars, facts, reasons.facts, tables))
    return people


def _calendars(
    own: dict[str, Trajectories], forecast_days: Int64s
) -> tuple[Float64s, list[Calendar]]:
    """One user's places, of shape (2, n_places) and the most frequent first, and calendars."""
    days = {
        title: np.unique(rows.day)[-SHOWN_DAYS:] if title == "History" else forecast_days
        for title, rows in own.items()
    }
    shown = {title: rows.where(np.isin(rows.day, days[title])) for title, rows in own.items()}
    if isinstance(history := shown.get("History"), Presence):
        shown["History"] = history.up_to(Evidence.LONG_SILENCE)
    paths = [path_of_cells(rows.grid, rows.x, rows.y) for rows in shown.values()]
    points = np.concatenate([np.column_stack([path.x, path.y]) for path in paths])
    places, place, visits = np.unique(points, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(-visits, kind="stable")
    ranks = np.split(np.argsort(order)[place], np.cumsum([len(path.x) for path in paths]))
    calendars = []
    for (title, rows), rank in zip(shown.items(), ranks, strict=False):
        sheet = np.full((len(days[title]), rows.grid.slots_per_day), -1)
        sheet[np.searchsorted(days[title], rows.day), rows.slot] = rank
        calendars.append(Calendar(title, [day_label(rows.grid, d) for d in days[title]], sheet))
    return places[order].T, calendars


def _history_facts(history: Trajectories | None) -> dict[str, Any]:
    if history is None:
        return {"history": "none"}
    history = history.up_to(Evidence.RECORDED) if isinstance(history, Presence) else history
    days = len(np.unique(history.day))
    return {
        "history": f"{counted(history.n_rows, 'record')} on {counted(days, 'day')}",
        "last seen": day_label(history.grid, history.day[-1], year=True),
        f"records in the top {TOP_CELLS} cells": f"{regularity(history)[0]:.0%}",
    }


def _scores(evaluation: ForecastEvaluation | None, ids: pa.Array) -> list[dict[str, float]]:
    """Each user's scores, if they have any."""
    if evaluation is None:
        return [{}] * len(ids)
    scores, titles = evaluation.scores, evaluation.titles
    values = {titles[n]: scores.by_user(n).values for n in MEASURES if n in scores.values}
    return [
        {title: float(each[user]) for title, each in values.items() if user >= 0}
        for user in find_ids(ids, scores.ids)
    ]


def _table(title: str, table: pa.Table) -> TableView:
    first = table[:SHOWN_ROWS]
    # Ids may be too large for JavaScript's numbers, and degrees need all their decimals.
    columns = [
        column.cast(pa.string()) if name.endswith(("uid", "lat", "lng")) else column
        for name, column in zip(first.column_names, first.columns, strict=True)
    ]
    rows = list(zip(*(column.to_pylist() for column in columns), strict=True))
    return TableView(title, table.column_names, rows, table.num_rows)
