"""Made-up trips in a town whose roads are straight lines, for the destination networks."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from nextstop.data.spatial.distances import KM_PER_DEGREE
from nextstop.data.trips.places import Features, Places
from nextstop.data.trips.trips import TripLayout, TripPoints, Trips

MONDAY = 1_704_067_200
HOUR, DAY = 3600, 86_400


def trips_of(rows, context=()):
    """From (user, start in seconds, points), where a point is (minute, km east, km north, ...)."""
    points = np.concatenate([np.array(row[2], float) for row in rows])
    lengths = [len(row[2]) for row in rows]
    seconds = np.repeat([row[1] for row in rows], lengths) + np.round(60 * points[:, 0]).astype(int)
    lng, lat = points[:, 1] / KM_PER_DEGREE, points[:, 2] / KM_PER_DEGREE
    places, place = Places.of_cells(lat, lng, 500)
    columns = Features(tuple(context), points[:, 3:])
    ids, user = np.unique([row[0] for row in rows], return_inverse=True)
    return Trips.of(
        TripLayout(),
        pa.array(ids),
        user,
        pa.array(range(len(rows))),
        np.cumsum([0, *lengths]),
        TripPoints(places, place, lat, lng, seconds, seconds, 0 * seconds, columns),
    )


def drive(*corners, step_km=0.5):
    """A point a minute along straight roads between the corners."""
    path = [corners[0]]
    for start, end in pairwise(corners):
        steps = round(np.hypot(*np.subtract(end, start)) / step_km)
        path += list(np.linspace(start, end, steps + 1)[1:])
    return [(minute, *point) for minute, point in enumerate(path)]


def commutes(users=6, days=20, east=0.0, name="u"):
    """Everyone drives through one junction: to work in the morning, and home or to a shop later."""
    random = np.random.default_rng(0)
    junction, rows = (east + 0.25, 0.25), []
    for user in range(users):
        home, work = (east - 3.25, user + 0.25), (east + 3.25 + user, -2.25)
        shop = (east + 0.25, 2.25 + user)
        for day in range(days):
            start = MONDAY + day * DAY + int(random.integers(HOUR))
            evening = shop if day % 4 == 3 else home
            rows.append((f"{name}{user}", start + 8 * HOUR, drive(home, junction, work)))
            rows.append((f"{name}{user}", start + 18 * HOUR, drive(work, junction, evening)))
    return rows
