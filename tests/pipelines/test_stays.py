"""The `stays` command on the kinds of export that people hold."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from commands import nextstop as run
from people import loggers

import nextstop

COLUMNS = ["uid", "start", "end", "lat", "lng", "place", "role"]


@pytest.fixture
def gps(tmp_path):
    loggers(2, days=7).to_csv(tmp_path / "gps.csv", index=False)
    return tmp_path / "gps.csv"


def check_ins(days=30):
    times = pd.date_range("2024-04-29 08:00", periods=days, freq="D")
    return pd.DataFrame({"uid": "cafe", "datetime": times, "lat": 47.0, "lng": 8.0})


@pytest.mark.parametrize("only_moving", [False, True])
def test_commuters_on_three_continents_are_at_home_and_at_work_when_they_were(only_moving):
    centres = [(47.4, 8.5), (-33.9, 151.2), (43.7, -79.4)]
    points = pd.concat(
        loggers(1, centre=centre, minutes=5).assign(uid=uid) for uid, centre in enumerate(centres)
    )
    truth = points.set_index(["uid", "datetime"])
    if only_moving:
        clock = points.datetime.dt.strftime("%H:%M")
        moving = clock.between("08:00", "08:30") | clock.between("17:30", "18:00")
        points = points[moving & (points.datetime.dt.day_of_week < 5)]
    found = nextstop.stays(points).to_pandas()
    assert list(found) == COLUMNS
    work, home = (found[found.role == role] for role in ("work", "home"))
    assert (len(work), len(home), len(found) - len(work)) == (30, *[27 if only_moving else 33] * 2)
    assert set(work.start.dt.strftime("%H:%M") + work.end.dt.strftime("-%H:%M")) == {"08:30-17:30"}
    true = truth.loc[list(zip(found.uid, found.start, strict=True))]
    np.testing.assert_allclose(found[["lat", "lng"]], true, atol=6e-4, rtol=0)
    assert found.groupby(["uid", "role"]).place.nunique().eq(1).all()


def test_times_are_on_the_local_clock():
    points = loggers(1, days=7)
    in_utc = points.datetime.dt.tz_localize("Europe/Zurich").dt.tz_convert("UTC")
    found = nextstop.stays(points.assign(datetime=in_utc), timezone="Europe/Zurich")
    assert found == nextstop.stays(points)


def test_check_ins_make_no_nights_and_no_roles(tmp_path):
    mornings = check_ins()
    leaving = mornings.assign(datetime=mornings.datetime + pd.Timedelta(hours=1))
    found = nextstop.stays(pd.concat([mornings, leaving])).to_pandas()
    assert (found.end - found.start).tolist() == [pd.Timedelta(hours=1)] * 30
    assert found.role.isna().all()

    written = nextstop.stays(pd.concat([mornings, loggers(1)]), tmp_path / "stays.csv")
    assert written.users == 1
    assert written.notes["users with no stay, left out"] == 1


def test_no_stays_are_an_empty_table_and_a_warning(tmp_path, caplog):
    assert nextstop.stays(check_ins(1), tmp_path / "stays.csv").rows == 0
    assert (tmp_path / "stays.csv").read_text() == ",".join(COLUMNS) + "\n"
    assert "No stay was found" in caplog.text


def test_staypoints_come_back_as_they_were_however_short_close_or_long():
    start = pd.to_datetime(["2024-04-29 08:00", "2024-04-29 08:05", "2024-04-29 09:00"])
    end = pd.to_datetime(["2024-04-29 08:05", "2024-04-29 08:05", "9999-12-31 00:00"])
    given = {"user_id": 7, "started_at": start, "finished_at": end, "geom": "POINT (8.1234567 47)"}
    found = nextstop.stays(pd.DataFrame(given)).to_pandas()
    assert (found.start.tolist(), found.end.tolist()) == (list(start), list(end))
    assert found[["uid", "lat", "lng", "place"]].to_numpy().tolist() == [[7, 47, 8.1234567, 1]] * 3


@pytest.mark.parametrize("extension", ["csv", "parquet", "geojson"])
def test_the_output_is_read_again_as_the_same_stays(gps, extension):
    first, second = (gps.with_name(f"{name}.{extension}") for name in ("first", "second"))
    assert run("stays", gps, "--out", first).out == f"Wrote 22 rows for 2 users to {first}\n"
    assert run("stays", first, "--out", second).status == 0
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("flag", ["--stay-meters", "--stay-minutes", "--gap-minutes"])
@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "far"])
def test_a_wrong_threshold_is_named(gps, flag, value):
    outcome = run("stays", gps, "--out", gps.with_name("stays.csv"), flag, value)
    assert outcome.status == 2
    assert f"{flag} {value}:" in outcome.err


def test_grids_are_refused(gps):
    with pytest.raises(nextstop.InputError, match="has grid cells"):
        nextstop.stays(pa.table({name: [1, 2] for name in ("uid", "d", "t", "x", "y")}))
    nextstop.prepare(
        pa.table({name: [1, 2] for name in ("uid", "d", "t", "x", "y")}), gps.with_name("prepared")
    )
    with pytest.raises(nextstop.InputError, match="is prepared data"):
        nextstop.stays(gps.with_name("prepared"))
    with pytest.raises(nextstop.InputError, match="--cell-meters is for grids"):
        nextstop.stays(gps, cell_meters=100)


def test_the_input_is_not_overwritten(gps):
    before = gps.read_bytes()
    assert run("stays", gps, "--out", gps).status == 2
    assert gps.read_bytes() == before
