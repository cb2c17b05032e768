from dataclasses import replace

import numpy as np
import pytest
from commuters import DAY, HOUR, MONDAY, commutes, drive, trips_of
from hypothesis import given
from hypothesis import strategies as st

from nextstop.data.spatial.distances import KM_PER_DEGREE, from_space
from nextstop.data.trips.history import Timeline
from nextstop.models.mtsa_sc import MtsaSc, MtsaScSettings
from nextstop.models.mtsa_sc.gaps import MaskedTrips, make_gaps, open_gaps
from nextstop.models.mtsa_sc.history import select_trips
from nextstop.models.mtsa_sc.visits import Visits
from nextstop.models.mtsa_sc.vocabulary import Vocabulary, graph_embedding
from nextstop.models.route.index import TripIndex

ANSWERS = {"destination", "destination_position", "hidden_place"}


def visits_of(masked):
    vocabulary = Vocabulary.of(masked.trips)
    return Visits.of(masked, vocabulary, vocabulary.place_numbers(masked.trips.places))


def straight(minutes):
    return trips_of([("u", MONDAY, [(minute, 0.25 + minute / 2, 0.25) for minute in minutes])])


def test_points_in_one_place_become_a_visit_with_the_papers_time_fields():
    points = [(0, 0.1, 0.1), (10, 0.2, 0.1), (28, 0.3, 0.1), (30, 0.7, 0.1)]
    tuesday_11_35 = MONDAY + DAY + 11 * HOUR + 35 * 60
    visits = visits_of(MaskedTrips.unmasked(trips_of([("u", tuesday_11_35, points)])))
    assert visits.time.tolist() == [[46, 48, 1], [48, 48, 1]]
    assert visits.shift[0] * 900 == pytest.approx([300, 180])


@given(st.integers(1, 60), st.integers(3, 16))
def test_a_subsample_keeps_the_first_visit_the_last_few_and_an_even_spread(length, limit):
    visits = visits_of(MaskedTrips.unmasked(straight(range(length))))
    (rows,), (backwards,) = (visits.subsample(np.array([0]), limit, flag) for flag in (False, True))
    kept, tail = min(length, limit), min(length, limit // 3)
    assert (rows[kept:] == -1).all()
    assert rows[0] == 0
    assert rows[kept - tail : kept].tolist() == list(range(length - tail, length))
    steps = np.diff(rows[: kept - tail + 1])
    assert not len(steps) or 1 <= steps.min() >= steps.max() - 1
    assert (backwards[:kept] == length - 1 - rows[:kept]).all()


@pytest.mark.parametrize(
    ("minutes", "limit", "blanks"),
    [
        ([0, 1, 2, 6, 7], 30, [3, 4, 5]),
        ([0, 1, 2, 6, 7], 1, [4]),
        ([0, 1, 3, 4], 30, []),
        ([0, 0, 0, 0, 2, 8], 30, [4, 6]),
        ([0, 40], 30, []),
        ([0], 30, []),
    ],
)
def test_a_gap_is_a_step_much_longer_than_the_usual_one(minutes, limit, blanks):
    opened = open_gaps(straight(minutes), limit)
    assert ((opened.trips.points.arrival[opened.blank] - MONDAY) / 60).tolist() == blanks
    assert ((opened.observed().points.arrival - MONDAY) / 60).tolist() == minutes
    visits = visits_of(opened)
    east_km = from_space(visits.position[visits.blank].astype(float))[1] * KM_PER_DEGREE
    assert east_km == pytest.approx([0.25 + minute / 2 for minute in blanks], abs=0.01)


def test_a_hidden_point_shows_nothing_but_its_time():
    rows = [(user, start, [(*p, p[1]) for p in path]) for user, start, path in commutes(days=3)]
    trips = trips_of(rows, context=["rain"])
    vocabulary = Vocabulary.of(trips)
    masked = make_gaps(trips, 0.3, np.random.default_rng(0))
    points, blank = masked.trips.points, masked.blank
    assert blank.any()
    assert not blank[[*masked.trips.first, *masked.trips.last]].any()
    other = points[np.where(blank, 0, np.arange(len(points)))]
    moved = MaskedTrips(replace(masked.trips, points=replace(other, arrival=points.arrival)), blank)
    numbers = vocabulary.place_numbers(trips.places)
    one, another = (vars(Visits.of(each, vocabulary, numbers)) for each in (masked, moved))
    np.testing.assert_equal(one, another)


@pytest.mark.parametrize("choice", ["likeness", "recent"])
@pytest.mark.parametrize("is_training", [True, False])
def test_neither_the_destination_nor_later_trips_reach_the_input(choice, is_training):
    rows, asked = commutes(users=1, days=10), 12
    trips = trips_of(rows)
    (unit,) = MtsaSc(MtsaScSettings(history_choice=choice)).training_units(trips)

    def batch(moved_from):
        """The asked trip, many times over, with everything from one point on moved elsewhere."""
        moved = np.arange(len(trips.points)) >= moved_from
        elsewhere = trips.points[np.where(moved, 3, np.arange(len(moved)))]
        times = {"arrival": trips.points.arrival + 600 * moved}
        points = replace(elsewhere, **times, departure=times["arrival"])
        changed = replace(trips, points=points)
        examples = replace(unit.training, trips=changed, is_training=is_training)
        return examples.batch(np.full(100, asked), np.random.default_rng(0))

    def differing(one, other):
        return {name for name in one if not np.array_equal(one[name], other[name])}

    original = batch(len(trips.points))
    assert differing(original, batch(trips.last[asked])) == ANSWERS - {"hidden_place"}
    assert differing(original, batch(trips.last[asked] - 1)) - ANSWERS


def test_likeness_finds_an_old_trip_on_the_same_road_and_the_way_back():
    north, east = drive((0.2, 0.2), (0.2, 6.2)), drive((0.2, 0.2), (6.2, 0.2))
    history = trips_of([("u", MONDAY + day * DAY, east if day else north) for day in range(30)])
    later = MONDAY + 40 * DAY
    prefixes = trips_of(
        [("u", later, north[:6]), ("u", later + DAY, drive((0.2, 6.2), (0.2, 4.2)))]
    )
    timeline = Timeline.of(history)

    def selected(choice):
        settings = MtsaScSettings(history_trips=4, history_choice=choice)
        return select_trips(TripIndex.of(timeline), prefixes, timeline.before(prefixes), settings)

    assert selected("recent").trip.tolist() == [[29, 28, 27, 26]] * 2
    like = selected("likeness")
    assert like.trip[:, 0].tolist() == [0, 0]
    assert like.backwards[:, 0].tolist() == [False, True]
    assert like.lat[:, 0] * KM_PER_DEGREE == pytest.approx([6.2, 0.2])
    assert (like.trip >= 0).sum(axis=1).tolist() == [3, 3]  # One for each place where trips end.


def test_places_start_alike_where_trips_link_them_and_not_where_they_only_lie_close():
    roads = [drive((0.25, north), (9.75, north)) for north in (0.25, 0.75)]
    trips = trips_of([("u", MONDAY + day * DAY, road) for day, road in enumerate(roads)])
    vocabulary = Vocabulary.of(trips)
    place = vocabulary.place_numbers(trips.places)[trips.points.place].reshape(2, -1)
    south, north = graph_embedding(trips, vocabulary, 256, seed=0)[place]
    assert (south[1:] * south[:-1]).mean() > 0.7
    assert abs((south * north).mean()) < 0.2
