"""Features of one user's places that come from other users: the city, and DTW neighbours."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Bools, Float32s, Float64s, Int16s, Int64s, read_only
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Trajectories
from nextstop.models.routine.episodes import Episode, UserTimeline
from nextstop.models.routine.places import UserPlaces, cell_keys, cells_around, positions
from nextstop.models.routine.settings import RoutineSettings
from nextstop.models.routine.views import slot_similarity
from nextstop.models.similarity import NOBODY, SignatureIndex, signatures_of

MAX_BORROWED_CELLS = 16
"""A short history borrows up to this many cells from its neighbours, and as many from the city."""
BORROWING_RADIUS_CELLS = 3
MAX_NEIGHBOUR_RECORDS = 1000


@dataclass(frozen=True, eq=False)
class CityStatistics:
    """Visits to each cell by all users, and a sample of them in which to find similar ones."""

    cells: Int64s
    """The key of every visited cell, ascending."""
    visits: Int64s
    sample: Task | None

    @classmethod
    def of(cls, sample: Task, searchable: bool) -> CityStatistics:
        x, y, visits = sample.cell_visits
        searchable = searchable and not sample.private and sample.history.n_rows > 0
        cells = read_only(cell_keys(x, y), np.int64)
        return cls(cells, read_only(visits, np.int64), sample if searchable else None)

    def nearest(self, signature: Int16s, uid: pa.Scalar, count: int) -> Trajectories:
        """The users of the sample who are most like this one."""
        assert self.sample is not None
        users = self.sample.history
        found, _ = self._index.nearest(
            signature, np.array([pc.index(users.ids, uid).as_py()]), count
        )
        return users.take(found[found != NOBODY])

    @cached_property
    def _index(self) -> SignatureIndex:
        """Built on first use, since only short histories need it."""
        assert self.sample is not None
        return SignatureIndex.of(self.sample)

    def visits_of_others(self, keys: Int64s, timeline: UserTimeline) -> Int64s:
        """The records that other users have in these cells.

        The user's own must not count: in training they include the answers.
        """
        own, own_visits = np.unique(cell_keys(timeline.x, timeline.y), return_counts=True)
        at = positions(self.cells, keys)
        everyone = self.visits[at] * (at >= 0)
        by_others: Int64s = everyone - np.append(own_visits, 0)[positions(own, keys)]
        return by_others


@dataclass(frozen=True, eq=False)
class PopulationFeatures:
    """The city's statistics, and the cells and neighbours that one episode borrows."""

    city: CityStatistics
    borrowed_cells: Int64s
    """The keys of cells that join a short history's own."""
    neighbours: Trajectories | None = None
    days_off: Bools | None = None

    @classmethod
    def of(
        cls, task: Task, city: CityStatistics, episode: Episode, settings: RoutineSettings
    ) -> PopulationFeatures:
        timeline, seen = episode.timeline, episode.seen
        if len(seen) >= settings.short_history_records:
            return cls(city, np.empty(0, np.int64))
        own = cell_keys(timeline.x[seen], timeline.y[seen])
        nearby = np.setdiff1d(cells_around(own, BORROWING_RADIUS_CELLS), own)
        borrowed = _most_visited(nearby, city.visits_of_others(nearby, timeline))
        if city.sample is None:
            return cls(city, borrowed)

        visible = task.history.take(np.array([timeline.user])).where(np.isin(timeline.placed, seen))
        query = signatures_of(visible, task.days_off, int(timeline.day[episode.asked[0]]))
        neighbours = city.nearest(query, visible.ids[0], settings.neighbours)
        to_end = np.repeat(neighbours.offsets[1:], neighbours.counts) - np.arange(neighbours.n_rows)
        neighbours = neighbours.where(to_end <= MAX_NEIGHBOUR_RECORDS)
        theirs = _most_visited(*np.unique(_keys(neighbours), return_counts=True))
        return cls(city, np.append(borrowed, theirs), neighbours, task.days_off)

    def city_shares(self, places: UserPlaces) -> Float64s:
        """Other people's visits to each place, against their mean for the user's places."""
        visits = self.city.visits_of_others(cell_keys(places.x, places.y), places.episode.timeline)
        shares: Float64s = (visits + 1) / (visits.mean() + 1) + 0.01
        return shares

    def neighbour_shares(self, places: UserPlaces) -> Float32s:
        """Each place's share of the neighbours' records at each asked time. (n_asked, n_places)."""
        timeline, asked = places.episode.timeline, places.episode.asked
        if self.neighbours is None or self.days_off is None:
            return np.zeros((len(asked), len(places)), np.float32)
        keys = cell_keys(places.x, places.y)
        order = np.argsort(keys)
        place = np.append(order, len(places))[positions(keys[order], _keys(self.neighbours))]
        n_slots = timeline.grid.slots_per_day
        time = self.days_off[self.neighbours.day] * n_slots + self.neighbours.slot
        counts = np.zeros((2 * n_slots, len(places) + 1), np.float32)
        np.add.at(counts, (time, place), 1)
        weights = slot_similarity(timeline, asked) @ counts
        shares: Float32s = weights[:, :-1] / (weights.sum(axis=1, keepdims=True) + 1)
        return shares


def _keys(records: Trajectories) -> Int64s:
    return cell_keys(records.x.astype(np.int64), records.y.astype(np.int64))


def _most_visited(keys: Int64s, weights: Int64s) -> Int64s:
    order = np.argsort(-weights, kind="stable")[:MAX_BORROWED_CELLS]
    return keys[order[weights[order] > 0]]
