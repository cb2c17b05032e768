"""Made-up trips as tables, the way users bring them."""

from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

from nextstop.data.spatial.distances import KM_PER_DEGREE

MONDAY = datetime(2024, 1, 1)
LAT, LNG = 47.37, 8.54


def at(east_km, north_km):
    """The latitude and longitude of a point near Zurich."""
    east_degrees = east_km / KM_PER_DEGREE / np.cos(np.radians(LAT))
    return float(LAT + north_km / KM_PER_DEGREE), float(LNG + east_degrees)


def table(names, rows):
    return pa.table(dict(zip(names.split(","), map(list, zip(*rows, strict=True)), strict=True)))


def trace(points, uid=1):
    """`uid,datetime,lat,lng` from (minute, km east, km north)."""
    rows = [(uid, MONDAY + timedelta(minutes=minute), *at(*km)) for minute, *km in points]
    return table("uid,datetime,lat,lng", rows)


def town(users=6, days=20, seed=0):
    """`uid,trip,datetime,lat,lng`: each morning to work or the gym, each evening home.

    Which of the two is a toss of a coin, so only the way that a trip has gone so far can tell.
    """
    rng, rows = np.random.default_rng(seed), []
    for user in range(users):
        home, heading = rng.uniform(-5, 5, 2), rng.uniform(0, 2 * np.pi) + np.array([0, 2.0])
        aims = home + rng.uniform(4, 7, (2, 1)) * np.stack([np.cos(heading), np.sin(heading)], 1)
        for day in range(days):
            aim = aims[rng.integers(2)]
            for leg, (start, end, hour) in enumerate([(home, aim, 8), (aim, home, 17)]):
                began = MONDAY + timedelta(days=day, hours=hour, minutes=int(rng.integers(60)))
                for step, km in enumerate(
                    np.linspace(start, end, 10) + rng.normal(0, 0.03, (10, 2))
                ):
                    when = began + timedelta(minutes=2 * step)
                    rows.append((f"0{user}", 2 * day + leg + 1, when, *at(*km)))
    return table("uid,trip,datetime,lat,lng", rows)


def answers(ranked, trip):
    """One prefix's rows, to compare."""
    rows = ranked.take(np.array([trip]))
    return rows.place.to_pylist(), np.stack([rows.lat, rows.lng, rows.probability])
