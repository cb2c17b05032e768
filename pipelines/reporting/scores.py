"""A forecast's scores by day, hour and regularity group, each with its interval over users."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from nextstop.arrays import Bools
from nextstop.metrics.regularity import TOP_CELLS, group_of
from nextstop.metrics.scores import MEASURES, Scores, score
from nextstop.pipelines.evaluation.forecasts import ForecastEvaluation
from nextstop.pipelines.reporting.labels import day_label, measures_of
from nextstop.pipelines.reporting.sources import Sources
from nextstop.reports.views import Breakdown, ScoreSheet

GROUPS = ("no history", "over 80%", "50-80%", "20-50%", "under 20%")
BLOCK_USERS = 20_000

Groups = Iterable[tuple[str, Scores]]


def score_sheet(sources: Sources, evaluation: ForecastEvaluation) -> ScoreSheet:
    scores, grid = evaluation.scores, evaluation.grid
    names = [name for name in MEASURES if name in scores.values]
    by_day = ((day_label(grid, d), _part(scores, scores.day == d)) for d in np.unique(scores.day))
    breakdowns = [
        _breakdown("By day", by_day, names),
        _breakdown("By hour", _by_hour(evaluation), ["accuracy", "error_km"]),
    ]
    description = evaluation.description
    if "own_cells" in names:
        description += (
            " Own cells and city cells are the shares of answers in a cell that the user, or "
            "anyone, had visited before."
        )
    if by_regularity := _by_regularity(sources, scores):
        breakdowns.append(_breakdown("By regularity", by_regularity, names, is_series=False))
        description += (
            f" Regularity is the share of a user's history in their top {TOP_CELLS} cells; "
            "the number of users is in brackets."
        )
    measures = measures_of(names, evaluation.titles)
    return ScoreSheet(description, measures, evaluation.estimates(), breakdowns)


def _breakdown(title: str, groups: Groups, names: list[str], is_series: bool = True) -> Breakdown:
    rows = [
        (label, len(part.ids), [part.by_user(name).estimate() for name in names])
        for label, part in groups
    ]
    labels, users, estimates = zip(*rows, strict=True)
    by_measure = dict(zip(names, map(list, zip(*estimates, strict=True)), strict=True))
    return Breakdown(title, labels, users, by_measure, is_series)


def _by_hour(evaluation: ForecastEvaluation) -> Iterator[tuple[str, Scores]]:
    predicted, truth = evaluation.compared
    slots = truth.grid.slots_per_day
    hours = (np.arange(slots) * 24 // slots).astype(np.int8)[truth.slot]
    for hour in np.flatnonzero(np.bincount(hours)):
        rows = hours == hour
        yield f"{hour}:00", score(predicted.where(rows), truth.where(rows))


def _by_regularity(sources: Sources, scores: Scores) -> Groups:
    """Nothing, if no user has a history."""
    group = np.zeros(len(scores.ids), np.int64)
    for start in range(0, len(group), BLOCK_USERS):
        users = slice(start, start + BLOCK_USERS)
        if history := sources.history_of(scores.ids[users]):
            group[users] = np.where(history.counts > 0, group_of(history), 0)
    present = sorted(np.unique(group), key=lambda number: number == 0) if group.any() else []
    return [(GROUPS[number], _part(scores, group[scores.user] == number)) for number in present]


def _part(scores: Scores, keep: Bools) -> Scores:
    """Only these user-days, and only their users."""
    users, user = np.unique(scores.user[keep], return_inverse=True)
    values = {name: each[keep] for name, each in scores.values.items()}
    ids, day, rows = scores.ids.take(users), scores.day[keep], scores.rows[keep]
    return replace(scores, ids=ids, user=user, day=day, rows=rows, values=values)
