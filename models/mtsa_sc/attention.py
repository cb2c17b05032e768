"""Attention within a trip, and from a prefix to its history."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nextstop.models.mtsa_sc.alignment import align
from nextstop.models.training.layers import self_attention, split_heads

CLOSE_KM = 0.5
INITIAL_CLOSENESS_GAIN = 2.0


class AttentionOutput(NamedTuple):
    values: Tensor
    """Shape (batch, queries, width). Zero where there is nothing to attend to."""
    shares: Tensor
    """The attention that each trip got, averaged over heads. Shape (batch, queries, trips)."""


class WithinTrip(nn.Module):
    """Self-attention, with a residual. Padding and blanks attend, and are not attended to."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, points: Tensor, observed: Tensor) -> Tensor:
        """Shapes (batch, trips, points, width) and (batch, trips, points)."""
        visible = observed.flatten(0, 1)[:, None, None].clone()
        visible[..., 0] = True  # Else a trip that is all padding would have an empty softmax.
        attended = self_attention(self.project(points.flatten(0, 1)), self.heads, visible)
        result: Tensor = self.norm(points + self.output(attended.reshape(points.shape)))
        return result


class AcrossTrips(nn.Module):
    """Attention over all points of several trips. With a `window`, by aligned subsequences."""

    def __init__(
        self, width: int, heads: int, geometry: bool, window: tuple[int, int] | None = None
    ) -> None:
        super().__init__()
        self.heads, self.window = heads, window
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width, bias=False)
        gain = torch.full((heads, 1, 1, 1), INITIAL_CLOSENESS_GAIN)
        self.closeness_gain = nn.Parameter(gain) if geometry else None

    def forward(
        self, queries: Tensor, trips: Tensor, allowed: Tensor, close: Tensor
    ) -> AttentionOutput:
        """`queries` is (batch, queries, width), and `trips` is (batch, trips, points, width).

        `allowed` and `close` broadcast to (batch, queries, trips, points).
        """
        query = self.query(queries).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        key, value = split_heads(self.key_value(trips.flatten(1, 2)), 2, self.heads)
        scores = (query * query.shape[-1] ** -0.5 @ key.mT).unflatten(-1, trips.shape[1:3])
        scores = scores.to(close.dtype)  # Sums along paths need more than mixed precision has.
        if self.closeness_gain is not None:
            scores = scores + self.closeness_gain * close[:, None]
        allowed = allowed[:, None]
        if self.window is not None:
            scores = align(scores, allowed, *self.window)
        scores = torch.where(allowed, scores, torch.finfo(scores.dtype).min)
        weights = scores.flatten(-2).softmax(-1).view(scores.shape) * allowed
        values = self.output((weights.flatten(-2) @ value).transpose(1, 2).flatten(2))
        return AttentionOutput(values, weights.sum(-1).mean(1))


def closeness(position: Tensor) -> Tensor:
    """Score each pair of a prefix point and a history point, from 1 (same spot) to 0 (far).

    `position` is (batch, 1 + trips, points, 3) in km. Shape (batch, points, trips, points).
    """
    axes = position.movedim(-1, 0).contiguous()
    squared = (axes[:, :, 0, :, None, None] - axes[:, :, None, 1:]).square().sum(0)
    return CLOSE_KM**2 / (CLOSE_KM**2 + squared)


def masked_mean(values: Tensor, real: Tensor) -> Tensor:
    """Average over the real points. Shapes (..., points, n) and (..., points) give (..., n)."""
    return (values * real[..., None]).sum(-2) / real.sum(-1, keepdim=True).clamp(min=1)
