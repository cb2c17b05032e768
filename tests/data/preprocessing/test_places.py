"""Places and roles of people whose days are written out."""

import numpy as np
import pandas as pd
import pytest

import nextstop

SPOTS = {
    name: 47 + number / 100
    for number, name in enumerate(["flat", "house", "office", "plant", "hotel", "club"])
}


def commute(home="flat", work="office", hours=(9, 17), days_off=(5, 6)):
    """A day's arrivals, as hours and spots."""
    return lambda day: [] if day % 7 in days_off else [(hours[0], work), (hours[1], home)]


def rest(spot):
    return lambda day: [(12, spot)]


def roles(*periods, start="flat"):
    """Each spot's roles in time order, without repeats. A period is days and a plan."""
    plans = [plan for days, plan in periods for _ in range(days)]
    arrivals = [(24 * day + at, spot) for day, plan in enumerate(plans) for at, spot in plan(day)]
    moves = pd.DataFrame([(0, start), *arrivals], columns=["hour", "spot"])
    moves = moves[moves.spot != moves.spot.shift()].reset_index(drop=True)
    begins = pd.Timestamp("2024-04-29") + pd.to_timedelta(moves.hour, unit="h")
    last = begins[0] + pd.Timedelta(days=len(plans), hours=8)
    ends = begins.shift(-1, fill_value=last) - pd.Timedelta(minutes=30)
    table = {"uid": 1, "start": begins, "end": ends, "lat": moves.spot.map(SPOTS), "lng": 8.0}
    found = nextstop.stays(pd.DataFrame(table)).to_pandas().role.fillna("")
    return {spot: own[own != own.shift()].tolist() for spot, own in found.groupby(moves.spot)}


@pytest.mark.parametrize(
    "plan",
    [
        commute(),
        commute(days_off=(4, 5)),
        commute(hours=(8, 13), days_off=(1, 3, 5, 6)),
        commute(hours=(15, 23.5)),
        commute(hours=(22, 30)),
        commute(hours=(22, 30), days_off=()),
        commute(hours=(19, 31), days_off=(3, 4, 5, 6)),
    ],
    ids=["office", "friday off", "part-time", "late", "nights", "every night", "long nights"],
)
@pytest.mark.parametrize("days", [7, 60])
def test_home_and_work_are_found_at_any_hours(plan, days):
    assert roles((days, plan)) == {"flat": ["home"], "office": ["work"]}


@pytest.mark.parametrize(
    "plan",
    [
        commute(work="club", hours=(10, 12), days_off=()),
        commute(work="club", days_off=range(6)),
        commute(work="club", days_off=range(5)),
    ],
    ids=["two hours daily", "one day a week", "weekends"],
)
def test_a_pastime_is_not_work(plan):
    assert roles((56, plan)) == {"flat": ["home"], "club": [""]}


def test_nights_at_a_partners_are_not_shifts():
    def plan(day):
        return commute(home="house" if day % 7 in (0, 2, 3) else "flat")(day)

    assert roles((28, plan)) == {"flat": ["home"], "house": [""], "office": ["work"]}


def test_a_three_day_course_is_not_work():
    found = roles((14, rest("flat")), (3, commute()), (14, rest("flat")))
    assert found == {"flat": ["home"], "office": [""]}


def test_two_days_name_nothing():
    assert roles((1, commute())) == {"flat": [""], "office": [""]}


def test_each_home_and_job_has_its_role_in_its_time():
    found = roles((56, commute()), (7, commute("house", "plant")))
    assert found == {"flat": ["home"], "house": ["home"], "office": ["work"], "plant": ["work"]}


def test_a_place_is_home_only_while_one_lives_there():
    visit, moved = (1, rest("house")), (35, commute("house"))
    found = roles(visit, (34, commute()), moved, (1, rest("flat")), moved)
    assert (found["flat"], found["house"]) == (["home", ""], ["", "home"])


def test_a_fortnights_holiday_is_no_move_and_its_days_out_are_no_job():
    holiday = commute("hotel", "club", days_off=())
    found = roles((21, commute()), (1, rest("hotel")), (13, holiday), (21, commute()))
    assert found == {"flat": ["home"], "office": ["work"], "hotel": [""], "club": [""]}


@pytest.mark.parametrize("seed", range(5))
def test_scattered_stays_are_grouped_by_their_true_places_and_numbered_by_first_visit(seed):
    random = np.random.default_rng(seed)
    spot = random.integers(0, 12, 300)
    start = pd.date_range("2024-04-29", periods=300, freq="3h")
    end = start + pd.to_timedelta(random.integers(20, 170, 300), unit="min")
    lat = 47 + (400 * spot + random.uniform(-90, 90, 300)) / 111_195
    found = nextstop.stays(
        pd.DataFrame({"uid": 1, "start": start, "end": end, "lat": lat, "lng": 8.0})
    )
    assert found["place"].to_pylist() == list(pd.factorize(spot)[0] + 1)


def test_a_street_of_stays_does_not_chain_into_one_place():
    start = pd.date_range("2024-04-29", periods=40, freq="h")
    lat = 47 + 100 * np.arange(40) / 111_195
    found = nextstop.stays(
        pd.DataFrame({"uid": 1, "start": start, "end": start, "lat": lat, "lng": 8.0})
    )
    assert found.to_pandas().groupby("place").lat.agg(np.ptp).max() * 111_195 <= 400
