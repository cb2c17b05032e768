"""One user's probabilities for each asked slot, and the position that is best on an objective."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from nextstop.arrays import Float32s, Int64s
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Presence, Slots
from nextstop.metrics.geobleu import BETA
from nextstop.models.forecaster import Objective, Request
from nextstop.models.ranking.candidates import CandidateLists, probabilities, top_columns
from nextstop.models.ranking.network import Ranker
from nextstop.models.routine.presence.features import candidate_lists
from nextstop.models.routine.presence.moves import Move, after_moves, find_moves
from nextstop.models.routine.presence.places import Places, km_between

MOVED = "users who have changed home or job"
EDGE_CELLS = 0.05
"""How gradually an answer turns from near to far, since a spot is not one point."""
EXACT_CELLS, EXACT_BONUS = 0.2, 0.1
"""An answer at the very spot is worth this much more than one that is only near."""


@dataclass(frozen=True, eq=False)
class PlaceCandidates:
    places: Places
    moves: list[Move]
    asked: Slots
    lists: CandidateLists

    @classmethod
    def of(cls, places: Places, asked: Slots, size: int) -> PlaceCandidates:
        moves = find_moves(places)
        day, slot = asked.day.astype(np.int64), asked.slot.astype(np.int64)
        lists = candidate_lists(places, after_moves(places, moves), day, slot, size)
        return cls(places, moves, asked, lists)

    def best_spots(self, probability: Float32s, objective: Objective) -> Int64s:
        """For each slot, the spot with the best expected score. Shape (n_asked,)."""
        spots = self.places.spots
        cells = km_between(spots.position) * np.float32(1000 / self.asked.grid.cell_meters)
        if objective == "distance":
            merit = -cells
        elif objective == "geobleu":
            merit = np.exp(-BETA * np.minimum(cells, 100))
        else:
            merit = ((1 - cells) / (4 * EDGE_CELLS) + 0.5).clip(0, 1)
            merit += EXACT_BONUS * np.maximum(1 - cells / (2 * EXACT_CELLS), 0)
        best: Int64s = (probability[:, : len(self.places)] @ (spots.shares @ merit)).argmax(axis=1)
        return best


def candidates_of(task: Task, user: int, asked: Slots, size: int) -> PlaceCandidates:
    history = task.history
    assert isinstance(history, Presence)
    places = Places.of(history.between(user, user + 1), task.days_off, size)
    return PlaceCandidates.of(places, asked, size)


def forecast_presence(
    task: Task, users: Int64s, request: Request, ranker: Ranker, size: int, tally: Counter[str]
) -> Forecast:
    """The slots that the task asks for these users, each of whom has a row."""
    slots = task.slots(users)
    cells, within = np.empty((2, slots.n_rows, 2), np.uint16)
    top_cells = np.zeros((slots.n_rows, request.top, 2), np.int16)
    top_probability = np.zeros((slots.n_rows, request.top), np.float32)
    for index in np.flatnonzero(slots.counts).tolist():
        found = candidates_of(task, int(users[index]), slots.between(index, index + 1), size)
        places, rows = found.places, slots.rows(index)
        probability = probabilities(ranker.log_odds(found.lists))[:, : len(places)]
        best = found.best_spots(probability, request.objective)
        cells[rows], within[rows] = (
            places.cells[places.spots.place[best]],
            places.spots.within[best],
        )
        if request.top:
            top = top_columns(probability, request.top)
            top_cells[rows, : top.shape[1]] = places.cells[top]
            top_probability[rows, : top.shape[1]] = np.take_along_axis(probability, top, axis=1)
        tally[MOVED] += bool(found.moves)
    likeliest = top_cells[..., 0], top_cells[..., 1], top_probability
    return replace(Forecast.of(slots, cells[:, 0], cells[:, 1], likeliest), within=within)
