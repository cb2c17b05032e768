"""How good ranked destinations are: recall by place, hits within 500 m, and error in km."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextstop.arrays import Bools, Float64s, Int32s, group_of_rows
from nextstop.data.spatial.distances import haversine_km
from nextstop.data.trips.answers import Located, Ranked, destinations_of
from nextstop.data.trips.trips import Trips
from nextstop.metrics.intervals import UserMeasure
from nextstop.metrics.scores import range_of

HIT_KM = 0.5
ROUNDING_KM = 2e-6
"""Adjacent 500 m cells are exactly `HIT_KM` apart, and rounding must not decide if they hit."""
DEPTHS = (1, 5, 10)

TITLES = {
    **{f"hit@{k}": f"hit@{k}" for k in DEPTHS},
    **{f"recall@{k}": f"Recall@{k}" for k in DEPTHS},
    "error_km": "error km",
}


@dataclass(frozen=True, eq=False)
class TripScores:
    """The measures of each trip. Overall figures are means over trips."""

    ids: pa.Array
    user: Int32s
    """An index into `ids` for each trip. Every id has a trip."""
    values: dict[str, Float64s]

    def by_user(self, measure: str) -> UserMeasure:
        trips = np.bincount(self.user).astype(np.float64)
        return UserMeasure(
            np.bincount(self.user, self.values[measure]) / trips, trips, range_of(measure)
        )

    def overall(self) -> dict[str, float]:
        return {measure: float(values.mean()) for measure, values in self.values.items()}


def score_trips(ranked: Ranked, trips: Trips) -> TripScores:
    """Score the answers for prefixes of `trips`, which are whole."""
    return TripScores(trips.ids, trips.user, measure_answers(ranked, destinations_of(trips)))


def measure_answers(ranked: Ranked, truth: Located) -> dict[str, Float64s]:
    """Each measure for each trip. The error is that of rank 1: the MTSA-SC paper's EDS."""
    trip, rank, starts = group_of_rows(ranked.offsets), ranked.rank, ranked.offsets[:-1]
    error_km = haversine_km(ranked.lat, ranked.lng, truth.lat[trip], truth.lng[trip])
    right: dict[str, Bools] = {
        "hit": error_km <= HIT_KM + ROUNDING_KM,
        "recall": pc.equal(ranked.place, truth.place.take(trip)).to_numpy(zero_copy_only=False),
    }
    values: dict[str, Float64s] = {}
    for name, is_right in right.items():
        best = np.minimum.reduceat(np.where(is_right, rank, np.inf), starts)
        values |= {f"{name}@{k}": (best <= k).astype(np.float64) for k in DEPTHS}
    return values | {"error_km": error_km[starts]}
