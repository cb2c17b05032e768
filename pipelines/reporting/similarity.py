"""GEO-BLEU between the days of some users and of those who are forecast near them."""

import numpy as np
import pyarrow as pa

from nextstop.arrays import Float64s, Int64s
from nextstop.data.trajectories import Trajectories
from nextstop.metrics.geobleu import geobleu_by_day
from nextstop.metrics.scores import MAX_NGRAM, Edition, titles
from nextstop.pipelines.reporting.labels import day_label
from nextstop.pipelines.reporting.sources import Sources
from nextstop.reports.views import Period, SimilarityView

MAX_SAMPLED = 12
NEIGHBOURS = 2
MAX_DAYS = 7
HOURS = 24
PROBES = 23
"""Rows by which neighbours are chosen. A prime number of them falls on all times of day."""
FAR_CELLS = 8


def similarity_view(sources: Sources, sampled: Int64s, edition: Edition) -> SimilarityView | None:
    """None, unless two of the users have a day in common."""
    if not len(sampled):
        return None
    users = _with_neighbours(sources.predicted, sampled[:MAX_SAMPLED])
    periods = []
    for title, rows in sources.periods_of(users).items():
        if days := _fullest_days(rows, latest=title == "History"):
            scores = np.stack([_pairs(rows.where(rows.day == day), edition) for day in days])
            labels = [day_label(rows.grid, day, year=True) for day in days]
            periods.append(Period(title, labels, scores.round(3)))
    ids = sources.predicted.ids.take(users).cast(pa.string()).to_pylist()
    return SimilarityView(titles(edition)["geobleu"], ids, periods) if periods else None


def _with_neighbours(predicted: Trajectories, sampled: Int64s) -> Int64s:
    """Each user, then those most often forecast near them: strangers in a large city score 0."""
    shares = np.arange(PROBES) / PROBES
    rows = predicted.offsets[:-1, None] + (predicted.counts[:, None] * shares).astype(np.int64)
    x, y = (cells.take(rows, mode="clip") for cells in (predicted.x, predicted.y))
    free, users = np.ones(predicted.n_users, np.bool_), []
    free[sampled] = False
    for user in sampled:
        others = np.flatnonzero(free)
        distance = (abs(x - x[user]) + abs(y - y[user])).clip(max=FAR_CELLS).sum(axis=1)[others]
        nearest = others[np.argsort(distance, kind="stable")[:NEIGHBOURS]]
        free[nearest] = False
        users += [user, *nearest]
    return np.array(users)


def _fullest_days(rows: Trajectories, latest: bool) -> list[int]:
    """The days on which the most users have rows, two at least. Of equals, the latest or first."""
    user_days = np.unique(rows.user_of_rows().astype(np.int64) << 16 | rows.day)
    days, users = np.unique(user_days & 0xFFFF, return_counts=True)
    fullest = np.lexsort((-days if latest else days, -users))[:MAX_DAYS]
    return sorted(days[fullest[users[fullest] > 1]].tolist())


def _pairs(day: Trajectories, edition: Edition) -> Float64s:
    """GEO-BLEU of each user's day against each other's. Shape (n_users, n_users).

    GEO-BLEU needs days of one length, and users are recorded at different times. So a day is the
    last cell recorded by each full hour, and before its first record, that record's cell.
    """
    seen = np.flatnonzero(day.counts)
    hours = np.arange(HOURS) * day.grid.slots_per_day // HOURS
    before = [day.slot[day.rows(user)].searchsorted(hours, "right") for user in seen.tolist()]
    rows = day.offsets[seen, None] + np.maximum(np.array(before) - 1, 0)
    one, other = np.indices((len(seen), len(seen))).reshape(2, -1)
    ours, theirs = [(day.x[rows[side]].ravel(), day.y[rows[side]].ravel()) for side in (one, other)]
    scores = np.full((day.n_users, day.n_users), np.nan)
    offsets = np.arange(len(one) + 1) * HOURS
    scores[seen[one], seen[other]] = geobleu_by_day(offsets, ours, theirs, MAX_NGRAM[edition])
    return scores
