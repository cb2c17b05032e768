"""What a user can say about their trips, and the names that their columns go by."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from pydantic import ValidationError

from nextstop.data.io.options import DEFAULT_OPTIONS, ReadKeywords, ReadOptions
from nextstop.data.io.tables import ROLES, TableInput
from nextstop.data.io.tables.roles import Roles
from nextstop.data.trips.trips import TripLayout
from nextstop.errors import InputError


def _spellings(words: tuple[str, ...], endings: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{word}_{ending}" for ending in endings for word in words)


_STARTS = ("origin", "start", "from", "entry", "boarding", "board", "tap_in", "in", "o")
_ENDS = ("destination", "dest", "end", "to", "exit", "alighting", "alight", "tap_out", "out", "d")
_STATION = ("station_id", "stop_id", "place", "station", "stop", "station_name", "stop_name")

# fmt: off
TRIP_ROLES: Roles = {
    **ROLES,
    "uid": ("uid", "card_id", "card", *ROLES["uid"]),
    "trip": ("trip", "trip_id", "ride_id", "journey_id", "traj_id", "trajectory_id"),
    "time": ("datetime", "arrival", "arrival_time", "arrived_at", "tap_time", *ROLES["time"]),
    "departure": ("departure", "departure_time", "departed_at"),
    "place": ("place", "place_id", *_STATION),
    "tap": ("tap", "tap_type", "in_out", "direction", "event", "type"),
    "origin": ("origin", "from", "origin_id", *_spellings(_STARTS, _STATION)),
    "destination": ("destination", "dest", "to", "destination_id", *_spellings(_ENDS, _STATION)),
    "origin_lat": _spellings(_STARTS, tuple(ROLES["lat"])),
    "origin_lng": _spellings(_STARTS, tuple(ROLES["lng"])),
    "destination_lat": _spellings(_ENDS, tuple(ROLES["lat"])),
    "destination_lng": _spellings(_ENDS, tuple(ROLES["lng"])),
    "start": (
        *_spellings(_STARTS, ("time", "datetime")), "start", "started_at", "departure",
        "departure_time", "departed_at", *ROLES["time"],
    ),
    "end": (
        *_spellings(_ENDS, ("time", "datetime")), "end", "ended_at", "finished_at", "arrival",
        "arrival_time", "arrived_at",
    ),
    "rank": ("rank",),
    "probability": ("probability",),
}
PLACE_ROLES: Roles = {
    **ROLES,
    "place": (*TRIP_ROLES["place"], "id", "name"),
    "lat": (*ROLES["lat"], "stop_lat"),
    "lng": (*ROLES["lng"], "stop_lon"),
    "category": ("category",),
    "count": ("poi_count", "count"),
}
# fmt: on


class TripKeywords(ReadKeywords, total=False):
    """`TripOptions` and its `reading`, as the keywords of a public function."""

    places: TableInput | None
    place_features: TableInput | None
    context: str | Sequence[str] | None
    gap_minutes: float | str | None
    stay_minutes: float | str | None
    stay_meters: float | str | None


@dataclass(frozen=True)
class TripOptions:
    """How to read trips. Each field is also a flag. None leaves a choice to the saved model."""

    reading: ReadOptions = DEFAULT_OPTIONS
    places: TableInput | None = None
    """A table of named places and their coordinates."""
    place_features: TableInput | None = None
    context: Sequence[str] | None = None
    gap_minutes: float | None = None
    stay_minutes: float | None = None
    stay_meters: float | None = None

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> TripOptions:
        """The options that `TripKeywords` ask for. Values may be text, as flags give them."""
        names = {field.name for field in fields(cls)} - {"reading"}
        own = {name: value for name, value in given.items() if name in names and value is not None}
        if isinstance(context := own.get("context"), str):
            own["context"] = [name.strip() for name in context.split(",") if name.strip()]
        reading = ReadOptions.parse({name: given[name] for name in given if name not in names})
        options = cls(reading, **own)
        options.layout()
        return options

    @property
    def tables(self) -> tuple[TableInput | None, ...]:
        """The inputs that these options name."""
        return self.places, self.place_features

    def as_of(self, format_version: int) -> TripOptions:
        return replace(self, reading=self.reading.as_of(format_version))

    def layout(self, fitted: TripLayout | None = None) -> TripLayout:
        """The layout that these options ask for, where a fitted model's does not bind them."""
        cutting = ("context", "gap_minutes", "stay_minutes", "stay_meters")
        asked = {name: getattr(self, name) for name in cutting}
        asked |= self.reading.model_dump(include={"timezone", "cell_meters"}, exclude_unset=True)
        asked = {name: value for name, value in asked.items() if value is not None}
        if fitted and asked.get("cell_meters", fitted.cell_meters) != fitted.cell_meters:
            raise InputError(
                f"--cell-meters is {asked['cell_meters']:g}, and the model was fitted on cells of "
                f"{fitted.cell_meters:g} m. Leave it out, or fit the model again."
            )
        try:
            return TripLayout.model_validate((fitted.model_dump() if fitted else {}) | asked)
        except ValidationError as error:
            fault = error.errors()[0]
            flag = str(fault["loc"][0]).replace("_", "-")
            raise InputError(f"--{flag} {fault['input']}: {fault['msg']}.") from error

    def for_forecasts(self) -> ReadOptions:
        """The options of a command that turns out to be about forecasts, and not trips."""
        for field in fields(self)[1:]:
            if getattr(self, field.name) is not None:
                flag = field.name.replace("_", "-")
                raise InputError(f"--{flag} is for trips and destination models, not forecasts.")
        return self.reading

    def for_side_tables(self) -> ReadOptions:
        """For the tables of places, which may share the trips' encoding but not their columns."""
        return self.reading.model_copy(update={"columns": {}, "coordinates": None})


DEFAULT_TRIP_OPTIONS = TripOptions()
