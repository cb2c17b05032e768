"""Made-up GPS loggers of perfectly regular people."""

import numpy as np
import pandas as pd

ZURICH = (47.38, 8.54)


def loggers(count=6, days=14, centre=ZURICH, start="2024-04-29", minutes=30, seed=0, homes=None):
    """`uid,datetime,lat,lng`: at work from 08:30 to 17:30 on weekdays, and otherwise at home.

    With `homes`, the people share that many homes.
    """
    random, frames = np.random.default_rng(seed), []
    times = pd.date_range(start, periods=days * 1440 // minutes, freq=f"{minutes}min")
    hour = (times.hour + times.minute / 60).to_numpy()
    away = np.interp(hour, [8, 8.5, 17.5, 18], [0, 1, 1, 0]) * (times.day_of_week < 5)
    houses = centre + random.uniform(-0.03, 0.03, (homes or count, 2))
    for number in range(count):
        way = random.choice([-1, 1], 2) * random.uniform(0.02, 0.04, 2)
        path = houses[number % len(houses)] + away[:, None] * way
        lat, lng = (path + random.normal(0, 1e-4, path.shape)).round(6).T
        frames.append(
            pd.DataFrame({"uid": f"p{number}", "datetime": times, "lat": lat, "lng": lng})
        )
    return pd.concat(frames, ignore_index=True)
