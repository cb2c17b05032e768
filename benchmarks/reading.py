"""Reading and writing synthetic data, beside the plain recipes with pandas, pyarrow and Polars.

Each reading recipe does the least that gives the same arrays: parse, order, and for GPS points
project and keep the cell of longest dwell. None of them checks its input.
"""

import argparse
import gzip
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyproj
from pyarrow import csv

from benchmarks.timing import print_rates, seconds
from nextstop import prepare
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import read_records
from nextstop.data.io.writing import write_tables
from nextstop.data.synthetic.city import synthesize
from nextstop.data.trajectories import Trajectories

KEYS = ["uid", "d", "t"]
ZONE, UTM = "Europe/Zurich", "EPSG:32632"
BEIJING = "Asia/Shanghai", "EPSG:32650"
POINTS_PER_SLOT = 4
GZIP_LEVEL = 3
"""The level of zlib whose files are nearest to ours in size."""


def compare(title: str, rows: int, contenders: dict[str, Callable[[], object]]) -> None:
    times = {name: seconds(work, repeats=2, warm_up=False) for name, work in contenders.items()}
    print_rates(f"{title}, {rows:,} rows", "rows", {name: rows / t for name, t in times.items()})


def challenge_with_pandas(path: Path) -> pd.DataFrame:
    return pd.read_csv(path).sort_values(KEYS).drop_duplicates(KEYS)


def challenge_with_pyarrow(path: Path) -> pa.Table:
    return csv.read_csv(path).sort_by([(key, "ascending") for key in KEYS])


def challenge_with_polars(path: Path) -> pl.DataFrame:
    return pl.read_csv(path).sort(KEYS)


def geolife_with_pandas(folder: Path) -> pd.DataFrame:
    """Read as trackintel does, with a read_csv for each file."""
    names = ["latitude", "longitude", "date", "time"]
    points = pd.concat(
        pd.read_csv(path, skiprows=6, header=None, usecols=[0, 1, 5, 6], names=names).assign(
            user_id=path.parent.parent.name
        )
        for path in sorted(folder.rglob("*.plt"))
    ).reset_index(drop=True)
    return points.assign(time=pd.to_datetime(points.date + " " + points.time, utc=True))


def gps_with_pandas(path: Path) -> pd.DataFrame:
    """Read as trackintel does, with read_csv and to_datetime, then grid with a group-by."""
    points = pd.read_csv(path)
    return gridded(points.assign(time=pd.to_datetime(points.tracked_at, utc=True)), ZONE, UTM)


def gridded(points: pd.DataFrame, zone: str, crs: str) -> pd.DataFrame:
    points = points.assign(time=points.time.dt.tz_convert(zone)).sort_values(["user_id", "time"])
    to_meters = pyproj.Transformer.from_crs("EPSG:4326", crs, always_xy=True)
    east, north = to_meters.transform(points.longitude.to_numpy(), points.latitude.to_numpy())
    local = points.time.dt.tz_localize(None)
    points = points.assign(x=east // 500, y=north // 500, slot=local.dt.floor("30min"))
    to_next = points.groupby("user_id").time.shift(-1) - points.time
    to_end = points.slot + pd.Timedelta(minutes=30) - local
    points["dwell"] = to_next.where(to_next < to_end, to_end)
    dwell = points.groupby(["user_id", "slot", "x", "y"], as_index=False).dwell.sum()
    return dwell.loc[dwell.groupby(["user_id", "slot"]).dwell.idxmax()]


def write_with_pyarrow(table: pa.Table, path: Path) -> None:
    with gzip.open(path, "wb", GZIP_LEVEL) as file:
        csv.write_csv(table, file)


def gps_export(city: Trajectories) -> pa.Table:
    """A few points in each recorded slot, as trackintel names them, around Zurich."""
    random = np.random.default_rng(0)
    rows = np.repeat(np.arange(city.n_rows), POINTS_PER_SLOT)
    within = np.sort(random.integers(0, 1800, (city.n_rows, POINTS_PER_SLOT))).ravel()
    elapsed = (city.day[rows] * np.int64(48) + city.slot[rows]) * 1800 + within
    east, north = (cells[rows] + random.normal(0, 0.2, len(rows)) for cells in (city.x, city.y))
    return pa.table(
        {
            "user_id": city.ids.take(city.user_of_rows()[rows]),
            "tracked_at": pa.array(1_709_251_200 + elapsed, pa.timestamp("s", "UTC")),
            "latitude": np.round(46.9 + north * 0.0045, 6),
            "longitude": np.round(7.9 + east * 0.0066, 6),
        }
    )


def run(users: int, folder: Path) -> None:
    city, _ = synthesize(users, 0, seed=0)
    table, path = forecast_table(city), folder / "city.csv.gz"
    frame, packing = table.to_pandas(), {"method": "gzip", "compresslevel": GZIP_LEVEL}
    compare(
        "Write challenge CSV.gz",
        city.n_rows,
        {
            "nextstop": lambda: write_tables([forecast_table(city)], path),
            "pyarrow, gzip level 3": lambda: write_with_pyarrow(table, folder / "a.csv.gz"),
            "pandas, gzip level 3": lambda: frame.to_csv(
                folder / "b.csv.gz", index=False, compression=packing
            ),
        },
    )
    shuffled = folder / "shuffled.csv.gz"
    write_tables([table.take(np.random.default_rng(0).permutation(city.n_rows))], shuffled)
    for title, file in (("in order", path), ("shuffled", shuffled)):
        compare(
            f"Read challenge CSV.gz, {title}",
            city.n_rows,
            {
                "nextstop": lambda file=file: read_records(file),
                "pyarrow": lambda file=file: challenge_with_pyarrow(file),
                "Polars": lambda file=file: challenge_with_polars(file),
                "pandas": lambda file=file: challenge_with_pandas(file),
            },
        )
    prepare(path, folder / "prepared", workers=0)
    compare(
        "Read prepared data",
        city.n_rows,
        {
            "nextstop, prepared": lambda: read_records(folder / "prepared"),
            "nextstop, CSV.gz": lambda: read_records(path),
        },
    )
    points = gps_export(city.take(np.arange(max(users // 10, 1))))
    write_tables([points], gps := folder / "gps.csv")
    options = ReadOptions(timezone=ZONE)
    assert read_records(gps, options).n_rows == len(gps_with_pandas(gps))
    compare(
        "Read and grid GPS points from CSV",
        points.num_rows,
        {"nextstop": lambda: read_records(gps, options), "pandas": lambda: gps_with_pandas(gps)},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=4000, help="about 600 rows each")
    parser.add_argument("--geolife", type=Path, help="also read this folder, such as Data/000")
    arguments = parser.parse_args()
    pa.set_cpu_count(1)
    with tempfile.TemporaryDirectory() as folder:
        run(arguments.users, Path(folder))
    if geolife := arguments.geolife:
        options = ReadOptions(timezone=BEIJING[0])
        compare(
            "Read Geolife (real)",
            len(geolife_with_pandas(geolife)),
            {
                "nextstop, gridded": lambda: read_records(geolife, options),
                "pandas, gridded": lambda: gridded(geolife_with_pandas(geolife), *BEIJING),
                "pandas, not gridded": lambda: geolife_with_pandas(geolife),
            },
        )


if __name__ == "__main__":
    main()
