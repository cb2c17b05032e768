"""How space and time are cut into cells and slots."""

from datetime import date

from pydantic import BaseModel, ConfigDict


class Grid(BaseModel):
    """Square cells numbered from 1, and days of equal slots numbered from 0.

    The defaults are the challenge format's, which hides where and when the data was recorded.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    width: int = 200
    height: int = 200
    cell_meters: float = 500.0
    slots_per_day: int = 48
    crs: str | None = None
    """The projection in which cells are square, as pyproj reads it."""
    origin_meters: tuple[float, float] = (0.0, 0.0)
    """The south-west corner of cell (1, 1) in that projection."""
    first_date: date | None = None
    """The local date of day 0."""
    timezone: str | None = None

    @property
    def cell_km(self) -> float:
        return self.cell_meters / 1000

    @property
    def slot_hours(self) -> float:
        return 24 / self.slots_per_day
