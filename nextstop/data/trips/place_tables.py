"""Tables about places: where stations are, and features such as points of interest."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Float64s, Int64s
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import Positions
from nextstop.data.io.tables import Floats, Ids, Source, TableInput
from nextstop.data.io.tables.columns import is_number, listed, matches, shown, without_missing
from nextstop.data.spatial.distances import haversine_km, to_space
from nextstop.data.spatial.tessellation import cell_names, cells_of
from nextstop.data.trips.options import PLACE_ROLES
from nextstop.data.trips.places import Features, Places, find_ids
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

MAX_FEATURES = 1000
SAME_STATION_KM = 1.0
"""A station may be listed again, once for each line or entrance, within this distance."""


def read_stations(given: TableInput, options: ReadOptions) -> Places:
    """Read the places of a table `place,lat,lng`."""
    source = Source(given, options, PLACE_ROLES)
    names, (lat, lng) = source.read(Ids(source.require("place")[0]), Positions.of(source))
    if np.isnan(lat).any():
        raise source.fault(int(np.isnan(lat).argmax()), "this place has no coordinates.")
    first = np.unique(names.codes, return_index=True)[1]
    apart = haversine_km(lat, lng, lat[first][names.codes], lng[first][names.codes])
    if apart.max() > SAME_STATION_KM:
        row = int(apart.argmax())
        name, other = names.values[names.codes[row]].as_py(), source.where(first[names.codes[row]])
        cause = f"{shown(name)} is also listed {apart[row]:.1f} km away ({other}). Keep one."
        raise source.fault(row, cause)
    ids = names.values.cast(pa.string())
    return Places(ids, lat[first], lng[first], Features.none(len(ids)), are_cells=False)


def with_features(
    places: Places, given: TableInput, options: ReadOptions, cell_meters: float, strict: bool
) -> Places:
    """Add to `places` the features of a table, whose rows are summed by place.

    A row names a place, a challenge cell `x,y` or a position. It has a `category` and perhaps a
    count, as the challenge's POI files do, or else one numeric column for each feature. When
    `strict`, a table that describes none of the places is an error.
    """
    source = Source(given, options, PLACE_ROLES)
    row, place, keys = _rows_of_places(source, places, cell_meters)
    if strict and not len(row):
        raise InputError(
            f"{source}: no row is at a place of the trips, such as {shown(places.ids[0].as_py())}."
        )
    if category := source.find("category"):
        count = source.find("count")
        kinds, *counts = source.read(Ids(category), *([Floats(count)] if count else []))
        # A saved model finds its features by name, however the next file spells the same text.
        coded = pc.utf8_normalize(kinds.values.cast(pa.string()), "NFKC").dictionary_encode()
        names = [f"category_{kind}" for kind in coded.dictionary.to_pylist()]
        _refuse_many(source, names)
        kind = coded.indices.to_numpy()[kinds.codes[row]]
        values = np.zeros((len(places), len(names)), np.float32)
        np.add.at(values, (place, kind), np.nan_to_num(counts[0][row]) if count else 1)
    else:
        names, columns = _numeric_columns(source, keys)
        values = np.full((len(places), len(names)), np.nan, np.float32)
        for feature, column in zip(values.T, columns, strict=True):
            known = ~np.isnan(column[row])
            feature[place[known]] = np.bincount(place[known], column[row][known])[place[known]]
    covered = len(np.unique(place))
    log.info(f"{source}: {len(names):,} features for {covered:,} of {len(places):,} places.")
    return replace(places, features=Features(tuple(names), values))


def _rows_of_places(
    source: Source, places: Places, cell_meters: float
) -> tuple[Int64s, Int64s, list[str]]:
    """Match rows to places. Returns the rows, their places, and the names of the key columns."""
    roles = Positions.roles(source)
    has_position, name = all(map(source.find, roles)), source.find("place")
    is_name = name and not (has_position and (places.are_cells or name.lower() in ("id", "name")))
    keys = [found for role in ("place", *roles) if (found := source.find(role))]
    if name and is_name:
        (labels,) = source.read(Ids(name))
        place = find_ids(labels.values, places.ids)[labels.codes]
    elif roles == ("y", "x") and not places.are_cells:
        y, x = (
            np.nan_to_num(column) for column in source.read(*map(Floats, source.require(*roles)))
        )
        place = find_ids(cell_names(x.astype(np.int64), y.astype(np.int64)), places.ids)
    else:
        ((lat, lng),) = source.read(Positions.of(source))
        if not places.are_cells:
            return *_around_stations(lat, lng, places, cell_meters), keys
        cells = cell_names(*cells_of(np.nan_to_num(lat), np.nan_to_num(lng), cell_meters))
        place = np.where(np.isnan(lat), -1, find_ids(cells, places.ids))
    return np.flatnonzero(place >= 0), place[place >= 0].astype(np.int64), keys


def _around_stations(
    lat: Float64s, lng: Float64s, stations: Places, meters: float
) -> tuple[Int64s, Int64s]:
    """Pair each position with every station within `meters`."""
    from scipy.spatial import KDTree

    rows = np.flatnonzero(~np.isnan(lat))
    positions, centres = to_space(lat[rows], lng[rows]), to_space(stations.lat, stations.lng)
    pairs = KDTree(positions).sparse_distance_matrix(
        KDTree(centres), meters / 1000, output_type="ndarray"
    )
    return rows[pairs["i"]], pairs["j"]


class _FloatsUnlessWords(Floats):
    """NaN throughout for a column of words, such as names. A word among numbers is an error."""

    parsed_as = None

    def convert(self, *values: pa.Array) -> Float64s:
        (given,) = values
        if pa.types.is_string(given.type):
            text = without_missing(given).drop_null()
            if 2 * matches(text, r"^[-+.,\de]+$").sum() > len(text):
                return super().convert(given)
        elif is_number(given.type) or pa.types.is_boolean(given.type):
            return super().convert(given)
        return np.full(len(given), np.nan)


def _numeric_columns(source: Source, keys: list[str]) -> tuple[list[str], list[Float64s]]:
    names = [
        n for n in source.names if n and n not in keys and not n.startswith(("Unnamed:", "__"))
    ]
    _refuse_many(source, names)
    columns = source.read(*map(_FloatsUnlessWords, names)) if names else []
    numeric = {n: c for n, c in zip(names, columns, strict=True) if not np.isnan(c).all()}
    if not numeric:
        raise InputError(f"{source} has neither a category column nor a numeric one.")
    if words := [name for name in names if name not in numeric]:
        log.info(f"{source}: left out {listed(words)}, for holding no numbers.")
    return list(numeric), list(numeric.values())


def _refuse_many(source: Source, names: list[str]) -> None:
    if len(names) > MAX_FEATURES:
        raise InputError(f"{source} has {len(names):,} features; the most is {MAX_FEATURES:,}.")
