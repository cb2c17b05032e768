"""The time and size of a large city's report, and `crowd` beside summing `predict --top`."""

import argparse
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

import nextstop
from benchmarks.timing import print_rates, seconds
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.spatial.regions import covering
from nextstop.data.synthetic.city import synthesize
from nextstop.models.forecaster import MAX_TOP_CELLS

CROWD_USERS = 300
ON_A_MAP = covering(np.array([46.9, 47.8]), np.array([7.9, 9.2]), 500).model_copy(
    update={"first_date": date(2024, 4, 1)}
)


def time_report(folder: Path, users: int, days: int) -> None:
    """GPS data with a short synthetic history, so that the forecast is most of what is read."""
    data, forecast, page = (folder / name for name in ("city", "forecast.parquet", "report.html"))
    records, _ = synthesize(users, masked_users=0, days=5)
    nextstop.prepare(forecast_table(replace(records, grid=ON_A_MAP)), data, times_in="local")
    (written,) = nextstop.predict(data, forecast, model="slot-mode", days=days, workers=0)
    total = seconds(lambda: nextstop.report(forecast, page), 1, warm_up=False)
    print(f"Report of {written.users:,} users and {written.rows:,} predicted rows, in degrees")
    print(f"  {total:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


def time_crowd(folder: Path, days: int) -> None:
    data, _ = nextstop.synth(folder, users=CROWD_USERS, masked_users=0)
    asked = {"model": "similarity", "days": days, "workers": 0}

    def with_pandas() -> pd.Series[float]:
        rows = nextstop.predict(data, top=MAX_TOP_CELLS, **asked).to_pandas()
        names = ["d", "t", "x", "y", "people"]
        ranks = [
            rows[["d", "t", f"x_{k}", f"y_{k}", f"probability_{k}"]].set_axis(names, axis=1)
            for k in range(1, MAX_TOP_CELLS + 1)
        ]
        return pd.concat(ranks).groupby(names[:4])["people"].sum()

    contenders = {
        "crowd": lambda: nextstop.crowd(data, min_count=0.1, **asked),
        f"predict --top {MAX_TOP_CELLS}, then pandas": with_pandas,
    }
    rates = {name: CROWD_USERS / seconds(work, 1) for name, work in contenders.items()}
    print_rates(f"A crowd of {days} days from similarity", "users", rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=200_000)
    parser.add_argument("--days", type=int, default=7)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        time_crowd(Path(folder), arguments.days)
        time_report(Path(folder), arguments.users, arguments.days)


if __name__ == "__main__":
    main()
