"""Turn the candidates' probabilities into ranked answers that do not repeat each other."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nextstop.arrays import Float32s, Float64s, Int32s
from nextstop.data.spatial.distances import from_space
from nextstop.data.trips.answers import Ranked, destinations_of
from nextstop.data.trips.places import Places
from nextstop.data.trips.trips import Trips
from nextstop.models.route.candidates import DestinationCandidates
from nextstop.models.route.votes import km_between

MAX_BLENDED = 6
"""Points between any two of this many top_candidates candidates may be answers too."""
BLEND_SHARES = (0.25, 0.5)
EDGE, BLUR = 0.94, 0.14
"""Trips end near a candidate, not on it, so an answer covers less of one as their distance passes
`EDGE` radii of a hit. `BLUR` is the width of that logistic fall."""


@dataclass(frozen=True, eq=False)
class AnswerOptions:
    """What each prefix may be answered with. Shapes (n_prefixes, n_options)."""

    position: Float32s
    """Shape (3, n_prefixes, n_options)."""
    ids: pa.Array
    place: Int32s
    """An index into `ids`, or -1 for no option."""
    lat: Float64s
    lng: Float64s

    @classmethod
    def in_cells(
        cls, candidates: DestinationCandidates, hit: Float32s, hit_km: float, cell_meters: float
    ) -> AnswerOptions:
        """The candidates, and points between two of them that are near enough to both."""
        top_candidates = np.argsort(-hit, axis=1, kind="stable")[:, :MAX_BLENDED]
        best = np.take_along_axis(candidates.position, top_candidates[None], axis=2)
        is_real = np.take_along_axis(candidates.exists, top_candidates, axis=1)
        one, other = np.triu_indices(top_candidates.shape[1], 1)
        start, end = best[..., one], best[..., other]
        is_close = (
            (km_between(start, end) < 2 * EDGE * hit_km) & is_real[:, one] & is_real[:, other]
        )
        blends = [start + (end - start) * share for share in BLEND_SHARES]
        position = np.concatenate([candidates.position, *blends], axis=2)
        exists = np.concatenate([candidates.exists, *[is_close] * len(BLEND_SHARES)], axis=1)
        lat, lng = from_space(np.moveaxis(position, 0, -1).astype(np.float64))
        place = np.full(exists.shape, -1, np.int32)
        cells, place[exists] = Places.of_cells(lat[exists], lng[exists], cell_meters)
        return cls(position, cells.ids, place, lat, lng)

    @classmethod
    def at_places(
        cls, candidates: DestinationCandidates, voted: Int32s, known: Places, prefixes: Trips
    ) -> AnswerOptions:
        """The `known` places that were `voted` for or, where none was, the prefix's last."""
        stops = destinations_of(prefixes)
        place = np.take_along_axis(voted, candidates.vote, axis=1)
        place[:, 0] = len(known) + np.arange(prefixes.n_trips)
        place[~candidates.exists] = -1
        lat, lng = np.append(known.lat, stops.lat)[place], np.append(known.lng, stops.lng)[place]
        return cls(candidates.position, pa.concat_arrays([known.ids, stops.place]), place, lat, lng)

    def rank(
        self,
        candidates: DestinationCandidates,
        nearest: Float32s,
        hit: Float32s,
        hit_km: float,
        km_weight: float,
        top: int,
    ) -> Ranked:
        """Rank 1 has the highest probability of a hit, less `km_weight` times its expected error.

        Each later rank covers the most of the remaining probability, and reports what it covers.
        """
        km = km_between(self.position[..., None], candidates.position[:, :, None])
        coverage = (1 + np.tanh((EDGE - km / hit_km) / (2 * BLUR))) / 2
        penalty = km_weight * (km @ nearest[..., None])[..., 0]
        prefix, is_free, left = np.arange(len(hit)), self.place >= 0, hit.copy()
        rows = []
        for rank in range(top):
            covered = (coverage @ left[..., None])[..., 0]
            best = np.where(is_free, covered if rank else covered - penalty, -np.inf).argmax(axis=1)
            place = np.where(is_free, self.place, -1)[prefix, best]
            rows.append(
                (place, self.lat[prefix, best], self.lng[prefix, best], covered[prefix, best])
            )
            left *= 1 - coverage[prefix, best]
            is_free &= self.place != place[:, None]
        return Ranked.of(
            self.ids, *(np.stack(column, axis=1) for column in zip(*rows, strict=True))
        )
