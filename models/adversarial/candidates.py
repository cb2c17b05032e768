"""The cells that the `choice` head picks among, and the evidence for each."""

from functools import cache
from typing import Any

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.compiled import kernel
from nextstop.models.adversarial.timelines import KINDS_OF_DAY, Questions, Rows

MEMORY = 512
"""Only this many of a user's latest records count, so that an example's cost is bounded."""

TALLIES = (
    "visits",
    "recent visits",
    "visits at this time",
    "visits around this time",
    "visits around this time on this weekday",
    "arrivals from the last cell",
    "arrivals from the last cell around this time",
    "arrivals from near the last cell after a like gap",
)
VISITS, RECENT, NOW, AROUND, WEEKDAY, FOLLOWS, FOLLOWS_AROUND, FOLLOWS_NEAR = range(8)
N_TALLIES = len(TALLIES)
SINGLES = ("is the last cell", "recency", "near the last", "near the one before", "on their line")
N_FEATURES = N_TALLIES + len(SINGLES)

FADING = np.exp(-np.arange(128)[:, None] / [30.0, 2.0]).astype(np.float32)
"""A record's weight by its age in days: for all visits, and for recent ones."""
NEAR_HOURS = (0.6, 2.0)
NEAR_CELLS = 2
_kinds = np.arange(KINDS_OF_DAY)
LIKE_DAY = np.where(_kinds[:, None] // 7 == _kinds // 7, 1, 0.2).astype(np.float32)
"""A record's weight by its kind of day and that of the question: working days count for each
other, and so do days off."""


@cache
def time_weights(slots_per_day: int) -> Float32s:
    """A record's narrow and wide weight, at `slots_per_day + its slot - the slot asked for`."""
    apart = np.arange(2 * slots_per_day) % slots_per_day
    hours = np.minimum(apart, slots_per_day - apart) * 24 / slots_per_day
    return np.asarray(np.exp(-hours[:, None] / NEAR_HOURS), np.float32)


@kernel
def find_candidates(
    rows: Rows, questions: Questions, by_time: Float32s, size: int
) -> tuple[Int64s, Float32s]:
    """For each question, up to `size` of the user's cells, with their features.

    Returns the latest row in each cell, or -1, of shape (n, size), and the roots of its shares of
    the `TALLIES` followed by its `SINGLES`, of shape (n, size, N_FEATURES).
    """
    asked, start, known, end = questions
    chosen = np.full((len(asked), size), -1, np.int64)
    features = np.zeros((len(asked), size, N_FEATURES), np.float32)
    # Places are numbered as they appear, so a place's number is below its row's.
    most_places = 0
    for i in range(len(asked)):
        most_places = max(most_places, known[i] - start[i])
    tallies = np.zeros((most_places, N_TALLIES), np.float32)
    latest, priority = np.empty(MEMORY + 1, np.int64), np.empty(MEMORY, np.float32)
    scale = np.empty(N_TALLIES, np.float32)
    for i in range(len(asked)):
        first = max(start[i], known[i] - MEMORY)
        past, last, before = rows[first : known[i]], rows[end[i] - 1], rows[max(end[i] - 2, first)]
        n = _tally_visits(past, asked[i], by_time, tallies, latest)
        _tally_arrivals(past, asked[i], last, by_time, tallies)
        _weigh(past, latest[:n], last, tallies, scale, priority)
        floor, taken = _kth_largest(priority[:n], size), 0
        for entry in range(n):
            visit = past[latest[entry]]
            if priority[entry] >= floor and taken < size:
                chosen[i, taken] = first + latest[entry]
                for kind in range(N_TALLIES):
                    features[i, taken, kind] = np.sqrt(tallies[visit.place, kind] * scale[kind])
                singles = _singles(visit, len(past) - latest[entry], last, before)
                for kind in range(len(singles)):
                    features[i, taken, N_TALLIES + kind] = singles[kind]
                taken += 1
            for kind in range(N_TALLIES):
                tallies[visit.place, kind] = 0
    return chosen, features


@kernel
def _tally_visits(
    past: Rows, asked: Any, by_time: Float32s, tallies: Float32s, latest: Int64s
) -> int:
    """Add up each place's visits, and list its latest row, latest first. Returns how many."""
    today, shift, n = past[-1].day, np.uint64(len(by_time) // 2 - asked.slot), np.uint64(0)
    for row in range(len(past) - 1, -1, -1):
        visit = past[np.uint64(row)]
        age, when = np.uint64(min(today - visit.day, len(FADING) - 1)), visit.slot + shift
        weight = FADING[age, 0]
        alike = weight * LIKE_DAY[asked.kind, visit.kind]
        around = alike * by_time[when, 1]
        # Without a branch, since whether a place is new cannot be foreseen.
        latest[n] = row
        n += np.uint64(tallies[visit.place, VISITS] == 0)
        tallies[visit.place, VISITS] += weight
        tallies[visit.place, RECENT] += FADING[min(age, np.uint64(30)), 1]
        tallies[visit.place, NOW] += alike * by_time[when, 0]
        tallies[visit.place, AROUND] += around
        tallies[visit.place, WEEKDAY] += around * np.float32(visit.kind == asked.kind)
    return int(np.int64(n))


@kernel
def _tally_arrivals(
    past: Rows, asked: Any, last: Any, by_time: Float32s, tallies: Float32s
) -> None:
    """Add up where the user went next, whenever they were at or near the `last` cell."""
    slots_per_day = len(by_time) // 2
    today, shift = past[-1].day, np.uint64(slots_per_day - asked.slot)
    gap = abs(slots_between(last, asked, slots_per_day))
    for row in range(1, len(past)):
        came, visit = past[np.uint64(row - 1)], past[np.uint64(row)]
        away = max(abs(came.x - last.x), abs(came.y - last.y))
        if away > NEAR_CELLS:
            continue
        weight = FADING[np.uint64(min(today - visit.day, len(FADING) - 1)), 0]
        around = weight * LIKE_DAY[asked.kind, visit.kind] * by_time[visit.slot + shift, 1]
        then = slots_between(came, visit, slots_per_day)
        like_gap = np.float32(min(gap, then)) / np.float32(max(gap, then))
        tallies[visit.place, FOLLOWS] += weight * np.float32(away == 0)
        tallies[visit.place, FOLLOWS_AROUND] += around * np.float32(away == 0)
        tallies[visit.place, FOLLOWS_NEAR] += around * like_gap


@kernel
def _weigh(
    past: Rows, latest: Int64s, last: Any, tallies: Float32s, scale: Float32s, priority: Float32s
) -> None:
    """Set `scale`, which turns tallies into shares, and each place's sum of shares. The last cell,
    and those seen just before it, get a head start."""
    for kind in range(N_TALLIES):
        scale[kind] = 0.5
    for row in latest:
        for kind in range(N_TALLIES):
            scale[kind] += tallies[past[np.uint64(row)].place, kind]
    for kind in range(N_TALLIES):
        scale[kind] = 1 / scale[kind]
    for entry in range(len(latest)):
        place = past[np.uint64(latest[entry])].place
        share = np.float32(place == last.place) + np.float32(0.5) / np.float32((entry + 1) ** 2)
        for kind in range(N_TALLIES):
            share += tallies[place, kind] * scale[kind]
        priority[entry] = share


@kernel
def _kth_largest(values: Float32s, k: int) -> float:
    """Of positive values, or 0 if there are fewer. Bisects on their bits, which rank as they do:
    counting runs on vector lanes, where a sort would stall on every comparison."""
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
def _singles(visit: Any, records_ago: int, last: Any, before: Any) -> tuple[np.float32, ...]:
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
