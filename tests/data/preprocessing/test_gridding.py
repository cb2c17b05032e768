import json
import logging
import struct
from collections import Counter, defaultdict
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyproj
import pytest
from pyarrow import parquet

from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import read_pair, read_records
from nextstop.errors import InputError

START = datetime(2024, 3, 1)
ZURICH = (47.37, 8.54)


def walk(center=ZURICH, n=400, seed=0):
    """Three people's points among five places some kilometres apart, in no order."""
    random = np.random.default_rng(seed)
    places = center + np.array([[0, 0], [0.02, 0.03], [-0.03, 0.01], [0.01, -0.04], [0.05, 0.05]])
    lat, lng = places[random.integers(0, 5, n)].round(6).T
    seconds = random.choice(40_000, n, replace=False)
    return pd.DataFrame(
        {
            "uid": random.choice(["007", "ann", "12"], n),
            "datetime": [START + timedelta(seconds=int(second)) for second in seconds],
            "lat": lat,
            "lng": (lng + 180) % 360 - 180,
        }
    )


def table_of(source, **options):
    return forecast_table(read_records(source, ReadOptions.parse(options)))


def meters_between(one, other):
    return pyproj.Geod(ellps="WGS84").inv(one[1], one[0], other[1], other[0])[2]


def longest_dwells(frame):
    """The place of longest dwell in each user's half hour, by the rule as the manual states it."""
    dwells = defaultdict(Counter)
    for uid, own in frame.sort_values("datetime").groupby("uid"):
        leaves = [*own.datetime[1:], pd.Timestamp.max]
        for point, leave in zip(own.itertuples(), leaves, strict=True):
            slot = point.datetime.floor("30min")
            stay = min(leave, slot + timedelta(minutes=30)) - point.datetime
            dwells[uid, slot][point.lat, point.lng] += stay.total_seconds()
    return {key: places.most_common(1)[0][0] for key, places in dwells.items()}


@pytest.mark.parametrize(
    "center",
    [ZURICH, (-33.45, -70.66), (-0.01, 36.0), (51.5, -0.01), (-16.8, 179.99), (78.2, 15.6)],
)
def test_each_slot_gets_the_place_of_longest_dwell_anywhere_on_earth(center):
    frame = walk(center)
    expected, found = longest_dwells(frame), table_of(frame).to_pylist()
    assert [(row["uid"], row["datetime"]) for row in found] == sorted(expected)
    for row in found:
        place = expected[row["uid"], row["datetime"]]
        assert meters_between(place, (row["lat"], row["lng"])) < 500 / 2**0.5 + 1


def test_points_at_the_same_moment_give_one_result_in_any_order():
    frame = walk()
    frame["datetime"] = frame.datetime.dt.floor("20min")
    assert (
        table_of(frame) == table_of(frame[::-1]) == table_of(frame.sort_values(["uid", "datetime"]))
    )


def test_both_passes_through_the_repeated_autumn_hour_count_for_one_slot():
    # Local 02:00 to 02:30 comes twice. Each place leads one pass; the second leads overall.
    times = ["00:00", "00:16", "01:00", "01:05"]
    frame = pd.DataFrame({"uid": 1, "time": [f"2024-10-27T{time}Z" for time in times], "lng": 8.5})
    (row,) = table_of(frame.assign(lat=[47.3, 47.4] * 2), timezone="Europe/Zurich").to_pylist()
    assert row["datetime"] == datetime(2024, 10, 27, 2)
    assert row["lat"] == pytest.approx(47.4, abs=0.003)


