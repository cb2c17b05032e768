"""Cells and slots in the user's terms: their ids, local times, latitude and longitude."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from nextstop.data.grid import Grid
from nextstop.data.io.challenge import MASK
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.regions import cell_centers
from nextstop.data.trajectories import Forecast, Records, Trajectories

DEGREE_DECIMALS = 6
"""A tenth of a metre."""


def forecast_table(trajectories: Trajectories) -> pa.Table:
    """A row for each slot: `uid,d,t,x,y` for challenge data, `uid,datetime,lat,lng` for GPS.

    A forecast's likeliest cells follow as `x_1,y_1,probability_1` (or `lat_1,lng_1`) and so on,
    empty where it has fewer, and then the probability left over, `elsewhere`.
    """
    grid, x, y = trajectories.grid, trajectories.x, trajectories.y
    if isinstance(trajectories, Records) and trajectories.masked.any():
        x, y = (np.where(trajectories.masked, np.int16(MASK), cells) for cells in (x, y))
    columns = {
        "uid": trajectories.ids.take(trajectories.user_of_rows()),
        **time_columns(grid, trajectories.day, trajectories.slot),
        **place_columns(grid, x, y),
    }
    if isinstance(trajectories, Forecast) and trajectories.top_probability.shape[1]:
        for rank, probability in enumerate(trajectories.top_probability.T):
            places = place_columns(grid, trajectories.top_x[:, rank], trajectories.top_y[:, rank])
            for name, values in places.items():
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


def place_columns(grid: Grid, x: ArrayLike, y: ArrayLike) -> dict[str, NDArray[Any]]:
    """`lat` and `lng` of the middle of each cell if the grid is on a map, otherwise `x` and `y`."""
    if not grid.is_on_map:
        return {"x": np.asarray(x), "y": np.asarray(y)}
    # People come back to few cells, so each is projected once.
    coded = pa.array(np.asarray(x, np.int32) << 16 | np.asarray(y, np.int32))
    coded = coded.dictionary_encode()
    cells, rows = coded.dictionary.to_numpy(), coded.indices.to_numpy()
    lat, lng = np.round(cell_centers(grid, cells >> 16, cells & 0xFFFF), DEGREE_DECIMALS)
    return {"lat": lat[rows], "lng": lng[rows]}


def local_times(grid: Grid, day: ArrayLike, slot: ArrayLike) -> NDArray[np.datetime64]:
    """What the local clock shows when each slot begins. The grid must have dates."""
    steps = np.asarray(day, np.int64) * grid.slots_per_day + np.asarray(slot)
    slot_length = np.timedelta64(DAY_SECONDS // grid.slots_per_day, "s")
    times: NDArray[np.datetime64] = np.datetime64(grid.first_date, "s") + steps * slot_length
    return times
