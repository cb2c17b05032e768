"""Views of a history: each weights the seen records by one kind of likeness to an asked slot."""

import math
from dataclasses import dataclass, fields
from functools import cache

import numpy as np

from nextstop.arrays import Float32s, Float64s, Int64s
from nextstop.compiled import kernel
from nextstop.models.routine.episodes import Episode, Timeline
from nextstop.models.routine.rhythm import edge_distances, rhythm_codes, window_distances


@dataclass(frozen=True)
class View:
    """A record's weight is `exp(-penalty)`. Each field is the penalty for a unit of difference."""

    clock: float = 0.0
    """Hours between the times of day, to the power 0.7."""
    day_type: float = 0.0
    weekday: float = 0.0
    age: float = 0.0
    """The user's active days between the two."""
    gap_before: float = 0.0
    gap_after: float = 0.0
    slots_before: float = 0.0
    slots_after: float = 0.0
    rank_from_first: float = 0.0
    rank_from_last: float = 0.0
    time_from_first: float = 0.0
    time_from_last: float = 0.0


USUAL = View(clock=0.9, day_type=1.5, age=0.015)
CALENDAR_VIEWS = {
    "usual time": USUAL,
    "day type": View(day_type=4.0, age=0.015),
    "same slot": View(clock=4.0, day_type=3.0, age=0.01),
    "same hour": View(clock=1.8, day_type=0.3, age=0.01),
    "part of day": View(clock=0.4, day_type=3.0, age=0.01),
    "weekday and hour": View(clock=1.5, day_type=2.0, weekday=3.0, age=0.01),
    "weekday and part of day": View(clock=0.5, day_type=2.0, weekday=4.0, age=0.02),
    "last days at this time": View(clock=0.8, day_type=1.0, age=0.5),
    "last weeks at this time": View(clock=1.2, day_type=2.0, age=0.1),
    "last days": View(age=0.4),
}
RHYTHM_VIEWS = {
    "gaps and time": View(clock=1.0, day_type=1.0, age=0.015, gap_before=1.0, gap_after=1.5),
    "gaps": View(clock=0.1, day_type=0.5, age=0.01, gap_before=2.0, gap_after=2.0),
    "gap after": View(clock=0.3, day_type=1.0, age=0.01, gap_after=3.0, slots_after=0.4),
    "gap before": View(clock=1.2, day_type=0.3, age=0.01, gap_before=3.0, slots_before=0.4),
    "slots around": View(clock=0.8, day_type=0.5, age=0.01, slots_before=0.6, slots_after=0.6),
    "slots around, any time": View(clock=0.1, day_type=3.0, slots_before=0.8, slots_after=0.8),
    "weekday and slots around": View(
        clock=1.4, day_type=4.0, weekday=1.0, slots_before=0.35, slots_after=0.4
    ),
    "slots after": View(clock=1.0, day_type=1.0, age=0.01, gap_after=0.5, slots_after=1.0),
    "slots before": View(clock=1.0, day_type=1.0, age=0.01, gap_before=0.5, slots_before=1.0),
    "day's start": View(
        clock=0.8, day_type=0.5, age=0.01, gap_after=1.5, rank_from_first=0.4, time_from_first=1.0
    ),
    "rank in day": View(
        clock=0.4, day_type=0.3, age=0.01, gap_before=0.6, rank_from_first=0.8, rank_from_last=1.2
    ),
    "day's end": View(
        clock=0.8, day_type=0.7, gap_before=0.5, slots_after=0.2, rank_from_last=0.3,
        time_from_last=1.5,
    ),
    "recent rhythm": View(
        clock=0.6, day_type=0.5, age=0.2, gap_after=0.7, slots_before=0.2, slots_after=0.25,
        rank_from_first=0.15,
    ),
    "everything": View(0.9, 1.5, 0.4, 0.02, 0.5, 0.8, 0.3, 0.4, 0.3, 0.3, 0.3, 0.3),
}  # fmt: skip


def views_of(timed: bool) -> dict[str, View]:
    """The views by name. `timed` says that the asked rows are the times of real records."""
    return CALENDAR_VIEWS | RHYTHM_VIEWS if timed else CALENDAR_VIEWS