def test_every_library_and_format_gives_the_same_records(tmp_path):
    frame = walk()
    utc = frame.datetime.dt.tz_localize("Europe/Zurich").dt.tz_convert("UTC")
    places = list(zip(frame.lng, frame.lat, strict=True))
    swiss = pyproj.Transformer.from_crs(4326, 2056, always_xy=True).transform(frame.lng, frame.lat)
    who = pd.DataFrame({"traj_id": frame.uid, "t": utc})

    trackintel = frame.assign(datetime=utc).set_axis(
        ["User ID", "TRACKED_AT", "Latitude", "longitude"], axis=1
    )
    trackintel.to_csv(tmp_path / "trackintel.csv", sep=";", decimal=",", encoding="utf-8-sig")
    who.assign(x=frame.lng, y=frame.lat, day="Friday").to_csv(tmp_path / "xy.tsv.gz", sep="\t")
    who.assign(geometry=[f"POINT ({x} {y})" for x, y in places]).to_csv(tmp_path / "wkt.csv")
    split = frame.assign(date=frame.datetime.dt.date, time=frame.datetime.dt.time)
    split.drop(columns="datetime").to_csv(tmp_path / "split.csv")
    split.drop(columns="datetime").to_parquet(tmp_path / "split.parquet")
    geo = {
        "primary_column": "geometry",
        "columns": {"geometry": {"crs": pyproj.CRS(2056).to_json_dict()}},
    }
    wkb = [struct.pack("<BIdd", 1, 1, x, y) for x, y in zip(*swiss, strict=True)]
    stored = pa.table(who.assign(geometry=wkb)).replace_schema_metadata({"geo": json.dumps(geo)})
    parquet.write_table(stored, tmp_path / "geo.parquet")
    features = [
        {
            "geometry": {"type": "Point", "coordinates": [x, y, 400]},
            "properties": {"uid": uid, "t": t},
        }
        for (x, y), uid, t in zip(places, frame.uid, utc.map(datetime.timestamp), strict=True)
    ]
    (tmp_path / "points.geojson").write_text(json.dumps({"features": features}))
    in_memory = [
        who.assign(geometry=[struct.pack(">BIIdd", 0, 0x20000001, 4326, x, y) for x, y in places]),
        frame.astype({"uid": "category"}).set_index("datetime"),
        pl.from_pandas(frame).with_columns(pl.col("uid").cast(pl.Categorical)),
    ]
    expected = table_of(frame)
    for source in [*tmp_path.iterdir(), *in_memory]:
        assert table_of(source, timezone="Europe/Zurich") == expected, source
    assert (
        table_of(frame[["uid", "datetime"]].assign(x=swiss[0], y=swiss[1]), coordinates="EPSG:2056")
        == expected
    )


def test_a_geolife_folder_is_in_utc_and_its_folders_are_the_users(tmp_path):
    track = tmp_path / "Data/010/Trajectory/20081023.plt"
    track.parent.mkdir(parents=True)
    track.write_text("heading\r\n" * 6 + "39.9,116.3,0,492,39744.12,2008-10-23,02:53:04\r\n")
    (tmp_path / "Data/010/labels.txt").write_text("Start Time\tEnd Time\n")
    (row,) = table_of(tmp_path, timezone="Asia/Shanghai").to_pylist()
    assert (row["uid"], row["datetime"]) == ("010", datetime(2008, 10, 23, 10, 30))
    assert table_of(tmp_path).to_pylist() == [row]


def test_columns_of_any_name_and_a_single_persons_file(tmp_path):
    frame = walk().query("uid == 'ann'")
    frame.set_axis(["who", "seen", "n", "e"], axis=1).to_csv(tmp_path / "named.csv")
    frame.to_csv(tmp_path / "bare.csv", header=False, index=False)
    assert table_of(tmp_path / "named.csv", columns="uid=who,t=Seen,lat=n,lon=e") == table_of(frame)
    assert table_of(tmp_path / "bare.csv", columns="uid=1,time=2,lat=3,lng=4") == table_of(frame)
    assert table_of(frame.drop(columns="uid"), columns="uid=") == table_of(frame.assign(uid=1))
    with pytest.raises(InputError, match=r"no column for uid, time, lat, lng.* who, seen, n, e"):
        table_of(tmp_path / "named.csv")
    with pytest.raises(InputError, match=r"has no column person, which --columns names for uid"):
        table_of(frame, columns="uid=person")
    with pytest.raises(InputError, match=r"who, which is none of uid"):
        table_of(frame, columns="who=uid")


def test_of_two_id_columns_the_users_wins_and_the_log_says_so(caplog):
    frame = walk()
    with caplog.at_level(logging.INFO, "nextstop"):
        assert table_of(frame.assign(traj_id=1)) == table_of(frame)
    assert "uid is the column uid. For another, use --columns uid=traj_id" in caplog.text


def test_strays_are_dropped_and_counted_and_change_nothing_else(tmp_path, caplog):
    strays = [
        ("ann", "1970-01-01 00:00:00", *ZURICH),
        ("ann", "9999-12-31 00:00:00", *ZURICH),
        ("ann", "", *ZURICH),
        ("ann", START, 0, 0),
        ("ann", START, 400, 8.5),
        ("ann", START, None, 8.5),
    ]
    frame = walk()
    pd.concat([frame, pd.DataFrame(strays, columns=frame.columns)]).to_csv(tmp_path / "gps.csv")
    with caplog.at_level(logging.INFO, "nextstop"):
        records = read_records(tmp_path / "gps.csv")
    assert records.grid == read_records(frame).grid
    assert forecast_table(records) == table_of(frame)
    for fact in (
        "kept 400 of 406 points",
        "2 points with a stray time, over a year from the rest",
        "gps.csv, line 402",
        "1 point without a time",
        "3 points with no, impossible or 0,0 coordinates",
    ):
        assert fact in caplog.text


