"""What a report can show. Each view reaches the page's scripts as JSON, field by field.

Places are longitude and latitude where the data is on a map, and otherwise cell numbers.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from nextstop.arrays import Float64s, Int64s
from nextstop.metrics.intervals import Estimate


@dataclass(frozen=True)
class TableView:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    total: int
    """How many rows there are. `rows` may hold only the first."""


@dataclass(frozen=True)
class Tiles:
    """Rectangles on a map, by their middles. Shapes (n_tiles,)."""

    x: Float64s
    y: Float64s
    width: float
    height: float
    meters: float


@dataclass(frozen=True)
class Backdrop:
    """The shape of the city, drawn in grey under every map."""

    in_degrees: bool
    tiles: Tiles
    weight: Float64s
    caption: str


@dataclass(frozen=True)
class CityMap:
    tiles: Tiles
    people: NDArray[Any]
    """Shape (n_frames, n_tiles)."""
    times: Sequence[str]
    """What to call each frame."""
    caption: str
    unplaced: dict[str, Float64s] = field(default_factory=dict)
    """The people of each frame who are on no tile, by the reason."""


@dataclass(frozen=True)
class Calendar:
    """One user's history, forecast or truth."""

    title: str
    days: Sequence[str]
    place: Int64s
    """An index into the user's places, or -1 for no record. Shape (n_days, slots_per_day)."""


@dataclass(frozen=True)
class PersonView:
    uid: str
    x: Float64s
    y: Float64s
    """The user's places, the most frequent first."""
    calendars: Sequence[Calendar]
    facts: dict[str, Any]
    reasons: dict[str, Any]
    tables: Sequence[TableView]


@dataclass(frozen=True)
class Breakdown:
    """Scores for each of some groups, such as days."""

    title: str
    labels: Sequence[str]
    users: Sequence[int]
    estimates: dict[str, list[Estimate]]
    """By measure. A measure that the groups cannot have is left out."""
    is_series: bool
    """Whether the groups follow each other in time."""


@dataclass(frozen=True)
class MeasureView:
    title: str
    higher_is_better: bool


@dataclass(frozen=True)
class ScoreSheet:
    description: str
    measures: dict[str, MeasureView]
    overall: dict[str, Estimate]
    breakdowns: Sequence[Breakdown] = ()


@dataclass(frozen=True)
class Period:
    """GEO-BLEU between users' histories, forecasts or truths."""

    title: str
    days: Sequence[str]
    scores: Float64s
    """NaN where a user has no record that day. Shape (n_days, n_users, n_users)."""


@dataclass(frozen=True)
class SimilarityView:
    measure: str
    users: Sequence[str]
    periods: Sequence[Period]


@dataclass(frozen=True)
class ComparisonView:
    """A backtest. Differences are from the first model."""

    description: str
    measures: dict[str, MeasureView]
    models: Sequence[str]
    estimates: dict[str, list[Estimate]]
    """By measure, for each model."""
    differences: dict[str, list[Estimate]]
    """By measure, for each model but the first."""


@dataclass(frozen=True)
class TrialView:
    number: int
    status: str
    score: float | None
    seconds: float | None
    settings: dict[str, Any]
    cause: str | None
    """Why it failed."""


@dataclass(frozen=True)
class SearchView:
    description: str
    measure: MeasureView
    trials: Sequence[TrialView]
    best: int | None
    """The number of the trial that the search chose."""


@dataclass(frozen=True)
class Polyline:
    x: Float64s
    y: Float64s


@dataclass(frozen=True)
class RankedTrip:
    uid: str
    trip: str
    places: Sequence[str]
    answers: Polyline
    probability: Float64s
    prefix: Polyline | None
    end: Polyline | None
    error_km: Float64s | None
    """From each answer to the true end."""


@dataclass(frozen=True)
class Report:
    """A page has a section for each view that is given."""

    title: str
    version: str
    facts: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    shows_individuals: bool = False
    backdrop: Backdrop | None = None
    city: CityMap | None = None
    people: Sequence[PersonView] = ()
    trips: Sequence[RankedTrip] = ()
    scores: ScoreSheet | None = None
    likeness: SimilarityView | None = None
    contest: ComparisonView | None = None
    search: SearchView | None = None
