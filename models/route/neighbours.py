"""The shortlisted votes of a batch of prefixes, and the candidate destinations they give."""

from dataclasses import dataclass

import numpy as np

from nextstop.data.trips.history import EarlierTrips
from nextstop.data.trips.trips import Trips
from nextstop.models.ranking.candidates import CandidateLists
from nextstop.models.ranking.network import Ranker
from nextstop.models.route.candidates import DestinationCandidates
from nextstop.models.route.features import (
    position_features,
    prefix_features,
    vote_features,
)
from nextstop.models.route.index import TripIndex, TripSummaries
from nextstop.models.route.matching import PREFIX_CORNERS
from nextstop.models.route.settings import RouteSettings
from nextstop.models.route.shortlist import Shortlist
from nextstop.models.route.vote_scoring import vote_weights
from nextstop.models.route.votes import Votes

SAME_PLACE_KM = 0.002
"""The radius of a hit among named places."""
NO_VOTE = -30
"""The vote features of a candidate that has no vote. It is below every real value."""


@dataclass(frozen=True, eq=False)
class NeighbourVotes:
    prefixes: TripSummaries
    shortlist: Shortlist
    hit_km: float
    anywhere: bool
    """Whether a trip may end anywhere, or only at a named place."""

    @classmethod
    def of(
        cls, pool: TripIndex, prefixes: Trips, earlier: EarlierTrips, settings: RouteSettings
    ) -> tuple[NeighbourVotes, CandidateLists]:
        """The votes, and their features as one list for each prefix."""
        anywhere = prefixes.places.are_cells
        hit_km = settings.hit_km if anywhere else SAME_PLACE_KM
        summaries = TripSummaries.of(prefixes, PREFIX_CORNERS)
        own = pool.own(earlier, settings.own_trips)
        crowd = pool.crowd(prefixes, earlier, settings.crowd_trips)
        shortlist = Shortlist.of(
            Votes.cast(pool, summaries, own, crowd), settings.shortlist, hit_km
        )
        features = vote_features(shortlist, summaries, pool.trips)
        features |= prefix_features(summaries, shortlist, pool.trips, earlier)
        features |= position_features(shortlist.position, summaries)
        lists = CandidateLists.of(features, features["prior"], shortlist.exists)
        return cls(summaries, shortlist, hit_km, anywhere), lists

    def candidates(
        self, lists: CandidateLists, scorer: Ranker, clusters: int
    ) -> tuple[DestinationCandidates, CandidateLists]:
        """Weigh and cluster the votes, whose features are `lists`.

        A candidate's features are those of its heaviest vote, its position and its support.
        """
        votes, ends = self.shortlist.position, (self.prefixes.origin, self.prefixes.end)
        weight = vote_weights(scorer, lists)
        found = DestinationCandidates.of(votes, weight, *ends, clusters, self.hit_km, self.anywhere)
        heaviest = lists.features[np.arange(len(weight))[:, None], found.vote]
        features = {
            name: column if name.startswith("prefix") else np.where(found.vote < 0, NO_VOTE, column)
            for name, column in zip(lists.names, np.moveaxis(heaviest, 2, 0), strict=True)
        }
        features |= position_features(found.position, self.prefixes)
        features |= found.support(votes, weight, self.hit_km)
        prior = np.log(features["close share"] + 0.01)
        return found, CandidateLists.of(features, prior, found.exists)
