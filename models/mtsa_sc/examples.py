"""What the networks learn from: trips, cut anew at a random length each time they are drawn."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from nextstop.arrays import Int64s, offsets_of, rows_of_groups
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.prefixes import cut_prefixes
from nextstop.data.trips.trips import Trips
from nextstop.models.mtsa_sc.batches import Archive
from nextstop.models.mtsa_sc.gaps import Blanked, make_gaps, open_gaps
from nextstop.models.mtsa_sc.history import choose
from nextstop.models.mtsa_sc.settings import NetworkSettings
from nextstop.models.mtsa_sc.visits import Visits
from nextstop.models.mtsa_sc.vocabulary import Vocabulary
from nextstop.models.training import Arrays

MAX_STALE = 0.25


@dataclass(frozen=True, eq=False)
class TripExamples:
    """Of each user's trips, `counts` are examples, after the first `skipped`. All are history."""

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
        """The input of `Archive.batch`, and the answers."""
        trip, archive, settings = self._trip[np.sort(examples)], self._archive, self.settings
        prefixes = cut_prefixes(self.trips.take(trip), seed=int(random.integers(2**32)))
        earlier = self._earlier[trip]
        if self.is_training:
            blanked = make_gaps(prefixes, settings.mask_share, random)
            prefixes = blanked.observed()
            blanked = blanked if settings.recovers else Blanked.nowhere(prefixes)
            is_stale, lost = random.random((2, len(trip)))
            lost *= MAX_STALE * (is_stale < settings.stale_share)
            n_lost = np.round(lost * (earlier.stop - earlier.first)).astype(np.int64)
            earlier = replace(earlier, stop=earlier.stop - n_lost)
        else:
            blanked = as_asked(prefixes, settings)
        chosen = choose(archive.pool, prefixes, earlier, settings)
        visits = Visits.of(blanked, self.vocabulary, archive.place_numbers)
        rows = visits.outline(np.arange(len(trip)), settings.trip_points)

        hidden_place = np.zeros(len(visits.blank), np.int64)
        hidden_place[visits.blank] = blanked.trips.points.place[blanked.blank]
        ends = self.trips.points[self.trips.offsets[trip + 1] - 1]
        return archive.batch(visits, rows, self._user[trip], chosen) | {
            "destination": archive.place_numbers[ends.place],
            "destination_position": to_space(ends.lat, ends.lng).astype(np.float32),
            "hidden_place": archive.place_numbers[hidden_place[rows[visits.blank[rows]]]],
        }

    @cached_property
    def _trip(self) -> Int64s:
        """The trip of each example."""
        offsets = offsets_of(self.counts)
        first = self.trips.user_offsets[:-1] + self.skipped
        trip: Int64s = np.arange(offsets[-1]) + np.repeat(first - offsets[:-1], self.counts)
        return trip

    @cached_property
    def _archive(self) -> Archive:
        return Archive.of(Timeline.of(self.trips), self.vocabulary)

    @cached_property
    def _earlier(self) -> EarlierTrips:
        return self._archive.pool.timeline.before(self.trips)

    @cached_property
    def _user(self) -> Int64s:
        return self.vocabulary.user_numbers(self.trips)


def as_asked(prefixes: Trips, settings: NetworkSettings) -> Blanked:
    """Prefixes as they are read outside training: with a blank in each gap, if it can be filled."""
    return open_gaps(prefixes, most=1) if settings.recovers else Blanked.nowhere(prefixes)
