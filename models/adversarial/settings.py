"""The settings of `adversarial`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nextstop.models.settings import Span
from nextstop.models.training import TrainingSettings


class AdversarialSettings(TrainingSettings):
    preset: Literal["default", "paper"] = "default"
    """`paper` sets the others as the text has them."""
    head: Literal["choice", "point"] = "choice"
    """`point` regresses x and y, as the paper does. `choice` picks one of the user's own cells."""
    candidates: int = Field(24, ge=1, le=256)
    """How many of the user's cells `choice` weighs."""
    hedging: float = Field(0.05, ge=0)
    """The probability that `choice` gives up to be one cell nearer the truth, on average."""
    window: int = Field(16, ge=1, le=512)
    """How many of the latest records the encoder and the discriminator read."""
    record_times: bool = True
    """Whether the encoder is told when those records were made, and which days are days off."""
    feedback: bool = False
    """Whether a forecast's answers join the window. If not, each slot is predicted from the true
    records and the time since, which the network is then trained for."""
    coordinates: Literal["log-offset", "offset", "absolute"] = "log-offset"
    """Cells from the last record, as a signed logarithm or as they are; or from the centre."""
    unit_cells: float = Field(1.0, gt=0)
    """The number of cells that counts as 1 in those coordinates."""
    width: int = Field(32, ge=2, le=2048)
    """The encoder's width."""
    layers: int = Field(1, ge=1, le=24)
    """The encoder's depth."""
    heads: int = Field(2, ge=1)
    """Attention heads. They must divide `width`."""
    discriminator_width: int = Field(32, ge=1, le=4096)
    """The width of the discriminator's two hidden layers."""
    adversarial_weight: float = Field(0.1, ge=0)
    """The weight of `-log D`. With 0 there is no discriminator."""
    distance_weight: float = Field(0.05, ge=0)
    """The weight of the squared error: the paper's lambda. It biases `choice`'s probabilities
    towards central cells."""
    groups: bool = False
    """Whether each regularity group has a network of its own."""
    smallest_group: int = Field(2000, ge=1)
    """A group with fewer training examples joins its neighbour."""
    validation_days: int = Field(5, ge=0)
    """The last days, at most a fifth of all, which choose the best epoch and are not learned."""
    epochs: int = Field(6, ge=1)
    """The most epochs to train. The learning rate falls over this many."""
    learning_rate: float = Field(6e-3, gt=0)
    """AdamW's highest rate."""

    presets = {
        "preset": {
            "paper": {
                "head": "point",
                "window": 48,
                "record_times": False,
                "feedback": True,
                "groups": True,
                "width": 64,
                "layers": 2,
                "heads": 4,
                "discriminator_width": 128,
                "adversarial_weight": 1.0,
                "distance_weight": 1.0,
                "learning_rate": 1e-3,
                "epochs": 10,
            }
        }
    }
    search_space = {
        "window": (8, 16, 24, 48),
        "adversarial_weight": Span(0.01, 3.0, log=True),
        "distance_weight": Span(0.01, 30.0, log=True),
        "learning_rate": Span(5e-4, 1e-2, log=True),
    }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"heads={self.heads} does not divide width={self.width}")
        if self.head == "point" and not (self.adversarial_weight or self.distance_weight):
            raise ValueError("head=point needs an adversarial_weight or a distance_weight above 0")
        return self
