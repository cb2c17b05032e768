from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from journeys import MONDAY, at, table

from nextstop.data.trips.history import Timeline
from nextstop.data.trips.lookup import PlaceIndex, others_through
from nextstop.data.trips.reading import read_trips

spans = st.lists(
    st.tuples(st.integers(1, 3), st.integers(0, 12), st.integers(0, 4), st.integers(0, 2)),
    min_size=1,
    max_size=12,
)


def trips_of(spans, uid=int):
    """From (user, first minute, minutes, km east of the origin)."""
    rows = [
        (uid(user), trip, MONDAY + timedelta(minutes=minute), *at(km, 0))
        for trip, (user, began, minutes, east) in enumerate(spans)
        for minute, km in ((began, east), (began + minutes, 9))
    ]
    return read_trips(table("uid,trip,datetime,lat,lng", rows))


@pytest.mark.slow
@given(spans, spans)
def test_history_is_exactly_the_trips_that_ended_before_the_prefix_began(known, asked):
    history, prefixes = trips_of(known), trips_of(asked, uid=str)
    timeline = Timeline.of(history)
    earlier = timeline.before(prefixes)
    for prefix, number in enumerate(prefixes.trip_ids.to_pylist()):
        user, began, *_ = asked[number]
        ended = {trip for trip, span in enumerate(known) if span[1] + span[2] < began}
        everyone = history.trip_ids.take(timeline.order[: earlier.everyone[prefix]])
        own = history.trip_ids[earlier.first[prefix] : earlier.stop[prefix]]
        assert set(everyone.to_pylist()) == ended
        assert set(own.to_pylist()) == {trip for trip in ended if known[trip][0] == user}
        assert (earlier.user[prefix] < 0) == (len(own) == 0)


@pytest.mark.slow
@given(spans, spans)
def test_others_trips_through_a_place_are_those_that_a_plain_search_finds(known, asked):
    history, whole = trips_of(known), trips_of(asked)
    prefixes, timeline = whole.where(whole.position_of_points() == 0), Timeline.of(history)
    passing, stops = PlaceIndex.passing(history, timeline.rank), timeline.stops_of(prefixes)
    found = others_through(timeline, passing, stops, timeline.before(prefixes), limit=99)
    for prefix, number in enumerate(prefixes.trip_ids.to_pylist()):
        user, began, _, east = asked[number]
        ended = {trip: span for trip, span in enumerate(known) if span[1] + span[2] < began}
        others = {trip for trip, span in ended.items() if span[0] != user}
        expected = {trip for trip in others if known[trip][3] == east}
        if len(others) == len(ended):
            expected = expected or others
        trips = found.trip[np.equal(found.prefix, prefix)]
        assert sorted(history.trip_ids.take(trips).to_pylist()) == sorted(expected)
