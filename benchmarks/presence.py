"""Forecasts of presence on the benchmark that `presence-benchmark` cuts, beside a plain method."""

import argparse
import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import nextstop
from benchmarks import usual_place
from nextstop.data.spatial.distances import haversine_km
from nextstop.data.spatial.tessellation import distinct_cells
from nextstop.metrics.intervals import UserMeasure

TEST_WEEK = pd.Timestamp("2009-03-02")
WEEK = pd.Timedelta(days=7)
VALIDATION_WEEKS = 5
RADII_METERS = 500, 250, 100

type Method = Callable[[pd.DataFrame, pd.Timestamp, pd.DataFrame], pd.DataFrame]


def forecast(
    model: str, history: pd.DataFrame, start: pd.Timestamp, _: pd.DataFrame
) -> pd.DataFrame:
    top = int(model.startswith("routine"))
    return nextstop.predict(
        history, model=model, days=7, start=start, top=top, workers=0
    ).to_pandas()


METHODS: dict[str, Method] = {
    "usual place": lambda history, _, asked: usual_place.forecast(history, asked),
    **{
        model: partial(forecast, model)
        for model in ("routine", "routine:training_rows=0", "similarity", "slot-mode")
    },
}


def calibration_error(rows: pd.DataFrame) -> float:
    """Of the likeliest cell's probability, in ten equal bins."""
    lat, lng = (np.append(rows[axis], rows[f"{axis}_1"]) for axis in ("lat", "lng"))
    true, likeliest = distinct_cells(lat, lng, 500)[2].reshape(2, -1)
    chance = rows.probability_1.to_numpy()
    return abs(np.bincount((chance * 10).astype(int), chance - (true == likeliest))).sum() / len(
        rows
    )


def compare(title: str, weeks: list[tuple[pd.DataFrame, pd.Timestamp, pd.DataFrame]]) -> None:
    """`weeks` has the history, the start and the truth of each."""
    columns = [f"within {meters} m" for meters in RADII_METERS] + ["lead", "calibration", "CPU s"]
    print(f"\n| {title} | {' | '.join(columns)} |\n{'| --- ' * (len(columns) + 1)}|")
    plain = None
    for name, method in METHODS.items():
        began = time.process_time()
        answers = pd.concat(method(*week) for week in weeks)
        seconds = time.process_time() - began
        truth = pd.concat(week[2] for week in weeks)
        rows = truth.merge(answers, "left", ["uid", "datetime"], suffixes=("", "_"))
        meters = 1000 * haversine_km(rows.lat, rows.lng, rows.lat_, rows.lng_)
        by_user = (meters < RADII_METERS[0]).groupby(rows.uid)
        hits = UserMeasure(by_user.mean().to_numpy(), by_user.size().to_numpy(float))
        plain = plain or hits
        cells = [f"{(meters < radius).mean():.4f}" for radius in RADII_METERS]
        cells.append("{:+.3f} ({:+.3f} to {:+.3f})".format(*(hits - plain).estimate()))
        cells.append(f"{calibration_error(rows):.3f}" if "lat_1" in rows else "")
        print(f"| {name} | {' | '.join(cells)} | {seconds:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bench", type=Path, help="the folder that presence-benchmark wrote")
    parser.add_argument("--validate", action="store_true", help="score the history's last weeks")
    options = parser.parse_args()
    logging.getLogger("nextstop").setLevel(logging.ERROR)
    read = partial(pd.read_csv, dtype={"uid": str}, parse_dates=["datetime"])
    history = read(options.bench / "history.csv")
    if options.validate:
        known = usual_place.with_stays(history)
        starts = [TEST_WEEK - (back + 1) * WEEK for back in range(VALIDATION_WEEKS)]
    else:
        known, starts = read(options.bench / "truth.csv"), [TEST_WEEK]
    for title, length in (("all history", 8 * WEEK), ("a week of history", WEEK)):
        weeks = []
        for start in starts:
            past = history[history.datetime.between(start - length, start, "left")]
            truth = known[known.datetime.between(start, start + WEEK, "left")]
            weeks.append((past, start, truth[truth.uid.isin(past.uid.unique())]))
        compare(title, weeks)


if __name__ == "__main__":
    main()
