"""Each user as a typical working day followed by a typical day off, hour by hour."""

import numpy as np

from nextstop.arrays import Bools, Float32s, Int16s, Int64s, read_only
from nextstop.compiled import kernel
from nextstop.data.trajectories import Trajectories
from nextstop.models.similarity.profiles import (
    CONTEXTS,
    affinities,
    argmax_rows,
    day_contexts,
    number_places,
    recency_weights,
    slot_contexts,
    time_profiles,
)

POINTS = 48
HOME_POINT = 3
"""Home is where a user is at 03:00 on a working day."""

TIME_HOURS = 1.5
OTHER_TYPE_WEIGHT = 0.15
MEMORY_DAYS = 60.0


def signatures_of(history: Trajectories, days_off: Bools, present: int) -> Int16s:
    """The x and y of each user's likeliest cell at each hour. Shape (n_users, 2, POINTS).

    Points are numbered `24 * is_day_off + hour`, and records near the day `present` count most.
    Zeros for a user with no records.
    """
    off, hour = np.divmod(np.arange(POINTS), 24)
    targets = np.ravel_multi_index((off, np.zeros_like(off), 2 * hour), CONTEXTS)
    signatures = _likeliest_cells(
        history.offsets,
        (history.day, history.slot, history.x, history.y),
        (day_contexts(days_off), slot_contexts(history.grid.slots_per_day)),
        present,
        affinities(targets, TIME_HOURS, OTHER_TYPE_WEIGHT, other_weekday_weight=1),
    )
    return read_only(signatures, np.int16)


@kernel
def _likeliest_cells(
    offsets: Int64s,
    records: tuple[Int16s, Int16s, Int16s, Int16s],
    contexts: tuple[Int64s, Int64s],
    present: int,
    affinity: Float32s,
) -> Int16s:
    (day, slot, all_x, all_y), (of_day, of_slot) = records, contexts
    signatures = np.zeros((len(offsets) - 1, 2, POINTS), np.int16)
    for user in range(len(signatures)):
        start, count = offsets[user], offsets[user + 1] - offsets[user]
        if count == 0:
            continue
        x, y = np.empty(count, np.int64), np.empty(count, np.int64)
        context = np.empty(count, np.int64)
        for row in range(count):
            x[row], y[row] = all_x[start + row], all_y[start + row]
            context[row] = of_day[day[start + row]] + of_slot[slot[start + row]]
        place, first_row = number_places(x, y)
        weight = recency_weights(day[start : start + count], present, MEMORY_DAYS)
        likeliest = argmax_rows(time_profiles(place, len(first_row), context, weight, affinity))
        for point in range(POINTS):
            row = first_row[likeliest[point]]
            signatures[user, 0, point], signatures[user, 1, point] = x[row], y[row]
    return signatures
