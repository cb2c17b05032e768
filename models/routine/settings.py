"""What can be set, and the three efforts."""

from typing import Literal

from pydantic import Field

from nextstop.models.ranking.network import RankerSettings
from nextstop.models.settings import Settings, Span


class RoutineSettings(Settings):
    effort: Literal["fast", "default", "best"] = "default"
    """Stands for the sizes below, from the cheapest to the most exact."""
    candidates: int = Field(24, ge=2, le=128)
    """Cells that the ranker scores in each slot."""
    training_rows: int = Field(140_000, ge=0, le=1_000_000)
    """The most records to learn from. With 0, the built-in score ranks the cells."""
    epochs: int = Field(3, ge=1, le=100)
    """Passes over those records."""
    width: int = Field(64, ge=2, le=512)
    """Units in the ranker's hidden layer."""
    learning_rate: float = Field(0.008, gt=0, le=0.1)
    """Adam's largest step."""
    weight_decay: float = Field(0.15, ge=0, le=5)
    """How strongly training pulls the ranker towards the built-in score."""
    samples: int = Field(128, ge=16, le=1024, multiple_of=16)
    """Versions of each day that are drawn for the `geobleu` and `distance` objectives."""
    starts: int = Field(8, ge=1, le=32)
    """First guesses from which the `geobleu` decoder searches."""
    sweeps: int = Field(2, ge=1, le=16)
    """The most passes of a decoder over a day."""
    choices: int = Field(5, ge=1, le=32)
    """Cells that a decoder tries in each slot."""
    neighbours: int = Field(5, ge=0, le=100)
    """DTW neighbours that a short history borrows cells from."""
    short_history_records: int = Field(60, ge=0)
    """A history with fewer records than this is short."""

    @property
    def ranker(self) -> RankerSettings:
        return RankerSettings(self.width, self.epochs, self.learning_rate, self.weight_decay)

    presets = {
        "effort": {
            "fast": {
                "candidates": 16,
                "training_rows": 50_000,
                "width": 32,
                "samples": 16,
                "starts": 1,
                "sweeps": 1,
                "choices": 4,
            },
            "best": {
                "candidates": 32,
                "training_rows": 200_000,
                "epochs": 4,
                "samples": 384,
                "starts": 12,
                "sweeps": 3,
                "choices": 8,
            },
        }
    }
    search_space = {
        "candidates": Span(12, 40),
        "epochs": Span(2, 8),
        "width": (32, 64, 96),
        "learning_rate": Span(0.001, 0.01, log=True),
        "weight_decay": Span(0.01, 1.0, log=True),
    }
