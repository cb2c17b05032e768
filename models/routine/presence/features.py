"""What a user's rows say of each of their places, for each slot that is asked."""

from functools import cache
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Float32s, Float64s, Int64s
from nextstop.data.trajectories import Evidence
from nextstop.models.ranking.candidates import ABSENT, CandidateLists, prior_of
from nextstop.models.routine.presence.places import EVIDENCE_WEIGHTS, Places

VIEW_PRIOR = 0.3
"""A pseudo-count added to each view's total weight, which shrinks a view with few rows."""
SHARPENING, NEW_PLACE_WEIGHT = 1.1, 1.5
"""The built-in score raises weights to this power, and gives "elsewhere" this weight."""
OTHER_KIND = 0.3
"""What a working day counts for on a day off, and the reverse."""
MAX_OTHER_ROWS, MAX_OTHER_PER_SCATTERED = 0.5, 2.0
"""Limits on all such rows together, so that they never outvote a regular weekend."""
NIGHT_WEIGHT = 0.06
"""How much late evenings and nights say of a night for which there is no other evidence."""


class View(NamedTuple):
    """One way to weight the user's rows by their likeness to the slot that is asked."""

    rows: str
    hours: str
    other_kind: float
    """The weight of a working day for a day off, and the reverse."""
    other_weekday: float


VIEWS = {
    "usual": View("weighted", "usual", 0, 0.8),
    "any day": View("weighted", "usual", 1, 0.8),
    "time": View("sure", "narrow", 1, 1),
    "part of day": View("weighted", "wide", OTHER_KIND, 1),
    "kind of day": View("sure", "narrow", 0, 1),
    "weekday": View("sure", "usual", 1, 0),
    "last days": View("recent", "usual", 0.5, 1),
    "recorded": View("recorded", "usual", OTHER_KIND, 1),
    "stayed": View("stayed", "usual", OTHER_KIND, 1),
    "unsure": View("unsure", "usual", OTHER_KIND, 1),
    "all day": View("weighted", "any", 1, 1),
}
"""The first two make the built-in score."""


def candidate_lists(
    places: Places, place: Int64s, day: Int64s, slot: Int64s, size: int
) -> CandidateLists:
    """The places as candidates for each asked day and slot, padded to `size`.

    `place` is each row's, after any move.
    """
    rows, n = places.rows, len(places)
    counts = _view_counts(places, place, day, slot)
    counts[0] += _from_other_days(counts[0], counts[1])
    totals = counts.sum(axis=2, keepdims=True)
    shares = counts[..., :n] / (totals + VIEW_PRIOR)
    km = places.km_apart
    near = np.exp(-(np.minimum(km * np.float32(1000 / rows.grid.cell_meters), 20) ** 2))

    sure = np.flatnonzero(places.is_sure)
    visited = np.zeros((places.day_index[-1] + 1, n + 1), np.float32)
    visited[places.day_index[sure], place[sure]] = 1
    last_day = np.full(n + 1, rows.day[0] - 1)
    last_day[place] = rows.day
    from_last = km[place[-1]] if place[-1] < n else np.full(n, 5.0)
    hours_ahead = (day - rows.day[-1]) * 24 + (slot - rows.slot[-1]) * rows.grid.slot_hours
    features = dict(zip(VIEWS, np.log(shares + 0.005), strict=True)) | {
        "share": shares[0],
        "around": np.log(shares[0] @ near + 0.005),
        "around lately": np.log(shares[list(VIEWS).index("last days")] @ near + 0.005),
        "from likeliest": np.log(km + 0.2)[shares[0].argmax(axis=1)],
        "share of days": np.log(visited[:, :n].mean(axis=0) + 0.02),
        "share of last days": visited[-5:, :n].mean(axis=0),
        "days since last": np.log1p(rows.day[-1] - last_day[:n]),
        "from last place": np.log(from_last + 0.2),
        "still there": np.exp(-from_last - abs(hours_ahead[:, None]) / 12),
    }
    angle = 2 * np.pi * slot / rows.grid.slots_per_day
    context = (
        np.sin(angle),
        np.cos(angle),
        places.days_off[day],
        np.log1p(abs(hours_ahead) / 24),
        np.log(totals[0, :, 0] + 0.1),
        shares[0].max(axis=1),
        counts[0].max(axis=1) / totals[0, :, 0],
        np.full(len(day), np.log(len(visited))),
        np.full(len(day), places.is_sure.mean()),
    )
    values = np.zeros((len(day), len(features), size), np.float32)
    for index, column in enumerate(features.values()):
        values[:, index, :n] = column
    prior = np.full((len(day), size), ABSENT)
    raised = counts[0] ** SHARPENING
    seen = totals[0] / (totals[0] + NEW_PLACE_WEIGHT)
    prior[:, :n] = prior_of(
        raised[:, :n] / raised.sum(axis=1, keepdims=True) * seen + np.float32(1e-6)
    )
    return CandidateLists(values.mT, np.array(context, np.float32).T, prior, tuple(features))


