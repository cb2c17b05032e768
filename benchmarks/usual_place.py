"""The plain forecast of presence that an analyst would write in pandas."""

import numpy as np
import pandas as pd

SLOT = pd.Timedelta(minutes=30)


def km(lat, lng, other_lat, other_lng):
    return 111.2 * np.hypot(lat - other_lat, (lng - other_lng) * np.cos(np.radians(lat)))


def cell(rows, size_km):
    across = np.cos(np.radians(rows.lat.round()))
    return (rows.lat * 111.2 // size_km) * 100_000 + rows.lng * 111.2 * across // size_km


def clock(times):
    """The half hour of the day, plus 48 on Saturdays and Sundays."""
    return (times - times.dt.normalize()) // SLOT + 48 * (times.dt.day_of_week >= 5)


def with_stays(points):
    """A row for each half hour with a fix, or in a silence of up to a day that goes nowhere."""
    points = points.sort_values(["uid", "datetime"], ignore_index=True)
    points["datetime"] = points.datetime.dt.floor(SLOT)
    after = points.groupby("uid").shift(-1)
    slots = (after.datetime - points.datetime) // SLOT
    stays = points[slots.between(2, 48) & (km(points.lat, points.lng, after.lat, after.lng) < 0.3)]
    stays = stays.loc[stays.index.repeat(slots[stays.index].astype(int) - 1)]
    stays["datetime"] += SLOT * (stays.groupby(level=0).cumcount() + 1)
    fixes = points.groupby(["uid", "datetime"], as_index=False)[["lat", "lng"]].median()
    return pd.concat([fixes, stays[fixes.columns]], ignore_index=True)


def forecast(points, questions):
    """Each user's commonest spot lately, near that time and on that type of day."""
    clocks = np.arange(96)
    apart = abs(clocks[:, None] - clocks) % 48
    alike = np.exp(-np.minimum(apart, 48 - apart) / 1.5) * np.where(
        clocks[:, None] // 48 == clocks // 48, 1, 0.15
    )
    answers = []
    for uid, rows in with_stays(points).groupby("uid"):
        cells = rows.groupby(cell(rows, 0.5))
        lat, lng = cells[["lat", "lng"]].median().to_numpy().T
        visits = np.zeros((96, len(lat)))
        age = (rows.datetime.max() - rows.datetime).dt.days
        np.add.at(visits, (clock(rows.datetime), cells.ngroup()), 0.5 ** (age / 14))
        near = (km(lat[:, None], lng[:, None], lat, lng) < 0.4) + 0.1 * np.eye(len(lat))
        asked = questions.loc[questions.uid == uid, ["uid", "datetime"]]
        best = (alike @ visits @ near).argmax(1)[clock(asked.datetime)]
        answers.append(asked.assign(lat=lat[best], lng=lng[best]))
    return pd.concat(answers)
