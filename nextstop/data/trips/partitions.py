"""A history of trips in partitions of whole users. The driver holds only a sample of them."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.partitions.stages import Stages
from nextstop.data.seeding import user_seeds
from nextstop.data.tasks import sample_share
from nextstop.data.trips.locating import earliest_rows
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.places import Features, Places
from nextstop.data.trips.reading import (
    NoTripsError,
    TripCounts,
    given_stations,
    trips_of,
    with_place_features,
)
from nextstop.data.trips.rows import TripRows
from nextstop.data.trips.trips import TripLayout, Trips

type RowLoader = Callable[[], TripRows]
type TripLoader = Callable[[], Trips | None]


@dataclass(frozen=True, eq=False)
class TripHistory:
    sample: Trips
    """What models are fitted on. With no `partitions`, it is the whole history."""
    partitions: Sequence[TripLoader] = ()
    options: TripOptions | None = None
    digest: str | None = None

    @classmethod
    def of(
        cls,
        rows: Sequence[RowLoader],
        n_rows: int,
        label: str,
        options: TripOptions,
        layout: TripLayout,
        stages: Stages,
    ) -> TripHistory:
        named = list(stages.map(_named_places, rows, "Locating places"))
        stations = _with_named(given_stations(options), pa.concat_tables(named))
        bare = replace(options, places=None, place_features=None)
        # One partition's users are enough to judge the clock by.
        unchecked = replace(bare, reading=bare.reading.model_copy(update={"check_rhythm": False}))
        loaders = [
            partial(_load, each, unchecked if number else bare, layout, stations)
            for number, each in enumerate(rows)
        ]
        surveys = stages.map(partial(_survey, sample_share(0, n_rows)), loaders, "Cutting trips")
        counts, digest = TripCounts(), hashlib.sha256()
        samples: list[Trips] = []
        for summary, sample, sha256 in surveys:
            counts.add(summary)
            samples += filter(None, [sample])
            digest.update(sha256.encode())
        if not samples:
            raise NoTripsError.of(label)
        counts.log(label)
        sample = with_place_features(Trips.concatenate(samples), options, strict=True)
        return cls(sample, loaders, options, digest.hexdigest() + sample.sha256())

    def sha256(self) -> str:
        return self.digest or self.sample.sha256()

    def changed(self, change: Callable[[Trips], Trips], sample: Trips) -> TripHistory:
        """With `change` applied to each partition. `sample` is its result for the sample."""
        partitions = [partial(_changed, change, each) for each in self.partitions]
        return TripHistory(
            sample, partitions, self.options, self.digest and self.digest + sample.sha256()
        )

    def summarized(self, summary: Callable[[Trips], Any], stages: Stages) -> Any:
        """`summary` of all the trips, worked out where they are gathered, or a reference to it."""
        if not (self.partitions and self.options):
            return summary(self.sample)
        return stages.reduce(call, self.partitions, partial(_gathered, summary, self.options))


def _load(
    rows: RowLoader,
    options: TripOptions,
    layout: TripLayout,
    stations: Places | None,
    counts: TripCounts | None = None,
) -> Trips | None:
    with suppress(NoTripsError):
        return trips_of(
            rows(), options, layout, stations, True, counts or TripCounts(), is_part=True
        )
    return None


def _survey(share: float, load: Any) -> tuple[TripCounts, Trips | None, str]:
    if not (trips := load(counts := TripCounts())):
        return counts, None, ""
    seeds = user_seeds(trips.ids, 0)
    # Each partition gives a user at least, since a few users may have all the trips.
    is_drawn = (seeds < share * 2**32) | (seeds == seeds.min())
    return counts, trips.take(np.flatnonzero(is_drawn[trips.user])), trips.sha256()


def _changed(change: Callable[[Trips], Trips], load: TripLoader) -> Trips | None:
    return (trips := load()) and change(trips)


def _gathered(
    summary: Callable[[Trips], Any], options: TripOptions, parts: list[Trips | None]
) -> Any:
    return summary(
        with_place_features(Trips.concatenate(list(filter(None, parts))), options, False)
    )


def _named_places(load: RowLoader) -> pa.Table:
    """Each named place that has a row with a position: its earliest such row."""
    rows = load()
    points, names, first = rows.points, pa.array([], pa.string()), np.empty(0, np.int64)
    if rows.place:
        found, first = earliest_rows(points, rows.place.codes)
        names = rows.place.values.cast(pa.string()).take(found)
    columns = {"instant": points.time.instant, "lat": points.lat, "lng": points.lng}
    return pa.table({"place": names} | {name: values[first] for name, values in columns.items()})


def _with_named(stations: Places | None, named: pa.Table) -> Places | None:
    """The stations, and after them the other places at their earliest positions."""
    if stations:
        named = named.filter(~pc.field("place").isin(stations.ids))
    if not named.num_rows:
        return stations
    by_place = named.sort_by([("place", "ascending"), ("instant", "ascending")]).group_by(
        "place", use_threads=False
    )
    ids, lat, lng = (
        by_place.aggregate([("lat", "first"), ("lng", "first")]).sort_by("place").columns
    )
    if stations:
        ids = pa.chunked_array([stations.ids, *ids.chunks])
        lat, lng = np.append(stations.lat, lat), np.append(stations.lng, lng)
    return Places(
        ids.combine_chunks(), np.asarray(lat), np.asarray(lng), Features.none(len(ids)), False
    )