def _from_other_days(own: Float32s, every: Float32s) -> Float32s:
    """What days of the other kind add to the weights from days of the asked kind."""
    other = OTHER_KIND * np.maximum(every - own, 0)
    scattered = own.sum(axis=1) - own.max(axis=1)
    most = MAX_OTHER_ROWS + MAX_OTHER_PER_SCATTERED * scattered
    added: Float32s = other * np.minimum(most / (other.sum(axis=1) + 1e-6), 1)[:, None]
    return added


def _view_counts(places: Places, place: Int64s, day: Int64s, slot: Int64s) -> Float32s:
    """Each view's weight of rows at each place, and last at others. (n_views, n_asked, n + 1)."""
    rows, width, n_slots = places.rows, len(places) + 1, places.rows.grid.slots_per_day
    # A day's type is its weekday, plus 7 if it is a day off.
    seen, row_type = np.unique(rows.day % 7 + 7 * places.days_off[rows.day], return_inverse=True)
    asked, asked_type = np.unique(day % 7 + 7 * places.days_off[day], return_inverse=True)
    same_kind, same_weekday = asked[:, None] // 7 == seen // 7, asked[:, None] % 7 == seen % 7
    keys = (row_type * n_slots + rows.slot) * width + place
    tables = {
        name: np.bincount(keys, weights, len(seen) * n_slots * width).astype(np.float32)
        for name, weights in _row_weights(places).items()
    }
    counts = np.empty((len(VIEWS), len(day), width), np.float32)
    for index, view in enumerate(VIEWS.values()):
        days = np.where(same_kind, 1, view.other_kind) * np.where(
            same_weekday, 1, view.other_weekday
        )
        by_slot = days.astype(np.float32) @ tables[view.rows].reshape(len(seen), -1)
        smoothed = _hour_weights(n_slots)[view.hours] @ by_slot.reshape(-1, n_slots, width)
        counts[index] = smoothed[asked_type, slot]
    return counts


def _row_weights(places: Places) -> dict[str, Float64s]:
    evidence, age = places.rows.evidence, places.rows.day[-1] - places.rows.day
    slow = 0.5 ** np.minimum(age / 28, 5)
    return {
        "weighted": places.weights,
        "recent": EVIDENCE_WEIGHTS[evidence] * 0.5 ** np.minimum(age / 2, 20),
        "sure": slow * places.is_sure,
        "recorded": slow * (evidence == Evidence.RECORDED),
        "stayed": slow * (evidence == Evidence.SHORT_SILENCE),
        "unsure": slow * ~places.is_sure,
    }


@cache
def _hour_weights(n_slots: int) -> dict[str, Float32s]:
    """The weight of a row in each slot for each asked slot. Shapes (n_slots, n_slots)."""
    hour = (np.arange(n_slots) + 0.5) * 24 / n_slots
    apart = abs((hour[:, None] - hour + 12) % 24 - 12)
    # People sleep where they were late in the evening, not where they first check in.
    is_night, is_late = (hour >= 23) | (hour < 6), (hour >= 19) | (hour < 5)
    tail = np.where(is_night[:, None], NIGHT_WEIGHT * is_late, 0.05 * np.exp(-apart / 4))
    weights = {
        "usual": np.exp(-apart / 0.7) + tail + 0.002,
        "narrow": np.exp(-apart / 0.25),
        "wide": np.exp(-apart / 2.5),
        "any": np.full_like(apart, 0.1),
    }
    return {name: values.astype(np.float32) for name, values in weights.items()}
