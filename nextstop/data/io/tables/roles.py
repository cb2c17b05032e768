"""The usual names of each kind of column."""

import re
from collections.abc import Mapping, Sequence

Roles = Mapping[str, Sequence[str]]

TRACK_NAMES = ("traj_id", "trajectory_id")

# fmt: off
ROLES: Roles = {
    "uid": ("uid", "user_id", "user", "person_id", "device_id", *TRACK_NAMES),
    "time": ("datetime", "tracked_at", "timestamp", "time", "t", "date"),
    "date": ("date",),
    "start": ("started_at", "start_time", "start", "arrived_at", "arrival_time", "arrival"),
    "end": (
        "finished_at", "ended_at", "end_time", "end", "departed_at", "departure_time", "departure",
        "leaving_datetime",
    ),
    "d": ("d", "day"),
    "t": ("t", "slot"),
    "lat": ("lat", "latitude"),
    "lng": ("lng", "longitude", "lon", "long"),
    "x": ("x",),
    "y": ("y",),
    "geometry": ("geometry", "geom", "wkt"),
}
# fmt: on
"""For each role, the column names that match it. Of several in a table, the first listed wins."""

CHALLENGE_COLUMNS = ("uid", "d", "t", "x", "y")


def folded(name: str) -> str:
    """Drop a name's letter case, spaces and punctuation, so that `User ID` matches `user_id`."""
    return re.sub(r"[\W_]", "", name).casefold() or name.strip()
