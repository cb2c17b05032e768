"""A city's records, from any source that users have."""

import numpy as np
import pyarrow as pa
from pyarrow import csv

from nextstop.arrays import offsets_of
from nextstop.data.grid import Grid
from nextstop.data.storage import Location, PathLike
from nextstop.data.trajectories import Records, Slots


def read_records(source: PathLike | Location) -> Records:
    """The records of a clean challenge file."""
    table = csv.read_csv(Location.of(source).path)
    table = table.sort_by([(name, "ascending") for name in ("uid", "d", "t")])
    uid, day, slot, x, y = (table[name].to_numpy() for name in ("uid", "d", "t", "x", "y"))
    ids, counts = np.unique(uid, return_counts=True)
    times = Slots(Grid(), pa.array(ids), offsets_of(counts), day, slot)
    return Records.of(times.located(x, y), x == 999)
