"""Select the candidate cells of the `choice` head, and compute their features."""

from functools import cache
from typing import Any

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.adversarial.timelines import KINDS_OF_DAY, Queries, Rows

MAX_RECORDS = 512
"""Only this many of a user's latest records count, so that an example's cost is bounded."""

COUNT_FEATURES = (
    "visits",
    "recent visits",
    "visits at this time",
    "visits around this time",
    "visits around this time on this weekday",
    "arrivals from the last cell",
    "arrivals from the last cell around this time",
    "arrivals from near the last cell after a similar gap",
)
VISITS, RECENT, NOW, AROUND, WEEKDAY, FOLLOWS, FOLLOWS_AROUND, FOLLOWS_NEAR = range(8)
N_COUNTS = len(COUNT_FEATURES)
OTHER_FEATURES = ("is the last", "recency", "near the last", "near the one before", "on their line")
N_FEATURES = N_COUNTS + len(OTHER_FEATURES)

AGE_DECAY = np.exp(-np.arange(128)[:, None] / [30.0, 2.0]).astype(np.float32)
"""A record's weight by its age in days: for all visits, and for recent ones."""
NEAR_HOURS = (0.6, 2.0)
NEAR_CELLS = 2
_kinds = np.arange(KINDS_OF_DAY)
DAY_TYPE_WEIGHT = np.where(_kinds[:, None] // 7 == _kinds // 7, 1, 0.2).astype(np.float32)
"""The weight of a record, by the query's day type and its own: 1 if both are working days or both
are days off."""


@cache
def time_weights(slots_per_day: int) -> Float32s:
    """Narrow and wide time-of-day weights, indexed by `slots_per_day + slot - target slot`."""
    apart = np.arange(2 * slots_per_day) % slots_per_day
    hours = np.minimum(apart, slots_per_day - apart) * 24 / slots_per_day
    return np.asarray(np.exp(-hours[:, None] / NEAR_HOURS), np.float32)


@kernel
def find_candidates(
    rows: Rows, queries: Queries, by_time: Float32s, size: int
) -> tuple[Int64s, Float32s]:
    """Select up to `size` of the user's cells for each query, and compute their features.

    Returns each cell's latest row or -1, shape (n, size), and the square roots of its shares of
    the `COUNT_FEATURES` followed by its `OTHER_FEATURES`, of shape (n, size, N_FEATURES).
    """
    target, start, known, end = queries
    chosen = np.full((len(target), size), -1, np.int64)
    features = np.zeros((len(target), size, N_FEATURES), np.float32)
    # Places are numbered as they appear, so a place's number is below its row's.
    max_places = 0
    for i in range(len(target)):
        max_places = max(max_places, known[i] - start[i])
    counts = np.zeros((max_places, N_COUNTS), np.float32)
    latest, priority = np.empty(MAX_RECORDS + 1, np.int64), np.empty(MAX_RECORDS, np.float32)
    scale = np.empty(N_COUNTS, np.float32)
    for i in range(len(target)):
        first = max(start[i], known[i] - MAX_RECORDS)
        records = rows[first : known[i]]
        last, before = rows[end[i] - 1], rows[max(end[i] - 2, first)]
        n = _count_visits(records, target[i], by_time, counts, latest)
        _count_transitions(records, target[i], last, by_time, counts)
        _score_places(records, latest[:n], last, counts, scale, priority)
        floor, taken = _kth_largest(priority[:n], size), 0
        for entry in range(n):
            visit = records[latest[entry]]
            if priority[entry] >= floor and taken < size:
                chosen[i, taken] = first + latest[entry]
                for kind in range(N_COUNTS):
                    features[i, taken, kind] = np.sqrt(counts[visit.place, kind] * scale[kind])
                others = _other_features(visit, len(records) - latest[entry], last, before)
                for kind in range(len(others)):
                    features[i, taken, N_COUNTS + kind] = others[kind]
                taken += 1
            for kind in range(N_COUNTS):
                counts[visit.place, kind] = 0
    return chosen, features


@kernel
def _count_visits(
    records: Rows, target: Any, by_time: Float32s, counts: Float32s, latest: Int64s
) -> int:
    """Count visits by place and list each place's latest row, newest first. Returns how many."""
    today, shift, n = records[-1].day, np.uint64(len(by_time) // 2 - target.slot), np.uint64(0)
    for row in range(len(records) - 1, -1, -1):
        visit = records[np.uint64(row)]
        age, when = np.uint64(min(today - visit.day, len(AGE_DECAY) - 1)), visit.slot + shift
        weight = AGE_DECAY[age, 0]
        day_weight = weight * DAY_TYPE_WEIGHT[target.kind, visit.kind]
        around = day_weight * by_time[when, 1]
        # Without a branch, since whether a place is new cannot be foreseen.
        latest[n] = row
        n += np.uint64(counts[visit.place, VISITS] == 0)
        counts[visit.place, VISITS] += weight
        counts[visit.place, RECENT] += AGE_DECAY[min(age, np.uint64(30)), 1]
        counts[visit.place, NOW] += day_weight * by_time[when, 0]
        counts[visit.place, AROUND] += around
        counts[visit.place, WEEKDAY] += around * np.float32(visit.kind == target.kind)
    return int(np.int64(n))


@kernel
def _count_transitions(
    records: Rows, target: Any, last: Any, by_time: Float32s, counts: Float32s
) -> None:
    """Count the places that the user went to next, whenever they were at or near `last`."""
    slots_per_day = len(by_time) // 2
    today, shift = records[-1].day, np.uint64(slots_per_day - target.slot)
    gap = abs(slots_between(last, target, slots_per_day))
    for row in range(1, len(records)):
        previous, visit = records[np.uint64(row - 1)], records[np.uint64(row)]
        away = max(abs(previous.x - last.x), abs(previous.y - last.y))
        if away > NEAR_CELLS:
            continue
        weight = AGE_DECAY[np.uint64(min(today - visit.day, len(AGE_DECAY) - 1)), 0]
        around = weight * DAY_TYPE_WEIGHT[target.kind, visit.kind] * by_time[visit.slot + shift, 1]
        earlier_gap = slots_between(previous, visit, slots_per_day)
        gap_similarity = np.float32(min(gap, earlier_gap)) / np.float32(max(gap, earlier_gap))
        counts[visit.place, FOLLOWS] += weight * np.float32(away == 0)
        counts[visit.place, FOLLOWS_AROUND] += around * np.float32(away == 0)
        counts[visit.place, FOLLOWS_NEAR] += around * gap_similarity


@kernel
def _score_places(
    records: Rows, latest: Int64s, last: Any, counts: Float32s, scale: Float32s, priority: Float32s
) -> None:
    """Fill `scale`, which turns counts into shares, and `priority`, each place's sum of shares. The
    last cell, and those seen just before it, get a bonus."""
    for kind in range(N_COUNTS):
        scale[kind] = 0.5
    for row in latest:
        for kind in range(N_COUNTS):
            scale[kind] += counts[records[np.uint64(row)].place, kind]
    for kind in range(N_COUNTS):
        scale[kind] = 1 / scale[kind]
    for entry in range(len(latest)):
        place = records[np.uint64(latest[entry])].place
        share = np.float32(place == last.place) + np.float32(0.5) / np.float32((entry + 1) ** 2)
        for kind in range(N_COUNTS):
            share += counts[place, kind] * scale[kind]
        priority[entry] = share


@kernel
def _kth_largest(values: Float32s, k: int) -> float:
    """Return the k-th largest of positive values, or 0 if there are fewer. It bisects on their
    bits, which sort as they do: counting vectorises, where a sort stalls on every comparison."""
    bits, found = values.view(np.int32), np.int32(0)
    for bit in range(30, -1, -1):
        trial, above = np.int32(found | 1 << bit), np.int32(0)
        for entry in range(len(bits)):
            above = np.int32(above + (bits[entry] >= trial))
        if above >= k:
            found = trial
        if above == k:
            break
    return float(np.int32(found).view(np.float32))


@kernel
def _other_features(visit: Any, records_ago: int, last: Any, before: Any) -> tuple[np.float32, ...]:
    return (
        np.float32(visit.place == last.place),
        np.float32(1) / np.sqrt(np.float32(records_ago)),
        _closeness(visit.x - last.x, visit.y - last.y),
        _closeness(visit.x - before.x, visit.y - before.y),
        _closeness(visit.x - 2 * last.x + before.x, visit.y - 2 * last.y + before.y),
    )


@kernel
def _closeness(dx: int, dy: int) -> np.float32:
    one = np.float32(1)
    return np.float32(one / np.sqrt(one + np.sqrt(np.float32(dx * dx + dy * dy))))


@kernel
def slots_between(earlier: Any, later: Any, slots_per_day: int) -> int:
    days: int = later.day - earlier.day
    return days * slots_per_day + int(np.int64(later.slot) - np.int64(earlier.slot))
