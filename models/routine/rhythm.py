"""The recording pattern around each record, as small codes, and how far apart two codes are.

Phones record when they move. A record before a long silence is an arrival, and one among many
is part of a journey, so the times of hidden records say much about their places.
"""

import numpy as np

from nextstop.arrays import Float64s, Int64s
from nextstop.models.routine.episodes import UserTimeline

WINDOW_SLOTS = 5
LONG_GAP_SLOTS = np.array([6, 9, 15])
"""Where each class of gap beyond the window begins."""
RANKS = np.array([0, 1, 2, 3, 5, 8])
EDGE_HOURS = np.array([0, 0.5, 1.5, 3, 5, 8])
"""Where each class begins, of a record's rank in its day and of its time from the day's edge."""


def rhythm_codes(timeline: UserTimeline) -> Int64s:
    """For each row: the slots before it, those after it, and how far it is from its day's first
    record and from its last. Shape (n_records, 4).
    """
    time = timeline.day * timeline.grid.slots_per_day + timeline.slot
    rows, hours = np.arange(len(time)), timeline.hours
    first, last = timeline.day_bounds
    codes = [
        _window_codes(time),
        _window_codes(-time[::-1])[::-1],
        _edge_codes(rows - first, hours - hours[first]),
        _edge_codes(last - rows, hours[last] - hours),
    ]
    return np.stack(codes, axis=1)


def _window_codes(time: Int64s) -> Int64s:
    """A bit for each recorded slot just before a record, or the class of a longer silence."""
    padded = np.concatenate([np.full(WINDOW_SLOTS, time[0] - LONG_GAP_SLOTS[-1]), time])
    back = np.arange(1, WINDOW_SLOTS + 1)[:, None]
    slots_back = time - padded[np.arange(WINDOW_SLOTS, len(padded)) - back]
    bits = (1 << slots_back.clip(max=WINDOW_SLOTS + 1) - 1) % (1 << WINDOW_SLOTS)
    silence = (1 << WINDOW_SLOTS) - 1 + np.searchsorted(LONG_GAP_SLOTS, slots_back[0], "right")
    codes: Int64s = np.where(bits[0], bits.sum(axis=0), silence)
    return codes


def _edge_codes(rank: Int64s, hours: Float64s) -> Int64s:
    rank_class = np.searchsorted(RANKS, rank, "right") - 1
    return rank_class * len(EDGE_HOURS) + np.searchsorted(EDGE_HOURS, hours, "right") - 1


def window_distances() -> tuple[Float64s, Float64s]:
    """Between window codes: the log ratio of their gaps, and the slots in which they differ."""
    codes = np.arange((1 << WINDOW_SLOTS) + len(LONG_GAP_SLOTS))
    bits = (codes[:, None] >> np.arange(WINDOW_SLOTS) & 1) * (codes[:, None] < 1 << WINDOW_SLOTS)
    gap = np.append(bits[: 1 << WINDOW_SLOTS].argmax(axis=1) + 1, LONG_GAP_SLOTS * 1.25)
    return _apart(np.log(gap)), _apart(bits).sum(axis=2)


def edge_distances() -> tuple[Float64s, Float64s]:
    """Between edge codes: the classes of rank and the classes of time that part them."""
    rank, hours = np.divmod(np.arange(len(RANKS) * len(EDGE_HOURS)), len(EDGE_HOURS))
    return _apart(rank), _apart(hours)


def _apart(values: Float64s | Int64s) -> Float64s:
    return np.abs(values[:, None] - values).astype(np.float64)
