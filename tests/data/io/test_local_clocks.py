import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import read_points
from nextstop.data.io.tables import Source
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.reading import read_trips
from nextstop.errors import InputError

CITIES = {
    "Asia/Tokyo": (35.68, 139.7),
    "Asia/Kolkata": (28.6, 77.2),
    "Australia/Brisbane": (-27.5, 152.9),
    "America/Toronto": (43.74, -79.42),
    "America/Los_Angeles": (34.05, -118.2),
    "Europe/Zurich": (47.38, 8.54),
    "Europe/London": (51.5, -0.12),
}
FAR_FROM_UTC = list(CITIES)[:5]


def points(frame, **options):
    return read_points(Source(frame, ReadOptions.parse(options)))


def seconds(times):
    return ((times.dt.tz_localize(None) - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).tolist()


def on_own_clocks(instants, zones):
    pairs = zip(instants, zones, strict=True)
    return seconds(pd.Series([time.tz_convert(zone).tz_localize(None) for time, zone in pairs]))


@pytest.fixture
def world():
    """Points in random cities, over a year."""
    rng = np.random.default_rng(0)
    zones = rng.choice(list(CITIES), 200)
    lat, lng = np.array([CITIES[zone] for zone in zones]).T
    times = pd.to_datetime(np.sort(rng.integers(1.70e9, 1.73e9, 200)), unit="s", utc=True)
    return pd.DataFrame({"uid": 1, "time": times, "lat": lat, "lng": lng, "zone": zones})


def workers(zone, start=8.5, hours=9.0, workdays=5, days=21, users=4, driving=False):
    """People whose shifts start at about that hour, with naive local times."""
    rng, frames = np.random.default_rng(1), []
    hour = np.arange(days * 144) / 6
    for uid in range(users):
        day, since = np.divmod(hour - start + 2, 24)
        since -= 2 + rng.uniform(-0.4, 0.4, days + 1)[day.astype(int)]
        out = np.interp(since, [-0.5, 0, hours, hours + 0.5], [0, 1, 1, 0]) * (day % 7 < workdays)
        wander = rng.random(len(hour)) if driving else 1
        lat, lng = (CITIES[zone] + 0.03 * (out * wander)[:, None]).T
        times = pd.Timestamp("2024-05-06") + pd.to_timedelta(np.round(hour * 60), "min")
        frames.append(pd.DataFrame({"uid": uid, "time": times, "lat": lat, "lng": lng}))
    return pd.concat(frames, ignore_index=True)


def in_utc(frame, zone):
    return frame.assign(time=frame.time.dt.tz_localize(zone).dt.tz_convert("UTC"))


@pytest.mark.parametrize(
    "spell", [pd.Series.copy, seconds, lambda t: t.astype(str), lambda t: t.dt.strftime("%FT%TZ")]
)
def test_instants_get_the_clock_of_their_own_position(world, spell):
    frame = world.assign(time=spell(world.time))
    assert points(frame).time.local.tolist() == on_own_clocks(world.time, world.zone)
    tokyo = points(frame, timezone="Asia/Tokyo").time
    assert tokyo.local.tolist() == seconds(world.time.dt.tz_convert("Asia/Tokyo"))
    assert tokyo.instant.tolist() == seconds(world.time)


def test_both_ends_of_a_stay_get_the_clock_of_its_position(world):
    stays = world.rename(columns={"time": "start"}).assign(end=world.time + pd.Timedelta(days=40))
    found = points(stays)
    assert found.time.local.tolist() == on_own_clocks(stays.start, world.zone)
    assert found.end.local.tolist() == on_own_clocks(stays.end, world.zone)


def test_only_the_utc_rows_of_a_mixed_column_are_converted():
    times = ["2024-01-31 08:00Z", "2024-01-31 08:00", "2024-01-31 08:00-05:00", ""]
    frame = pd.DataFrame({"uid": 1, "time": times, "lat": 35.68, "lng": 139.7})
    for times_in, hours in {None: [17, 8, 8], "UTC": [17, 17, 8], "local": [17, 8, 8]}.items():
        assert (points(frame, times_in=times_in).time.local[:3] // 3600 % 24).tolist() == hours


@pytest.mark.parametrize("options", [{"version_1": True}, {"coordinates": "cells"}])
def test_utc_needs_a_zone_in_version_1_and_without_coordinates(world, options):
    with pytest.raises(InputError, match=r"time is in UTC.*--timezone"):
        read_points(Source(world, ReadOptions(**options)))


@pytest.mark.parametrize("mark", [None, "UTC"])
def test_times_in_names_the_clock_that_times_are_written_on(world, mark):
    written = world.time.dt.tz_convert("America/Lima").dt.tz_localize(None).dt.tz_localize(mark)
    found = points(world.assign(time=written), times_in="america/lima").time
    assert found.local.tolist() == on_own_clocks(world.time, world.zone)
    assert found.instant.tolist() == seconds(world.time)


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_times_in_leaves_written_offsets_alone(world, timezone):
    zoned = world.time.dt.tz_convert("Asia/Tokyo")
    for times in (zoned, zoned.astype(str)):
        found = points(world.assign(time=times), times_in="America/Lima", timezone=timezone)
        assert found.time.local.tolist() == seconds(zoned)


def test_each_end_of_a_ride_gets_the_clock_of_its_station(world):
    stations = pd.DataFrame([(z, *at) for z, at in CITIES.items()], columns=["place", "lat", "lng"])
    end = world.time + pd.Timedelta(minutes=1)
    rides = pd.DataFrame({"uid": 1, "start": world.time, "end": end, "origin": world.zone})
    rides["destination"] = np.roll(world.zone, 1)
    trips = read_trips(rides, TripOptions(places=stations))
    local = trips.points.local_arrival
    assert local[trips.first].tolist() == on_own_clocks(rides.start, rides.origin)
    assert local[trips.last].tolist() == on_own_clocks(rides.end, rides.destination)


@pytest.mark.parametrize("zone", FAR_FROM_UTC)
@pytest.mark.parametrize("give_zone", [False, True])
def test_a_wrong_clock_is_refused_with_the_flag_that_mends_it(zone, give_zone):
    right, options = workers(zone), {"timezone": zone if give_zone else None}
    unmarked = right.assign(time=in_utc(right, zone).time.dt.tz_localize(None))
    for wrong in (unmarked, in_utc(right, "UTC")):
        with pytest.raises(InputError, match="UTC") as caught:
            points(wrong, **options)
        mend, other = re.findall(r"--times-in (\w+)", str(caught.value))
        assert points(wrong, times_in=mend, **options).time.local.tolist() == seconds(right.time)
        points(wrong, times_in=other, **options)


@pytest.mark.parametrize("zone", CITIES)
@pytest.mark.parametrize(
    "life",
    [
        {},
        {"start": 22, "hours": 8},
        {"start": 22, "hours": 8, "workdays": 7},
        {"start": 23, "hours": 8},
        {"start": 20, "hours": 10},
        {"start": 22, "hours": 8, "workdays": 7, "driving": True},
        {"start": 0, "hours": 21.5, "workdays": 7, "driving": True},
        {"start": 23.5, "days": 3, "users": 1},
    ],
    ids=str,
)
def test_right_clocks_pass(zone, life):
    frame = workers(zone, **life)
    for right in (frame, in_utc(frame, zone)):
        assert points(right).time.local.tolist() == seconds(frame.time)


def test_our_own_output_is_local_whatever_its_rhythm_and_the_users_flags():
    frame = workers("Asia/Tokyo", start=23.5, workdays=7)
    found = read_points(Source(frame, ReadOptions(times_in="UTC").plain()))
    assert found.time.local.tolist() == seconds(frame.time)


@pytest.mark.slow
def test_challenge_data_loads_neither_zones_nor_holidays(tmp_path):
    (tmp_path / "in.csv").write_text("uid,d,t,x,y\n1,0,0,1,1\n1,1,0,2,2\n")
    script = (
        "import sys, nextstop; nextstop.predict('in.csv', model='slot-mode', days=1, workers=0);"
        "assert not {'tzfpy', 'holidays'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
