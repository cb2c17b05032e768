"""`stays` against trackintel's staypoints on Geolife: agreement, and CPU time on one core.

Needs `pip install trackintel`, and is skipped without it. Both sides get the same points in memory,
so reading is not timed, and both sort them, find stays and compute their centres.
"""

import argparse
import time
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import print_rates, seconds
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import Points, read_points
from nextstop.data.io.tables import Source
from nextstop.data.preprocessing.cleaning import RowFilter
from nextstop.data.preprocessing.fixes import MAX_SILENCE_SECONDS, Fixes
from nextstop.data.preprocessing.places import stay_table
from nextstop.data.preprocessing.stays import Stays, find_stays
from nextstop.data.spatial.distances import haversine_km

THRESHOLDS = [(200, 20, 15), (100, 5, 15), (200, 20, 1440), (200, 20, None)]
"""Metres, minutes of a stay and minutes of a gap. The second are trackintel's defaults.

The last are ours, which count fewer silences than trackintel can be told to.
"""


def read_users(folders: list[Path]) -> pd.DataFrame:
    """The valid points of some users, on Beijing's clock."""
    frames = []
    for number, folder in enumerate(folders):
        points = read_points(Source(folder, ReadOptions(timezone="Asia/Shanghai")))
        times = pd.to_datetime(points.time.local, unit="s")
        frame = {"uid": number, "datetime": times, "lat": points.lat, "lng": points.lng}
        frames.append(pd.DataFrame(frame)[points.usable])
    return pd.concat(frames, ignore_index=True).drop_duplicates(ignore_index=True)


def matched(stays: pd.DataFrame, others: pd.DataFrame, meters: float) -> float:
    """The share of `stays` of whose time half or more is covered by `others` within `meters`."""
    covered = []
    for user, own in stays.groupby("user"):
        one = {name: column.to_numpy()[:, None] for name, column in own.items()}
        other = {name: column.to_numpy() for name, column in others[others.user == user].items()}
        shared = np.minimum(one["end"], other["end"]) - np.maximum(one["start"], other["start"])
        near = haversine_km(one["lat"], one["lng"], other["lat"], other["lng"]) <= meters / 1000
        covered += list(2 * (shared.clip(0) * near).sum(axis=1) >= own.end - own.start)
    return float(np.mean(covered))


def compare(
    frame: pd.DataFrame, points: Points, meters: int, minutes: int, gap: int | None
) -> None:
    import geopandas
    import trackintel

    positionfixes = trackintel.Positionfixes(
        {"user_id": frame.uid, "tracked_at": frame.datetime.dt.tz_localize("UTC")},
        geometry=geopandas.points_from_xy(frame.lng, frame.lat),
        crs="EPSG:4326",
    )
    began = time.process_time()
    _, found = positionfixes.generate_staypoints(
        dist_threshold=meters,
        time_threshold=minutes,
        gap_threshold=gap or MAX_SILENCE_SECONDS / 60,
        include_last=True,
        exclude_duplicate_pfs=False,
    )
    their_seconds = time.process_time() - began
    start, end = (
        found[name].dt.as_unit("s").astype("int64") for name in ("started_at", "finished_at")
    )
    place = {"lat": found.geometry.y, "lng": found.geometry.x}
    theirs = pd.DataFrame({"user": found.user_id, "start": start, "end": end, **place})

    def detect() -> Stays:
        return find_stays(Fixes.of(RowFilter(points)), meters, minutes, gap)

    ours = pd.DataFrame({name: column for name, column in vars(detect()).items() if name != "ids"})
    rates = {
        "nextstop, with places and roles": seconds(lambda: stay_table(detect(), meters)),
        f"trackintel {trackintel.__version__}": their_seconds,
    }
    title = f"{meters} m, {minutes} minutes, --gap-minutes {gap or 'not given'}"
    print_rates(title, "points", {name: len(frame) / taken for name, taken in rates.items()})
    print(
        f"  {len(ours):,} stays and {len(theirs):,} staypoints: recall "
        f"{matched(theirs, ours, meters):.3f}, precision {matched(ours, theirs, meters):.3f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("geolife", type=Path, help="Geolife's Data folder")
    parser.add_argument("--every", type=int, default=10, help="take every n-th user")
    given = parser.parse_args()
    if not find_spec("trackintel"):
        print("Skipped: this needs `pip install trackintel`.")
        return
    warnings.simplefilter("ignore")
    folders = sorted(filter(Path.is_dir, given.geolife.iterdir()))[:: given.every]
    frame = read_users(folders)
    print(f"{len(frame):,} points of {len(folders)} users")
    points = read_points(Source(frame))
    for thresholds in THRESHOLDS:
        compare(frame, points, *thresholds)


if __name__ == "__main__":
    main()
