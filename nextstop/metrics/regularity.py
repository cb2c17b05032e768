"""Four groups of users, by how much of their time a few cells hold."""

import numpy as np

from nextstop.arrays import Float64s, Int64s
from nextstop.data.trajectories import Trajectories

TOP_CELLS = 5
N_GROUPS = 4


def regularity(history: Trajectories) -> Float64s:
    """The share of each user's records that their top five cells hold. Shape (n_users,)."""
    user_cells, visits = np.unique(history.user_cells(), return_counts=True)
    user = user_cells >> 32
    visits = visits[np.lexsort((-visits, user))]
    top = np.arange(len(user)) - np.searchsorted(user, user) < TOP_CELLS
    return np.bincount(user[top], visits[top], history.n_users) / np.maximum(history.counts, 1)


def group_of(history: Trajectories) -> Int64s:
    """Each user's group: 1 over 80%, 2 from 50%, 3 from 20%, 4 under that. Shape (n_users,)."""
    share = regularity(history)
    return np.select([share > 0.8, share >= 0.5, share >= 0.2], [1, 2, 3], N_GROUPS)
