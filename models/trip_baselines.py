"""Simple destination models, which serve as baselines for the others."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet
from pydantic import Field

from nextstop.arrays import Float32s, Float64s, Int32s, Int64s, offsets_of
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.distances import from_space, to_space
from nextstop.data.trips.answers import Located, Ranked, destinations_of
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.lookup import Pairs, PlaceIndex, others_through
from nextstop.data.trips.prefixes import cut_prefixes, sample_trips
from nextstop.data.trips.trips import Trips, weekday
from nextstop.models.destination import DestinationModel, History
from nextstop.models.settings import Settings, Span

FOREST_FILE = "forest.parquet"


class WeightedVotes(NamedTuple):
    """Each vote gives a weight to one row of a table of destinations. Shapes (n_votes,)."""

    prefix: Int32s
    row: Int64s
    weight: Float64s

    @classmethod
    def of(cls, pairs: Pairs, total: Float64s) -> WeightedVotes:
        """Make a vote for each pair, dividing each prefix's `total` evenly among its trips."""
        each = total / np.maximum(np.diff(pairs.offsets), 1)
        return cls(pairs.prefix, pairs.trip, each[pairs.prefix])


class LastPoint(DestinationModel[Settings, None]):
    """The trip ends where it is now."""

    name = "last-point"
    settings_type = Settings

    def seconds_per_prefix(self) -> float:
        return 1e-6

    def _pool(self, timeline: Timeline) -> None:
        return None

    def _predict(
        self, past: History[None], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        stops = destinations_of(prefixes)
        return Ranked(stops.offsets, stops.place, stops.lat, stops.lng, np.ones(prefixes.n_trips))


class FrequentSettings(Settings):
    trips: int = Field(300, ge=1, le=10_000)
    """How many of the latest trips are counted."""

    search_space = {"trips": Span(10, 1000, log=True)}


class Frequent(DestinationModel[FrequentSettings, Located]):
    """The user's most frequent destinations; for a new user, everyone's."""

    name = "frequent"
    settings_type = FrequentSettings

    def seconds_per_prefix(self) -> float:
        return 3e-5

    def _pool(self, timeline: Timeline) -> Located:
        return destinations_of(timeline.history)

    def _predict(
        self, past: History[Located], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        limit, everything = self.settings.trips, np.ones(prefixes.n_trips)
        own = Pairs.latest(earlier.first, earlier.stop, limit)
        ranks = Pairs.latest(0 * earlier.everyone, earlier.everyone * (earlier.user < 0), limit)
        others = Pairs(ranks.offsets, past.timeline.order[ranks.trip])
        votes = [WeightedVotes.of(pairs, everything) for pairs in (own, others)]
        return _rank_by_votes(votes, past.pool, prefixes, top)


class MarkovSettings(FrequentSettings):
    backoff: float = Field(2.0, gt=0)
    """How many trips' worth of weight each level leaves to the next."""

    search_space = {**FrequentSettings.search_space, "backoff": Span(0.1, 30.0, log=True)}


class Transitions(NamedTuple):
    ends: Located
    by_number: PlaceIndex
    by_rank: PlaceIndex


class Markov(DestinationModel[MarkovSettings, Transitions]):
    """Where trips went from the place that the prefix is at.

    The user's own trips count first, then other people's, then the user's trips from anywhere.
    """

    name = "markov"
    settings_type = MarkovSettings

    def seconds_per_prefix(self) -> float:
        return 6e-5

    def _pool(self, timeline: Timeline) -> Transitions:
        history = timeline.history
        labels = np.arange(history.n_trips), timeline.rank
        indexes = (PlaceIndex.passing(history, label) for label in labels)
        return Transitions(destinations_of(history), *indexes)

    def _predict(
        self, past: History[Transitions], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        place, limit = past.timeline.stops_of(prefixes), self.settings.trips
        votes, left = [], np.ones(prefixes.n_trips)
        for level in (
            past.pool.by_number.latest(place, earlier.first, earlier.stop, limit),
            others_through(past.timeline, past.pool.by_rank, place, earlier, limit),
            Pairs.latest(earlier.first, earlier.stop, limit),
        ):
            counts = np.diff(level.offsets)
            share = left * counts / (counts + self.settings.backoff)
            votes.append(WeightedVotes.of(level, share))
            left = left - share
        return _rank_by_votes(votes, past.pool.ends, prefixes, top)


class ForestSettings(Settings):
    trees: int = Field(50, ge=1, le=1000)
    leaf_prefixes: int = Field(2, ge=1)
    """The fewest training prefixes in a leaf."""
    feature_share: float = Field(0.3, gt=0, le=1)
    """The share of the features that each split looks at."""
    training_prefixes: int = Field(30_000, ge=1)

    search_space = {
        "trees": Span(20, 200, log=True),
        "leaf_prefixes": Span(1, 20, log=True),
        "feature_share": Span(0.1, 1.0),
    }


class RandomForest(DestinationModel[ForestSettings, Int64s]):
    """Trees that split prefixes by where they end. Each votes for its leaf's commonest place."""

    name = "random-forest"
    settings_type = ForestSettings

    _nodes: pa.Table

    def seconds_per_prefix(self) -> float:
        return 5e-5

    def _pool(self, timeline: Timeline) -> Int64s:
        """Return cumulative sums of the trips' end positions, in whole metres so they are exact."""
        ends = destinations_of(timeline.history)
        meters = (1000 * to_space(ends.lat, ends.lng)).astype(np.int64)
        return np.concatenate([np.zeros((1, 3), np.int64), np.cumsum(meters, axis=0)])

    def _fit(self, trips: Trips) -> None:
        from sklearn.ensemble import RandomForestRegressor

        settings, past = self.settings, self.prepare(trips)
        chosen = sample_trips(trips, settings.training_prefixes, self.seed)
        whole = trips.take(np.repeat(chosen, min(settings.training_prefixes // len(chosen), 3)))
        prefixes, ends = cut_prefixes(whole, self.seed), destinations_of(whole)
        features = _forest_features(past, prefixes, past.timeline.before(prefixes))
        position = to_space(ends.lat, ends.lng)
        forest = RandomForestRegressor(
            settings.trees,
            min_samples_leaf=settings.leaf_prefixes,
            max_features=settings.feature_share,
            random_state=self.seed % 2**32,
        ).fit(features, position - position.mean(axis=0))
        place, first, tables = whole.points.place[whole.last], 0, []
        for tree, leaf in zip(forest.estimators_, forest.apply(features).T, strict=True):
            nodes = tree.tree_
            example = _most_common_rows(leaf, place, nodes.node_count)
            is_leaf = nodes.children_left < 0
            columns = {
                "is_root": np.arange(nodes.node_count) == 0,
                "feature": np.where(is_leaf, -1, nodes.feature),
                "threshold": nodes.threshold,
                "left": nodes.children_left + first,
                "right": nodes.children_right + first,
            }
            votes = {"place": ends.place.take(example), "lat": ends.lat[example]}
            tables.append(pa.table(columns | votes | {"lng": ends.lng[example]}))
            first += nodes.node_count
        self._nodes = pa.concat_tables(tables).combine_chunks()

    def _predict(
        self, past: History[Int64s], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        features = _forest_features(past, prefixes, earlier)
        names = "feature", "threshold", "left", "right", "lat", "lng"
        feature, threshold, left, right, lat, lng = (self._nodes[name].to_numpy() for name in names)
        roots = pc.indices_nonzero(self._nodes["is_root"]).to_numpy().astype(np.int64)
        prefix = np.repeat(np.arange(prefixes.n_trips, dtype=np.int32), len(roots))
        node = np.tile(roots, prefixes.n_trips)
        active = np.flatnonzero(feature[node] >= 0)
        while len(active):
            at = node[active]
            goes_left = features[prefix[active], feature[at]] <= threshold[at]
            node[active] = np.where(goes_left, left[at], right[at])
            active = active[feature[node[active]] >= 0]
        votes = WeightedVotes(prefix, node, np.full(len(node), 1 / len(roots)))
        leaves = Located(np.arange(len(lat) + 1), self._nodes["place"].chunk(0), lat, lng)
        return _rank_by_votes([votes], leaves, prefixes, top)

    def _weights(self) -> dict[str, bytes]:
        sink = pa.BufferOutputStream()
        parquet.write_table(self._nodes, sink, compression="zstd")
        return {FOREST_FILE: sink.getvalue().to_pybytes()}

    def _restore(self, weights: Mapping[str, bytes]) -> None:
        file = parquet.ParquetFile(pa.BufferReader(weights[FOREST_FILE]))
        self._nodes = file.read().combine_chunks()


def _forest_features(past: History[Int64s], prefixes: Trips, earlier: EarlierTrips) -> Float32s:
    """Compute positions, heading, times, the user's mean destination and their last origin."""
    points, history = prefixes.points, past.history
    origin, stop = (
        to_space(points.lat[at], points.lng[at]) for at in (prefixes.first, prefixes.last)
    )
    counts = (earlier.stop - earlier.first)[:, None]
    usual = (past.pool[earlier.stop] - past.pool[earlier.first]) / 1000 / np.maximum(counts, 1)
    row = history.first[earlier.stop - 1]
    previous = to_space(history.points.lat[row], history.points.lng[row])
    clock = points.local_arrival[prefixes.first]
    times = points.arrival[prefixes.last] - prefixes.began, clock % DAY_SECONDS, weekday(clock)
    habits = (np.where(counts > 0, position, stop) for position in (usual, previous))
    return np.column_stack([origin, stop, stop - origin, *habits, *times]).astype(np.float32)


def _most_common_rows(group: Int64s, place: Int32s, n_groups: int) -> Int64s:
    """Find, for each group, a row that has the group's most common place."""
    _, rows, counts = np.unique(group << 32 | place, return_index=True, return_counts=True)
    rows = rows[np.lexsort((-counts, group[rows]))]
    groups, best = np.unique(group[rows], return_index=True)
    example = np.zeros(n_groups, np.int64)
    example[groups] = rows[best]
    return example


def _rank_by_votes(
    parts: Sequence[WeightedVotes], ends: Located, prefixes: Trips, top: int
) -> Ranked:
    """Rank places by total weight, each at the mean position of its votes. Earlier votes win ties.

    A prefix with no vote gets its own last point.
    """
    prefix, row, weight = (np.concatenate(column) for column in zip(*parts, strict=True))
    unvoted = np.flatnonzero(np.bincount(prefix, minlength=prefixes.n_trips) == 0)
    stops = destinations_of(prefixes)
    rows, row = np.unique(row, return_inverse=True)
    ids = pa.concat_arrays([ends.place.take(rows), stops.place]).dictionary_encode()
    position = to_space(np.append(ends.lat[rows], stops.lat), np.append(ends.lng[rows], stops.lng))
    prefix, row = np.append(prefix, unvoted), np.append(row, len(rows) + unvoted)
    weight = np.append(weight, np.ones(len(unvoted)))

    place = ids.indices.to_numpy()[row]
    _, first, option = np.unique(prefix << 32 | place, return_index=True, return_inverse=True)
    total = np.bincount(option, weight).astype(np.float64)
    centre = np.column_stack([np.bincount(option, weight * axis[row]) for axis in position.T])
    order = np.lexsort((first, -total, prefix[first]))
    counts = np.bincount(prefix[first])
    best = order[np.arange(len(order)) - np.repeat(offsets_of(counts)[:-1], counts) < top]
    names = ids.dictionary.take(place[first[best]])
    return Ranked(
        offsets_of(np.minimum(counts, top)),
        names,
        *from_space(centre[best].astype(np.float64)),
        total[best],
    )
