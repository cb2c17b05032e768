"""Step one: find the users who moved most like a given user."""

import time
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nextstop.arrays import Float32s, Int16s, Int64s
from nextstop.data.tasks import Task
from nextstop.models.similarity.dtw import LANES, dtw_distances
from nextstop.models.similarity.index import NOBODY, SignatureIndex
from nextstop.models.similarity.settings import SimilaritySettings

MAX_SEQUENCE = 2880
"""DTW is quadratic, so a full sequence is the latest records only: 60 days of half hours."""

Quality = Literal["close", "acceptable", "weak", "none"]


@dataclass(frozen=True, eq=False)
class Neighbours:
    """A user's neighbours, nearest first."""

    users: Int64s
    distances: Float32s
    stopped: str
    """Why the search ended."""

    def quality(self, settings: SimilaritySettings) -> Quality:
        """Which of the two stopping rules these matches satisfy, if either."""
        if (self.distances < settings.close_distance).sum() >= settings.close_matches:
            return "close"
        if (self.distances < settings.acceptable_distance).sum() >= settings.acceptable_matches:
            return "acceptable"
        return "weak" if len(self.users) else "none"


def nearest_matches(index: SignatureIndex, user: int, settings: SimilaritySettings) -> Neighbours:
    """Find the other users whose signatures are nearest, in the whole city."""
    users = np.array([user])
    found, distances = index.nearest(
        index.signatures[users], users, settings.neighbours, settings.band_hours
    )
    real = found != NOBODY
    return Neighbours(found[real], distances[real], "no other user in the city can be nearer")


def random_matches(
    task: Task, pool: Int64s, user: int, settings: SimilaritySettings, rng: np.random.Generator
) -> Neighbours:
    """Compare full sequences with users drawn from `pool`, in turn, until a rule says stop."""
    started = time.monotonic()
    drawn = rng.choice(pool, min(settings.candidates + 1, len(pool)), replace=False)
    drawn = drawn[drawn != user][: settings.candidates]
    query = base_sequence(task, user)
    distances = np.empty(0, np.float32)
    stopped = "the budget was spent" if len(drawn) < len(pool) - 1 else "no other user was left"
    limit = np.inf
    for first in range(0, len(drawn), LANES):
        if first and time.monotonic() - started > (settings.timeout_seconds or np.inf):
            stopped = "the time limit was reached"
            break
        sequences = [base_sequence(task, other) for other in drawn[first : first + LANES]]
        distances = np.append(distances, dtw_distances(query, sequences))
        if rule := _first_rule_met(distances, settings):
            compared, limit, stopped = rule
            distances = distances[:compared]
            break
    best = np.argsort(distances, kind="stable")[: settings.neighbours]
    best = best[distances[best] < limit]
    return Neighbours(drawn[best], distances[best], f"{stopped} after {len(distances)} candidates")


def base_sequence(task: Task, user: int) -> Int16s:
    """The user's cells before the period asked about, or else all of them. Shape (2, length)."""
    history, rows = task.history, task.history.rows(user)
    before = int(history.day[rows].searchsorted(task.days.start))
    stop = rows.start + before if before else rows.stop
    rows = slice(max(rows.start, stop - MAX_SEQUENCE), stop)
    return np.array([history.x[rows], history.y[rows]])


def _first_rule_met(
    distances: Float32s, settings: SimilaritySettings
) -> tuple[int, float, str] | None:
    """Find the first stopping rule met: the candidates it took, its threshold and its message."""
    met = []
    for needed, threshold, grade in (
        (settings.close_matches, settings.close_distance, "close"),
        (settings.acceptable_matches, settings.acceptable_distance, "acceptable"),
    ):
        under = np.flatnonzero(distances < threshold)
        if len(under) >= needed:
            reason = f"{needed} {grade} matches were found"
            met.append((int(under[needed - 1]) + 1, threshold, reason))
    return min(met, default=None)
