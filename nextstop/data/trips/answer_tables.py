"""Ranked destinations and their truth, read back for scoring."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextstop.arrays import Float64s, Int32s, offsets_of
from nextstop.data.io.challenge import is_challenge
from nextstop.data.io.points import Positions
from nextstop.data.io.tables import Floats, Ids, Integers, Labels, Source, TableInput
from nextstop.data.io.tables.columns import shown
from nextstop.data.spatial.tessellation import cell_names, cells_of
from nextstop.data.trips.answers import Located, Ranked, destinations_of
from nextstop.data.trips.options import TRIP_ROLES, TripOptions
from nextstop.data.trips.place_tables import read_stations
from nextstop.data.trips.places import find_ids
from nextstop.data.trips.reading import read_trips
from nextstop.data.trips.rows import has_positions, holds_rides, read_named

MAX_RANKS = 1000


@dataclass(frozen=True, eq=False)
class TripKeys:
    """Which trips a table is about. Shapes (n_trips,), but for `ids`."""

    ids: pa.Array
    user: Int32s
    trip_ids: pa.Array

    def as_text(self) -> pa.Array:
        """Make a text key for each trip, which is the same in any file."""
        parts = (ids.cast(pa.string()) for ids in (self.ids.take(self.user), self.trip_ids))
        return pc.binary_join_element_wise(*parts, "\0")

    def describe(self, trip: int) -> str:
        uid = self.ids[self.user[trip]].as_py()
        return f"trip {shown(self.trip_ids[trip].as_py())} of user {shown(uid)}"


@dataclass(frozen=True, eq=False)
class Truth:
    keys: TripKeys
    ends: Located
    has_names: bool
    """Whether its places are named, and not cells worked out from coordinates."""
    has_times: bool
    """Whether it is a table of whole trips, which may hold earlier ones too."""


def read_ranked(given: TableInput, options: TripOptions) -> tuple[TripKeys, Ranked]:
    """Read a table `uid,trip,rank,lat,lng` in any order. Without a `place`, places are cells."""
    source = Source(given, options.for_side_tables(), TRIP_ROLES)
    uid, trip, rank = source.require("uid", "trip", "rank")
    place, probability = source.find("place"), source.find("probability")
    found = read_named(
        source,
        {
            "uid": Ids(uid),
            "trip": Ids(trip),
            "rank": Integers(rank, 1, MAX_RANKS, remedy="Ranks count from 1."),
            "position": Positions.of(source),
            "place": Ids(place) if place else None,
            "probability": Floats(probability, small=True) if probability else None,
        },
    )
    users, trips, (lat, lng) = found["uid"], found["trip"], _complete(source, found["position"])
    key = users.codes.astype(np.int64) << 32 | trips.codes
    order = np.lexsort((found["rank"], key))
    _, first, counts = np.unique(key[order], return_index=True, return_counts=True)
    keys = TripKeys(
        users.values, users.codes[order[first]], trips.values.take(trips.codes[order[first]])
    )
    names = _names(found["place"]) if place else _cells(lat, lng, options)
    chances = found.get("probability", np.full(len(lat), np.nan))
    ranked = Ranked(offsets_of(counts), names.take(order), lat[order], lng[order], chances[order])
    if (wrong := ranked.rank != found["rank"][order]).any():
        trip = keys.describe(int(np.searchsorted(first, wrong.argmax(), side="right")) - 1)
        raise source.fault(order[wrong.argmax()], f"the ranks of {trip} are not 1, 2, 3 and so on.")
    return keys, ranked


def read_truth(given: TableInput, options: TripOptions) -> Truth:
    """Read a table `uid,trip` with `lat,lng` or `place`, or whole trips in any supported form."""
    source = Source(given, options.reading, TRIP_ROLES)
    if (
        source.find("time")
        or (holds_rides(source) and source.find("start"))
        or is_challenge(source)
    ):
        trips = read_trips(given, _in_any_zone(options))
        keys = TripKeys(trips.ids, trips.user, trips.trip_ids)
        return Truth(keys, destinations_of(trips), not trips.places.are_cells, has_times=True)

    uid, trip = source.require("uid", "trip")
    place = source.find("place") or source.find("destination")
    position = Positions.of(source) if has_positions(source) or not place else None
    wanted = {"uid": Ids(uid), "trip": Ids(trip), "place": Ids(place) if place else None}
    found = read_named(source, wanted | {"position": position})
    lat, lng = _complete(
        source, found.get("position") or _at_stations(source, found["place"], options)
    )
    users, trips = found["uid"], found["trip"]
    keys = TripKeys(users.values, users.codes, trips.values.take(trips.codes))
    text = keys.as_text()
    if (repeated := find_ids(text, text) != np.arange(len(text))).any():
        row = int(repeated.argmax())
        raise source.fault(row, f"{keys.describe(row)} is listed again. A trip has one end.")
    names = _names(found["place"]) if place else _cells(lat, lng, options)
    return Truth(keys, Located(np.arange(len(lat) + 1), names, lat, lng), bool(place), False)


def in_cells(ranked: Ranked, options: TripOptions) -> Ranked:
    """Replace each ranked place by the cell that it lies in."""
    return replace(ranked, place=_cells(ranked.lat, ranked.lng, options))


def _in_any_zone(options: TripOptions) -> TripOptions:
    """Default the time zone to UTC, since where trips end does not depend on the local clock."""
    zone = {"timezone": options.reading.timezone or "UTC"}
    return replace(options, reading=options.reading.model_copy(update=zone))


def _at_stations(source: Source, place: Labels, options: TripOptions) -> tuple[Float64s, Float64s]:
    if options.places is None:
        raise source.fault(0, "a place has no coordinates. Give a table place,lat,lng as --places.")
    stations = read_stations(options.places, options.for_side_tables())
    station = find_ids(place.values, stations.ids)[place.codes]
    return np.append(stations.lat, np.nan)[station], np.append(stations.lng, np.nan)[station]


def _complete(source: Source, position: tuple[Float64s, Float64s]) -> tuple[Float64s, Float64s]:
    if (missing := np.isnan(position[0])).any():
        raise source.fault(int(missing.argmax()), "this destination has no coordinates.")
    return position


def _names(labels: Labels) -> pa.Array:
    return labels.values.cast(pa.string()).take(labels.codes)


def _cells(lat: Float64s, lng: Float64s, options: TripOptions) -> pa.Array:
    return cell_names(*cells_of(lat, lng, options.reading.cell_meters))
