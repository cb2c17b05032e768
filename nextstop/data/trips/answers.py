"""The predictions of destination models, and the true destinations that they are scored on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextstop.arrays import Float64s, Int64s, group_of_rows, offsets_of, rows_of_groups
from nextstop.data.trips.trips import Trips


@dataclass(frozen=True, eq=False)
class Located:
    """Places for some trips: trip `t` has the rows `offsets[t]:offsets[t + 1]`."""

    offsets: Int64s
    place: pa.Array
    """Ids of places, as text. Like all that follow, of shape (n_rows,)."""
    lat: Float64s
    lng: Float64s

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The trips of every part, one part after another."""
        offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
        place = pa.concat_arrays([part.place for part in parts])
        names = [field.name for field in fields(cls)[2:]]
        numbers = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        return cls(offsets, place, *numbers)

    def take(self, trips: NDArray[np.integer[Any]]) -> Self:
        rows, offsets = rows_of_groups(self.offsets, trips)
        numbers = (getattr(self, field.name)[rows] for field in fields(self)[2:])
        return type(self)(offsets, self.place.take(rows), *numbers)

    def _columns(self, prefixes: Trips, **between: Any) -> dict[str, Any]:
        trip = group_of_rows(self.offsets)
        who = {"uid": prefixes.ids.take(prefixes.user[trip]), "trip": prefixes.trip_ids.take(trip)}
        # Eight decimals are a millimetre.
        where = {"place": self.place, "lat": self.lat.round(8), "lng": self.lng.round(8)}
        return who | between | where


def destinations_of(trips: Trips) -> Located:
    """Return the destination of each whole trip, one row for each."""
    ends = trips.points[trips.last]
    place = trips.places.ids.take(ends.place)
    return Located(np.arange(trips.n_trips + 1), place, ends.lat, ends.lng)


@dataclass(frozen=True, eq=False)
class Ranked(Located):
    """Each prefix's likely destinations, best first: at least one, and no place twice."""

    probability: Float64s
    """The probabilities of one prefix sum to at most 1. The rest belongs to unlisted places."""

    @classmethod
    def of(
        cls,
        place_ids: pa.Array,
        place: NDArray[np.integer[Any]],
        lat: NDArray[Any],
        lng: NDArray[Any],
        probability: NDArray[Any],
    ) -> Ranked:
        """From arrays of shape (n_prefixes, k). `place` indexes `place_ids`; -1 is no row."""
        used = place >= 0
        values = (array[used].astype(np.float64) for array in (lat, lng, probability))
        return cls(offsets_of(used.sum(axis=1)), place_ids.take(place[used]), *values)

    @property
    def rank(self) -> Int64s:
        """Each row's rank, from 1."""
        return np.arange(1, len(self.lat) + 1) - np.repeat(self.offsets[:-1], np.diff(self.offsets))

    def table(self, prefixes: Trips) -> pa.Table:
        # Rounded down, so that a prefix's printed probabilities never add up to more than 1.
        probability = np.floor(self.probability * 1e6) / 1e6
        return pa.table(self._columns(prefixes, rank=self.rank) | {"probability": probability})


@dataclass(frozen=True, eq=False)
class Recovered(Located):
    """The points that a model puts into the gaps of each prefix, in time order; often none."""

    probability: Float64s
    arrival: Int64s
    """Seconds since 1970, counted as `Points.arrival` counts them."""

    def table(self, prefixes: Trips) -> pa.Table:
        seconds, zone = self.arrival, prefixes.layout.timezone
        if zone is None:  # Times without a zone are on the local clock.
            seconds = seconds + np.repeat(
                prefixes.points.clock_shift[prefixes.last], np.diff(self.offsets)
            )
        when = pa.array(seconds, pa.timestamp("s", zone))
        columns = self._columns(prefixes, datetime=when)
        return pa.table(columns | {"probability": self.probability.round(6)})
