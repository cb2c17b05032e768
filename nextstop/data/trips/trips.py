"""Trips as flat typed arrays, with offsets per trip and per user."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import ConfigDict, Field

from nextstop.arrays import (
    Bools,
    Float64s,
    Int32s,
    Int64s,
    group_of_rows,
    offsets_of,
    offsets_where,
    read_only,
    rows_of_groups,
)
from nextstop.data.io.documents import Document
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.trips.places import Features, Places


class TripLayout(Document):
    """The options that turn a file into trips. A model keeps those that it was fitted with."""

    describes = "a trip layout"

    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = 1
    timezone: str | None = None
    cell_meters: float = Field(default=500.0, ge=10, le=100_000)
    """The side of the cells that are the places, where the file names none."""
    gap_minutes: float | None = Field(default=None, gt=0)
    """Where the file numbers no trips, a longer silence ends one. None suits the kind of data."""
    stay_minutes: float = Field(default=20.0, gt=0)
    """Staying this long within `stay_meters` also ends a trip."""
    stay_meters: float = Field(default=200.0, gt=0)
    context: tuple[str, ...] = ()
    """The names of the numeric columns to keep with each point."""

    def __repr_name__(self) -> str:
        """Stored checkpoints and searches identify their data by a hash of this very `repr`."""
        return "Layout"


@dataclass(frozen=True, eq=False)
class TripPoints:
    """Who was where and when, a row a point. Arrays are read-only, of shape (n_points,)."""

    places: Places
    place: Int32s
    """An index into `places`."""
    lat: Float64s
    lng: Float64s
    arrival: Int64s
    """Seconds since 1970. Add `clock_shift` for the local time of day."""
    departure: Int64s
    """The same as `arrival` where the file has no departure times."""
    clock_shift: Int32s
    context: Features

    row_types: ClassVar[dict[str, type[np.generic]]] = {
        "place": np.int32,
        "lat": np.float64,
        "lng": np.float64,
        "arrival": np.int64,
        "departure": np.int64,
        "clock_shift": np.int32,
    }

    def __post_init__(self) -> None:
        for name, dtype in self.row_types.items():
            object.__setattr__(self, name, read_only(getattr(self, name), dtype))

    def __len__(self) -> int:
        return len(self.place)

    def __getitem__(self, rows: NDArray[Any]) -> TripPoints:
        columns = {name: getattr(self, name)[rows] for name in self.row_types}
        context = Features(self.context.names, self.context.values[rows])
        return replace(self, **columns, context=context)

    @property
    def local_arrival(self) -> Int64s:
        """Seconds since 1970 on the local clock, for `weekday` and the time of day."""
        return self.arrival + self.clock_shift

    @property
    def local_departure(self) -> Int64s:
        return self.departure + self.clock_shift


def weekday(local_seconds: Int64s) -> Int64s:
    """0 for Monday to 6 for Sunday."""
    return (local_seconds // DAY_SECONDS + 3) % 7


@dataclass(frozen=True, eq=False)
class Trips:
    """Whole trips, whose last point is the destination, or the prefixes of unfinished ones.

    User `u` has the trips `user_offsets[u]:user_offsets[u + 1]`, at least one, in the order in
    which they ended. Trip `t` has the points `offsets[t]:offsets[t + 1]`, at least one, in time
    order.
    """

    layout: TripLayout
    ids: pa.Array
    """The users' ids as their file has them, int64 or text. Shape (n_users,)."""
    user_offsets: Int64s
    trip_ids: pa.Array
    """Each trip's id, which tells it from the same user's others. Shape (n_trips,)."""
    offsets: Int64s
    points: TripPoints

    def __post_init__(self) -> None:
        for name in ("user_offsets", "offsets"):
            object.__setattr__(self, name, read_only(getattr(self, name), np.int64))

    @classmethod
    def of(
        cls,
        layout: TripLayout,
        ids: pa.Array,
        user: NDArray[np.integer[Any]],
        trip_ids: pa.Array,
        offsets: Int64s,
        points: TripPoints,
    ) -> Trips:
        """Build from trips in any order. `user` indexes `ids` for each trip."""
        began, ended = points.arrival[offsets[:-1]], points.departure[offsets[1:] - 1]
        order = np.lexsort((began, ended, user))
        users, counts = np.unique(user, return_counts=True)
        if (np.diff(order) < 0).any():
            rows, offsets = rows_of_groups(offsets, order)
            trip_ids, points = trip_ids.take(order), points[rows]
        return cls(layout, ids.take(users), offsets_of(counts), trip_ids, offsets, points)

    @classmethod
    def concatenate(cls, parts: Sequence[Trips]) -> Trips:
        """The users of every part, one part after another. Their places have no features yet."""
        first, every = parts[0], [part.places for part in parts]
        coded = pa.concat_arrays([places.ids for places in every]).dictionary_encode()
        number = coded.indices.to_numpy()
        example = np.unique(number, return_index=True)[1]
        lat, lng = np.hstack([(places.lat, places.lng) for places in every])[:, example]
        places = Places(coded.dictionary, lat, lng, Features.none(len(lat)), first.places.are_cells)
        starts = offsets_of(np.array(list(map(len, every))))
        columns = {
            name: np.concatenate([getattr(part.points, name) for part in parts])
            for name in TripPoints.row_types
        }
        columns["place"] = number[
            columns["place"] + np.repeat(starts[:-1], [len(p.points) for p in parts])
        ]
        context = replace(
            first.points.context, values=np.concatenate([p.points.context.values for p in parts])
        )
        return cls(
            first.layout,
            pa.concat_arrays([part.ids for part in parts]),
            offsets_of(np.concatenate([np.diff(part.user_offsets) for part in parts])),
            pa.concat_arrays([part.trip_ids for part in parts]),
            offsets_of(np.concatenate([part.lengths for part in parts])),
            TripPoints(places, **columns, context=context),
        )

    @property
    def n_users(self) -> int:
        return len(self.user_offsets) - 1

    @property
    def n_trips(self) -> int:
        return len(self.offsets) - 1

    @property
    def places(self) -> Places:
        return self.points.places

    @property
    def lengths(self) -> Int64s:
        """Each trip's number of points. Like all that follow, of shape (n_trips,)."""
        return np.diff(self.offsets)

    @cached_property
    def user(self) -> Int32s:
        return read_only(group_of_rows(self.user_offsets), np.int32)

    @property
    def first(self) -> Int64s:
        """The row of each trip's first point."""
        return self.offsets[:-1]

    @property
    def last(self) -> Int64s:
        """The row of each trip's last point."""
        return self.offsets[1:] - 1

    @cached_property
    def began(self) -> Int64s:
        return read_only(self.points.arrival[self.first], np.int64)

    @cached_property
    def ended(self) -> Int64s:
        return read_only(self.points.departure[self.last], np.int64)

    def take(self, trips: NDArray[np.integer[Any]]) -> Trips:
        """Keep only these trips, ascending and perhaps repeated, and only their users."""
        users, counts = np.unique(self.user[trips], return_counts=True)
        rows, offsets = rows_of_groups(self.offsets, trips)
        ids, trip_ids = self.ids.take(users), self.trip_ids.take(trips)
        return Trips(self.layout, ids, offsets_of(counts), trip_ids, offsets, self.points[rows])

    def where(self, keep: Bools) -> Trips:
        """Keep only the points in `keep`, which must include at least one of each trip."""
        return replace(self, offsets=offsets_where(self.offsets, keep), points=self.points[keep])

    def sha256(self) -> str:
        """A hash of all that a model could see."""
        points, places = self.points, self.places
        names = [ids.to_pylist() for ids in (self.ids, self.trip_ids, places.ids)]
        digest = hashlib.sha256(repr([self.layout, names, places.features.names]).encode())
        rows = [getattr(points, name) for name in points.row_types]
        more = points.context.values, places.lat, places.lng, places.features.values
        for array in (self.user_offsets, self.offsets, *rows, *more):
            digest.update(array.ravel().data)
        return digest.hexdigest()

    def position_of_points(self) -> Int64s:
        """How many points of its trip come before each point. Shape (n_points,)."""
        return np.arange(len(self.points)) - np.repeat(self.first, self.lengths)
