"""The `route` destination model: votes, their weights, candidates, and ranked answers."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nextstop.arrays import Int64s
from nextstop.data.trips.answers import Ranked
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.prefixes import cut_prefixes, draws, sample_trips
from nextstop.data.trips.trips import Trips
from nextstop.models.destination import DestinationModel, History
from nextstop.models.ranking.candidates import CandidateLists, Examples, collect
from nextstop.models.ranking.network import Ranker
from nextstop.models.route.candidate_scoring import CandidateScorer
from nextstop.models.route.decoding import AnswerOptions
from nextstop.models.route.index import TripIndex
from nextstop.models.route.neighbours import NeighbourVotes
from nextstop.models.route.settings import RouteSettings
from nextstop.models.route.vote_scoring import fit_vote_scorer, vote_scorer_from_json
from nextstop.models.route.votes import km_between

BATCH_PREFIXES = 128
"""Prefixes whose votes fit in the processor's cache."""
CUTS_PER_TRIP = 2
MIN_PREFIXES = 200
"""With fewer, fitting would learn only noise, so the votes keep their prior weights."""
STALE_SHARE, MAX_HIDDEN_SHARE = 0.5, 0.25
"""Users' histories are often out of date. So this share of the training prefixes are shown a
history that lacks its latest trips, up to that share of them."""
VOTE_SCORER_FILE, V1_VOTE_SCORER_FILE = "votes.safetensors", "weigher.json"


class Route(DestinationModel[RouteSettings, TripIndex]):
    """Its weights coverage no place and no user, so one fitted model serves any history."""

    name = "route"
    settings_type = RouteSettings

    _vote_scorer = Ranker()
    _candidate_scorer = CandidateScorer()

    def seconds_per_prefix(self) -> float:
        return 5e-4

    def _fit(self, trips: Trips) -> None:
        settings, pool = self.settings, TripIndex.of(Timeline.of(trips))
        cuts = int(np.clip(settings.training_prefixes // trips.n_trips, 1, CUTS_PER_TRIP))
        chosen = np.repeat(sample_trips(trips, settings.training_prefixes, self.seed), cuts)
        self._vote_scorer, self._candidate_scorer = Ranker(), CandidateScorer()
        if len(chosen) < MIN_PREFIXES:
            return
        prefixes, earlier = self._training_prefixes(pool, chosen)
        batches, ends = _batches(len(chosen)), pool.trips.end[:, chosen, None]
        votes: list[NeighbourVotes] = []

        def vote_examples() -> Iterator[Examples]:
            for batch in batches:
                found, lists = NeighbourVotes.of(
                    pool, prefixes.take(batch), earlier[batch], settings
                )
                votes.append(found)
                yield lists, km_between(found.shortlist.position, ends[:, batch]) / found.hit_km

        def candidate_examples(vote_lists: CandidateLists) -> Iterator[Examples]:
            for batch in batches:
                found, own = votes.pop(0), vote_lists.take(batch)
                candidates, lists = found.candidates(own, self._vote_scorer, settings.candidates)
                yield lists, km_between(candidates.position, ends[:, batch]) / found.hit_km

        examples = collect(vote_examples(), len(chosen))
        self._vote_scorer = fit_vote_scorer(*examples, self.seed)
        # Each batch's candidates overwrite only votes that have already been read.
        examples = collect(candidate_examples(examples[0]), len(chosen), examples[0].features)
        self._candidate_scorer = CandidateScorer.fit(*examples, settings, self.seed)

    def _training_prefixes(self, pool: TripIndex, chosen: Int64s) -> tuple[Trips, EarlierTrips]:
        """A prefix of random length from each trip, and the history that it is shown."""
        prefixes = cut_prefixes(pool.timeline.history.take(chosen), self.seed)
        earlier = pool.timeline.before(prefixes)
        share = MAX_HIDDEN_SHARE * np.maximum(
            1 - draws(prefixes, self.seed, "stale") / STALE_SHARE, 0
        )
        hidden = ((earlier.stop - earlier.first) * share).astype(np.int64)
        return prefixes, replace(earlier, stop=earlier.stop - hidden)

    def _pool(self, timeline: Timeline) -> TripIndex:
        return TripIndex.of(timeline)

    def _predict(
        self, past: History[TripIndex], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        batches = _batches(prefixes.n_trips)
        parts = [self._answer(past, prefixes.take(batch), earlier[batch], top) for batch in batches]
        return Ranked.concatenate(parts)

    def _answer(
        self, past: History[TripIndex], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        votes, lists = NeighbourVotes.of(past.pool, prefixes, earlier, self.settings)
        candidates, lists = votes.candidates(lists, self._vote_scorer, self.settings.candidates)
        nearest, hit = self._candidate_scorer.probabilities(lists)
        if votes.anywhere:
            options = AnswerOptions.in_cells(
                candidates, hit, votes.hit_km, prefixes.layout.cell_meters
            )
        else:
            options = AnswerOptions.at_places(
                candidates, votes.shortlist.place, past.history.places, prefixes
            )
        return options.rank(candidates, nearest, hit, votes.hit_km, self.settings.km_weight, top)

    def _weights(self) -> dict[str, bytes]:
        return {VOTE_SCORER_FILE: self._vote_scorer.to_bytes(), **self._candidate_scorer.files()}

    def _restore(self, weights: Mapping[str, bytes]) -> None:
        if V1_VOTE_SCORER_FILE in weights:
            self._vote_scorer = vote_scorer_from_json(weights[V1_VOTE_SCORER_FILE])
        else:
            self._vote_scorer = Ranker.from_bytes(weights[VOTE_SCORER_FILE])
        self._candidate_scorer = CandidateScorer.from_files(weights)


def _batches(n_prefixes: int) -> list[Int64s]:
    return np.array_split(np.arange(n_prefixes), -(-n_prefixes // BATCH_PREFIXES))
