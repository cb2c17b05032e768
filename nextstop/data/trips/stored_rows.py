"""Rows of trips as blocks sorted by user, between reading them and grouping them."""

import uuid
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextstop.arrays import group_of_rows, offsets_of
from nextstop.data.io.points import Points
from nextstop.data.io.tables import Labels, Source, Timestamps
from nextstop.data.io.tables.columns import shown
from nextstop.data.partitions.blocks import UserRange, user_table
from nextstop.data.partitions.ingesting import Chunk
from nextstop.data.trips.reading import rows_in
from nextstop.data.trips.rows import TripRows
from nextstop.data.trips.trips import TripLayout


def chunk_of_trips(layout: TripLayout, source: Source) -> Chunk:
    rows = rows_in(source, layout, whole=True)
    points, time = rows.points, rows.points.time
    order = np.argsort(points.users.codes, kind="stable")
    columns: dict[str, Any] = {"instant": time.instant, "local": time.local}
    columns["unplaced"] = np.broadcast_to(time.unplaced, len(order))
    columns |= {"lat": points.lat, "lng": points.lng}
    columns |= {f"context {number}": values for number, values in enumerate(rows.context)}
    if rows.departure:
        columns["departure"] = rows.departure.instant
    if rows.taps_in is not None:
        columns["taps_in"] = rows.taps_in
    if rows.ride:
        # Any number will do that the rides of no other chunk have.
        columns["ride"] = rows.ride.codes + np.int64(uuid.uuid4().int >> 66)
    columns = {name: values[order] for name, values in columns.items()}
    for name, labels in (("place", rows.place), ("trip", rows.trip)):
        if labels:
            codes = labels.codes[order]
            columns[name] = labels.values.cast(pa.string()).take(pa.array(codes, mask=codes < 0))
    offsets = offsets_of(np.bincount(points.users.codes, minlength=len(points.users.values)))
    return Chunk(user_table(points.users.values, offsets, columns), time)


def stored_rows(users: UserRange, label: str, written_as: Any) -> TripRows:
    """What `chunk_of_trips` stored of these users."""
    rows = users.read()
    columns, user = rows.columns, group_of_rows(rows.offsets)
    time = Timestamps(columns["instant"], columns["local"], columns["unplaced"], written_as)
    departure = columns.get("departure")

    def where(row: int) -> str:
        return f"{label}, user {shown(rows.ids[user[row]].as_py())}"

    return TripRows(
        Points(label, where, Labels(rows.ids, user), time, columns["lat"], columns["lng"]),
        place=_labels(columns.get("place")),
        trip=_labels(columns.get("trip")),
        ride=_labels(columns.get("ride")),
        departure=None if departure is None else Timestamps(departure, departure),
        taps_in=columns.get("taps_in"),
        context=[values for name, values in columns.items() if name.startswith("context")],
    )


def _labels(values: NDArray[Any] | None) -> Labels | None:
    if values is None:
        return None
    coded = pa.array(values, pa.string() if values.dtype == object else None).dictionary_encode()
    return Labels(coded.dictionary, coded.indices.fill_null(-1).to_numpy())
