"""One user's recent rows, and the places at which those were."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nextstop.arrays import Bools, Float32s, Float64s, Int64s
from nextstop.data.spatial.distances import to_space
from nextstop.data.spatial.regions import cell_centers
from nextstop.data.trajectories import CELL_PARTS, Evidence, Presence, cell_key

MAX_DAYS = 120
"""Only so many of a user's latest days with a row are used."""
EVIDENCE_WEIGHTS = np.array([1.0, 0.8, 0.15, 0.12])
"""What a row counts for, by its `Evidence`."""
SPOT_BITS = 2
"""A cell is cut into 4 x 4 spots, each of which may be an answer."""


@dataclass(frozen=True, eq=False)
class Places:
    """The cells in which a user has lately spent most time, most first, and the user's rows.

    A row in any other cell has the place `len(self)`.
    """

    rows: Presence
    days_off: Bools
    place: Int64s
    """Shape (n_rows,)."""
    cells: Int64s
    """Shape (n_places, 2)."""

    @classmethod
    def of(cls, rows: Presence, days_off: Bools, most: int) -> Places:
        """`rows` are one user's, and there is at least one."""
        days = np.unique(rows.day)
        if len(days) > MAX_DAYS:
            rows = rows.where(rows.day >= days[-MAX_DAYS])
        rows = with_quiet_days_off(rows, days_off)
        keys, cell = np.unique(cell_key(rows.x, rows.y), return_inverse=True)
        order = np.argsort(-np.bincount(cell, _weights(rows)), kind="stable")
        place = np.minimum(np.argsort(order), most)[cell]
        cells = np.column_stack(np.divmod(keys[order[:most]].astype(np.int64), 1 << 16))
        return cls(rows, days_off, place, cells)

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def weights(self) -> Float64s:
        """What each row counts for, by its evidence and its age. Shape (n_rows,)."""
        return _weights(self.rows)

    @cached_property
    def is_sure(self) -> Bools:
        """Whether each row was recorded, or lies in a short stay. Shape (n_rows,)."""
        return self.rows.evidence <= Evidence.SHORT_SILENCE

    @cached_property
    def day_index(self) -> Int64s:
        """Each row's day, counting only the days that have one. Shape (n_rows,)."""
        return np.cumsum(np.diff(self.rows.day, prepend=self.rows.day[0]) > 0)

    @cached_property
    def spots(self) -> Spots:
        rows, inside = self.rows, self.place < len(self)
        parts = np.array([rows.east[inside], rows.north[inside]], np.int64)
        east, north = parts >> 16 - SPOT_BITS
        keys = (self.place[inside] << SPOT_BITS | east) << SPOT_BITS | north
        weights = self.weights[inside]
        totals = np.bincount(keys, weights)
        used = np.flatnonzero(totals)
        place = used >> 2 * SPOT_BITS
        within = (
            np.array([np.bincount(keys, weights * part)[used] for part in parts]) / totals[used]
        )
        degrees = cell_centers(
            rows.grid, *(self.cells[place].T + (within + 0.5) / CELL_PARTS - 0.5)
        )
        shares = np.zeros((len(self), len(used)), np.float32)
        shares[place, np.arange(len(used))] = totals[used] / np.bincount(place, totals[used])[place]
        position = to_space(*degrees)
        return Spots(place, within.T.astype(np.int64), position - position[0], shares)

    @cached_property
    def km_apart(self) -> Float32s:
        """Between the places' busiest spots. Shape (n_places, n_places)."""
        return km_between(self.spots.position[self.spots.shares.argmax(axis=1)])


@dataclass(frozen=True, eq=False)
class Spots:
    """The positions within its places at which a user has been."""

    place: Int64s
    """Shape (n_spots,)."""
    within: Int64s
    """As `Presence.east` and `north`. Shape (n_spots, 2)."""
    position: Float64s
    """In km. Shape (n_spots, 3)."""
    shares: Float32s
    """Each spot's share of the time spent in each place. Shape (n_places, n_spots)."""


def with_quiet_days_off(rows: Presence, days_off: Bools) -> Presence:
    """A long silence is as good as a short one on days off, when people do stay in."""
    is_quiet = (rows.evidence == Evidence.LONG_SILENCE) & days_off[rows.day]
    return replace(
        rows, evidence=np.where(is_quiet, np.uint8(Evidence.SHORT_SILENCE), rows.evidence)
    )


def km_between(position: Float64s) -> Float32s:
    """The distance between each pair of positions in space."""
    products = position @ position.T
    squares = products.diagonal()
    km: Float32s = np.sqrt(abs(squares[:, None] + squares - 2 * products), dtype=np.float32)
    return km


def _weights(rows: Presence) -> Float64s:
    """The last few days count most, and older ones fade slowly."""
    age = rows.day[-1] - rows.day
    recency = 0.5 ** (age / 4) + 0.35 * 0.5 ** np.minimum(age / 40, 5)
    weights: Float64s = EVIDENCE_WEIGHTS[rows.evidence] * recency
    return weights
