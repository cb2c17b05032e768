"""What holds for every model in the registry, on GPS traces and on taps."""

import pickle
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from journeys import answers, town

from nextstop.data.synthetic.metro import synthesize_transit
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.prefixes import cut_prefixes, split_in_time
from nextstop.data.trips.reading import read_prefixes, read_trips
from nextstop.models import registry

QUICK = {"epochs": 1, "width": 16, "trees": 5, "training_prefixes": 400}


class Case(NamedTuple):
    model: object
    rows: pa.Table
    options: TripOptions
    history: object
    prefixes: object

    def predict(self, prefixes=None, history=None, model=None):
        model = model or self.model
        return model.predict(model.prepare(history or self.history), prefixes or self.prefixes)


@pytest.fixture(scope="module", params=["gps", "taps"])
def data(request):
    if request.param == "gps":
        return town(), TripOptions()
    taps, stations = synthesize_transit(users=3)
    return taps, TripOptions(places=stations)


@pytest.fixture(scope="module", params=registry.DESTINATION_MODELS)
def case(request, data):
    history = read_trips(*data)
    fields = registry.model_type(request.param).settings_type.model_fields
    model = registry.create(request.param, {name: QUICK[name] for name in QUICK if name in fields})
    split = split_in_time(history)
    model.fit(history.take(split.train))
    return Case(model, *data, history, cut_prefixes(history.take(split.test[::4])))


def assert_same(one, other):
    assert one[0] == other[0]
    np.testing.assert_allclose(one[1], other[1], rtol=0, atol=2e-6)


def assert_well_formed(ranked, n_prefixes):
    assert len(ranked.offsets) == n_prefixes + 1
    for prefix in range(n_prefixes):
        places, (lat, lng, probability) = answers(ranked, prefix)
        assert 1 <= len(places) == len(set(places)) <= 10
        assert np.isfinite([lat, lng]).all()
        assert 0 <= probability.min() <= probability.sum() <= 1 + 1e-6


def test_answers_are_distinct_places_with_probabilities(case):
    assert_well_formed(case.predict(), case.prefixes.n_trips)


def test_a_prefix_gets_the_same_answer_alone_as_among_others(case):
    together = case.predict()
    for prefix in range(0, case.prefixes.n_trips, 5):
        alone = case.predict(case.prefixes.take(np.array([prefix])))
        assert_same(answers(alone, 0), answers(together, prefix))


@pytest.mark.slow
def test_the_destination_and_later_trips_cannot_reach_the_input(case):
    """One history holds the prefix's own trip whole and all later ones, the other neither."""
    everything, history = case.predict(), case.history
    for prefix in range(0, case.prefixes.n_trips, 5):
        began = np.datetime64(int(case.prefixes.began[prefix]), "s")
        under_way = (history.began < began.astype(int)) & (history.ended >= began.astype(int))
        keep = case.rows["datetime"].to_numpy() < began
        for trip in np.flatnonzero(under_way):
            is_theirs = pc.equal(case.rows["uid"], history.ids[history.user[trip]]).to_numpy()
            since = case.rows["datetime"].to_numpy() >= np.datetime64(int(history.began[trip]), "s")
            keep &= ~(is_theirs & since)
        earlier = case.rows.filter(keep)
        found = case.predict(history=read_trips(earlier, case.options))
        assert_same(answers(found, prefix), answers(everything, prefix))


def test_a_new_user_at_a_new_place_with_one_point_gets_an_answer(case):
    row = case.rows.slice(len(case.rows) - 2, 1).to_pylist()[0]
    row |= {"uid": "stranger", "lat": -12.0, "lng": -77.0}
    row |= {"place": "Elsewhere", "tap": "in"} if "place" in row else {}
    before_everything = row | {"uid": "pioneer", "datetime": pc.min(case.rows["datetime"]).as_py()}
    prefixes = read_prefixes(pa.Table.from_pylist([row, before_everything]), case.history)
    assert_well_formed(case.predict(prefixes), 2)


def test_a_saved_or_shipped_model_answers_alike(case, tmp_path):
    case.model.layout = case.model.layout.model_copy(update={"timezone": "Asia/Tokyo"})
    case.model.save(tmp_path)
    loaded, expected = registry.load(tmp_path), case.predict().table(case.prefixes)
    assert loaded.layout.timezone == "Asia/Tokyo"
    assert loaded.fingerprint() == case.model.fingerprint()
    for model in (loaded, pickle.loads(pickle.dumps(case.model))):
        assert case.predict(model=model).table(case.prefixes) == expected


def test_every_searched_setting_exists(case):
    kind = case.model.settings_type
    assert kind.search_space.keys() <= kind.model_fields.keys()
    assert bool(kind.search_space) == bool(kind.model_fields)
