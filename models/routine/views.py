"""Views of a history: each weights the seen records by one kind of similarity to an asked slot."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Float64s, Int64s
from nextstop.compiled import kernel
from nextstop.models.routine.day_similarity import DaySimilarity
from nextstop.models.routine.episodes import Episode, UserTimeline
from nextstop.models.routine.places import UserPlaces
from nextstop.models.routine.rhythm import edge_distances, rhythm_codes, window_distances
from nextstop.models.routine.simd import LANES, load, store

Theme = Literal["time", "weekday", "recency", "frequency", "rhythm"]


class View(NamedTuple):
    """A record's weight is `exp(-penalty)`. From `clock` on, fields are penalties per unit."""

    theme: Theme
    share: int
    """Its percentage of the built-in score."""
    clock: float = 0
    """Hours between the times of day, to the power 0.7."""
    day_type: float = 0
    weekday: float = 0
    age: float = 0
    """The square root of the user's active days between the two."""
    whole_day: float = 0
    """See `DaySimilarity.dissimilarity`."""
    gaps: tuple[float, float] = (0, 0)
    """The log ratio of the silences before the two records, and of those after."""
    window: tuple[float, float] = (0, 0)
    """Nearby slots that are recorded for only one of the two: before, and after."""
    rank: tuple[float, float] = (0, 0)
    """Classes of rank in the day: from its first record, and from its last."""
    edge: tuple[float, float] = (0, 0)
    """Classes of time since the day's first record, and until its last."""


# One view to a vector lane.
TIMED_VIEWS = (
    View("time", 12, clock=1.8, whole_day=1.1, gaps=(0, 0.7), window=(0, 0.3)),
    View("frequency", 4, day_type=0.4, gaps=(0, 0.3), rank=(0, 0.2)),
    View("time", 4, clock=3.4, day_type=3.3, whole_day=0.6, rank=(0, 0.2), edge=(0, 0.7)),
    View("time", 9, clock=1.2, day_type=0.8, gaps=(0.2, 0.4)),
    View("weekday", 5, 0.7, 3.4, 5, whole_day=0.5, gaps=(0.3, 0), window=(0.3, 0), rank=(0, 0.6)),
    View("recency", 9, day_type=0.9, age=0.9, gaps=(0.1, 0.2)),
    View("recency", 5, 0.3, 0.7, age=1.4, whole_day=0.9, gaps=(0.2, 0.2), rank=(0, 0.6)),
    View("rhythm", 4, clock=1.2, whole_day=0.3, gaps=(1.1, 4.4), window=(0.7, 0.1)),
    View("rhythm", 5, age=0.5, gaps=(1.4, 2.5)),
    View("rhythm", 9, clock=0.9, gaps=(0, 1.5), window=(0, 1.1)),
    View("rhythm", 5, clock=1.6, age=0.2, gaps=(1.7, 0), window=(0.3, 0)),
    View("rhythm", 6, clock=0.1, day_type=1.9, whole_day=0.3, gaps=(0, 0.2), window=(0.3, 0.3)),
    View("rhythm", 8, clock=0.7, day_type=8, weekday=0.8, whole_day=0.2, window=(0.5, 0.7)),
    View("rhythm", 4, clock=1.4, gaps=(0, 1.2), window=(0, 1), rank=(0, 0.8), edge=(1.5, 0.5)),
    View(
        "rhythm", 8, clock=1.1, gaps=(0.5, 0), window=(0.2, 0.2), rank=(0.7, 0.8), edge=(0.2, 0.9)
    ),
    View("rhythm", 3, 2.4, 0.5, 0.3, 0.1, 1.2, (0.1, 0.1), (0.5, 0.8), (0.5, 0.1), (0.9, 0.7)),
)
UNTIMED_VIEWS = (
    View("time", 12, clock=1.7, day_type=0.5, age=0.1),
    View("frequency", 4, clock=0.2, day_type=2.5, whole_day=0.2),
    View("time", 3, clock=5, day_type=2.8, age=0.3),
    View("time", 11, clock=2.2, age=0.2),
    View("time", 4, clock=0.7, day_type=1.1),
    View("weekday", 4, clock=1.4, day_type=5, weekday=3, whole_day=1.3),
    View("weekday", 4, clock=1.3, day_type=1.9, weekday=1.5, age=0.3),
    View("recency", 5, clock=0.3, day_type=0.8, weekday=0.8, age=1.4, whole_day=0.3),
    View("recency", 5, clock=1.7, day_type=1.8, age=0.5),
    View("recency", 6, age=0.8),
    View("time", 12, clock=1.6, day_type=1.2, age=0.1),
    View("frequency", 3, day_type=1.2, weekday=0.2),
    View("time", 7, clock=2.1, day_type=1.2),
    View("time", 7, clock=2.6, day_type=0.2, age=0.2),
    View("time", 10, clock=1.4, day_type=7, whole_day=0.2),
    View("weekday", 3, clock=0.5, day_type=2.1, weekday=3.5, whole_day=0.7),
)


