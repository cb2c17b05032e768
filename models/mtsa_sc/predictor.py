"""Rank destinations and recover missing points with a trained network."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from nextstop.arrays import Int64s, offsets_of
from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.answers import Ranked, Recovered
from nextstop.data.trips.history import EarlierTrips
from nextstop.data.trips.trips import Trips
from nextstop.models.mtsa_sc.batches import IndexedHistory
from nextstop.models.mtsa_sc.examples import mask_for_inference
from nextstop.models.mtsa_sc.gaps import open_gaps
from nextstop.models.mtsa_sc.history import SelectedTrips, select_trips
from nextstop.models.mtsa_sc.network import MIN_PROBABILITY, DestinationNetwork, NetworkOutput
from nextstop.models.mtsa_sc.ranking import rank_by_cover
from nextstop.models.mtsa_sc.settings import NetworkSettings
from nextstop.models.mtsa_sc.visits import Visits
from nextstop.models.mtsa_sc.vocabulary import Vocabulary
from nextstop.models.training.plan import Arrays, to_tensors

BATCH = 128
CANDIDATES = 48
MAX_RECOVERED = 30
"""The most points to recover in one gap."""
DETOUR_KM = 1.0
"""A recovered place is no further from the straight line than this and the gap's length."""


@dataclass(frozen=True, eq=False)
class DestinationPredictor:
    network: DestinationNetwork
    """In float64. In float32, rounding that depends on the batch shows in the printed digits."""
    vocabulary: Vocabulary
    settings: NetworkSettings
    indexed: IndexedHistory

    def rank(self, prefixes: Trips, earlier: EarlierTrips, top: int) -> Ranked:
        vocabulary, history = self.vocabulary, self.indexed.index.timeline.history
        numbers, user = vocabulary.place_numbers(prefixes.places), vocabulary.user_numbers(prefixes)
        place = np.full((prefixes.n_trips, top), -1)
        lat, lng, probability = np.zeros((3, prefixes.n_trips, top))
        for batch in _batches(prefixes.n_trips):
            subset = prefixes.take(batch)
            visits = Visits.of(mask_for_inference(subset, self.settings), vocabulary, numbers)
            rows = visits.subsample(np.arange(len(batch)), self.settings.trip_points)
            selected = select_trips(self.indexed.index, subset, earlier[batch], self.settings)
            arrays = self.indexed.batch(visits, rows, user[batch], selected)
            ranked = self._rank_batch(arrays, selected, top, prefixes.places.are_cells)
            place[batch], lat[batch], lng[batch], probability[batch] = ranked
        # Far from all that the network and the history know, the answer is the last point.
        unanswered = place[:, 0] < 0
        stop = prefixes.points[prefixes.last[unanswered]]
        place[unanswered, 0] = len(vocabulary.places) + len(history.places) + stop.place
        lat[unanswered, 0], lng[unanswered, 0] = stop.lat, stop.lng
        ids = (vocabulary.places, history.places.ids, prefixes.places.ids)
        place_ids = pa.concat_arrays([part.cast(pa.string()) for part in ids])
        return Ranked.of(place_ids, place, lat, lng, probability)

    def recover(self, prefixes: Trips, earlier: EarlierTrips) -> Recovered:
        vocabulary, opened = self.vocabulary, open_gaps(prefixes, MAX_RECOVERED)
        visits = Visits.of(opened, vocabulary, vocabulary.place_numbers(prefixes.places))
        trip, rows = visits.around_blanks(self.settings.trip_points)
        user = vocabulary.user_numbers(prefixes)[trip]
        place, probability = np.zeros(len(trip), np.int64), np.zeros(len(trip))
        for batch in _batches(len(trip)):
            subset, of_blank = np.unique(trip[batch], return_inverse=True)
            taken = prefixes.take(subset)
            selected = select_trips(self.indexed.index, taken, earlier[subset], self.settings)
            arrays = self.indexed.batch(visits, rows[batch], user[batch], selected[of_blank])
            scores = self._forward(arrays).recovered
            assert scores is not None
            place[batch], probability[batch] = self._most_central(scores)
        lat, lng = vocabulary.lat[place], vocabulary.lng[place]
        off_line_km = np.linalg.norm(to_space(lat, lng) - visits.position[visits.blank], axis=1)
        reach_km = np.expm1(visits.extent[visits.blank, 1]) + DETOUR_KM
        kept = off_line_km <= reach_km + prefixes.layout.cell_meters / 1000
        return Recovered(
            offsets_of(np.bincount(trip[kept], minlength=prefixes.n_trips)),
            vocabulary.places.take(place[kept]),
            lat[kept],
            lng[kept],
            probability[kept],
            opened.trips.points.arrival[opened.blank][kept],
        )

    def _most_central(self, scores: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Pick the likely place with the least expected distance. Also returns its probability."""
        likely = scores.softmax(-1).topk(min(CANDIDATES, scores.shape[1]))
        position = self.network.places.T[likely.indices]
        km = torch.linalg.vector_norm(position[:, :, None] - position[:, None], dim=-1)
        best = (km @ likely.values[..., None]).argmin(dim=1)
        return likely.indices.gather(1, best)[:, 0].cpu(), likely.values.gather(1, best)[:, 0].cpu()

    @torch.inference_mode()
    def _forward(self, arrays: Arrays) -> NetworkOutput:
        batch = to_tensors(arrays, self.network.places.device)
        floats = {name: each.double() for name, each in batch.items() if each.is_floating_point()}
        answers: NetworkOutput = self.network(batch | floats)
        return answers

    def _rank_batch(
        self, arrays: Arrays, selected: SelectedTrips, top: int, are_cells: bool
    ) -> tuple[NDArray[Any], ...]:
        """Return place, lat, lng and probability. History places are numbered after known ones."""
        log_probability, n_known = self._forward(arrays).destination, len(self.vocabulary.places)
        best = log_probability.topk(min(max(CANDIDATES, top), log_probability.shape[1]))
        probability, outcome = best.values.exp().cpu().numpy(), best.indices.cpu().numpy()

        # Where the user's own trips ended in a place, they know the spot better than everyone's.
        is_end = (outcome[..., None] == arrays["outcome"][:, None]) & (selected.trip >= 0)[:, None]
        is_own, trip = is_end.any(axis=-1) & self.settings.pointer, is_end.argmax(axis=-1)
        own_lat, own_lng, own_place = (
            np.take_along_axis(of_trips, trip, axis=1)
            for of_trips in (selected.lat, selected.lng, selected.place)
        )
        lat = np.where(is_own, own_lat, self.vocabulary.lat.take(outcome, mode="clip"))
        lng = np.where(is_own, own_lng, self.vocabulary.lng.take(outcome, mode="clip"))
        place, position = np.where(is_own, n_known + own_place, outcome), to_space(lat, lng)

        km = np.linalg.norm(position - arrays["stop"][:, None], axis=-1)
        possible = is_own | ((outcome < n_known) & (km <= self.vocabulary.reach_km))
        probability *= possible & (probability > 2 * MIN_PROBABILITY)
        radius_km = self.settings.radius_meters / 1000 * are_cells
        order, covered = rank_by_cover(probability, position, radius_km, top)
        place, lat, lng = (np.take_along_axis(each, order, axis=1) for each in (place, lat, lng))
        return np.where(order < 0, -1, place), lat, lng, covered


def _batches(count: int) -> list[Int64s]:
    return [np.arange(first, min(first + BATCH, count)) for first in range(0, count, BATCH)]
