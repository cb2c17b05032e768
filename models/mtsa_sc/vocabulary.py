"""The users, places and context columns that a network was trained on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy
from scipy import sparse

from nextstop.arrays import Float32s, Float64s, Int32s, Int64s
from nextstop.data.io.documents import Document
from nextstop.data.spatial.distances import haversine_km
from nextstop.data.trips.places import Features, Places, find_ids
from nextstop.data.trips.trips import Trips

NAMES_FILE = "vocabulary.json"
ARRAYS_FILE = "vocabulary.safetensors"
ARRAYS = "lat", "lng", "features", "context_scale"
WALK_STEPS = 4
MAX_DEVIATION = 5


class VocabularyFile(Document):
    describes = "a network's vocabulary"

    format_version: int = 1
    users: list[str]
    places: list[str]
    context: list[str]
    reach_km: float


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Numbers the known users and places. An unknown one gets the number after the last."""

    users: pa.Array
    places: pa.Array
    context: tuple[str, ...]
    reach_km: float
    """No answer from the vocabulary lies further than this from the prefix."""
    lat: Float64s
    """The mean of the trip ends in each place or, where none ended, of all its points."""
    lng: Float64s
    features: Float32s
    """The places' features, standardised. Shape (n_places, n_features)."""
    context_scale: Float64s
    """The mean and the standard deviation of each context column. Shape (2, n_columns)."""

    @classmethod
    def of(cls, trips: Trips) -> Vocabulary:
        points, places = trips.points, trips.places
        visited = np.unique(points.place)
        visited = visited[pc.sort_indices(places.ids.take(visited)).to_numpy()]
        is_end = np.zeros(len(points), np.bool_)
        is_end[trips.last] = True
        counted = is_end | ~np.isin(points.place, points.place[trips.last])
        place = points.place[counted]
        lat, lng = (
            np.bincount(place, degrees[counted])[visited] / np.bincount(place)[visited]
            for degrees in (points.lat, points.lng)
        )
        starts, ends = points[trips.first], points[trips.last]
        longest_km = haversine_km(starts.lat, starts.lng, ends.lat, ends.lng).max()
        # Counts of points of interest have long tails.
        features = np.arcsinh(places.features.values[visited])
        return cls(
            trips.ids.cast(pa.string()),
            places.ids.take(visited),
            points.context.names,
            2 * float(longest_km) + 10,
            lat,
            lng,
            _standardised(features, _scale(features)),
            _scale(points.context.values),
        )

    def user_numbers(self, trips: Trips) -> Int64s:
        """The number of each trip's user. Shape (n_trips,)."""
        return _numbers(trips.ids, self.users)[trips.user]

    def place_numbers(self, places: Places) -> Int64s:
        """The number of each of a file's places."""
        return _numbers(places.ids, self.places)

    def standard_context(self, context: Features) -> Float32s:
        """Standardise the context columns seen in training. A missing value counts as the mean."""
        return _standardised(context.select(self.context), self.context_scale)

    def files(self) -> dict[str, bytes]:
        names = VocabularyFile(
            users=self.users.to_pylist(),
            places=self.places.to_pylist(),
            context=list(self.context),
            reach_km=self.reach_km,
        )
        arrays = safetensors.numpy.save({name: getattr(self, name) for name in ARRAYS})
        return {NAMES_FILE: names.model_dump_json().encode(), ARRAYS_FILE: arrays}

    @classmethod
    def of_files(cls, files: Mapping[str, bytes]) -> Vocabulary:
        names = VocabularyFile.model_validate_json(files[NAMES_FILE])
        users, places = (pa.array(ids, pa.string()) for ids in (names.users, names.places))
        arrays = safetensors.numpy.load(files[ARRAYS_FILE])
        return cls(users, places, tuple(names.context), names.reach_km, **arrays)


def graph_embedding(trips: Trips, vocabulary: Vocabulary, size: int, seed: int) -> Float32s:
    """Embed places so that those linked by trips are close. Shape (n_places, size).

    Each is a random projection of where short random walks on the transition graph lead from
    that place, so the cost grows with the number of transitions, not with places squared.
    """
    n_places = len(vocabulary.places)
    place = vocabulary.place_numbers(trips.places)[trips.points.place]
    moves = (trips.position_of_points()[1:] > 0) & (place[1:] != place[:-1])
    edges = place[:-1][moves], place[1:][moves]
    counts = sparse.csr_array((np.ones(len(edges[0])), edges), (n_places, n_places))
    graph = (counts + counts.T).log1p() + sparse.eye_array(n_places)
    step = sparse.diags_array(1 / graph.sum(axis=1)) @ graph
    reached = np.random.default_rng(seed % 2**64).standard_normal((n_places, size))
    total = np.zeros_like(reached)
    for _ in range(WALK_STEPS):
        reached = step @ reached
        total += reached
    embedding: Float32s = (total / np.sqrt(np.mean(total**2, 1, keepdims=True))).astype(np.float32)
    return embedding


def _numbers(ids: pa.Array, known: pa.Array) -> Int64s:
    found: Int32s = find_ids(ids, known)
    return np.where(found < 0, len(known), found).astype(np.int64)


def _scale(values: Float32s) -> Float64s:
    present = np.ma.masked_invalid(values.astype(np.float64))
    mean, deviation = present.mean(axis=0).filled(0), present.std(axis=0).filled(0)
    return np.stack([mean, np.where(deviation > 0, deviation, 1)])


def _standardised(values: Float32s, scale: Float64s) -> Float32s:
    deviations = np.nan_to_num((values - scale[0]) / scale[1])
    return np.ascontiguousarray(deviations.clip(-MAX_DEVIATION, MAX_DEVIATION), np.float32)
