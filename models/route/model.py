"""`route` from end to end: votes, candidates, ranker and decoder."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

import lightgbm
import numpy as np
import pyarrow as pa

from nextstop.arrays import Float32s, Int64s
from nextstop.data.trips.answers import Ranked, destinations_of
from nextstop.data.trips.earth import from_space
from nextstop.data.trips.history import Earlier, Timeline
from nextstop.data.trips.places import Places
from nextstop.data.trips.prefixes import cut_prefixes, draws, sample_trips
from nextstop.data.trips.trips import Trips
from nextstop.models.destination import DestinationModel, Past
from nextstop.models.route.candidates import SAME_PLACE_KM, Candidates
from nextstop.models.route.decoding import choose, with_blends
from nextstop.models.route.features import (
    FeatureTable,
    geometry_features,
    heaviest_vote_features,
    vote_features,
)
from nextstop.models.route.matching import PREFIX_CORNERS
from nextstop.models.route.pool import Outlines, Pool
from nextstop.models.route.ranker import Ranker
from nextstop.models.route.settings import RouteSettings
from nextstop.models.route.votes import Votes, km_between
from nextstop.models.route.weighing import Coefficients, fit_coefficients, weigh

BATCH = 256
"""Prefixes whose votes fit in the processor's cache."""
WEIGHING_PREFIXES = 4000
CUTS_PER_TRIP = 2
STALE_SHARE, MOST_HIDDEN = 0.5, 0.25
"""Users' histories are often out of date. So this share of the training prefixes are shown a
history that lacks its latest trips, up to that share of them."""
COEFFICIENTS_FILE, TREE_FILES = "votes.json", ("nearest.txt", "precision.txt")


