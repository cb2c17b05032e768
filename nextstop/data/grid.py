"""How space and time are cut into cells and slots."""

from datetime import date

from pydantic import BaseModel, ConfigDict, Field


class Region(BaseModel, frozen=True, extra="forbid"):
    """A box of the tessellation's cells, and where it lies on a grid."""

    meridian: float
    west: int
    """Its first column, counted east from `meridian`."""
    south: int
    """Its first row, counted from the equator."""
    width: int
    height: int
    x: int = 1
    y: int = 1
    """With `x`, the cell of the grid at its south-west corner."""


class Grid(BaseModel):
    """Square cells numbered from 1, and days of equal slots numbered from 0.

    The defaults are the challenge format's, which hides where and when the data was recorded.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    width: int = 200
    height: int = 200
    cell_meters: float = 500.0
    slots_per_day: int = 48
    regions: tuple[Region, ...] = Field(default=(), exclude_if=lambda regions: not regions)
    """The parts of the Earth that it holds, side by side. The first one to hold a cell has it."""
    crs: str | None = None
    """In the stored formats of version 1: the UTM zone in which cells are square instead."""
    origin_meters: tuple[float, float] = (0.0, 0.0)
    """The south-west corner of cell (1, 1) in that projection."""
    first_date: date | None = None
    """The local date of day 0."""
    timezone: str | None = None

    @property
    def is_on_map(self) -> bool:
        return bool(self.regions or self.crs)

    @property
    def cell_km(self) -> float:
        return self.cell_meters / 1000

    @property
    def slot_hours(self) -> float:
        return 24 / self.slots_per_day
