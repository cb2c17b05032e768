"""Stays of made-up tracks, against their known truth and against slow, obvious code."""

import numpy as np
import pandas as pd
import pytest
from people import loggers

import nextstop
from nextstop.data.preprocessing.stays import stay_rows
from nextstop.data.spatial.distances import haversine_km

DAY = pd.Timestamp("2024-04-29")
METER = 1 / 111_195


def track(minutes, meters_north):
    times = DAY + pd.to_timedelta(minutes, unit="min")
    lat = 47 + METER * np.asarray(meters_north, float)
    return pd.DataFrame({"uid": "a", "datetime": times, "lat": lat, "lng": 8.0})


def spans(points, **flags):
    """Each stay's start and end, in minutes."""
    found = nextstop.stays(points, **flags).to_pandas()
    return ((found[["start", "end"]] - DAY) / pd.Timedelta(minutes=1)).to_numpy().tolist()


def plain_stay_rows(lat, lng, arrival, departure, goes_on, km, seconds):
    found, row = [], 0
    while row < len(lat):
        last, away = row, haversine_km(lat[row], lng[row], lat, lng)
        while goes_on[last] and away[last + 1] <= km:
            last += 1
        if departure[last] - arrival[row] >= seconds:
            found.append([row, last])
            row = last
        row += 1
    return found


@pytest.mark.parametrize("centre", [(47, 8), (0, 180), (-78, -180), (89.9, 0)])
@pytest.mark.parametrize("seed", range(5))
def test_pruned_search_finds_the_runs_of_a_plain_one(centre, seed):
    random = np.random.default_rng(seed)
    steps = random.normal(size=(2, 400)) * random.choice([1e-4, 2e-3], 400, p=[0.8, 0.2])
    lat, lng = np.array(centre)[:, None] + steps.cumsum(axis=1)
    arrival = random.integers(0, 400, 400).cumsum().astype(float)
    departure = arrival + random.choice([0, 100, 2000], 400, p=[0.7, 0.28, 0.02])
    goes_on = np.append(random.random(399) > 0.03, False)
    given = lat, (lng + 180) % 360 - 180, arrival, departure, goes_on, 0.2, 1200.0
    assert stay_rows(*given).T.tolist() == plain_stay_rows(*given) != []


def test_the_thresholds_are_inclusive_and_can_be_changed():
    points = track(range(0, 40, 5), [-2000, 0, 150, 0, 150, 0, 2000, 4000])
    assert spans(points) == [[5, 25]]
    assert spans(points, stay_minutes=21) == []
    assert spans(points, stay_meters=2200) == [[0, 25]]


def test_a_lone_outlier_neither_hides_a_stay_nor_moves_it():
    points = track(range(26), [0] * 12 + [50_000] + [0] * 13)
    assert spans(points) == [[0, 25]]
    assert nextstop.stays(points)["lat"].to_pylist() == [47]


@pytest.mark.parametrize("seed", range(5))
def test_heavy_jitter_leaves_one_stay_at_the_true_position(seed):
    points = track(range(600), np.random.default_rng(seed).normal(0, 80, 600))
    ((start, end),) = spans(points)
    assert end - start > 560
    assert abs(nextstop.stays(points)["lat"][0].as_py() - 47) < 15 * METER


def test_a_short_errand_parts_two_stays():
    points = track(range(65), [0] * 30 + [500, 1000, 1500, 1000, 500] + [0] * 30)
    assert spans(points) == [[0, 29], [35, 64]]


@pytest.mark.parametrize(
    ("silence", "resumes_at", "gap_minutes", "is_stay"),
    [
        (600, 100, None, True),
        (600, 5000, None, False),
        (6 * 1440, 100, None, False),
        (600, 100, 599, False),
        (600, 5000, 600, True),
        (600, 5000, 1e308, True),
    ],
)
def test_which_silences_of_a_logger_are_stays(silence, resumes_at, gap_minutes, is_stay):
    way = np.arange(5)
    points = track([*way, *way + 4 + silence], [*(way - 4) * 500, *resumes_at + way * 500])
    assert spans(points, gap_minutes=gap_minutes) == [[4, 4 + silence]] * is_stay


def test_stays_on_the_date_line_stay_there():
    points = loggers(1, days=7)
    points["lng"] = (points.lng - points.lng[0]) % 360 - 180
    home = nextstop.stays(points).to_pandas().query("role == 'home'")
    assert (len(home), home.place.nunique()) == (6, 1)
    assert home.lng.abs().between(179.999, 180).all()


def test_neither_row_order_nor_other_users_change_a_users_stays():
    points = loggers(3, days=7)
    found = nextstop.stays(points)
    assert nextstop.stays(points.sample(frac=1, random_state=0)) == found
    alone = [nextstop.stays(own).to_pylist() for _, own in points.groupby("uid")]
    assert [row for rows in alone for row in rows] == found.to_pylist()
