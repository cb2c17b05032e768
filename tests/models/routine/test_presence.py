"""`predict --days` on GPS data, against where made-up people really are in the following week."""

import logging

import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from people import ZURICH, loggers

import nextstop

BUILT_IN = {"training_rows": 0}
CUT = pd.Timestamp("2024-06-24")
START = "2024-06-03"


def three_weeks_and_the_next(count=4, **more):
    points = loggers(count, 28, start=START, minutes=10, **more)
    return points[points.datetime < CUT], settled(points[points.datetime >= CUT])


def settled(points):
    """The half hours in which nobody is on the way."""
    time = points.datetime.dt
    return points[(time.minute % 30 == 0) & ~time.hour.isin([8, 17])]


def meters_off(forecast, truth):
    rows = truth.merge(forecast.to_pandas(), "left", ["uid", "datetime"], suffixes=("", "_"))
    return pyproj.Geod(ellps="WGS84").inv(rows.lng, rows.lat, rows.lng_, rows.lat_)[2]


def while_moving(points):
    step = np.hypot(points.lat.diff(), points.lng.diff()).where(points.uid == points.uid.shift())
    return points[(step > 0.002) | (step.shift(-1) > 0.002)]


def as_stays(points):
    moved = points.index.isin(while_moving(points).index) & (points.datetime.dt.minute % 30 != 0)
    still = points[~moved]
    runs = (still.lat.diff().abs() > 0.002).cumsum()
    return (
        still.groupby([runs, still.uid.rename("user")])
        .agg(
            user_id=("uid", "first"),
            started_at=("datetime", "first"),
            finished_at=("datetime", "last"),
            lat=("lat", "median"),
            lng=("lng", "median"),
        )
        .reset_index(drop=True)
    )


def last_week(points):
    return points[points.datetime >= CUT - pd.Timedelta(days=7)]


@pytest.mark.parametrize("source", [pd.DataFrame.copy, while_moving, as_stays, last_week])
@pytest.mark.parametrize("fit", [BUILT_IN, pytest.param({}, marks=pytest.mark.slow)])
def test_regular_people_are_forecast_at_their_own_doors(source, fit):
    history, truth = three_weeks_and_the_next(12)
    forecast = nextstop.predict(source(history), days=7, start=CUT.date(), settings=fit)
    assert meters_off(forecast, truth).max() < 100
    assert forecast.column_names == ["uid", "datetime", "lat", "lng"]


def moved_house(points, since, by=0.05):
    """The first user lives elsewhere from a date on."""
    own = points.uid == "p0"
    at_home = own & (abs(points.lat - points.lat[own].iloc[-1]) < 0.002)
    return points.assign(lat=points.lat + by * (at_home & (points.datetime >= since)))


@pytest.mark.slow
@pytest.mark.parametrize("days_ago", [4, 7])
def test_a_change_of_home_is_followed_by_a_model_that_never_saw_one(days_ago, tmp_path):
    history, truth = three_weeks_and_the_next(12)
    nextstop.train("routine", history, out=tmp_path)
    since = CUT - pd.Timedelta(days=days_ago)
    forecast = nextstop.predict(moved_house(history, since), days=7, model=tmp_path)
    assert meters_off(forecast, moved_house(truth, since)).max() < 100


def test_a_change_of_job_is_followed_and_explained(tmp_path):
    points = loggers(4, 28, start=START)
    time = points.datetime.dt
    hours = (time.hour + time.minute / 60).between(8.5, 17.5) & (time.day_of_week < 5)
    points.lng += 0.06 * (hours & (points.uid == "p0") & (points.datetime >= "2024-06-19"))
    history, truth = points[points.datetime < CUT], points[points.datetime >= CUT]
    (written,) = nextstop.predict(history, tmp_path / "f.parquet", days=7, settings=BUILT_IN)
    assert written.notes["users who have changed home or job"] == 1
    forecast = nextstop.predict(history, days=7, settings=BUILT_IN)
    assert meters_off(forecast, truth).max() < 100
    tables = nextstop.explain(tmp_path / "f.parquet", "p0", data=history).tables
    (change,) = tables["changes of home or job"].to_pylist()
    assert change["datetime"] == pd.Timestamp("2024-06-19")
    assert change["new lng"] - change["old lng"] == pytest.approx(0.06, abs=0.001)
    answers = tables["candidates"].to_pandas().query("rank == 1")["answer lat"]
    assert answers.tolist() == forecast["lat"].to_pylist()[: 7 * 48]


def test_three_days_far_away_are_a_trip_and_are_kept():
    history, truth = three_weeks_and_the_next()
    away = (history.uid == "p0") & history.datetime.between("2024-06-19", "2024-06-22")
    history = history.assign(lat=history.lat.mask(away, 41.9), lng=history.lng.mask(away, 12.5))
    forecast = nextstop.predict(history, days=7, top=5, settings=BUILT_IN)
    assert meters_off(forecast, truth).max() < 100
    assert forecast.to_pandas().filter(like="lat_").round(1).eq(41.9).any(axis=None)


