"""What a user can say about their data that the data does not say itself."""

import codecs
from collections.abc import Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, Literal, Self, TypedDict

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from nextstop.data.grid import Grid
from nextstop.data.preprocessing.time_zones import zone_names
from nextstop.errors import InputError, unknown_name

MINUTES_PER_DAY = 24 * 60
LOCAL = "local"
"""The `times_in` of times that show the clock of the place where they were recorded."""


DateOrder = Literal["day-first", "month-first", "year-first"]


class ReadKeywords(TypedDict, total=False):
    """The keywords of every public function that reads a table. `ReadOptions` explains each."""

    timezone: str | None
    times_in: str | None
    columns: Mapping[str, str] | str | None
    cell_meters: float | None
    slot_minutes: int | None
    date_order: DateOrder | None
    coordinates: str | None
    area: tuple[float, float, float, float] | str | None
    grid_size: int | None
    encoding: str | None


class ReadOptions(BaseModel):
    """How to read a table. Each field is also a flag: `cell_meters` is `--cell-meters`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    timezone: str | None = None
    """Where the people live, such as Europe/Zurich. None takes each point's from its position."""
    times_in: str | None = Field(default=None, exclude_if=lambda zone: zone is None)
    """The zone of times that are written without one, or all marked as UTC. Or `local`."""
    columns: dict[str, str] = {}
    """The column that plays each role, as a mapping or as text: `uid=person,time=seen`."""
    cell_meters: float = Field(default=500.0, ge=1, le=100_000)
    slot_minutes: int = Field(default=30, ge=1)
    date_order: DateOrder | None = None
    coordinates: str | None = None
    """What x and y are: `degrees`, `cells`, or a reference system such as EPSG:2056."""
    area: tuple[float, float, float, float] | None = None
    """South, west, north and east, in degrees. Points outside are dropped."""
    grid_size: int = Field(default=200, ge=1, le=998)
    """Cells along each side, for data that comes in cells. 999 marks a masked row."""
    encoding: str = "utf-8"
    version_1: bool = Field(default=False, exclude=True)
    """Not a flag: grid GPS points as the stored formats of version 1 have them."""
    check_rhythm: bool = Field(default=True, exclude=True)
    """Not a flag: whether to refuse times whose daily rhythm belongs to another clock."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """The options that `given` asks for. Values may be text, and None means the default."""
        for name in given.keys() - ReadKeywords.__optional_keys__:
            raise InputError(unknown_name("reading option", name, [*ReadKeywords.__annotations__]))
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            name = str(fault["loc"][0])
            cause = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"--{name.replace('_', '-')} {given[name]}: {cause}.") from error

    def as_of(self, format_version: int) -> Self:
        """The options that give the data behind a manifest, checkpoint or search of a version."""
        return self.model_copy(update={"version_1": format_version == 1})

    def plain(self) -> Self:
        """These options without those that describe one particular file."""
        kind = "cells" if self.coordinates == "cells" else None
        reset: dict[str, Any] = {
            "columns": {},
            "coordinates": kind,
            "area": None,
            "times_in": None,
            "check_rhythm": False,
            "encoding": "utf-8",
        }
        return self.model_copy(update=reset)

    @property
    def slots_per_day(self) -> int:
        return MINUTES_PER_DAY // self.slot_minutes

    def grid(self) -> Grid:
        """The grid of data that comes in cells."""
        size, meters = self.grid_size, self.cell_meters
        return Grid(width=size, height=size, cell_meters=meters, slots_per_day=self.slots_per_day)

    @field_validator("timezone", "times_in")
    @classmethod
    def _known_zone(cls, name: str | None, field: ValidationInfo) -> str | None:
        if name is None:
            return None
        zones = {zone.lower(): zone for zone in zone_names()}
        if field.field_name == "times_in":
            zones[LOCAL] = LOCAL
        if name.lower() in zones:
            return zones[name.lower()]
        nearest = get_close_matches(name.lower(), zones, n=1, cutoff=0.5)
        hint = f"Did you mean {zones[nearest[0]]}" if nearest else "Name one like Europe/Zurich"
        raise ValueError(f"no such time zone. {hint}")

    @field_validator("columns", mode="before")
    @classmethod
    def _pairs(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        pairs = [pair.partition("=") for pair in given.split(",")]
        if not all(role.strip() and sign for role, sign, _ in pairs):
            raise ValueError("write ROLE=NAME pairs, such as uid=person,time=seen")
        return {role.strip().lower(): name.strip() for role, _, name in pairs}

    @field_validator("slot_minutes")
    @classmethod
    def _divides_a_day(cls, minutes: int) -> int:
        if MINUTES_PER_DAY % minutes:
            raise ValueError("slots must divide a day evenly, as 15, 30 and 60 do")
        return minutes

    @field_validator("area", mode="before")
    @classmethod
    def _corners(cls, given: Any) -> Any:
        if given is None:
            return None
        sides = []
        with suppress(ValueError):
            sides = list(map(float, given.split(",") if isinstance(given, str) else given))
        if len(sides) != 4 or not -90 <= sides[0] < sides[2] <= 90:
            raise ValueError("write SOUTH,WEST,NORTH,EAST in degrees, such as 47.2,8.3,47.6,8.8")
        return sides

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("no such encoding. Name one like cp1252 or utf-16") from None
        return codecs.lookup(name).name


DEFAULT_OPTIONS = ReadOptions()
