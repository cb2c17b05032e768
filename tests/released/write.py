"""Write one of each stored format, from synthetic data, with the release that is installed.

usage: python write.py FOLDER

When a format gets a new version, run this with the release that introduces it, and keep the
result in a new folder here. Those of earlier releases are never written again.
"""

import logging
import shutil
import sys
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import parquet

import nextstop

NETWORK = {"epochs": 2, "width": 16, "epoch_examples": 256}
TRIP_NETWORK = NETWORK | {"history_trips": 3, "trip_points": 6}
FORECASTERS = {
    "routine": {"effort": "fast", "training_rows": 8000, "width": 8},
    "similarity": {"neighbours": 3},
    "adversarial": NETWORK,
    "user-mode": {},
    "slot-mode": {},
    "bigram": {"top_p": 0.5},
    "last-cell": {},
}
DESTINATION_MODELS = {
    "route": {"trees": 5, "leaves": 8},
    "mtsa-sc": TRIP_NETWORK,
    "gru": TRIP_NETWORK,
    "transformer": TRIP_NETWORK,
    "last-point": {},
    "frequent": {"trips": 10},
    "markov": {"backoff": 1},
    "random-forest": {"trees": 3},
}
WITH_PROBABILITIES = ("routine", "similarity", "adversarial")
ZURICH = {"timezone": "Europe/Zurich"}


def write_inputs():
    nextstop.synth("city", users=16, masked_users=3, seed=5, days=24)
    rows = pd.read_csv("city/data.csv.gz").query("x != 999")
    local = pd.Timestamp("2024-03-31") + pd.to_timedelta(rows.d * 1440 + rows.t * 30 + 7, "min")
    pd.DataFrame(
        {
            "uid": rows.uid.map("{:03}".format),
            "datetime": local.dt.tz_localize("Europe/Zurich").dt.tz_convert("UTC"),
            "lat": (46.92 + rows.y * 0.0045).round(5),
            "lng": (7.88 + rows.x * 0.0066).round(5),
        }
    ).to_csv("gps.csv.gz", index=False)

    random, points = np.random.default_rng(5), []
    for user in range(5):
        home, *aims = np.array([47.37, 8.54]) + random.uniform(-0.06, 0.06, (3, 2))
        for trip in range(0, 40, 2):
            aim = aims[random.integers(2)]
            for leg, (start, end, hour) in enumerate([(home, aim, 8), (aim, home, 17)]):
                began = pd.Timestamp("2024-01-01") + pd.Timedelta(
                    hours=12 * trip + hour, minutes=int(random.integers(60))
                )
                path = np.linspace(start, end, 8) + random.normal(0, 3e-4, (8, 2))
                points += [
                    (f"u{user}", trip + leg, began + pd.Timedelta(minutes=3 * step), *place)
                    for step, place in enumerate(path.round(5))
                ]
    trips = pd.DataFrame(points, columns=["uid", "trip", "datetime", "lat", "lng"])
    trips.query("trip < 36").to_csv("history.csv.gz", index=False)
    trips[(trips.trip >= 36) & (trips.index % 8 < 4)].to_csv("prefixes.csv.gz", index=False)


def write_models():
    Path("answers").mkdir()
    for name, settings in FORECASTERS.items():
        folder, top = f"models/{name}", 2 * (name in WITH_PROBABILITIES)
        nextstop.train(name, "city/data.csv.gz", folder, settings=settings, seed=3)
        for question, days in (("masked", None), ("days", 1)):
            table = nextstop.predict("city/data.csv.gz", model=folder, top=top, days=days)
            parquet.write_table(table, f"answers/{name}-{question}.parquet", compression="zstd")
    for name, settings in DESTINATION_MODELS.items():
        folder = f"models/{name}"
        nextstop.train(name, "history.csv.gz", folder, settings=settings, seed=3)
        table = nextstop.destinations("prefixes.csv.gz", "history.csv.gz", model=folder, top=3)
        parquet.write_table(table, f"answers/{name}.parquet", compression="zstd")
    for checkpoints in Path("models").glob("*/checkpoints"):
        shutil.rmtree(checkpoints)


class Interrupter(logging.Handler):
    def emit(self, record):
        if record.getMessage().startswith("Epoch 1 of"):
            raise KeyboardInterrupt


def write_checkpoints():
    """The runs of two of the models, interrupted after the first of their two epochs."""
    log, handler = logging.getLogger("nextstop"), Interrupter()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    for name, data in (("adversarial", "city/data.csv.gz"), ("gru", "history.csv.gz")):
        settings = (FORECASTERS | DESTINATION_MODELS)[name]
        with suppress(KeyboardInterrupt):
            nextstop.train(name, data, f"checkpoints/{name}", settings=settings, seed=3)
    log.removeHandler(handler)


def write_searches():
    for name, data in (("similarity", "city/data.csv.gz"), ("markov", "history.csv.gz")):
        nextstop.tune(name, data, f"searches/{name}", trials=3, workers=0)
    nextstop.tune("similarity", "gps.csv.gz", "searches/gps", trials=2, workers=0, **ZURICH)
    nextstop.tune(
        "adversarial",
        "city/data.csv.gz",
        "searches/adversarial",
        trials=4,
        workers=0,
        space={"learning_rate": {"low": 1e-5, "high": 1e-3, "log": True}},
        settings=NETWORK | {"epochs": 4},
    )


def write_results():
    nextstop.prepare("city/data.csv.gz", "prepared/city")
    nextstop.prepare("gps.csv.gz", "prepared/gps", **ZURICH)
    nextstop.predict("city/data.csv.gz", "forecasts/city.csv", model="similarity")
    routine = {"settings": FORECASTERS["routine"], "days": 1, "start": "2024-04-23", **ZURICH}
    nextstop.predict("gps.csv.gz", "forecasts/gps.parquet", top=1, **routine)
    crowd = {"model": "similarity", "days": 1, "min_count": 1.5, "cell_meters": 20_000}
    nextstop.crowd("gps.csv.gz", "crowds/gps.csv", **crowd, **ZURICH)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]):
        write_inputs()
        write_models()
        write_checkpoints()
        write_searches()
        write_results()
