"""The spatial term of the loss, which gives credit for places near the true one."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor, nn

from nextstop.arrays import Float64s
from nextstop.data.spatial.distances import haversine_km, to_space

MAX_NEIGHBOURS = 128


class Neighbourhoods(nn.Module):
    """Each place's neighbours, itself among them, with weights that decay and sum to one.

    Both tables have the shape (n_places, the most neighbours that a place has).
    """

    neighbour: Tensor
    weight: Tensor

    def __init__(self, lat: Float64s, lng: Float64s, threshold_km: float, decay_km: float) -> None:
        super().__init__()
        position, itself = to_space(lat, lng), np.arange(len(lat))[:, None]
        tree = KDTree(position)
        # A chord is never longer than its arc, so the tree misses nothing.
        max_count = tree.query_ball_point(position, threshold_km, return_length=True).max()
        _, neighbour = tree.query(position, range(1, min(max_count, MAX_NEIGHBOURS) + 1))
        # Among many places on one spot, the nearest few may lack the place itself.
        lacks_itself = ~(neighbour == itself).any(axis=1)
        neighbour[lacks_itself, 0] = itself[lacks_itself, 0]
        km = haversine_km(lat[:, None], lng[:, None], lat[neighbour], lng[neighbour])
        weight = np.exp(-km / decay_km) * (km <= threshold_km)
        weight = (weight / weight.sum(axis=1, keepdims=True)).astype(np.float32)
        self.register_buffer("neighbour", torch.tensor(neighbour), persistent=False)
        self.register_buffer("weight", torch.tensor(weight), persistent=False)

    def loss(self, log_probability: Tensor, true_place: Tensor) -> Tensor:
        """Cross-entropy against the true place's weights. Shapes (n, places), (n,) give (n,)."""
        nearby = log_probability.gather(1, self.neighbour[true_place])
        return -(self.weight[true_place] * nearby).sum(-1)
