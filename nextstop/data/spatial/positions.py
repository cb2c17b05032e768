"""Answers in degrees: each at the user's own position in its cell, where they have one."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from nextstop.arrays import Float64s, Int64s
from nextstop.data.spatial.regions import cell_centers
from nextstop.data.trajectories import (
    CELL_PARTS,
    Evidence,
    Forecast,
    Presence,
    Trajectories,
    cell_key,
)

SPOT_BITS = 3
"""A cell is cut into 8 x 8 spots to find where in it a user is."""


class OwnPositions:
    """For each user and visited cell, the mean position around the spot where they are most."""

    def __init__(self, history: Presence) -> None:
        coded = pa.array(_keys(history.user_of_rows(), history.x, history.y)).dictionary_encode()
        self._keys, place = coded.dictionary, coded.indices.to_numpy().astype(np.int64)
        parts = np.array([history.east, history.north], np.int64)
        spots, weight = (
            parts >> 16 - SPOT_BITS,
            np.where(history.evidence == Evidence.GUESSED, 0.01, 1),
        )
        number = place << 2 * SPOT_BITS | spots[0] << SPOT_BITS | spots[1]
        totals = np.bincount(number, weight, len(self._keys) << 2 * SPOT_BITS)
        busiest = np.array(
            np.divmod(
                totals.reshape(len(self._keys), 1 << 2 * SPOT_BITS).argmax(axis=1), 1 << SPOT_BITS
            )
        )
        weight *= (abs(spots - busiest[:, place]) <= 1).all(axis=0)
        means = [np.bincount(place, weight * each) / np.bincount(place, weight) for each in parts]
        self._parts = np.column_stack([means, [CELL_PARTS // 2] * 2]).astype(np.uint16)

    def within(self, user: NDArray[Any], x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.uint16]:
        """`Presence.east` and `north` for these users' cells, or the middle. Shape (2, n)."""
        return self._parts[:, pc.index_in(_keys(user, x, y), self._keys).fill_null(-1).to_numpy()]

    def answers(self, rows: Trajectories) -> Presence:
        """`rows` at the positions that their model chose, and otherwise at the users' own."""
        placed = self.placed(rows, rows.x, rows.y)
        if not isinstance(rows, Forecast):
            return placed
        east, north = np.where(rows.within.any(axis=1), rows.within.T, [placed.east, placed.north])
        return replace(placed, east=east, north=north)

    def placed(self, rows: Trajectories, x: NDArray[Any], y: NDArray[Any]) -> Presence:
        """`rows`, of the history's users, in these cells and at their own positions there."""
        times, zeros = (rows.grid, rows.ids, rows.offsets, rows.day, rows.slot), np.zeros_like(x)
        east, north = self.within(rows.user_of_rows(), x, y)
        return Presence(*times, x, y, zeros, east, north, zeros)


def degrees_of(rows: Trajectories) -> tuple[Float64s, Float64s]:
    """Each row's latitude and longitude. People stay put, so each run of rows is converted once."""
    x, y = rows.fractional_cells()
    moves = np.flatnonzero(np.append(True, (x[1:] != x[:-1]) | (y[1:] != y[:-1]))[: len(x)])
    lat, lng = np.repeat(
        cell_centers(rows.grid, x[moves], y[moves]), np.diff(moves, append=len(x)), axis=1
    )
    return lat, lng


def _keys(user: NDArray[Any], x: NDArray[Any], y: NDArray[Any]) -> Int64s:
    return np.asarray(user, np.int64) << 32 | cell_key(x, y)
