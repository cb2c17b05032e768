"""A batch of prefixes with their shortlisted votes described, and the candidates that follow."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Float32s
from nextstop.data.trips.history import EarlierTrips
from nextstop.data.trips.trips import Trips
from nextstop.models.route.candidates import DestinationCandidates
from nextstop.models.route.features import (
    Features,
    position_features,
    prefix_features,
    vote_features,
)
from nextstop.models.route.index import TripIndex, TripSummaries
from nextstop.models.route.matching import PREFIX_CORNERS
from nextstop.models.route.ranker import FeatureTable
from nextstop.models.route.settings import RouteSettings
from nextstop.models.route.shortlist import Shortlist
from nextstop.models.route.votes import Votes

SAME_PLACE_KM = 0.002
"""The radius of a hit among named places."""
NO_VOTE = -30
"""Below every real value of a vote's features."""


@dataclass(frozen=True, eq=False)
class NeighbourVotes:
    prefixes: TripSummaries
    listed: Shortlist
    names: tuple[str, ...]
    values: Float32s
    """The features of each vote. Shape (n_prefixes, n_names, n_votes)."""
    hit_km: float
    anywhere: bool
    """Whether a trip may end anywhere, or only at a named place."""

    @classmethod
    def of(
        cls, pool: TripIndex, prefixes: Trips, earlier: EarlierTrips, settings: RouteSettings
    ) -> NeighbourVotes:
        anywhere = prefixes.places.are_cells
        hit_km = settings.hit_km if anywhere else SAME_PLACE_KM
        outlines = TripSummaries.of(prefixes, PREFIX_CORNERS)
        own = pool.own(earlier, settings.own_trips)
        crowd = pool.crowd(prefixes, earlier, settings.crowd_trips)
        listed = Shortlist.of(Votes.cast(pool, outlines, own, crowd), settings.shortlist, hit_km)
        features = vote_features(listed, outlines, pool.trips)
        features |= prefix_features(outlines, listed, pool.trips, earlier)
        features |= position_features(listed.position, outlines)
        values = np.stack(np.broadcast_arrays(*features.values()), axis=1, dtype=np.float32)
        return cls(outlines, listed, tuple(features), values, hit_km, anywhere)

    def propose(
        self, weight: Float32s, clusters: int
    ) -> tuple[DestinationCandidates, FeatureTable]:
        """Candidates, described by their heaviest vote, their position and their support."""
        votes, ends = self.listed.position, (self.prefixes.origin, self.prefixes.end)
        found = DestinationCandidates.of(votes, weight, *ends, clusters, self.hit_km, self.anywhere)
        heaviest = np.take_along_axis(self.values, found.vote[:, None], axis=2)
        features: Features = {
            name: column if name.startswith("prefix") else np.where(found.vote < 0, NO_VOTE, column)
            for name, column in zip(self.names, np.moveaxis(heaviest, 1, 0), strict=True)
        }
        features |= position_features(found.position, self.prefixes)
        features |= found.support(votes, weight, self.hit_km)
        return found, FeatureTable.of(features, found.exists)
