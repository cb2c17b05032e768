"""The multi-view embedding of a visit: place, time, and user with context, side by side."""

import torch
from torch import Tensor, nn

from nextstop.models.mtsa_sc.settings import NetworkSettings
from nextstop.models.mtsa_sc.visits import INTERVALS
from nextstop.models.mtsa_sc.vocabulary import Vocabulary
from nextstop.models.training import Batch
from nextstop.models.training.layers import position_encoding

INITIAL_SPREAD = 0.1


class MultiViewEmbedding(nn.Module):
    """Half of the width is the place, a quarter the time and a quarter the user with context."""

    features: Tensor
    order: Tensor

    def __init__(self, settings: NetworkSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        width, n_places = settings.width, len(vocabulary.places)
        self.unknown_place, self.unknown_user = n_places, len(vocabulary.users)
        self.unknown_share = settings.dropout
        self.place = _table(n_places + 2, width // 2)
        self.times = nn.ModuleList(_table(n, width // 16) for n in (INTERVALS, INTERVALS, 7))
        self.shift = nn.Linear(2, width // 16)
        # A table plus linear maps is the paper's one matrix over a one-hot user and the context.
        self.user = _table(self.unknown_user + 1, width // 4)
        self.context = _linear_or_none(len(vocabulary.context), width // 4)
        self.surroundings = _linear_or_none(vocabulary.features.shape[1], width // 4)
        self.geometry = nn.Linear(6, width) if settings.geometry else None
        features = nn.functional.pad(torch.tensor(vocabulary.features), (0, 0, 0, 2))
        self.register_buffer("features", features, persistent=False)
        order = position_encoding(settings.trip_points, width // 2)
        self.register_buffer("order", order, persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        """Shape (batch, trips, points, width)."""
        place, user = batch["place"].long(), batch["user"]
        if self.training:
            # Trains the embeddings of the unknown place and the unknown user.
            dropped = self._dropout_mask(place) & ~batch["blank"]
            place = place.masked_fill(dropped, self.unknown_place)
            user = user.masked_fill(self._dropout_mask(user), self.unknown_user)
        personal = self.user(user)[:, None, None].expand(*place.shape, -1)
        if self.context is not None:
            personal = personal + self.context(batch["context"])
        if self.surroundings is not None:
            personal = personal + nn.functional.embedding(place, self.surroundings(self.features))
        views = [
            self.place(place) + self.order[: place.shape[-1]],
            *(table(batch["time"][..., part]) for part, table in enumerate(self.times)),
            self.shift(batch["shift"]),
            personal,
        ]
        embedded = torch.cat(views, dim=-1)
        if self.geometry is not None:
            km = torch.linalg.vector_norm(batch["position"], dim=-1, keepdim=True)
            log_km = km.log1p()
            offset = batch["position"] * log_km / (km + 1e-3)
            geometry = torch.cat([offset, log_km, batch["extent"]], dim=-1)
            embedded = embedded + self.geometry(geometry)
        return embedded

    def _dropout_mask(self, numbers: Tensor) -> Tensor:
        return torch.rand(numbers.shape, device=numbers.device) < self.unknown_share


def _table(rows: int, size: int) -> nn.Embedding:
    table = nn.Embedding(rows, size)
    nn.init.normal_(table.weight, std=INITIAL_SPREAD)
    return table


def _linear_or_none(inputs: int, outputs: int) -> nn.Linear | None:
    return nn.Linear(inputs, outputs, bias=False) if inputs else None
