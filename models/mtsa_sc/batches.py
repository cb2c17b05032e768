"""Prefixes and their history trips, as the padded arrays that a network takes."""

from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Int64s, read_only
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.history import Timeline
from nextstop.models.mtsa_sc.gaps import MaskedTrips
from nextstop.models.mtsa_sc.history import SelectedTrips
from nextstop.models.mtsa_sc.visits import PADDING, Visits
from nextstop.models.mtsa_sc.vocabulary import Vocabulary
from nextstop.models.route.index import TripIndex
from nextstop.models.training import Arrays

VISIT_COLUMNS = "blank", "place", "time", "shift", "position", "extent", "context"


@dataclass(frozen=True, eq=False)
class IndexedHistory:
    """A trip history with its search index, and its trips in the form that a network reads."""

    index: TripIndex
    visits: Visits
    place_numbers: Int64s
    """The vocabulary's number for each of the history's places."""
    n_known: int
    """The number of places in the vocabulary."""

    @classmethod
    def of(cls, timeline: Timeline, vocabulary: Vocabulary) -> IndexedHistory:
        numbers = read_only(vocabulary.place_numbers(timeline.history.places), np.int64)
        visits = Visits.of(MaskedTrips.unmasked(timeline.history), vocabulary, numbers)
        return cls(TripIndex.of(timeline), visits, numbers, len(vocabulary.places))

    def outcomes(self, selected: SelectedTrips) -> Int64s:
        """Return the output class of each history trip's end. Shape (n_prefixes, n_selected).

        A network's outcomes are the vocabulary's places, then one for each history trip. A place
        outside the vocabulary is the first history trip that ends there.
        """
        first_trip = (selected.place[..., None] == selected.place[:, None]).argmax(axis=-1)
        number = self.place_numbers[selected.place]
        is_known = (selected.trip >= 0) & (number < self.n_known)
        return np.where(is_known, number, self.n_known + first_trip)

    def batch(self, visits: Visits, rows: Int64s, user: Int64s, selected: SelectedTrips) -> Arrays:
        """Build the network's input for the prefixes that are the `rows` of `visits`.

        Columns of visits have the shape (n_prefixes, 1 + n_selected, n_points, ...): the prefix
        comes first, then its history trips. `real` is false for padding. Positions are in km
        from the prefix's last point, `stop`.
        """
        trip = np.maximum(selected.trip, 0)
        past = self.visits.subsample(trip, rows.shape[1], selected.backwards)
        past[selected.trip < 0] = PADDING
        real = np.concatenate([rows[:, None], past], axis=1) != PADDING
        longest = real.sum(axis=-1).max()
        rows, past = rows[:, :longest], past[..., :longest]
        arrays: Arrays = {"real": real[..., :longest].copy()}
        for name in VISIT_COLUMNS:
            parts = getattr(visits, name)[rows[:, None]], getattr(self.visits, name).take(past, 0)
            arrays[name] = np.concatenate(parts, axis=1)
        stop = visits.position[rows.max(axis=1)]
        arrays["position"] -= stop[:, None, None]
        padding = np.nonzero(~arrays["real"])
        for name in VISIT_COLUMNS:
            arrays[name][padding] = 0
        return arrays | {
            "user": user,
            "stop": stop,
            # Flat indices, since selecting by a mask would make a GPU wait.
            "blanks": np.flatnonzero(arrays["blank"][:, 0]),
            "likeness": selected.likeness,
            "outcome": self.outcomes(selected),
            "end": to_space(selected.lat, selected.lng).astype(np.float32),
        }
