"""One set of settings that spans the published method and the default."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nextstop.models.settings import Settings, Span


class SimilaritySettings(Settings):
    preset: Literal["default", "paper"] = "default"
    """`paper` sets everything below as the source describes it."""

    search: Literal["exact", "random"] = "exact"
    """`exact` finds the nearest signatures in the whole city. `random` compares full sequences
    with random users until it has enough matches."""
    neighbours: int = Field(8, ge=0, le=1000)
    """The most similar users to blend in."""
    band_hours: int = Field(2, ge=0, le=47)
    """How far warping may shift a point of a signature."""
    close_distance: float = Field(500, ge=0)
    """A match is close below this DTW distance, in cells summed along the warping path."""
    acceptable_distance: float = Field(1000, ge=0)
    """A match is acceptable below this distance, and weak from there on."""
    close_matches: int = Field(2, ge=1)
    """A random search stops at this many close matches."""
    acceptable_matches: int = Field(3, ge=1)
    """A random search stops at this many matches that are acceptable or close."""
    candidates: int = Field(50, ge=1)
    """The most users that a random search compares."""
    timeout_seconds: float | None = Field(None, gt=0)
    """A limit on each user's random search. With one, results depend on the machine's speed."""

    anchor: Literal["home", "last"] = "home"
    """What displacements are measured from: home, or the last position before the period."""
    own_history: bool = True
    """Whether the user's own records are blended in."""
    memory_days: float = Field(40, ge=0.1)
    """An own record's weight falls by a factor of e over this many of the user's recorded days."""
    neighbour_records: float = Field(15, ge=0.001, le=1e6)
    """All neighbours together, if close, weigh as much as this many fresh records of the user."""
    weak_weight: float = Field(0.25, ge=0.001, le=1)
    """What a weak match counts for. The weight falls to this from 1 between the two distances."""

    components: int = Field(8, ge=1, le=64)
    """The most Gaussians in the mixture."""
    timed_weights: bool = True
    """Whether component weights depend on the time of day and the kind of day."""
    time_hours: float = Field(0.35, gt=0)
    """A record's weight falls by a factor of e for a time of day this far from its own."""
    other_type_weight: float = Field(0.1, ge=0, le=1)
    """What a working day's record counts for on a day off, and the reverse."""
    other_weekday_weight: float = Field(0.5, ge=0, le=1)
    """What a record counts for on another day of the week."""
    anytime_records: float = Field(0.5, ge=0, le=1e6)
    """At every time, where the user is at any time counts as much as this many records."""
    reach_cells: float = Field(2, ge=0.01)
    """The likeliest component is the one with the most mass within about this far of its mean."""
    generate: Literal["likeliest", "sample", "snap"] = "likeliest"
    """`likeliest` takes that component, and the user's heaviest cell in it. `sample` draws
    from the mixture. `snap` moves each draw to the nearest cell that the user has visited."""

    presets = {
        "preset": {
            "paper": {
                "search": "random",
                "neighbours": 3,
                "anchor": "last",
                "own_history": False,
                "weak_weight": 1,
                "components": 2,
                "timed_weights": False,
                "generate": "sample",
            }
        }
    }
    search_space = {
        "band_hours": Span(0, 6),
        "neighbours": Span(1, 32, log=True),
        "components": Span(1, 24, log=True),
        "close_distance": Span(20.0, 600.0, log=True),
        "acceptable_distance": Span(600.0, 5000.0, log=True),
        "neighbour_records": Span(1.0, 300.0, log=True),
        "reach_cells": Span(0.5, 20.0, log=True),
        "anytime_records": Span(0.05, 5.0, log=True),
        "memory_days": Span(5.0, 120.0, log=True),
        "time_hours": Span(0.25, 4.0, log=True),
        "other_type_weight": Span(0.02, 1.0, log=True),
        "other_weekday_weight": Span(0.1, 1.0, log=True),
    }

    @model_validator(mode="after")
    def _thresholds_are_in_order(self) -> Self:
        if self.close_distance > self.acceptable_distance:
            raise ValueError(
                f"close_distance={self.close_distance:g} is above "
                f"acceptable_distance={self.acceptable_distance:g}"
            )
        return self
