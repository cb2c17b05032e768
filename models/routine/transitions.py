"""Features of one user's past moves between places, as look-up tables for the day ranker."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Bools, Float32s
from nextstop.models.routine.places import UserPlaces

SHORT_GAP_HOURS = 1.0
AFTERNOON_HOUR = 13
MIN_SHARE = 0.003

Floats = NDArray[np.floating[Any]]


class TransitionTables(NamedTuple):
    """Tables from a place to a place. A last row of zeros stands for "no place yet today"."""

    moves: Float32s
    """Features of a move. Shape (n_features, n_places + 1, n_places)."""
    half_day_moves: Float32s
    """Two more before `AFTERNOON_HOUR`, then the same two after it."""
    skips: Float32s
    """Two features of two moves in a row."""


def transition_tables(places: UserPlaces) -> TransitionTables:
    episode, n = places.episode, len(places)
    hours, place = episode.timeline.hours[episode.seen], places.of_seen
    near, distance = places.near, places.distance

    def counts(lag: int, among: Bools | bool = True) -> Float32s:
        counted = (episode.seen_day[lag:] == episode.seen_day[:-lag]) & among
        table = np.zeros(n * n, np.float32)
        np.add.at(table, (place[:-lag] * n + place[lag:])[counted], np.float32(1))
        return table.reshape(n, n)

    afternoon = hours[1:] % 24 >= AFTERNOON_HOUR
    early, late, short = (
        counts(1, ~afternoon),
        counts(1, afternoon),
        np.diff(hours) <= SHORT_GAP_HOURS,
    )
    moves, early_nearby, late_nearby = early + late, near @ early, near @ late
    counted = moves, moves.T, counts(1, short), (early_nearby + late_nearby) @ near
    return TransitionTables(
        _tables(distance == 0, near, np.log(1 + distance), *map(_log_shares, counted)),
        _tables(*map(_log_shares, (early, early_nearby, late, late_nearby))),
        _tables(1 / (1 + distance), _log_shares(counts(2))),
    )


def _log_shares(counts: Floats) -> Floats:
    shares = counts * (1 / (counts @ np.ones(len(counts), np.float32) + 1))[:, None]
    shares += MIN_SHARE
    return np.log(shares, out=shares)


def _tables(*squares: Floats | Bools) -> Float32s:
    tables = np.zeros((len(squares), len(squares[0]) + 1, len(squares[0])), np.float32)
    np.stack(squares, out=tables[:, :-1])
    return tables
