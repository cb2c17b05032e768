"""Small hand-written cities for tests."""

import numpy as np
import pyarrow as pa

from nextstop.arrays import offsets_of
from nextstop.data.grid import Grid
from nextstop.data.trajectories import Records, Trajectories


def records_of(rows, grid=None):
    """Records from `(uid, d, t, x, y)` rows in any order. 999 is masked."""
    uid, day, slot, x, y = np.array(sorted(rows), np.int64).reshape(-1, 5).T
    ids, counts = np.unique(uid, return_counts=True)
    known = Trajectories(grid or Grid(), pa.array(ids), offsets_of(counts), day, slot, x, y)
    return Records.of(known, x == 999)


def trajectories_of(rows, grid=None):
    return records_of(rows, grid).observed()


def rows_of(trajectories):
    """The `(uid, d, t, x, y)` rows."""
    uid = trajectories.ids.take(trajectories.user_of_rows()).to_pylist()
    columns = (getattr(trajectories, name).tolist() for name in ("day", "slot", "x", "y"))
    return list(zip(uid, *columns, strict=True))


def write_csv(path, rows, header="uid,d,t,x,y"):
    lines = [header, *(",".join(map(str, row)) for row in rows)]
    path.write_text("\n".join(lines) + "\n")
    return path