def views_of(timed: bool) -> tuple[View, ...]:
    """`timed` says that the asked rows are the times of real records."""
    return TIMED_VIEWS if timed else UNTIMED_VIEWS


def weigh_visits(places: UserPlaces, similarity: DaySimilarity, timed: bool) -> Float32s:
    """The weight of each place's records in each view. Shape (n_asked, n_places, n_views)."""
    episode = places.episode
    timeline, seen, asked = episode.timeline, episode.seen, episode.asked
    codes = rhythm_codes(timeline) if timed else np.zeros((len(timeline.day), 4), np.int64)
    weights = np.zeros((len(asked), len(places), LANES), np.float32)
    _add_records(
        np.column_stack([timeline.slot[asked], episode.asked_day, codes[asked]]),
        np.column_stack([timeline.slot[seen], episode.seen_day, codes[seen], places.of_seen]),
        _clock_factors(timeline.grid.slots_per_day, timed),
        _day_factors(episode, similarity, timed),
        _rhythm_factors(timed),
        weights,
    )
    return weights


def slot_similarity(timeline: UserTimeline, rows: Int64s) -> Float32s:
    """Each row's similarity to each slot of a working day, then a day off. (n_rows, 2 * slots)."""
    n_slots = timeline.grid.slots_per_day
    day_off, slot = np.divmod(np.arange(2 * n_slots), n_slots)
    clock = _clock_factors(n_slots, False)[np.abs(timeline.slot[rows, None] - slot), 0]
    similarity: Float32s = np.where(timeline.day_off[rows, None] == day_off, clock, clock / 4)
    return similarity


@cache
def view_field(name: str, timed: bool) -> Float32s:
    """One numeric field of every view, along the last axis."""
    return np.array([getattr(view, name) for view in views_of(timed)], np.float32).T


def _factors(differences: list[Float64s], penalties: list[Float32s]) -> Float32s:
    """Each view's factor for these differences, along a new last axis."""
    penalty = np.stack(differences, axis=-1, dtype=np.float32) @ np.array(penalties)
    # The floor keeps a product of six factors clear of subnormal numbers, which are slow.
    factors: Float32s = np.exp(-np.minimum(penalty, 14))
    return factors


@cache
def _clock_factors(slots_per_day: int, timed: bool) -> Float32s:
    apart = np.arange(slots_per_day)
    hours = np.minimum(apart, slots_per_day - apart) * 24 / slots_per_day
    return _factors([hours**0.7], [view_field("clock", timed)])


def _day_factors(episode: Episode, similarity: DaySimilarity, timed: bool) -> Float32s:
    asked, seen, is_day_off = episode.asked_days, episode.seen_days, episode.timeline.is_day_off
    differences = {
        "day_type": is_day_off(asked)[:, None] != is_day_off(seen),
        "weekday": ((asked[:, None] - seen) % 7 != 0) * episode.weekday_weight,
        "age": np.sqrt(episode.ages),
        "whole_day": similarity.dissimilarity,
    }
    return _factors(list(differences.values()), [view_field(name, timed) for name in differences])


@cache
def _rhythm_factors(timed: bool) -> tuple[Float32s, ...]:
    """A table for each column of `rhythm_codes`."""
    codes = (window_distances(), ("gaps", "window")), (edge_distances(), ("rank", "edge"))
    return tuple(
        _factors(list(distances), [view_field(name, timed)[side] for name in names])
        for distances, names in codes
        for side in (0, 1)
    )


@kernel
def _add_records(
    asked: Int64s,
    seen: Int64s,
    clock: Float32s,
    days: Float32s,
    rhythm: tuple[Float32s, ...],
    weights: Float32s,
) -> None:
    before, after, opening, closing = rhythm
    for i in range(len(asked)):
        slot, day, a, b, c, d = asked[i]
        for j in range(len(seen)):
            weight = (
                (load(clock, (abs(slot - seen[j, 0]),)) * load(days, (day, seen[j, 1])))
                * (load(before, (a, seen[j, 2])) * load(after, (b, seen[j, 3])))
                * (load(opening, (c, seen[j, 4])) * load(closing, (d, seen[j, 5])))
            )
            store(weights, (i, seen[j, 6]), load(weights, (i, seen[j, 6])) + weight)
