"""The encoders, which summarise a prefix. The three networks differ in nothing else."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from nextstop.models.mtsa_sc.attention import AcrossTrips, WithinTrip, masked_mean
from nextstop.models.mtsa_sc.settings import GruSettings, MtsaScSettings, TransformerSettings


class EncoderInput(NamedTuple):
    """A batch of prefixes, each followed by its history trips."""

    points: Tensor
    """Shape (batch, 1 + trips, points, width)."""
    real: Tensor
    """False for padding. Shape (batch, 1 + trips, points)."""
    observed: Tensor
    """False for padding and for blanks."""
    close: Tensor
    """Closeness of prefix points to history points. Shape (batch, points, trips, points)."""


class EncoderOutput(NamedTuple):
    points: Tensor
    """The prefix's points, from which blanks are recovered. Shape (batch, points, width)."""
    summary: Tensor
    """Shape (batch, width)."""
    trips: Tensor
    """A summary of each history trip. Shape (batch, trips, width)."""
    shares: Tensor
    """The attention that each history trip got. Shape (batch, trips)."""


class MtsaScEncoder(nn.Module):
    """Intra-trajectory attention, inter-trajectory refinement, then alignment attention."""

    def __init__(self, settings: MtsaScSettings) -> None:
        super().__init__()
        sizes = settings.width, settings.heads, settings.geometry
        window = settings.window, settings.history_window or settings.window
        self.within = WithinTrip(settings.width, settings.heads)
        self.refinement = AcrossTrips(*sizes) if settings.multi_task else None
        self.gate = nn.Parameter(torch.zeros(1)) if settings.multi_task else None
        self.alignment = AcrossTrips(*sizes, window) if settings.alignment else None
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        points = self.within(inputs.points, inputs.observed)
        prefix, history = points[:, 0], points[:, 1:].contiguous()
        real, history_real = inputs.real[:, 0], inputs.real[:, 1:]
        allowed = real[:, :, None, None] & history_real[:, None]
        shares = torch.zeros_like(inputs.close[..., 0])
        if self.refinement is not None and self.gate is not None:
            refined, shares = self.refinement(prefix, history, allowed, inputs.close)
            prefix = self.gate.sigmoid() * refined + (1 - self.gate.sigmoid()) * prefix
        enhanced = prefix
        if self.alignment is not None:
            aligned, shares = self.alignment(prefix, history, allowed, inputs.close)
            enhanced = prefix + aligned
        summary = self.norm(masked_mean(enhanced, real))
        trips = masked_mean(history, history_real)
        return EncoderOutput(prefix, summary, trips, masked_mean(shares, real))


class GruEncoder(nn.Module):
    """After DeepMove: a GRU reads each trip, and the prefix's last state attends to history."""

    def __init__(self, settings: GruSettings) -> None:
        super().__init__()
        self.gru = nn.GRU(settings.width, settings.width, batch_first=True)
        self.attention = AcrossTrips(settings.width, settings.heads, settings.geometry)
        self.join = nn.Sequential(
            nn.Linear(2 * settings.width, settings.width), nn.LayerNorm(settings.width)
        )

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        # Under mixed precision cuDNN would take float16, which needs loss scaling.
        with torch.autocast(inputs.points.device.type, enabled=False):
            states = self.gru(inputs.points.flatten(0, 1))[0].reshape(inputs.points.shape)
        prefix, history, history_real = states[:, 0], states[:, 1:], inputs.real[:, 1:]
        last = torch.arange(len(prefix), device=prefix.device), inputs.real[:, 0].sum(-1) - 1
        state, close = prefix[last][:, None], inputs.close[last][:, None]
        recalled, shares = self.attention(state, history, history_real[:, None], close)
        summary = self.join(torch.cat([state, recalled], dim=-1))[:, 0]
        return EncoderOutput(prefix, summary, masked_mean(history, history_real), shares[:, 0])


class TransformerEncoder(nn.Module):
    """After TrajBERT: bidirectional layers over the prefix and a token for each history trip."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.within = WithinTrip(settings.width, settings.heads)
        self.layers = nn.ModuleList(_TransformerLayer(settings) for _ in range(settings.layers))

    def forward(self, inputs: EncoderInput) -> EncoderOutput:
        points = self.within(inputs.points, inputs.observed)
        n_points, real, history_real = points.shape[2], inputs.real[:, 0], inputs.real[:, 1:]
        tokens = torch.cat([points[:, 0], masked_mean(points[:, 1:], history_real)], dim=1)
        allowed = torch.cat([inputs.observed[:, 0], history_real[..., 0]], dim=1)
        close = (inputs.close * history_real[:, None]).amax(-1)
        close = nn.functional.pad(close, (n_points, 0, 0, close.shape[-1]))
        for layer in self.layers:
            tokens, shares = layer(tokens, allowed[:, None, :, None], close[..., None])
        prefix, trips = tokens[:, :n_points], tokens[:, n_points:]
        shares = masked_mean(shares[:, :n_points, n_points:], real)
        return EncoderOutput(prefix, masked_mean(prefix, real), trips, shares)


class _TransformerLayer(nn.Module):
    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        width = settings.width
        self.attention = AcrossTrips(width, settings.heads, settings.geometry)
        self.feed = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor, allowed: Tensor, close: Tensor) -> tuple[Tensor, Tensor]:
        mixed, shares = self.attention(tokens, tokens[:, :, None], allowed, close)
        tokens = self.attention_norm(tokens + mixed)
        return self.feed_norm(tokens + self.feed(tokens)), shares
