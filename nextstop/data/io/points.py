"""GPS points: who was where and when, row by row as the table has them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from nextstop.arrays import Bools, Float64s
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import local_times
from nextstop.data.io.tables import BadValue, Column, Ids, Labels, Source, Times, Timestamps
from nextstop.data.io.tables.columns import joined, numbers
from nextstop.data.io.tables.geometry import coordinates
from nextstop.data.preprocessing.rhythm import fits_other_clock, is_beyond_doubt, sampled_moves
from nextstop.data.preprocessing.time_zones import utc_offsets, utc_offsets_at, zone_city
from nextstop.data.spatial.projection import DEGREES, middle, transformer
from nextstop.data.spatial.regions import cell_centers
from nextstop.data.trajectories import Trajectories
from nextstop.errors import InputError

MAX_IMPOSSIBLE = 0.01
"""Up to this share of rows with impossible degrees are glitches. More is a misread column."""
FAR_DEGREES = 20
"""Points this far from their time zone's city are suspect, if swapping brings them near."""


@dataclass(frozen=True, eq=False)
class Points:
    """One entry for each row of a table. With `--coordinates cells`, lat is y and lng is x."""

    label: str
    where: Callable[[int], str]
    """The file and line of a row."""
    users: Labels
    time: Timestamps
    lat: Float64s
    lng: Float64s
    """NaN, as is `lat`, where the row has no coordinates, impossible ones, or 0,0."""
    end: Timestamps | None = None
    """For a table of stays, when each one ended."""
    area: tuple[float, float, float, float] | None = None
    """South, west, north and east of the only points to use."""

    @cached_property
    def usable(self) -> Bools:
        """Whether each row has both a time and a place, inside the area if there is one."""
        usable = ~(np.isnan(self.lat) | np.isnan(self.time.local))
        if self.area:
            south, west, north, east = self.area
            usable &= (self.lat >= south) & (self.lat <= north)
            usable &= (self.lng - west) % 360 <= ((east - west) % 360 or 360)
        return usable


def read_points(source: Source) -> Points:
    """The source's points or stays. `--columns uid=` says that they are all one person's."""
    time = "start" if source.find("start") and not source.find("time") else "time"
    roles = [time, *Positions.roles(source)]
    alone = source.chosen("uid") == ""
    names = source.require(*roles) if alone else source.require("uid", *roles)[1:]
    source.log_ambiguous("uid")
    source.log_ambiguous(time)
    date, end = source.find("date"), None if source.options.version_1 else source.find("end")
    clocks = [
        Times(name, source.options, date if date != name else None, placed=True)
        for name in (names[0], end)
        if name
    ]
    ids = [] if alone else [Ids(source.require("uid")[0])]
    (lat, lng), *rest = source.read(Positions.of(source), *clocks, *ids)
    users = Labels(pa.array([1]), np.zeros(len(lat), np.int32)) if alone else rest.pop()
    points = Points(
        str(source),
        source.where,
        users,
        rest[0],
        lat,
        lng,
        rest[1] if end else None,
        source.options.area,
    )
    return on_local_clocks(points, source.options)


def on_local_clocks(points: Points, options: ReadOptions) -> Points:
    """The points with every time on its local clock. Raises if the daily rhythm contradicts it."""
    place = points.lat, points.lng
    points = replace(points, time=points.time.at(*place), end=points.end and points.end.at(*place))
    if options.check_rhythm:
        refuse_wrong_clock(points, options)
    return points


def refuse_wrong_clock(points: Points, options: ReadOptions) -> None:
    """Refuse unmarked times that behave like UTC, and UTC times that behave like local ones."""
    is_settled = options.times_in or options.version_1 or options.coordinates == "cells"
    if is_settled or not points.time.written_as:
        return
    zone = options.timezone
    moves = sampled_moves(points.users.codes, points.time.instant, points.lat, points.lng)
    clock = points.time.local[moves]
    if is_beyond_doubt(clock):
        return
    if points.time.written_as == "utc":
        other = points.time.instant[moves]
        doubt = (
            "the times are marked as UTC, but people keep ordinary hours only if that is false. "
            "If they are local times, use --times-in local. If they are UTC, use --times-in UTC."
        )
    else:
        place = points.lat[moves], points.lng[moves]
        other = clock + (
            utc_offsets(clock, zone, local=False) if zone else utc_offsets_at(clock, *place)
        )
        doubt = (
            "the times have no zone, and people keep ordinary hours only if they are UTC. "
            "If so, use --times-in UTC. If they are local times, use --times-in local."
        )
    if fits_other_clock(points.users.codes[moves], clock, other):
        raise InputError(f"{points.label}: {doubt}")


def points_of(records: Trajectories, label: str) -> Points:
    """Records with dates, as points at the start of their slots."""
    seconds = local_times(records.grid, records.day, records.slot).astype(np.float64)
    east, north = np.array(records.fractional_cells(), np.float64)
    lat, lng = cell_centers(records.grid, east, north) if records.grid.is_on_map else (north, east)
    users, time = Labels(records.ids, records.user_of_rows()), Timestamps(seconds, seconds)
    return Points(label, lambda row: f"{label}, record {row + 1}", users, time, lat, lng)