def test_check_ins_are_not_nights_at_a_cafe():
    days = pd.date_range(START, periods=21)
    cafe = pd.DataFrame({"datetime": days + pd.Timedelta(hours=7), "lat": 47.40, "lng": 8.50})
    flat = pd.DataFrame({"datetime": days[::5] + pd.Timedelta(hours=21), "lat": 47.36, "lng": 8.56})
    forecast = nextstop.predict(pd.concat([cafe, flat]).assign(uid=1), days=2, start=CUT.date())
    by_hour = forecast.to_pandas().groupby(lambda row: row % 48 // 2).lat.mean().round(3)
    assert by_hour[[23, 0, 1, 2, 3, 7]].tolist() == [47.36] * 5 + [47.40]


def test_each_city_keeps_its_own_clock_and_calendar():
    cities = {"Europe/Zurich": ZURICH, "Asia/Tokyo": (35.68, 139.69)}
    history, truth = [], []
    for zone, centre in cities.items():
        points = loggers(3, 28, centre, "2024-07-08").assign(uid=lambda rows, z=zone: z + rows.uid)
        # 1 August is a holiday in Switzerland, and 15 July was one in Japan.
        off = points.datetime.dt.normalize() == ("2024-08-01" if centre == ZURICH else "2024-07-15")
        points.loc[off, ["lat", "lng"]] = points.groupby("uid")[["lat", "lng"]].transform("first")
        past = points[points.datetime < "2024-07-29"]
        history.append(
            past.assign(datetime=past.datetime.dt.tz_localize(zone).dt.tz_convert("UTC"))
        )
        truth.append(settled(points[points.datetime >= "2024-07-29"]))
    forecast = nextstop.predict(pd.concat(history), days=7, settings=BUILT_IN)
    assert meters_off(forecast, pd.concat(truth)).max() < 100
    assert all(row["uid"].startswith(row["timezone"]) for row in forecast.to_pylist())


def test_the_start_is_printed_and_follows_neither_a_stray_date_nor_midnight(caplog):
    points = loggers(3, 21, start=START)
    points = points[points.datetime < "2024-06-20 11:00"]
    points = points[(points.uid != "p2") | (points.datetime < "2024-06-05")]
    stray = points[:1].assign(datetime=pd.Timestamp("2024-11-01 09:00"))
    with caplog.at_level(logging.INFO, "nextstop"):
        forecast = nextstop.predict(pd.concat([points, stray]), days=1, settings=BUILT_IN)
    expected = pd.date_range("2024-06-20 11:00", periods=48, freq="30min")
    assert forecast["datetime"].to_pylist() == [*expected] * 3
    assert "Forecasting from Thu 2024-06-20 11:00 to Fri 2024-06-21 10:30." in caplog.text
    assert "1 user last seen over 14 days before that: p2." in caplog.text


def test_evaluate_counts_the_rows_abroad():
    history, truth = three_weeks_and_the_next()
    away = (truth.uid == "p0") & (truth.datetime >= "2024-06-28")
    truth = truth.assign(lat=truth.lat.mask(away, 40.7), lng=truth.lng.mask(away, -74.0))
    forecast = nextstop.predict(history, days=7, settings=BUILT_IN)
    scores, off = nextstop.evaluate(forecast, truth).as_dict(), meters_off(forecast, truth)
    assert scores["rows"] == len(truth)
    assert scores["within_500m"] == pytest.approx(np.mean(off < 500))
    assert scores["error_km"] == pytest.approx(off.mean() / 1000, rel=0.005)


def test_a_backtest_asks_about_the_nights_that_were_not_recorded():
    history = while_moving(three_weeks_and_the_next()[0])
    found = nextstop.backtest(history, models=["routine:training_rows=0"], days=4)
    (measures,) = found.measures.values()
    assert (measures["within_500m"].weights > 3 * 48).all()
    assert measures["within_500m"].mean > 0.9


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(0, 40 * 1440), st.integers(0, 40)),
        min_size=1,
        max_size=60,
    ),
    st.sampled_from(["accuracy", "distance", "geobleu"]),
    st.sampled_from([10, 30, 1440]),
)
def test_any_few_points_give_own_places_and_probabilities(rows, objective, minutes):
    uid, minute, step = np.transpose(rows)
    times = pd.Timestamp(START) + pd.to_timedelta(minute, "min")
    points = pd.DataFrame({"uid": uid, "datetime": times, "lat": 47.3 + step / 100, "lng": 8.5})
    asked = {"days": 2, "top": 3, "objective": objective, "slot_minutes": minutes}
    forecast = nextstop.predict(
        points, start=times.max().date() + pd.Timedelta(days=1), times_in="local", **asked
    ).to_pandas()
    assert len(forecast) == len(set(uid)) * 2 * 1440 // minutes
    visited = set(zip(uid, step, strict=True))
    assert set(zip(forecast.uid, (forecast.lat * 100 - 4730).round(), strict=True)) <= visited
    chances = forecast.filter(like="probability_").to_numpy()
    assert (np.diff(chances) <= 0).all()
    assert chances.sum(axis=1) + forecast.elsewhere.to_numpy() == pytest.approx(1, abs=1e-4)


def test_a_stray_date_does_not_move_a_backtest():
    points = loggers(2, 14)
    stray = pd.concat([points, points[:1].assign(datetime=pd.Timestamp("2024-10-27"))])
    clean, misdated = (nextstop.backtest(rows, models=["slot-mode"]) for rows in (points, stray))
    assert misdated.as_dict() == clean.as_dict()
