"""Training examples: trips, cut to a new random length each time that they are drawn."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nextstop.arrays import Int64s, offsets_of, rows_of_groups
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.prefixes import cut_prefixes
from nextstop.data.trips.trips import Trips
from nextstop.models.mtsa_sc.batches import IndexedHistory
from nextstop.models.mtsa_sc.gaps import MaskedTrips, make_gaps, open_gaps
from nextstop.models.mtsa_sc.history import select_trips
from nextstop.models.mtsa_sc.settings import NetworkSettings
from nextstop.models.mtsa_sc.visits import Visits
from nextstop.models.mtsa_sc.vocabulary import Vocabulary
from nextstop.models.training import Arrays

MAX_STALE = 0.25


@dataclass(frozen=True, eq=False)
class TripExamples:
    """Each user's `counts` trips after their first `skipped` are examples. All serve as history."""

    trips: Trips
    skipped: Int64s
    counts: Int64s
    vocabulary: Vocabulary
    settings: NetworkSettings
    is_training: bool

    def take(self, users: Int64s) -> Self:
        trips = self.trips.take(rows_of_groups(self.trips.user_offsets, users)[0])
        return replace(self, trips=trips, skipped=self.skipped[users], counts=self.counts[users])

    def batch(self, examples: Int64s, random: np.random.Generator) -> Arrays:
        """Return the arrays of `IndexedHistory.batch`, and the training targets."""
        trip, indexed, settings = self._trip[np.sort(examples)], self._indexed, self.settings
        prefixes = cut_prefixes(self.trips.take(trip), seed=int(random.integers(2**32)))
        earlier = self._earlier[trip]
        if self.is_training:
            masked = make_gaps(prefixes, settings.mask_share, random)
            prefixes = masked.observed()
            masked = masked if settings.recovers else MaskedTrips.unmasked(prefixes)
            is_stale, lost = random.random((2, len(trip)))
            lost *= MAX_STALE * (is_stale < settings.stale_share)
            n_lost = np.round(lost * (earlier.stop - earlier.first)).astype(np.int64)
            earlier = replace(earlier, stop=earlier.stop - n_lost)
        else:
            masked = mask_for_inference(prefixes, settings)
        selected = select_trips(indexed.index, prefixes, earlier, settings)
        visits = Visits.of(masked, self.vocabulary, indexed.place_numbers)
        rows = visits.subsample(np.arange(len(trip)), settings.trip_points)

        hidden_place = np.zeros(len(visits.blank), np.int64)
        hidden_place[visits.blank] = masked.trips.points.place[masked.blank]
        ends = self.trips.points[self.trips.offsets[trip + 1] - 1]
        return indexed.batch(visits, rows, self._user[trip], selected) | {
            "destination": indexed.place_numbers[ends.place],
            "destination_position": to_space(ends.lat, ends.lng).astype(np.float32),
            "hidden_place": indexed.place_numbers[hidden_place[rows[visits.blank[rows]]]],
        }

    @cached_property
    def _trip(self) -> Int64s:
        """The trip of each example."""
        offsets = offsets_of(self.counts)
        first = self.trips.user_offsets[:-1] + self.skipped
        trip: Int64s = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], self.counts)
        return trip

    @cached_property
    def _indexed(self) -> IndexedHistory:
        return IndexedHistory.of(Timeline.of(self.trips), self.vocabulary)

    @cached_property
    def _earlier(self) -> EarlierTrips:
        return self._indexed.index.timeline.before(self.trips)

    @cached_property
    def _user(self) -> Int64s:
        return self.vocabulary.user_numbers(self.trips)


def mask_for_inference(prefixes: Trips, settings: NetworkSettings) -> MaskedTrips:
    """Put one blank in each gap of the prefixes, if the network is one that recovers points."""
    return open_gaps(prefixes, limit=1) if settings.recovers else MaskedTrips.unmasked(prefixes)
