"""Weight each record by its relevance to each time of the week.

A time is reduced to a context: the type of day, the weekday and the half hour.
"""

import numpy as np

from nextstop.arrays import Bools, Float32s, Int16s, Int64s, read_only
from nextstop.compiled import kernel

HALF_HOURS = 48
CONTEXTS = (2, 7, HALF_HOURS)
"""The shape that a context's number unravels to: day off or not, day % 7, half hour."""
MIN_WEIGHT = 1e-6
"""No record is forgotten altogether, so a user with any record has a cell for every time."""


def day_contexts(days_off: Bools) -> Int64s:
    """The context of each day's midnight. Add `slot_contexts` for a time. Shape (n_days,)."""
    weekday = np.arange(len(days_off)) % 7
    return read_only((days_off * 7 + weekday) * HALF_HOURS, np.int64)


def slot_contexts(slots_per_day: int) -> Int64s:
    """The half hour in which each slot's middle falls. Shape (slots_per_day,)."""
    return read_only(
        (2 * np.arange(slots_per_day) + 1) * HALF_HOURS // (2 * slots_per_day), np.int64
    )


def affinities(
    targets: Int64s, time_hours: float, other_type_weight: float, other_weekday_weight: float
) -> Float32s:
    """Weigh a record in each context for each of `targets`. Shape (contexts, targets)."""
    off, weekday, half_hour = (axis.reshape(-1, 1) for axis in np.indices(CONTEXTS))
    apart = np.abs(half_hour - half_hour[targets].T)
    weight = np.exp(-np.minimum(apart, HALF_HOURS - apart) / 2 / time_hours)
    weight *= np.where(off == off[targets].T, 1, other_type_weight)
    weight *= np.where(weekday == weekday[targets].T, 1, other_weekday_weight)
    return read_only(np.maximum(weight, MIN_WEIGHT), np.float32)


@kernel
def recency_weights(day: Int16s, present: int, memory_days: float) -> Float32s:
    """`exp(-age / memory_days)` for one user's records. Shape (n_records,).

    Age is counted from the day `present`, either way, in days on which the user has a record. So
    a gap of months does not erase a history.
    """
    weights = np.empty(len(day), np.float32)
    decay = np.exp(-1 / memory_days)
    split = np.searchsorted(day, present)
    for start, stop, step in ((split - 1, -1, -1), (split, len(day), 1)):
        weight = 1.0
        for row in range(start, stop, step):
            if row != start and day[row] != day[row - step]:
                weight = max(weight * decay, MIN_WEIGHT)
            weights[row] = weight
    return weights


@kernel
def number_places(x: Int64s, y: Int64s) -> tuple[Int64s, Int64s]:
    """Number distinct points as they first appear. Returns each row's place, each place's row."""
    size = 16
    while size < 2 * len(x):
        size *= 2
    buckets = np.full(size, -1)
    place, first_row = np.empty(len(x), np.int64), np.empty(len(x), np.int64)
    n_places = 0
    for row in range(len(x)):
        bucket = ((x[row] * 2654435761 + y[row] * 2246822519) >> 12) & (size - 1)
        seen = buckets[bucket]
        while seen >= 0 and (x[seen] != x[row] or y[seen] != y[row]):
            bucket = (bucket + 1) & (size - 1)
            seen = buckets[bucket]
        if seen >= 0:
            place[row] = place[seen]
        else:
            buckets[bucket], first_row[n_places], place[row] = row, row, n_places
            n_places += 1
    return place, first_row[:n_places]


@kernel
def time_profiles(
    group: Int64s, n_groups: int, context: Int64s, weight: Float32s, affinity: Float32s
) -> Float32s:
    """The weight of each group's records at each target time. Shape (n_groups, targets)."""
    profiles = np.zeros((n_groups, affinity.shape[1]), np.float32)
    for row in range(len(group)):
        profile, counts_for, share = profiles[group[row]], affinity[context[row]], weight[row]
        for target in range(len(profile)):
            profile[target] += share * counts_for[target]
    return profiles


@kernel
def argmax_rows(profiles: Float32s) -> Int64s:
    """`profiles.argmax(axis=0)`, without the transposed copy that NumPy makes for it."""
    largest = np.zeros(profiles.shape[1], np.float32)
    winner = np.zeros(profiles.shape[1], np.int64)
    for group in range(len(profiles)):
        profile = profiles[group]
        for target in range(len(largest)):
            winner[target] = group if profile[target] > largest[target] else winner[target]
            largest[target] = max(largest[target], profile[target])
    return winner
