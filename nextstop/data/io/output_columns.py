"""Cells and slots in the user's terms: their ids, local times, latitude and longitude."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from nextstop.arrays import Int16s
from nextstop.data.grid import Grid
from nextstop.data.io.challenge import MASK
from nextstop.data.preprocessing.time_zones import DAY_SECONDS, zones_at
from nextstop.data.spatial.positions import OwnPositions, degrees_of
from nextstop.data.trajectories import Forecast, Presence, Records, Trajectories

DEGREE_DECIMALS = 6
"""A tenth of a metre."""


def forecast_table(
    trajectories: Trajectories, history: Trajectories | None = None, zones: bool = False
) -> pa.Table:
    """A row for each slot: `uid,d,t,x,y` for challenge data, `uid,datetime,lat,lng` for GPS.

    A place is at its own position in `history`, which has the same users. With `zones`, a column
    `timezone` names each row's clock. A forecast's likeliest cells follow as
    `x_1,y_1,probability_1` (or `lat_1,lng_1`) and so on, empty where it has fewer, and then what
    is left, `elsewhere`.
    """
    grid, x, y = trajectories.grid, trajectories.x, trajectories.y
    if isinstance(trajectories, Records) and trajectories.masked.any():
        x, y = (np.where(trajectories.masked, np.int16(MASK), cells) for cells in (x, y))
    own = OwnPositions(history) if isinstance(history, Presence) else None

    def place(x: Int16s, y: Int16s) -> dict[str, NDArray[Any]]:
        return _degrees(own.placed(trajectories, x, y)) if own else place_columns(grid, x, y)

    answers = own.answers(trajectories) if own else trajectories
    columns = {
        "uid": trajectories.ids.take(trajectories.user_of_rows()),
        **time_columns(grid, trajectories.day, trajectories.slot),
        **(_degrees(answers) if isinstance(answers, Presence) else place(x, y)),
    }
    if zones:
        columns["timezone"] = zones_at(columns["lat"], columns["lng"]).cast(pa.string())
    if isinstance(trajectories, Forecast) and trajectories.top_probability.shape[1]:
        for rank, probability in enumerate(trajectories.top_probability.T):
            for name, values in place(
                trajectories.top_x[:, rank], trajectories.top_y[:, rank]
            ).items():
                columns[f"{name}_{rank + 1}"] = pa.array(values, mask=probability == 0)
            columns[f"probability_{rank + 1}"] = probability
        listed = trajectories.top_probability.sum(axis=1, dtype=np.float64)
        columns["elsewhere"] = np.round(np.maximum(1 - listed, 0), 6).astype(np.float32)
    return pa.table(columns)


def time_columns(grid: Grid, day: ArrayLike, slot: ArrayLike) -> dict[str, NDArray[Any]]:
    """`datetime` if the grid has dates, and otherwise `d` and `t`."""
    if grid.first_date is None:
        return {"d": np.asarray(day), "t": np.asarray(slot)}
    return {"datetime": local_times(grid, day, slot)}


def place_columns(
    grid: Grid, x: ArrayLike, y: ArrayLike, history: Trajectories | None = None
) -> dict[str, NDArray[Any]]:
    """`x` and `y`, or on a map `lat` and `lng`: of a cell's middle, or one user's own position."""
    x, y = np.asarray(x), np.asarray(y)
    if not grid.is_on_map:
        return {"x": x, "y": y}
    rows = Trajectories(grid, pa.array([0]), np.array([0, len(x)]), x, x, x, y)
    return _degrees(
        OwnPositions(history).placed(rows, x, y) if isinstance(history, Presence) else rows
    )


def _degrees(rows: Trajectories) -> dict[str, NDArray[Any]]:
    return dict(zip(("lat", "lng"), np.round(degrees_of(rows), DEGREE_DECIMALS), strict=True))


def local_times(grid: Grid, day: ArrayLike, slot: ArrayLike) -> NDArray[np.datetime64]:
    """What the local clock shows when each slot begins. The grid must have dates."""
    steps = np.asarray(day, np.int64) * grid.slots_per_day + np.asarray(slot)
    slot_length = np.timedelta64(DAY_SECONDS // grid.slots_per_day, "s")
    times: NDArray[np.datetime64] = np.datetime64(grid.first_date, "s") + steps * slot_length
    return times