def test_a_user_whose_points_have_no_position_stays_with_no_records():
    frame = walk()
    records = read_records(frame.assign(lat=frame.lat.where(frame.uid != "ann")))
    assert dict(zip(records.ids.to_pylist(), records.counts, strict=True))["ann"] == 0


def test_distant_regions_are_all_kept_and_each_is_as_it_would_be_alone():
    centres = {"": ZURICH, "a": (37.98, 23.73), "b": (-33.87, 151.21), "c": (64.15, -21.94)}
    parts = [walk(at).assign(uid=lambda rows, n=n: n + rows.uid) for n, at in centres.items()]
    together = table_of(pd.concat(parts)).to_pandas()
    alone = pd.concat(table_of(part).to_pandas() for part in parts)
    pd.testing.assert_frame_equal(
        together, alone.sort_values(["uid", "datetime"], ignore_index=True)
    )
    assert table_of(pd.concat(parts), area="47,8,48,9") == table_of(walk())


def test_a_span_past_the_limit_is_refused():
    frame = walk()
    earlier = frame.assign(datetime=frame.datetime - timedelta(days=8000))
    with pytest.raises(InputError, match=r"from 2002-04-06 to 2024-03-01. The limit is 7,305 days"):
        table_of(pd.concat([frame, earlier]))


@pytest.mark.parametrize(("center", "zone"), [((35.68, 139.69), None), (ZURICH, "Europe/Zurich")])
def test_swapped_coordinates_are_refused_with_the_flag_that_mends_them(center, zone):
    frame = walk(center)
    swapped = frame.rename(columns={"lat": "lng", "lng": "lat"})
    with pytest.raises(InputError, match=r"swapped.*--columns lat=lng,lng=lat"):
        table_of(swapped, timezone=zone)
    assert table_of(swapped, timezone=zone, columns="lat=lng,lng=lat") == table_of(frame)


def test_whole_numbers_may_be_degrees_or_cells():
    frame = pd.DataFrame(
        {"uid": 1, "t": [START, START + timedelta(hours=1)], "x": 8, "y": [47, 48]}
    )
    with pytest.raises(InputError, match=r"degrees or grid cells. Use --coordinates"):
        table_of(frame)
    assert table_of(frame, coordinates="cells")["y"].to_pylist() == [47, 48]
    assert table_of(frame, coordinates="degrees")["lat"].to_pylist() == pytest.approx(
        [47, 48], 1e-3
    )
    with pytest.raises(InputError, match=r"row 1: 8.5,47 is not a cell"):
        table_of(frame.assign(x=8.5), coordinates="cells")
    with pytest.raises(InputError, match=r"outside -90..90. If these are not degrees"):
        table_of(frame.assign(x=2683000.5, y=1247000.5))


def test_geometries_other_than_points_are_refused(tmp_path):
    line = {"geometry": {"type": "LineString", "coordinates": [[8, 47], [9, 48]]}}
    (tmp_path / "a.geojson").write_text(json.dumps({"features": [line]}))
    with pytest.raises(InputError, match=r"feature 1: the geometry is a LineString"):
        table_of(tmp_path / "a.geojson")
    for geometry in ("LINESTRING (8 47, 9 48)", struct.pack("<BII4d", 1, 2, 2, 8, 47, 9, 48)):
        with pytest.raises(InputError, match=r"row 1: geometry is .*not a point"):
            table_of(pa.table({"uid": [1], "t": [START], "geometry": [geometry]}))


def test_a_given_grid_is_kept_and_a_pair_loses_no_truth():
    past = read_records(walk(), ReadOptions(timezone="Europe/Zurich", cell_meters=300))
    later = walk((47.50, 8.58), seed=1).rename(columns={"uid": "who"})
    later["datetime"] += timedelta(days=2)
    options = ReadOptions(columns={"uid": "who"})
    clipped = read_records(later, options, past.grid)
    assert clipped.grid == past.grid
    assert set(clipped.day) == {2}
    for grid, given in (
        (past.grid, options),
        (None, options.model_copy(update={"cell_meters": 300})),
    ):
        predicted, truth = read_pair(forecast_table(past), later, given, grid)
        assert predicted.grid == truth.grid
        assert forecast_table(predicted) == forecast_table(past)
        assert forecast_table(truth) == table_of(later, columns="uid=who", cell_meters=300)
        assert truth.n_rows > clipped.n_rows


def test_challenge_data_and_gps_data_do_not_pair():
    cells = pa.table({"uid": [1], "d": [1], "t": [1], "x": [1], "y": [1]})
    for pair in ((cells, walk()), (walk(), cells)):
        with pytest.raises(InputError, match=r"data that it goes with"):
            read_pair(*pair)
