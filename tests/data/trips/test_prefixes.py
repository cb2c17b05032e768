import numpy as np
import pytest
from journeys import town

from nextstop.data.trips.holding_out import hold_out_trips
from nextstop.data.trips.prefixes import cut_prefixes, observed_points, split_in_time
from nextstop.data.trips.reading import read_trips
from nextstop.errors import InputError


@pytest.fixture(scope="module")
def trips():
    return read_trips(town(users=4, days=21))


def test_random_prefixes_take_every_length_equally_and_never_the_destination(trips):
    many = trips.take(np.repeat(np.arange(trips.n_trips), 50))
    counts = np.bincount(cut_prefixes(many).lengths, minlength=11)
    assert counts[0] == counts[10] == 0
    assert counts[1:10] == pytest.approx(np.full(9, many.n_trips / 9), rel=0.12)


@pytest.mark.parametrize(("share", "points"), [(0.01, 1), (0.25, 2), (0.5, 5), (0.99, 9)])
def test_a_share_keeps_the_first_points(trips, share, points):
    expected = trips.points.lat.reshape(-1, 10)[:, :points].ravel()
    assert np.array_equal(cut_prefixes(trips, share=share).points.lat, expected)


def test_a_trip_is_cut_alike_in_any_subset_and_otherwise_by_another_seed(trips):
    some = np.arange(50, 150, 3)
    assert np.array_equal(cut_prefixes(trips.take(some)).lengths, cut_prefixes(trips).lengths[some])
    assert np.mean(cut_prefixes(trips, 1).lengths == cut_prefixes(trips).lengths) < 0.3


@pytest.mark.parametrize("whole", [True, False])
def test_points_go_missing_at_the_rate_but_never_the_origin(trips, whole):
    kept = observed_points(trips, 0.75, 0, whole).reshape(-1, 10)
    assert kept[:, 0].all()
    assert kept[:, -1].all() == whole
    assert kept[:, 1:-1].mean() == pytest.approx(0.25, abs=0.04)


def test_the_split_is_70_10_20_in_time_from_each_users_second_day(trips):
    parts = [trips.take(part).trip_ids.to_numpy().reshape(4, -1) for part in split_in_time(trips)]
    for part, expected in zip(parts, (range(1, 31), range(31, 35), range(35, 43)), strict=True):
        assert (part == np.array(expected)).all()


def test_validation_never_holds_a_test_trip(trips):
    held_out = hold_out_trips(trips, validating=True)
    assert held_out.training.trip_ids.to_numpy().max() == 30
    assert (
        held_out.history.trip_ids.to_numpy().max()
        == held_out.prefixes.trip_ids.to_numpy().max()
        == 34
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [({"prefix_share": 50}, "--prefix-share is 50"), ({"missing_rate": 1}, "--missing-rate is 1")],
)
def test_shares_out_of_range_are_refused(trips, options, message):
    with pytest.raises(InputError, match=message):
        hold_out_trips(trips, **options)
