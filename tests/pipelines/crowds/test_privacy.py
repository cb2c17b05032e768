"""A crowd gives nobody away."""

import numpy as np
import pandas as pd
import pytest
from people import loggers

import nextstop
from nextstop.data.trajectories import Forecast
from nextstop.models.baselines import UserMode

QUICK = {"model": "slot-mode", "days": 1}


def tracks_of(points, hours):
    """The same points, with a new id every so many hours."""
    number = (points.datetime - points.datetime.min()) // pd.Timedelta(hours=hours)
    return points.assign(uid=points.uid + "-" + number.astype(str))


@pytest.mark.parametrize("column", ["trajectory_id", "Traj ID"])
def test_ids_that_are_named_as_tracks_are_refused_unless_vouched_for(column):
    points = loggers(days=3).rename(columns={"uid": column})
    with pytest.raises(nextstop.InputError, match=f"{column} numbers tracks.*--columns uid=NAME"):
        nextstop.crowd(points, **QUICK)
    table = nextstop.crowd(points, columns={"uid": column}, **QUICK)
    assert sum(table["people"].to_pylist()) == 6 * 48


@pytest.mark.parametrize(
    ("people", "days", "hours"), [(1, 28, 1), (1, 1, 1), (30, 14, 24), (1, 28, 72), (4, 28, 168)]
)
def test_tracks_and_changing_ids_are_refused_under_any_name(people, days, hours, tmp_path):
    points = tracks_of(loggers(people, days), hours)
    (prepared,) = nextstop.prepare(points, tmp_path / "prepared")
    for given in (points, prepared):
        with pytest.raises(nextstop.InputError, match="one id for each person"):
            nextstop.crowd(given, **QUICK)


def test_one_persons_tracks_among_real_people_are_withheld():
    people, tracks = loggers(6, homes=1), tracks_of(loggers(1, seed=5), 1)
    alone, mixed = (
        nextstop.crowd(points, **QUICK).to_pandas()
        for points in (people, pd.concat([people, tracks]))
    )
    assert (alone.kind == "cell").any()
    pd.testing.assert_frame_equal(
        mixed, alone.assign(people=alone.people + 14 * 24 * (alone.kind == "withheld"))
    )


@pytest.mark.parametrize("model", ["slot-mode", "routine", "similarity"])
@pytest.mark.parametrize("homes", [1, 6])
def test_nothing_written_depends_on_where_a_withheld_person_is(model, homes, tmp_path):
    people, written = loggers(6, days=4, homes=homes), set()
    places = [(46.9, 7.9), (47.9, 9.3), (47.38, 8.0)]
    for number, (lat, lng) in enumerate(places):
        remote = people[people.uid == "p0"].assign(uid="remote", lat=lat, lng=lng)
        out = tmp_path / f"{number}.csv"
        nextstop.crowd(pd.concat([people, remote]), out, model=model, days=1, min_count=4)
        written.add((out.read_text(), out.with_suffix(".csv.crowd.json").read_text()))
    assert len(written) == 1
    assert np.any(pd.read_csv(out).kind == "cell") == (homes == 1)


def test_a_place_that_the_model_knows_from_one_person_is_not_listed():
    class Follower(UserMode):
        def _predict(self, city, users, request, tally):
            slots, first = city.task.slots(users), city.task.history
            return Forecast.of(slots, *np.full((2, slots.n_rows), [[first.x[0]], [first.y[0]]]))

    points = loggers(8, days=2)
    listed = [
        nextstop.crowd(points, model=Follower(), days=1, min_count=count).to_pandas().dropna()
        for count in (1, 5)
    ]
    assert [rows.people.tolist() for rows in listed] == [[8] * 48, []]
