"""The settings of the three destination networks."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from nextstop.models.settings import Span
from nextstop.models.training import TrainingSettings

PAPER: dict[str, Any] = {
    "width": 256,
    "heads": 4,
    "history_trips": 21,
    "history_choice": "recent",
    "stale_share": 0.0,
    "geometry": False,
    "pointer": False,
    "radius_meters": 0.0,
    "epochs": 40,
    "learning_rate": 5e-4,
    "weight_decay": 0.0,
}
SHARED_SPACE: dict[str, Any] = {
    "width": (32, 48, 64, 128),
    "heads": (1, 2, 4),
    "history_trips": (8, 12, 21),
    "dropout": Span(0.0, 0.5),
    "learning_rate": Span(1e-3, 1e-2, log=True),
}


class NetworkSettings(TrainingSettings):
    """The settings that the three networks share: inputs, embedding and output."""

    presets = {"preset": {"paper": PAPER}}
    search_space = SHARED_SPACE

    preset: Literal["default", "paper"] = "default"
    """`paper` has the paper's sizes, and none of the default's additions."""
    width: int = Field(32, ge=16, le=1024, multiple_of=16)
    """The size of a point's embedding."""
    heads: int = Field(2, ge=1)
    """Attention heads. They must divide `width`."""
    trip_points: int = Field(12, ge=3, le=64)
    """The most points of a trip: the first, the last third, and an even spread between."""
    history_trips: int = Field(12, ge=1, le=128)
    """How many of the user's earlier trips the network reads."""
    history_choice: Literal["likeness", "recent"] = "likeness"
    """The trips most like the prefix, one for each destination, or simply the latest."""
    searched_trips: int = Field(300, ge=1, le=10_000)
    """How many of the user's latest trips `likeness` chooses from."""
    geometry: bool = True
    """Give the embedding, the attention and the scores of places the distances between points."""
    pointer: bool = True
    """Let the network point at the destination of a history trip, as well as name a place."""
    radius_meters: float = Field(500.0, ge=0)
    """Rank cells by the probability within about this distance. Named places are never pooled."""
    dropout: float = Field(0.2, ge=0, lt=1)
    """In training, the share of features dropped, and of places and users shown as unknown."""
    mask_share: float = Field(0.15, ge=0, le=0.5)
    """In training, the mean share of a prefix's inner points that is hidden."""
    stale_share: float = Field(0.5, ge=0, le=1)
    """In training, the share of prefixes that lose up to the latest quarter of their history."""
    validation_share: float = Field(0.1, ge=0, le=0.5)
    """The share of each user's trips, the latest, that picks the best epoch."""

    epochs: int = Field(6, ge=1)
    """The most epochs to train. Each cuts every trip anew."""
    patience: int = Field(6, ge=1)
    """Stop after this many epochs without a lower validation error."""
    batch_size: int = Field(128, ge=1)
    """Prefixes in a step, over all workers together."""
    learning_rate: float = Field(5e-3, gt=0)
    """AdamW's highest rate."""
    epoch_examples: int = Field(50_000, ge=1)
    """The most prefixes in an epoch. Of more trips, each epoch draws a fresh sample."""
    validation_examples: int = Field(10_000, ge=1)
    """The most prefixes to validate on."""

    @property
    def recovers(self) -> bool:
        """Whether the network learns to fill in hidden points."""
        return False

    def loss_weights(self) -> dict[str, float]:
        """The terms of the loss that are in use, and their weights."""
        return {"destination": 1.0}

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads={self.heads} must divide width={self.width}")
        return self


class GruSettings(NetworkSettings):
    pass


class TransformerSettings(NetworkSettings):
    search_space = SHARED_SPACE | {"layers": Span(1, 3), "recovery_weight": Span(0.03, 1, log=True)}

    layers: int = Field(2, ge=1, le=12)
    """Layers over the prefix and its history together, after one within each trip."""
    recovery_weight: float = Field(0.2, gt=0)
    """The weight of the cross-entropy of hidden places, where the destination's is 1."""

    @property
    def recovers(self) -> bool:
        return True

    def loss_weights(self) -> dict[str, float]:
        return {"destination": 1.0, "recovery": self.recovery_weight}


class MtsaScSettings(NetworkSettings):
    search_space = SHARED_SPACE | {
        "window": Span(2, 5),
        "spatial_weight": Span(0.03, 3, log=True),
        "destination_weight": Span(0.1, 2, log=True),
        "recovery_weight": Span(0.03, 1, log=True),
        "threshold_meters": Span(500.0, 2000.0, log=True),
    }

    multi_task: bool = True
    """Refine the prefix from history, and learn to recover gaps. False is the paper's "w/o MM"."""
    alignment: bool = True
    """Attend to history by aligned subsequences. False is "w/o SSAttn"."""
    window: int = Field(3, ge=1, le=12)
    """The points of the prefix in an alignment window."""
    history_window: int | None = Field(None, ge=1, le=12)
    """The points of a history trip in it, if not as many."""
    spatial_weight: float = Field(0.5, ge=0)
    """The weight of the spatial term of the loss. 0 is "w/o DisLoss"."""
    destination_weight: float = Field(1.0, ge=0)
    """The weight of the destination's cross-entropy."""
    recovery_weight: float = Field(0.2, gt=0)
    """The weight of the cross-entropy of hidden places."""
    threshold_meters: float = Field(1000.0, gt=0)
    """The spatial term gives no credit to places further than this from the true one."""
    decay_meters: float = Field(250.0, gt=0)
    """Nearer ones get credit that falls by a factor of e over this distance."""

    @property
    def recovers(self) -> bool:
        return self.multi_task

    def loss_weights(self) -> dict[str, float]:
        weights = {
            "spatial": self.spatial_weight,
            "destination": self.destination_weight,
            "recovery": self.recovery_weight * self.multi_task,
        }
        return {term: weight for term, weight in weights.items() if weight}

    @model_validator(mode="after")
    def _destinations_are_learned(self) -> Self:
        if not self.spatial_weight + self.destination_weight:
            raise ValueError("spatial_weight and destination_weight cannot both be 0")
        return self
