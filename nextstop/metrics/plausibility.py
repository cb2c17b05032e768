"""Whether predictions fall in cells where anybody has been."""

import numpy as np

from nextstop.arrays import Bools
from nextstop.data.trajectories import CellCounts, Trajectories


def plausibility(
    predicted: Trajectories, history: Trajectories, cell_visits: CellCounts
) -> dict[str, Bools]:
    """For each predicted row, whether that user, and whether anyone, has visited its cell.

    `history` has the same users as `predicted`. `cell_visits` is the whole city's.
    """
    visited = np.append(np.sort(history.user_cells()), np.iinfo(np.int64).max)
    asked = predicted.user_cells()
    return {
        "own_cells": visited[np.searchsorted(visited, asked)] == asked,
        "city_cells": cell_visits.at(predicted.x, predicted.y) > 0,
    }
