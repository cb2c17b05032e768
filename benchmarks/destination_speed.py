"""Trips a second: `route` beside a plain vote of similar trips, and reading beside pandas.

python -m benchmarks.destination_speed bench/
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from dtaidistance import dtw_ndim

from benchmarks.destination_runs import OPTIONS
from benchmarks.timing import print_rates, seconds
from nextstop.data.synthetic.metro import synthesize_transit
from nextstop.data.trips.holding_out import hold_out_trips
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.reading import read_prefixes, read_trips
from nextstop.models import registry

PEER_PREFIXES = 300
KM_PER_DEGREE = np.array([111.2, 85.2])


def pandas_trips(path: Path) -> dict[str, list[np.ndarray]]:
    """Each user's trips, in km."""
    rows = pd.read_csv(path, dtype={"uid": str}, parse_dates=["datetime"])
    rows["datetime"] = rows["datetime"].dt.tz_convert("Asia/Shanghai")
    rows = rows.sort_values(["uid", "trip", "datetime"], ignore_index=True)
    km, trips = rows[["lat", "lng"]].to_numpy() * KM_PER_DEGREE, {}
    for (uid, _), own in rows.groupby(["uid", "trip"]).indices.items():
        trips.setdefault(uid, []).append(km[own])
    return trips


def plain_vote(prefix: np.ndarray, earlier: list[np.ndarray]) -> list[tuple[int, ...]]:
    """The user's last 300 trips vote for their last cell, by open-ended DTW in C."""
    votes = Counter()
    for trip in earlier[-300:]:
        distance = dtw_ndim.distance_fast(prefix, trip, psi=(0, 0, 0, len(trip) - 1))
        votes[tuple(trip[-1] // 0.5)] += 1 / (0.1 + distance) ** 2
    return [cell for cell, _ in votes.most_common(10)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bench", type=Path, help="the folder that geolife-benchmark wrote")
    bench = parser.parse_args().bench
    history = read_trips(bench / "history.csv", OPTIONS)
    readers = {
        "nextstop": lambda: read_trips(bench / "history.csv", OPTIONS),
        "pandas": lambda: pandas_trips(bench / "history.csv"),
    }
    rates = {name: history.n_trips / seconds(read) for name, read in readers.items()}
    print_rates("Reading Geolife", "trips", rates)

    model, prefixes = (
        registry.create("route"),
        read_prefixes(bench / "prefixes.csv", history, OPTIONS),
    )
    model.predict(model.prepare(history), prefixes.take(np.arange(1)))
    fitting = seconds(lambda: model.fit(history), 1, False)
    print_rates(
        f"Fitting on Geolife, {fitting:.1f} s", "trips", {"route": history.n_trips / fitting}
    )
    earlier, asked = (pandas_trips(bench / name) for name in ("history.csv", "prefixes.csv"))
    pairs = [(prefix, earlier[uid]) for uid, own in asked.items() for prefix in own]
    pairs = pairs[:: len(pairs) // PEER_PREFIXES]
    ours = seconds(lambda: model.predict(model.prepare(history), prefixes), 2, False)
    theirs = seconds(lambda: [plain_vote(*pair) for pair in pairs], 1, False)
    rates = {"route": prefixes.n_trips / ours, "vote by dtaidistance": len(pairs) / theirs}
    print_rates("Ranking on Geolife", "prefixes", rates)

    taps, stations = synthesize_transit()
    held_out = hold_out_trips(read_trips(taps, TripOptions(places=stations)), users=200)
    model.fit(held_out.training)
    past = model.prepare(held_out.history)
    rate = held_out.prefixes.n_trips / seconds(
        lambda: model.predict(past, held_out.prefixes), 1, False
    )
    print_rates("Ranking on the synthetic metro", "prefixes", {"route": rate})


if __name__ == "__main__":
    main()
