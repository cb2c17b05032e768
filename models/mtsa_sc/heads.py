"""The output heads, which score places and history trips from an encoder's output."""

import torch
from torch import Tensor, nn

from nextstop.models.mtsa_sc.encoders import EncoderOutput
from nextstop.models.mtsa_sc.history import N_FEATURES

FLAT_KM = 0.5
"""Beyond this distance from an anchor, a place's probability goes as a power of distance."""
POINTER_WIDTH = 64


class PlaceScores(nn.Module):
    """A linear layer over places. Given `anchors`, also a learned fall with distance from each."""

    def __init__(self, width: int, n_places: int, anchors: int, initial_slope: float = 0) -> None:
        super().__init__()
        self.linear = nn.Linear(width, n_places)
        self.slopes = nn.Linear(width, anchors) if anchors else None
        if self.slopes is not None:
            nn.init.zeros_(self.slopes.weight)
            nn.init.constant_(self.slopes.bias, initial_slope)

    def forward(self, state: Tensor, anchors: Tensor, places: Tensor) -> Tensor:
        """Shapes (n, width), (n, anchors, 3) and (3, n_places) give (n, n_places)."""
        scores: Tensor = self.linear(state)
        if self.slopes is None:
            return scores
        log_distance = squared_km(anchors, places).add_(FLAT_KM**2).log_()
        return torch.baddbmm(scores[:, None], self.slopes(state)[:, None], log_distance)[:, 0]


class Pointer(nn.Module):
    """Chooses between "some place of the vocabulary" and the end of each history trip."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.likeness = nn.Linear(N_FEATURES + 1, POINTER_WIDTH)
        self.encoded = nn.Linear(2 * width, POINTER_WIDTH, bias=False)
        nn.init.zeros_(self.encoded.weight)
        self.score = nn.Sequential(
            nn.GELU(),
            nn.Linear(POINTER_WIDTH, POINTER_WIDTH),
            nn.GELU(),
            nn.Linear(POINTER_WIDTH, 1),
        )

    def forward(self, encoded: EncoderOutput, likeness: Tensor, real: Tensor) -> Tensor:
        """Return probabilities: the vocabulary's, then each trip's. Shape (batch, 1 + trips)."""
        features = torch.cat([likeness, (encoded.shares[..., None] + 0.01).log() / 2], dim=-1)
        summary = encoded.summary[:, None].expand_as(encoded.trips)
        learned = self.encoded(torch.cat([summary, summary * encoded.trips], dim=-1))
        scores = self.score(self.likeness(features) + learned)[..., 0]
        return nn.functional.pad(scores.masked_fill(~real, -torch.inf), (1, 0)).softmax(-1)


def squared_km(points: Tensor, places: Tensor) -> Tensor:
    """Shapes (..., 3) and (3, n_places) give (..., n_places)."""
    along = points[..., 0, None] - places[0]
    total = along.square()
    for axis in (1, 2):  # In place, since allocating these costs more than filling them.
        total.addcmul_(torch.sub(points[..., axis, None], places[axis], out=along), along)
    return total
