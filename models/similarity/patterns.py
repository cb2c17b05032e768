"""Step two: the records to blend, as weighted displacements from their owners' anchors."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Float32s, Float64s, Int16s, Int64s
from nextstop.data.tasks import Task
from nextstop.models.similarity.profiles import recency_weights
from nextstop.models.similarity.search import Neighbours
from nextstop.models.similarity.settings import SimilaritySettings
from nextstop.models.similarity.signatures import HOME_POINT


@dataclass(frozen=True, eq=False)
class Patterns:
    """The user's own records, then each neighbour's. Shapes are (n_records,) unless given."""

    rows: Int64s
    """Rows of the task's history."""
    dx: Int64s
    dy: Int64s
    weight: Float32s
    counts: Int64s
    """The records of the user and of each neighbour. Shape (1 + n_neighbours,)."""
    anchor: Int64s
    """The x and y of the user's own anchor. Shape (2,)."""


def patterns_of(
    task: Task, signatures: Int16s, user: int, matches: Neighbours, settings: SimilaritySettings
) -> Patterns:
    history, own = task.history, task.history.rows(user)
    parts = [np.arange(own.start, own.stop), *(period_rows(task, other) for other in matches.users)]
    rows, counts = np.concatenate(parts), np.array([len(part) for part in parts])
    owners = np.append(user, matches.users)
    if settings.anchor == "home":
        anchors = signatures[owners, :, HOME_POINT].T.astype(np.int64)
    else:
        starts = np.array([part[0] for part in parts])
        starts[0] += history.day[own].searchsorted(task.days.start)
        last = np.maximum(starts - 1, history.offsets[owners])
        anchors = np.array([history.x[last], history.y[last]], np.int64)
    weight = np.concatenate(
        [
            recency_weights(history.day[own], task.days.start, settings.memory_days),
            np.repeat(_record_weights(matches, counts[1:], settings), counts[1:]),
        ],
        dtype=np.float32,
    )
    anchor_x, anchor_y = np.repeat(anchors, counts, axis=1)
    dx, dy = history.x[rows] - anchor_x, history.y[rows] - anchor_y
    return Patterns(rows, dx, dy, weight, counts, anchors[:, 0])


def period_rows(task: Task, neighbour: int) -> Int64s:
    """Return a neighbour's rows in the forecast period, or else in their latest comparable one.

    That is their last whole weeks, less the days that fall outside the period when moved onto it
    by whole weeks, unless nothing would be left.
    """
    rows, days = task.history.rows(neighbour), task.days
    day = task.history.day[rows]
    first, stop = day.searchsorted((days.start, days.stop)).tolist()
    if first < stop:
        return np.arange(rows.start + first, rows.start + stop)
    span = -(-len(days) // 7) * 7
    first = int(day.searchsorted(int(day[-1]) - span + 1))
    aligned = np.flatnonzero((day[first:].astype(np.int64) - days.start) % span < len(days))
    return (
        rows.start + first + aligned if len(aligned) else np.arange(rows.start + first, rows.stop)
    )


def _record_weights(matches: Neighbours, counts: Int64s, settings: SimilaritySettings) -> Float64s:
    """The weight of one record of each neighbour. Shape (n_neighbours,)."""
    thresholds = settings.close_distance, settings.acceptable_distance
    grade = np.interp(matches.distances, thresholds, (1, settings.weak_weight))
    weights: Float64s = grade * settings.neighbour_records / max(int(counts.sum()), 1)
    return weights
