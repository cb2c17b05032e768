"""The generator (the paper's equation 6) and the discriminator (equation 7)."""

import math

import torch
from torch import Tensor, nn

from nextstop.models.adversarial.candidates import N_COUNTS, N_FEATURES
from nextstop.models.adversarial.settings import AdversarialSettings
from nextstop.models.adversarial.timelines import KINDS_OF_DAY
from nextstop.models.training import Batch
from nextstop.models.training.layers import position_encoding, self_attention

N_TIME_FEATURES = 4
MAX_AGE_HOURS = 14 * 24
"""Older records count as this old: a far forecast then stays within what training covered."""


class Coordinates(nn.Module):
    """Converts between cells and the coordinates that the networks and the squared error use."""

    centre: Tensor

    def __init__(self, settings: AdversarialSettings, centre: tuple[float, float]) -> None:
        super().__init__()
        self.kind, self.unit = settings.coordinates, settings.unit_cells
        self.register_buffer("centre", torch.tensor(centre))

    def encode(self, cells: Tensor, batch: Batch) -> Tensor:
        """Convert cells to coordinates. Both have shape (batch, n, 2)."""
        offset = (cells - self._origin(batch)) / self.unit
        return offset.abs().log1p().copysign(offset) if self.kind == "log-offset" else offset

    def decode(self, points: Tensor, batch: Batch) -> Tensor:
        """Convert coordinates to the nearest cells, which may lie outside the grid."""
        offset = points.abs().expm1().copysign(points) if self.kind == "log-offset" else points
        return (offset * self.unit + self._origin(batch)).round()

    def _origin(self, batch: Batch) -> Tensor:
        return self.centre if self.kind == "absolute" else batch["window"][:, -1:]


class ExactLinear(nn.Linear):
    """A layer that stays in float32: bfloat16's eight bits cannot tell neighbouring cells apart."""

    def forward(self, values: Tensor) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):
            return super().forward(values.float())


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward network, each followed by add and layer normalisation."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        attended = self_attention(self.project(tokens), self.heads)
        tokens = self.first_norm(tokens + self.merge(attended))
        encoded: Tensor = self.second_norm(tokens + self.contract(self.expand(tokens).relu()))
        return encoded


class ChoiceHead(nn.Module):
    """Gives a logit for each candidate, then for "anywhere else". Shape (batch, candidates + 1)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.evidence, self.context = nn.Linear(N_FEATURES, width), nn.Linear(2 * width, width)
        self.hidden, self.score = nn.Linear(width, width), ExactLinear(width, 1)
        self.elsewhere = ExactLinear(2 * width, 1)

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:
        context = torch.cat([tokens.mean(1), tokens[:, -1]], dim=1)
        hidden = (self.evidence(4 * batch["features"]) + self.context(context)[:, None]).relu()
        # The network corrects a plain mean of the shares, so little data still gives sound answers.
        shares = batch["features"][..., :N_COUNTS].square().mean(2)
        logits = (shares + 1e-4).log() + self.score(self.hidden(hidden).relu())[..., 0]
        return torch.cat([logits.masked_fill(batch["empty"], -1e4), self.elsewhere(context)], dim=1)


class PointHead(ExactLinear):
    """Mean pooling and a linear layer. Shape (batch, 1, 2)."""

    def forward(self, tokens: Tensor, batch: Batch) -> Tensor:  # type: ignore[override]
        return super().forward(tokens.mean(1, keepdim=True))


class Generator(nn.Module):
    """Embeds the window of records, encodes it with a Transformer, and applies the head."""

    positions: Tensor

    def __init__(
        self, settings: AdversarialSettings, slots_per_day: int, centre: tuple[float, float]
    ) -> None:
        super().__init__()
        width = settings.width
        self.record_times = settings.record_times
        self.coordinates = Coordinates(settings, centre)
        self.records = ExactLinear(2 + N_TIME_FEATURES * settings.record_times, width)
        # An embedding is the linear projection of a one-hot input.
        self.slot = nn.Embedding(slots_per_day, width)
        self.weekday = nn.Embedding(KINDS_OF_DAY, width)
        for table in (self.slot, self.weekday):
            nn.init.normal_(table.weight, std=0.02)
        positions = position_encoding(settings.window, width)
        self.register_buffer("positions", positions, persistent=False)
        layers = (EncoderLayer(width, settings.heads) for _ in range(settings.layers))
        self.encoder = nn.Sequential(*layers)
        self.head = ChoiceHead(width) if settings.head == "choice" else PointHead(width, 2)

    def forward(self, batch: Batch) -> Tensor:
        records = self.coordinates.encode(batch["window"], batch)
        if self.record_times:
            records = torch.cat([records, _time_features(batch["hours"])], dim=2)
        target = self.slot(batch["slot"]) + self.weekday(batch["kind"])
        tokens = self.records(records) + self.positions + target[:, None]
        output: Tensor = self.head(self.encoder(tokens), batch)
        return output


class Discriminator(nn.Module):
    """Three linear layers over the flattened window and a point. The sigmoid is in the losses."""

    def __init__(self, settings: AdversarialSettings) -> None:
        super().__init__()
        width = settings.discriminator_width
        # The first layer in two halves, so that one window serves several points.
        self.window = ExactLinear(2 * settings.window, width)
        self.point = ExactLinear(2, width, bias=False)
        self.hidden, self.verdict = nn.Linear(width, width), ExactLinear(width, 1)

    def forward(self, window: Tensor, points: Tensor) -> Tensor:
        """The logit that each point really came next. Shape (batch, n) for (batch, n, 2)."""
        first = (self.window(window.flatten(1))[:, None] + self.point(points)).relu()
        logits: Tensor = self.verdict(self.hidden(first).relu())[..., 0]
        return logits


def _time_features(hours: Tensor) -> Tensor:
    """Encode each record's age on two scales, and its time of day relative to the target's."""
    angle = hours * (2 * math.pi / 24)
    age = hours.abs().clamp(max=MAX_AGE_HOURS)
    return torch.stack([age.log1p(), 1 / (0.5 + age), angle.sin(), angle.cos()], dim=2)
