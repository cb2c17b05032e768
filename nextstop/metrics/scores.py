"""Every forecast measure, by user-day, by user, by day and overall."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextstop.arrays import Bools, Float64s, Int16s, Int64s
from nextstop.data.spatial.distances import haversine_km, to_space
from nextstop.data.spatial.positions import degrees_of
from nextstop.data.trajectories import Presence, Slots, Trajectories
from nextstop.errors import InputError
from nextstop.metrics.dtw import dtw_by_day
from nextstop.metrics.geobleu import geobleu_by_day
from nextstop.metrics.intervals import UserMeasure

Edition = int
"""The year of the challenge whose metrics are meant: 2025, or 2024 for 2023 and 2024."""
MAX_NGRAM = {2025: 5, 2024: 3}


NEAR_KM = 0.5
SAME_SPOT_CELLS = 0.1
"""Positions this near each other count as one cell, though its edge may run between them."""


class Measure(NamedTuple):
    title: str
    higher_is_better: bool
    over_rows: bool
    """Whether it is a mean over rows, and not over each user's days and then over users."""


MEASURES = {
    "geobleu": Measure("GEO-BLEU {}", True, False),
    "dtw": Measure("DTW {} km", False, False),
    "accuracy": Measure("exact cell", True, True),
    "within_500m": Measure("within 500 m", True, True),
    "error_km": Measure("error km", False, True),
    "own_cells": Measure("own cells", True, True),
    "city_cells": Measure("city cells", True, True),
}


def is_higher_better(measure: str) -> bool:
    """The measures that only destinations have are all shares of hits."""
    return measure not in MEASURES or MEASURES[measure].higher_is_better


def range_of(measure: str) -> tuple[float, float]:
    """Every measure is a share, where higher is better, or a distance."""
    return (0, 1) if is_higher_better(measure) else (0, np.inf)


def check_edition(edition: int) -> None:
    if edition not in MAX_NGRAM:
        raise InputError(f"--edition is {edition}. Use 2025, or 2024 for 2023 and 2024.")


def titles(edition: Edition, has_positions: bool = False) -> dict[str, str]:
    """What to call each measure. Scores of different editions must not be mistaken for alike."""
    names = [name for name in MEASURES if has_positions or name != "within_500m"]
    return {name: MEASURES[name].title.format(edition) for name in names}


@dataclass(frozen=True, eq=False)
class Scores:
    """The measures of each user-day. Every array has shape (n_user_days,)."""

    edition: Edition
    ids: pa.Array
    user: Int64s
    """An index into `ids`, ascending. Every id has a day."""
    day: Int16s
    rows: Int64s
    values: dict[str, Float64s]

    def by_user(self, measure: str) -> UserMeasure:
        means, weights = self._means(measure, self.user)
        weights = weights if MEASURES[measure].over_rows else np.ones_like(means)
        return UserMeasure(means, weights, range_of(measure))

    def overall(self) -> dict[str, float]:
        return {measure: self.by_user(measure).mean for measure in self.values}

    def user_table(self) -> pa.Table:
        return self._table("uid", self.ids, self.user)

    def day_table(self) -> pa.Table:
        days, group = np.unique(self.day, return_inverse=True)
        return self._table("d", pa.array(days), group)

    @classmethod
    def concatenate(cls, parts: Sequence[Scores]) -> Scores:
        """The scores of several shards or cities, whose users are distinct people."""
        starts = np.cumsum([0, *(len(part.ids) for part in parts)])
        ids = [part.ids for part in parts]
        if len({array.type for array in ids}) > 1:
            ids = [array.cast(pa.string()) for array in ids]
        return cls(
            parts[0].edition,
            pa.concat_arrays(ids),
            np.concatenate([part.user + start for part, start in zip(parts, starts, strict=False)]),
            np.concatenate([part.day for part in parts]),
            np.concatenate([part.rows for part in parts]),
            {key: np.concatenate([part.values[key] for part in parts]) for key in parts[0].values},
        )

    def _means(self, measure: str, group: Int64s) -> tuple[Float64s, Float64s]:
        weights = self.rows if MEASURES[measure].over_rows else np.ones_like(self.rows)
        totals = np.bincount(group, weights).astype(np.float64)
        return np.bincount(group, self.values[measure] * weights) / totals, totals

    def _table(self, name: str, labels: pa.Array, group: Int64s) -> pa.Table:
        rows = np.bincount(group, self.rows).astype(np.int64)
        means = {measure: self._means(measure, group)[0] for measure in self.values}
        return pa.table({name: labels, "rows": rows, **means})


def day_offsets(slots: Slots) -> Int64s:
    """The row at which each user-day starts, and where the last ends."""
    boundary = np.zeros(slots.n_rows + 1, np.bool_)
    boundary[1:-1] = slots.day[1:] != slots.day[:-1]
    boundary[slots.offsets] = True
    return np.flatnonzero(boundary)


def score(
    predicted: Trajectories,
    truth: Trajectories,
    edition: Edition = 2025,
    shares: dict[str, Bools] | None = None,
) -> Scores:
    """Score `predicted`, which has exactly the rows of `truth`.

    `shares` holds more measures, each with a value for every row, such as plausibility.
    """
    offsets = day_offsets(truth)
    starts, rows = offsets[:-1], np.diff(offsets)

    pair = (predicted.x, predicted.y), (truth.x, truth.y)
    same_cell = (predicted.x == truth.x) & (predicted.y == truth.y)
    paths: Any = pair
    if isinstance(truth, Presence):
        positions = degrees_of(predicted), degrees_of(truth)
        error_km, unit_km = haversine_km(*positions[0], *positions[1]), 1.0
        paths = [tuple(np.ascontiguousarray(to_space(*each).T)) for each in positions]
        same_cell |= error_km <= SAME_SPOT_CELLS * truth.grid.cell_km
        by_row = {"accuracy": same_cell, "within_500m": error_km < NEAR_KM, "error_km": error_km}
    else:
        unit_km = truth.grid.cell_km
        error_km = (
            np.hypot(predicted.x - truth.x, predicted.y - truth.y, dtype=np.float64) * unit_km
        )
        by_row = {"accuracy": same_cell, "error_km": error_km}
    by_row |= shares or {}
    values = {
        "geobleu": geobleu_by_day(offsets, *pair, MAX_NGRAM[edition]),
        "dtw": dtw_by_day(offsets, paths[0], paths[1], edition == 2024) * unit_km,
    }
    for name, row_values in by_row.items():
        values[name] = np.add.reduceat(row_values, starts, dtype=np.float64) / rows
    users, user_of_day = np.unique(truth.user_of_rows()[starts], return_inverse=True)
    return Scores(edition, truth.ids.take(users), user_of_day, truth.day[starts], rows, values)
