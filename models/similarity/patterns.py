"""Step two: the records to blend, as weighted displacements from their owners' anchors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Bools, Float32s, Float64s, Int16s, Int64s, rows_of_groups
from nextstop.compiled import kernel
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Trajectories
from nextstop.models.similarity.profiles import recency_weights
from nextstop.models.similarity.search import Neighbours
from nextstop.models.similarity.settings import SimilaritySettings
from nextstop.models.similarity.signatures import HOME_POINT


@dataclass(frozen=True, eq=False)
class Lenders:
    """What each user has to give to those whose neighbour they are."""

    period: Trajectories
    """Their `period_rows`."""
    last_cells: Int16s
    """Where each was before those rows, or else in the first of them. Shape (n_users, 2)."""

    @classmethod
    def of(cls, task: Task) -> Lenders:
        history = task.history
        given, starts = period_rows(history.offsets, history.day, task.days.start, len(task.days))
        last = np.maximum(starts - 1, history.offsets[:-1])[history.counts > 0]
        cells = np.zeros((history.n_users, 2), np.int16)
        cells[history.counts > 0] = np.column_stack([history.x[last], history.y[last]])
        return cls(history.located(history.x, history.y).where(given), cells)

    @classmethod
    def concatenate(cls, parts: Sequence[Lenders]) -> Lenders:
        period = Trajectories.concatenate([part.period for part in parts])
        return cls(period, np.concatenate([part.last_cells for part in parts]))


@dataclass(frozen=True, eq=False)
class Patterns:
    """The user's own records, then each neighbour's. Shapes are (n_records,) unless given."""

    day: Int16s
    slot: Int16s
    dx: Int64s
    dy: Int64s
    weight: Float32s
    counts: Int64s
    """The records of the user and of each neighbour. Shape (1 + n_neighbours,)."""
    anchor: Int64s
    """The x and y of the user's own anchor. Shape (2,)."""


def patterns_of(
    task: Task,
    user: int,
    lenders: Lenders,
    signatures: Int16s,
    matches: Neighbours,
    settings: SimilaritySettings,
) -> Patterns:
    """`signatures` are the user's, and then those of the `matches`, who are among `lenders`."""
    history, own = task.history, task.history.rows(user)
    lent, offsets = rows_of_groups(lenders.period.offsets, matches.users)
    day, slot, x, y = (
        np.concatenate([getattr(history, name)[own], getattr(lenders.period, name)[lent]])
        for name in Trajectories.row_types
    )
    counts = np.append(own.stop - own.start, np.diff(offsets))
    if settings.anchor == "home":
        anchors = signatures[:, :, HOME_POINT].T.astype(np.int64)
    else:
        last = max(int(history.day[own].searchsorted(task.days.start)) - 1, 0)
        anchors = np.vstack(
            [(x[last], y[last]), lenders.last_cells[matches.users]], dtype=np.int64
        ).T
    weight = np.concatenate(
        [
            recency_weights(history.day[own], task.days.start, settings.memory_days),
            np.repeat(_record_weights(matches, counts[1:], settings), counts[1:]),
        ],
        dtype=np.float32,
    )
    anchor_x, anchor_y = np.repeat(anchors, counts, axis=1)
    return Patterns(day, slot, x - anchor_x, y - anchor_y, weight, counts, anchors[:, 0])


@kernel
def period_rows(offsets: Int64s, day: Int16s, start: int, n_days: int) -> tuple[Bools, Int64s]:
    """Mark each user's rows in the forecast period, or else in their latest comparable one.

    That is their last whole weeks, less the days that fall outside the period when moved onto it
    by whole weeks, unless nothing would be left. Also returns each user's first such row.
    """
    given, starts = np.zeros(len(day), np.bool_), offsets[1:].copy()
    span = -(-n_days // 7) * 7
    for user in range(len(starts)):
        first, stop = offsets[user], offsets[user + 1]
        for rule in range(3):
            for row in range(stop - 1, first - 1, -1):
                if day[row] < (start if rule == 0 else day[stop - 1] - span + 1):
                    break
                ahead = day[row] - start
                if rule == 2 or (ahead if rule == 0 else ahead % span) < n_days:
                    given[row], starts[user] = True, row
            if starts[user] < stop:
                break
    return given, starts


def _record_weights(matches: Neighbours, counts: Int64s, settings: SimilaritySettings) -> Float64s:
    """The weight of one record of each neighbour. Shape (n_neighbours,)."""
    thresholds = settings.close_distance, settings.acceptable_distance
    grade = np.interp(matches.distances, thresholds, (1, settings.weak_weight))
    weights: Float64s = grade * settings.neighbour_records / max(int(counts.sum()), 1)
    return weights
