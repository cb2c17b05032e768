"""The settings of `route`."""

from pydantic import Field

from nextstop.models.settings import Settings, Span


class RouteSettings(Settings):
    own_trips: int = Field(1000, ge=1, le=10_000)
    """How many of the user's latest trips vote."""
    crowd_trips: int = Field(256, ge=0, le=10_000)
    """How many of the latest trips through the prefix's last place are looked at for others'."""
    shortlist: int = Field(80, ge=1, le=512)
    """How many of those votes are weighed."""
    candidates: int = Field(24, ge=1, le=200)
    """Clusters of votes to rank, besides the points straight ahead."""
    hit_km: float = Field(0.5, ge=0.01, le=50)
    """How near an answer must be to count. It does not apply to named places."""
    km_weight: float = Field(0.015, ge=0)
    """The probability that rank 1 may give up to save 1 km of expected error."""
    training_prefixes: int = Field(24_000, ge=1)
    """At most this many prefixes are cut from the history to fit on."""
    trees: int = Field(80, ge=0)
    leaves: int = Field(31, ge=2, le=1024)
    learning_rate: float = Field(0.1, gt=0, le=1)

    search_space = {
        "own_trips": Span(50, 2000, log=True),
        "shortlist": Span(32, 160, log=True),
        "crowd_trips": Span(16, 512, log=True),
        "candidates": Span(12, 40),
        "km_weight": Span(0.0, 0.2),
        "trees": Span(30, 300, log=True),
        "leaves": Span(8, 64, log=True),
        "learning_rate": Span(0.03, 0.3, log=True),
    }
