"""`route` from end to end: votes, their weights, candidates, ranker and decoder."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from nextstop.arrays import Int64s
from nextstop.data.trips.answers import Ranked
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.prefixes import cut_prefixes, draws, sample_trips
from nextstop.data.trips.trips import Trips
from nextstop.models.destination import DestinationModel, History
from nextstop.models.route.decoding import AnswerOptions
from nextstop.models.route.index import TripIndex
from nextstop.models.route.neighbours import NeighbourVotes
from nextstop.models.route.ranker import FeatureTable, TreeRanker
from nextstop.models.route.settings import RouteSettings
from nextstop.models.route.vote_scoring import VoteScorer
from nextstop.models.route.votes import km_between

BATCH = 128
"""Prefixes whose votes fit in the processor's cache."""
CUTS_PER_TRIP = 2
MIN_PREFIXES = 200
"""From fewer, fitting learns only noise, and the votes' priors decide alone."""
STALE_SHARE, MAX_HIDDEN = 0.5, 0.25
"""Users' histories are often out of date. So this share of the training prefixes are shown a
history that lacks its latest trips, up to that share of them."""
WEIGHER_FILE = "weigher.json"


class Route(DestinationModel[RouteSettings, TripIndex]):
    """Its weights hold no place and no user, so one fitted model serves any history."""

    name = "route"
    settings_type = RouteSettings

    _weigher = VoteScorer.unfitted()
    _ranker = TreeRanker()

    def seconds_per_prefix(self) -> float:
        return 5e-4

    def _fit(self, trips: Trips) -> None:
        settings, pool = self.settings, TripIndex.of(Timeline.of(trips))
        cuts = int(np.clip(settings.training_prefixes // trips.n_trips, 1, CUTS_PER_TRIP))
        chosen = np.repeat(sample_trips(trips, settings.training_prefixes, self.seed), cuts)
        self._weigher, self._ranker = VoteScorer.unfitted(), TreeRanker()
        if len(chosen) < MIN_PREFIXES:
            return
        prefixes, earlier = self._lessons(pool, chosen)
        # Each batch takes from every user, since it is also a step of gradient descent.
        count = math.ceil(len(chosen) / BATCH)
        batches = [np.arange(first, len(chosen), count) for first in range(count)]
        polls = [
            NeighbourVotes.of(pool, prefixes.take(batch), earlier[batch], settings)
            for batch in batches
        ]
        ends, hit_km = [pool.trips.end[:, chosen[batch]] for batch in batches], polls[0].hit_km
        self._weigher = VoteScorer.fit(polls, ends, self.seed)
        tables, misses = [], []
        while polls:
            poll, end = polls.pop(), ends.pop()
            candidates, table = poll.propose(self._weigher.weigh(poll), settings.candidates)
            tables.append(table)
            misses.append(km_between(candidates.position, end[..., None]))
        table, miss_km = FeatureTable.concatenate(tables), np.concatenate(misses)
        self._ranker = TreeRanker.fit(table, miss_km, hit_km, settings, self.seed)

    def _lessons(self, pool: TripIndex, chosen: Int64s) -> tuple[Trips, EarlierTrips]:
        """A prefix of random length from each trip, and the history that it is shown."""
        prefixes = cut_prefixes(pool.timeline.history.take(chosen), self.seed)
        earlier = pool.timeline.before(prefixes)
        share = MAX_HIDDEN * np.maximum(1 - draws(prefixes, self.seed, "stale") / STALE_SHARE, 0)
        hidden = ((earlier.stop - earlier.first) * share).astype(np.int64)
        return prefixes, replace(earlier, stop=earlier.stop - hidden)

    def _pool(self, timeline: Timeline) -> TripIndex:
        return TripIndex.of(timeline)

    def _predict(
        self, past: History[TripIndex], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        batches = np.array_split(np.arange(prefixes.n_trips), math.ceil(prefixes.n_trips / BATCH))
        parts = [self._answer(past, prefixes.take(batch), earlier[batch], top) for batch in batches]
        return Ranked.concatenate(parts)

    def _answer(
        self, past: History[TripIndex], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        poll = NeighbourVotes.of(past.pool, prefixes, earlier, self.settings)
        candidates, table = poll.propose(self._weigher.weigh(poll), self.settings.candidates)
        nearest, hit = self._ranker.chances(table)
        if poll.anywhere:
            options = AnswerOptions.in_cells(
                candidates, hit, poll.hit_km, prefixes.layout.cell_meters
            )
        else:
            options = AnswerOptions.at_places(
                candidates, poll.listed.place, past.history.places, prefixes
            )
        return options.rank(candidates, nearest, hit, poll.hit_km, self.settings.km_weight, top)

    def _weights(self) -> dict[str, bytes]:
        return {WEIGHER_FILE: self._weigher.to_json().encode(), **self._ranker.files()}

    def _restore(self, weights: Mapping[str, bytes]) -> None:
        self._weigher = VoteScorer.from_json(weights[WEIGHER_FILE])
        self._ranker = TreeRanker.from_files(weights)
