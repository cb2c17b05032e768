import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
import tzfpy
from commands import PROGRAM
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import compute as pc
from pyarrow import csv, parquet

from nextstop.data.io.writing import write_tables
from nextstop.data.preprocessing.time_zones import country_of, utc_offsets, zones_at

ZONES = ["Europe/Zurich", "America/St_Johns", "Australia/Lord_Howe", "America/Sao_Paulo"]
QUARTERS = np.arange(0, 366 * 86_400, 900)


@given(st.sampled_from(ZONES), st.integers(2000, 2018))
def test_offsets_are_arrows_in_years_on_which_all_databases_agree(zone, year):
    seconds = int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) + QUARTERS[:: 1 + year % 3]
    if zone == "America/St_Johns" and year < 2012:
        seconds += 12 * 366 * 86_400  # Until then its clocks changed at a minute past midnight.
    shown = pc.local_timestamp(pa.array(seconds, pa.timestamp("s", zone))).cast(pa.int64())
    assert np.array_equal(seconds + utc_offsets(seconds * 1.0, zone, local=False), shown)
    back = pc.assume_timezone(shown.cast(pa.timestamp("s")), zone, ambiguous="earliest")
    clock = shown.to_numpy() * 1.0
    assert np.array_equal(clock - utc_offsets(clock, zone, local=True), back.cast(pa.int64()))


def test_zones_are_those_of_one_look_up_for_each_point():
    lat, lng = np.random.default_rng(0).uniform((-90, -180), (90, 90), (3000, 2)).round(3).T
    expected = list(map(tzfpy.get_tz, lng, lat, strict=True))
    lat[7], expected[7] = np.nan, None
    assert zones_at(np.tile(lat, 100), np.tile(lng, 100)).to_pylist() == expected * 100


def test_countries_that_share_a_clock_are_told_apart():
    places = {
        "NO": (59.9, 10.75), "DE": (52.5, 13.4), "LI": (47.14, 9.53), "KW": (29.3, 47.9),
        "VN": (21.03, 105.85), "TH": (17.4, 104.7), None: (30, -40),
    }  # fmt: skip
    zones = zones_at(*np.array(list(places.values())).T)
    assert [country_of(zone) for zone in zones.to_pylist()] == list(places)


def test_zoned_times_are_written_as_arrow_writes_them(tmp_path):
    times = pa.array([1_500_000_000, None, 1_515_000_000], pa.timestamp("s", "America/St_Johns"))
    table = pa.table({"time": times, "lat": [1.5] * 3, "lng": [2.5] * 3})
    write_tables([table], tmp_path / "ours.csv")
    write_tables([table], tmp_path / "ours.geojson")
    assert csv.read_csv(tmp_path / "ours.csv")["time"].to_pylist() == times.to_pylist()
    assert f'"{times[2].as_py().isoformat()}"' in (tmp_path / "ours.geojson").read_text()


@pytest.mark.parametrize("database", ["missing", "old"])
@pytest.mark.parametrize("flags", [[], ["--timezone", "US/Eastern"]])
@pytest.mark.slow
def test_the_systems_database_is_never_read(database, flags, tmp_path):
    if subprocess.run(["sh", "-c", "unshare --mount true"], capture_output=True).returncode:
        pytest.skip("a mount namespace cannot be made here")
    (system := tmp_path / "zoneinfo").mkdir()
    if database == "old":
        (system / "US").mkdir()
        shutil.copy("/usr/share/zoneinfo/America/Panama", system / "US/Eastern")
    noon = datetime(2024, 7, 1, 16, tzinfo=UTC)
    times = pa.array([noon - timedelta(hours=1), noon], pa.timestamp("s", "US/Eastern"))
    table = pa.table({"uid": [1, 1], "time": times, "lat": [40.0, 41.0], "lng": [-74.0] * 2})
    parquet.write_table(table, tmp_path / "in.parquet")
    hidden = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /usr/share/zoneinfo && "$@"']
    command = ["predict", "in.parquet", "--days", "1", "--model", "slot-mode", "--out", "out.csv"]
    subprocess.run([*hidden, system, *PROGRAM, *command, *flags], cwd=tmp_path, check=True)
    lat = csv.read_csv(tmp_path / "out.csv")["lat"].to_numpy().round()
    assert (lat[2 * 11], lat[2 * 12]) == (40, 41)
