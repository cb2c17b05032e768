"""Which seen days an asked day resembles, by type of day and the hours that have records."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Float32s, Float64s
from nextstop.models.routine.episodes import Episode

HALF_HOURS = np.arange(48)
SMOOTHING = (1 - np.abs(HALF_HOURS[:, None] - HALF_HOURS) / 2).clip(min=0)
"""A record counts in its own half hour, and by half in those beside it."""
DAY_OFF_WEIGHT = 2.0
WEEKDAY_WEIGHT = 1.2
RIDGE = 25.0


@dataclass(frozen=True, eq=False)
class DaySimilarity:
    """Both arrays have shape (n_asked_days, n_seen_days)."""

    dissimilarity: Float64s
    """How much farther each seen day is than the nearest, in standard deviations."""
    regression: Float32s
    """Weights by which ridge regression predicts anything of an asked day from the seen days."""

    @classmethod
    def of(cls, episode: Episode, timed: bool) -> DaySimilarity:
        seen, asked = np.split(_day_vectors(episode, timed), [len(episode.seen_days)])
        asked, seen = asked - seen.mean(axis=0), seen - seen.mean(axis=0)
        apart = (seen * seen).sum(axis=1) - 2 * asked @ seen.T
        apart -= apart.min(axis=1, keepdims=True)
        solved = np.linalg.solve(seen.T @ seen + RIDGE * np.eye(seen.shape[1]), asked.T)
        return cls(
            apart / (apart.std(axis=1, keepdims=True) + 0.1), (seen @ solved).T.astype(np.float32)
        )


def _day_vectors(episode: Episode, timed: bool) -> Float64s:
    """A row for each seen day, then for each asked day."""
    timeline = episode.timeline
    days = np.append(episode.seen_days, episode.asked_days)
    weekday = WEEKDAY_WEIGHT * episode.weekday_weight * np.eye(7)[days % 7]
    columns = [DAY_OFF_WEIGHT * timeline.is_day_off(days), weekday]
    if timed:
        active, day = np.unique(timeline.day, return_inverse=True)
        recorded = np.zeros((len(active), len(HALF_HOURS)))
        recorded[day, (timeline.hours % 24 * 2).astype(np.int64)] = 1
        columns.append(recorded[np.searchsorted(active, days)] @ SMOOTHING)
    return np.column_stack(columns)