class Route(DestinationModel[RouteSettings, Pool]):
    """Its weights hold no place and no user, so one fitted model serves any history."""

    name = "route"
    settings_type = RouteSettings

    _coefficients: Coefficients = {}
    _ranker = Ranker()

    def seconds_per_prefix(self) -> float:
        return 4e-4

    def _fit(self, trips: Trips) -> None:
        pool = Pool.of(Timeline.of(trips))
        most = self.settings.training_prefixes
        few = sample_trips(trips, min(WEIGHING_PREFIXES, most), self.seed)
        prefixes, earlier, ends = self._lessons(pool, few)
        outlines, votes = self._votes(pool, prefixes, earlier)
        miss_km = km_between(votes.position, ends.take(votes.prefix, axis=1))
        fits = 1 / (1 + (miss_km / (0.8 * self._hit_km(trips))) ** 4)
        self._coefficients = fit_coefficients(votes, outlines, fits)

        cuts = int(np.clip(most // trips.n_trips, 1, CUTS_PER_TRIP))
        many = np.repeat(sample_trips(trips, most, self.seed + 1), cuts)
        prefixes, earlier, ends = self._lessons(pool, many)
        tables, misses = [], []
        for batch in _batches(prefixes):
            _, candidates, table = self._propose(pool, prefixes.take(batch), earlier[batch])
            tables.append(table)
            misses.append(km_between(candidates.position, ends[:, batch, None]))
        table, miss_km = FeatureTable.concatenate(tables), np.concatenate(misses)
        self._ranker = Ranker.fit(table, miss_km, self._hit_km(trips), self.settings, self.seed)

    def _pool(self, timeline: Timeline) -> Pool:
        return Pool.of(timeline)

    def _predict(self, past: Past[Pool], prefixes: Trips, earlier: Earlier, top: int) -> Ranked:
        batches = ((prefixes.take(batch), earlier[batch]) for batch in _batches(prefixes))
        return Ranked.concatenate([self._answer(past.pool, *batch, top) for batch in batches])

    def _weights(self) -> dict[str, bytes]:
        trees = zip(TREE_FILES, (self._ranker.nearest, self._ranker.precision), strict=True)
        files = {name: booster.model_to_string().encode() for name, booster in trees if booster}
        return files | {COEFFICIENTS_FILE: json.dumps(self._coefficients).encode()}

    def _restore(self, weights: Mapping[str, bytes]) -> None:
        self._coefficients = json.loads(weights[COEFFICIENTS_FILE])
        texts = (weights[name].decode() for name in TREE_FILES if name in weights)
        self._ranker = Ranker(*(lightgbm.Booster(model_str=text) for text in texts))

    def _hit_km(self, trips: Trips) -> float:
        return self.settings.hit_km if trips.places.are_cells else SAME_PLACE_KM

    def _lessons(self, pool: Pool, chosen: Int64s) -> tuple[Trips, Earlier, Float32s]:
        """A prefix of random length from each trip, its history, and where the trip ended."""
        trips = pool.timeline.history.take(chosen)
        prefixes = cut_prefixes(trips, self.seed)
        earlier = pool.timeline.before(prefixes)
        share = MOST_HIDDEN * np.maximum(1 - draws(trips, self.seed, "stale") / STALE_SHARE, 0)
        hidden = ((earlier.stop - earlier.first) * share).astype(np.int64)
        return prefixes, replace(earlier, stop=earlier.stop - hidden), pool.trips.end[:, chosen]

    def _votes(self, pool: Pool, prefixes: Trips, earlier: Earlier) -> tuple[Outlines, Votes]:
        outlines = Outlines.of(prefixes, PREFIX_CORNERS)
        own = pool.own(earlier, self.settings.own_trips)
        crowd = pool.crowd(prefixes, earlier, self.settings.crowd_trips)
        return outlines, Votes.cast(pool, outlines, own, crowd)

    def _propose(
        self, pool: Pool, prefixes: Trips, earlier: Earlier
    ) -> tuple[Votes, Candidates, FeatureTable]:
        outlines, votes = self._votes(pool, prefixes, earlier)
        weight = weigh(votes, outlines, self._coefficients)
        hit_km, anywhere = self._hit_km(prefixes), prefixes.places.are_cells
        candidates = Candidates.of(
            votes, weight, outlines, self.settings.candidates, hit_km, anywhere
        )
        features = vote_features(votes, weight, candidates, hit_km)
        features |= heaviest_vote_features(votes, candidates, pool, earlier)
        features |= geometry_features(outlines, candidates)
        return votes, candidates, FeatureTable.of(features, candidates.exists)

    def _answer(self, pool: Pool, prefixes: Trips, earlier: Earlier, top: int) -> Ranked:
        votes, candidates, table = self._propose(pool, prefixes, earlier)
        nearest, hit = self._ranker.chances(table)
        hit_km = self._hit_km(prefixes)
        if prefixes.places.are_cells:
            options, exists = with_blends(candidates, hit, hit_km)
            lat, lng = from_space(np.moveaxis(options, 0, -1).astype(np.float64))
            cells, cell = Places.of_cells(lat[exists], lng[exists], prefixes.layout.cell_meters)
            ids, place = cells.ids, np.full(exists.shape, -1, np.int32)
            place[exists] = cell
        else:
            known, stops = pool.timeline.history.places, destinations_of(prefixes)
            options, ids = candidates.position, pa.concat_arrays([known.ids, stops.place])
            place = np.append(votes.place, -1)[candidates.vote]
            place[:, 0] = np.where(candidates.exists[:, 0], len(known) + np.arange(len(place)), -1)
            lat, lng = (
                np.append(known.lat, stops.lat)[place],
                np.append(known.lng, stops.lng)[place],
            )
        chosen, probability = choose(
            options,
            place,
            candidates,
            nearest,
            hit,
            hit_km=hit_km,
            km_weight=self.settings.km_weight,
            top=top,
        )
        place, lat, lng = (np.take_along_axis(of, chosen, axis=1) for of in (place, lat, lng))
        return Ranked.of(ids, np.where(chosen < 0, -1, place), lat, lng, probability)


def _batches(prefixes: Trips) -> Iterator[Int64s]:
    for first in range(0, prefixes.n_trips, BATCH):
        yield np.arange(first, min(first + BATCH, prefixes.n_trips))