def weigh_visits(episode: Episode, place: Int64s, n_places: int, timed: bool) -> Float32s:
    """The weight of each place's records in each view. Shape (n_asked, n_places, n_views).

    `place` is the place of each seen record.
    """
    timeline, seen, asked = episode.timeline, episode.seen, episode.asked
    _, first_seen, seen_day = np.unique(timeline.day[seen], True, True)
    starts = episode.day_offsets
    asked_day = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    codes = rhythm_codes(timeline) if timed else np.zeros((len(timeline.day), 4), np.int64)
    weights = np.zeros((len(asked), n_places, len(views_of(timed))), np.float32)
    _add_records(
        np.column_stack([timeline.slot[asked], asked_day, codes[asked]]),
        np.column_stack([timeline.slot[seen], seen_day, codes[seen], place]),
        _clock_table(timeline.grid.slots_per_day, timed),
        _day_table(episode, asked[starts[:-1]], seen[first_seen], timed),
        _rhythm_tables(timed),
        weights,
    )
    return weights


def usual_likeness(timeline: Timeline, rows: Int64s) -> Float32s:
    """How like each row is each slot of a working day, then of a day off. (n_rows, 2 * slots)."""
    n_slots = timeline.grid.slots_per_day
    day_off, slot = np.divmod(np.arange(2 * n_slots), n_slots)
    clock = _clock_table(n_slots, False)[np.abs(timeline.slot[rows, None] - slot), 0]
    return np.where(
        timeline.day_off[rows, None] == day_off, clock, clock * math.exp(-USUAL.day_type)
    )


@cache
def _penalties(timed: bool) -> dict[str, Float64s]:
    views = views_of(timed).values()
    return {f.name: np.array([getattr(view, f.name) for view in views]) for f in fields(View)}


def _table(timed: bool, **differences: Float64s) -> Float32s:
    """Each view's factor for these differences, along a new last axis."""
    penalties = _penalties(timed)
    penalty = np.stack(list(differences.values()), axis=-1) @ [penalties[k] for k in differences]
    # The floor keeps a product of six factors clear of subnormal numbers, which are slow.
    factors: Float32s = np.exp(-penalty.clip(max=14), dtype=np.float32)
    return factors


@cache
def _clock_table(slots_per_day: int, timed: bool) -> Float32s:
    apart = np.arange(slots_per_day)
    return _table(
        timed, clock=(np.minimum(apart, slots_per_day - apart) * 24 / slots_per_day) ** 0.7
    )


def _day_table(episode: Episode, asked: Int64s, seen: Int64s, timed: bool) -> Float32s:
    """Factors between days, each given by one of its rows. Shape (asked, seen, n_views)."""
    day, day_off = episode.timeline.day, episode.timeline.day_off
    # Age counts active days, so that a stale history or a long gap weakens no view.
    age = np.abs(np.searchsorted(day[seen], day[asked])[:, None] - 0.5 - np.arange(len(seen)))
    return _table(
        timed,
        day_type=day_off[asked, None] != day_off[seen],
        weekday=(day[asked, None] - day[seen]) % 7 != 0,
        age=age - 0.5,
    )


@cache
def _rhythm_tables(timed: bool) -> tuple[Float32s, Float32s, Float32s, Float32s]:
    (gap, slots), (rank, time) = window_distances(), edge_distances()
    return (
        _table(timed, gap_before=gap, slots_before=slots),
        _table(timed, gap_after=gap, slots_after=slots),
        _table(timed, rank_from_first=rank, time_from_first=time),
        _table(timed, rank_from_last=rank, time_from_last=time),
    )


@kernel
def _add_records(
    asked: Int64s,
    seen: Int64s,
    clock: Float32s,
    days: Float32s,
    rhythm: tuple[Float32s, Float32s, Float32s, Float32s],
    weights: Float32s,
) -> None:
    before, after, opening, closing = rhythm
    for i in range(len(asked)):
        slot, day, a, b, c, d = asked[i]
        for j in range(len(seen)):
            apart, seen_day, place = abs(slot - seen[j, 0]), seen[j, 1], seen[j, 6]
            e, f, g, h = seen[j, 2], seen[j, 3], seen[j, 4], seen[j, 5]
            for view in range(weights.shape[2]):
                weights[i, place, view] += (
                    (clock[apart, view] * days[day, seen_day, view])
                    * (before[a, e, view] * after[b, f, view])
                    * (opening[c, g, view] * closing[d, h, view])
                )
