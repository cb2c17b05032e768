from itertools import combinations_with_replacement, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from journeys import town, trace

from nextstop.data.trips.reading import read_trips
from nextstop.models.route.matching import match
from nextstop.models.route.paths import Polylines


def paths_of(corners):
    position = np.array([(*corner, 0) for corner in corners], np.float32).T.copy()
    steps = np.linalg.norm(np.diff(position, prepend=position[:, :1]), axis=0)
    arrays = np.array([0, len(corners)]), position, np.cumsum(steps), 2 * np.cumsum(steps)
    for array in arrays:
        array.flags.writeable = False
    return Polylines(*arrays)


def cheapest(points, corners):
    """The least mean distance over every way to give the points legs, in order."""
    legs = [np.linspace(start, end, 2001) for start, end in pairwise(corners)]
    km = [[np.linalg.norm(leg - point, axis=1).min() for leg in legs] for point in points]
    ways = combinations_with_replacement(range(len(legs)), len(points))
    return min(np.mean([row[leg] for row, leg in zip(km, way, strict=True)]) for way in ways)


corner = st.tuples(st.integers(0, 6), st.integers(0, 6))


@settings(max_examples=40)
@given(st.lists(corner, min_size=1, max_size=6), st.lists(corner, min_size=2, max_size=5))
def test_warping_equals_trying_every_order(prefix, trip):
    found = match(paths_of(prefix), paths_of(trip), np.array([0, 1]), np.array([0]))
    expected = {
        "stop_km": cheapest(prefix[-1:], trip),
        "recent_km": cheapest(prefix[-3:], trip),
        "path_km": cheapest(prefix, trip),
        "reverse_recent_km": cheapest(prefix[-3:], trip[::-1]),
        "reverse_path_km": cheapest(prefix, trip[::-1]),
    }
    assert {name: getattr(found, name)[0] for name in expected} == pytest.approx(
        expected, abs=0.005
    )


def test_progress_is_read_off_between_corners():
    trip = paths_of([(0, 0), (4, 0), (4, 4)])
    found = match(paths_of([(0, 0), (5, 1)]), trip, np.array([0, 1]), np.array([0]))
    assert (found.stop_km[0], found.km[0], found.minutes[0]) == pytest.approx((1, 5, 10))


@pytest.mark.slow
def test_a_long_trip_keeps_its_ends_and_evenly_spread_corners():
    trips = read_trips(trace([(minute, 0.1 * minute, 0) for minute in range(101)]))
    paths = Polylines.of(trips, 11)
    assert paths.km == pytest.approx(np.arange(11), abs=0.2)
    assert paths.minutes[[0, -1]].tolist() == [0, 100]


def test_a_path_does_not_depend_on_the_trips_before_it():
    trips = read_trips(town(2, 5))
    every, last = Polylines.of(trips, 4), Polylines.of(trips.take(np.array([19])), 4)
    assert np.array_equal(every.km[every.offsets[-2] :], last.km)