class Positions(Column):
    """Latitude and longitude, from columns of those names, from x and y, or from a geometry."""

    row_bytes = 48

    def __init__(self, source: Source, roles: Sequence[str]) -> None:
        super().__init__(*source.require(*roles))
        self.options = source.options
        self.is_geometry, self.is_xy = roles[0] == "geometry", roles[0] == "y"
        self.parsed_as = None if self.is_geometry else pa.float64()
        stated = source.options.coordinates or (source.crs if self.is_geometry else None)
        self.crs = None if stated in ("degrees", "cells") else stated
        self.settled = bool(stated)

    @classmethod
    def of(cls, source: Source) -> Self:
        return cls(source, cls.roles(source))

    @staticmethod
    def roles(source: Source) -> tuple[str, ...]:
        """The roles that hold this source's positions, north first."""
        choices = [("lat", "lng"), ("geometry",), ("y", "x")]
        if source.options.coordinates not in (None, "degrees"):
            choices.reverse()
        chosen = (roles for roles in choices if any(map(source.chosen, roles)))
        found = (roles for roles in choices if all(map(source.find, roles)))
        partly = (roles for roles in choices if any(map(source.find, roles)))
        return next(chosen, None) or next(found, None) or next(partly, ("lat", "lng"))

    def convert(self, *values: pa.Array) -> Float64s:
        if self.is_geometry:
            east, north = coordinates(values[0], self.name)
        else:
            north, east = (
                numbers(column, name, small=True)
                for column, name in zip(values, self.names, strict=True)
            )
        both = np.stack([north, east])
        both[:, np.isnan(north) | np.isnan(east) | ((north == 0) & (east == 0))] = np.nan
        if self.crs:
            both[1], both[0] = transformer(self.crs, DEGREES).transform(both[1], both[0])
        return both

    def combine(self, blocks: list[Float64s], from_text: bool) -> tuple[Float64s, Float64s]:
        lat, lng = joined(blocks)
        if self.options.coordinates == "cells" or np.isnan(lat).all():
            return lat, lng
        first = int(np.isnan(lat).argmin())
        if self.is_xy and not self.settled and not ((lat % 1 > 0) | (lng % 1 > 0)).any():
            raise BadValue(
                first,
                f"x and y are whole numbers ({lng[first]:g}, {lat[first]:g}), which may be degrees "
                "or grid cells. Use --coordinates degrees, --coordinates cells, or for metres "
                "their system, such as --coordinates EPSG:2056.",
            )
        impossible = (np.abs(lat) > 90) | (np.abs(lng) > 180)
        if impossible.sum() > max(MAX_IMPOSSIBLE * len(lat), 1) or impossible.all():
            row = int(impossible.argmax())
            raise BadValue(row, self._why_impossible(lat[row], lng[row]))
        lat[impossible] = lng[impossible] = np.nan
        if not self.settled and self.options.timezone:
            self._refuse_swapped(middle(lat), middle(lng), self.options.timezone, first)
        return lat, lng

    def _why_impossible(self, lat: float, lng: float) -> str:
        north, east = ("the latitude", "the longitude") if self.is_geometry else self.names
        name, value, most = (north, lat, 90) if abs(lat) > 90 else (east, lng, 180)
        fact = f"{name} is {value:.10g}, outside -{most}..{most}."
        if abs(lat) <= 180 and abs(lng) <= 90:
            return f"{fact} Are latitude and longitude swapped? Use {self._swap()}."
        return f"{fact} If these are not degrees, name their system: --coordinates EPSG:2056, say."

    def _refuse_swapped(self, lat: float, lng: float, zone: str, row: int) -> None:
        if (city := zone_city(zone)) is None or abs(lng) > 90:
            return
        as_given, swapped = (_degrees_apart(place, city) for place in ((lat, lng), (lng, lat)))
        if as_given > FAR_DEGREES and swapped < as_given / 3:
            raise BadValue(
                row,
                f"the points lie around latitude {lat:.2f}, longitude {lng:.2f}, far from {zone}. "
                f"Are latitude and longitude swapped? If so use {self._swap()}, and if not, "
                "--coordinates degrees.",
            )

    def _swap(self) -> str:
        if self.is_geometry:
            return "a geometry that has the longitude first"
        return f"--columns lat={self.names[1]},lng={self.names[0]}"


def _degrees_apart(one: tuple[float, float], other: tuple[float, float]) -> float:
    (lat, lng), (other_lat, other_lng) = np.radians([one, other])
    cosine = np.sin(lat) * np.sin(other_lat) + np.cos(lat) * np.cos(other_lat) * np.cos(
        lng - other_lng
    )
    return float(np.degrees(np.arccos(np.clip(cosine, -1, 1))))
