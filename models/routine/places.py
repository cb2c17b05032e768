"""The cells that a user might be in, and what the seen records say of each."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nextstop.arrays import Bools, Float32s, Float64s, Int64s
from nextstop.models.routine.episodes import Episode

MAX_OWN_PLACES = 256
RINGED_PLACES = 4
"""The cells around this many of the most visited places are places too."""
CELL_KEY = 1 << 16


def cell_keys(x: Int64s, y: Int64s) -> Int64s:
    """One number for each cell, whatever the grid."""
    return x * CELL_KEY + y


def cells_around(keys: Int64s, radius: int) -> Int64s:
    """The keys of the squares of cells around these, with repeats. Some may be off the grid."""
    steps = np.arange(-radius, radius + 1)
    return (keys[:, None] + cell_keys(steps[:, None], steps).ravel()).ravel()


def positions(among: Int64s, keys: Int64s) -> Int64s:
    """Where each key is in the ascending keys `among`, or -1."""
    at = np.searchsorted(among, keys).clip(max=len(among) - 1)
    return np.where(among[at] == keys, at, -1)


@dataclass(frozen=True, eq=False)
class UserPlaces:
    """An episode's places: the user's own, most visited first, then cells not yet visited."""

    episode: Episode
    x: Int64s
    y: Int64s
    of_seen: Int64s
    """The place of each seen record."""

    @classmethod
    def of(cls, episode: Episode, borrowed: Int64s) -> UserPlaces:
        """`borrowed` holds the keys of other people's cells that are to be places too."""
        timeline, seen = episode.timeline, episode.seen
        # Latest first, so that the oldest of equally visited cells are the ones left out.
        keys, latest, cell, visits = np.unique(
            cell_keys(timeline.x[seen], timeline.y[seen])[::-1], True, True, True
        )
        order = np.lexsort((latest, -visits))
        own, of_seen = keys[order[:MAX_OWN_PLACES]], np.argsort(order)[cell[::-1]]
        kept = of_seen < len(own)

        ring = cells_around(own[:RINGED_PLACES], 1)
        x, y = np.divmod(np.append(own, np.setdiff1d(np.append(ring, borrowed), own)), CELL_KEY)
        inside = (x >= 1) & (x <= timeline.grid.width) & (y >= 1) & (y <= timeline.grid.height)
        inside[: len(own)] = True
        if not kept.all():
            episode = replace(episode, seen=seen[kept])
        return cls(episode, x[inside], y[inside], of_seen[kept])

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def cells(self) -> Int64s:
        """Shape (n_places, 2)."""
        return np.column_stack([self.x, self.y])

    @cached_property
    def distance(self) -> Float32s:
        """Cells between each pair of places. Shape (n_places, n_places)."""
        return self._distance_to(self.x, self.y)

    @cached_property
    def near(self) -> Float32s:
        """1 for the same place, and e times less for each cell of distance."""
        near: Float32s = np.exp(-np.minimum(self.distance, 20))
        return near

    def _distance_to(self, x: Int64s, y: Int64s) -> Float32s:
        """Cells from each of these cells to each place. Shape (n_cells, n_places)."""
        dx, dy = (
            np.subtract.outer(given.astype(np.float32), own.astype(np.float32))
            for given, own in ((x, self.x), (y, self.y))
        )
        distance: Float32s = np.sqrt(dx * dx + dy * dy)
        return distance

    @cached_property
    def visits(self) -> Int64s:
        return np.bincount(self.of_seen, minlength=len(self))

    @cached_property
    def presence(self) -> Float32s:
        """1 where a place was visited on a seen day. Shape (n_places, n_seen_days)."""
        presence = np.zeros((len(self), len(self.episode.seen_days)), np.float32)
        presence[self.of_seen, self.episode.seen_day] = 1
        return presence

    @cached_property
    def presence_nearby(self) -> Float32s:
        """`presence`, in which visits to places nearby count in part."""
        nearby: Float32s = np.minimum(self.near @ self.presence, 1)
        return nearby

    def truth_among(self, place: Int64s) -> Int64s:
        """The column of `place` that has each asked row's known cell, or -1 for none."""
        timeline, asked = self.episode.timeline, self.episode.asked[:, None]
        found = (self.x[place] == timeline.x[asked]) & (self.y[place] == timeline.y[asked])
        return np.where(found.any(axis=1), found.argmax(axis=1), -1)

    def nearest_to_truth(self) -> Int64s:
        """The place nearest to each asked row's known cell."""
        timeline, asked = self.episode.timeline, self.episode.asked
        nearest: Int64s = self._distance_to(timeline.x[asked], timeline.y[asked]).argmin(axis=1)
        return nearest

    def mean(self, values: Float64s | Bools) -> Float64s:
        """Each place's mean of a value of the seen records, shrunk towards the mean of all."""
        totals = np.bincount(self.of_seen, values, len(self))
        means: Float64s = (totals + values.mean()) / (self.visits + 1)
        return means
