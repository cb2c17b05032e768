from datetime import timedelta

import numpy as np
import pytest
from journeys import MONDAY, answers, at, table, town
from sklearn import ensemble

from nextstop.data.spatial.distances import to_space
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.prefixes import cut_prefixes
from nextstop.data.trips.reading import read_prefixes, read_trips
from nextstop.models import registry, trip_baselines

STATIONS = table("place,lat,lng", [(name, *at(2 * km, 0)) for km, name in enumerate("ABCD")])
RIDES = {"me": ["AB", "AB", "AC", "DC", "DC"], "you": ["AD", "AD"]}


def ask(name, uid, origin):
    rides = [
        (user, MONDAY + timedelta(days=day), *ride)
        for user, own in RIDES.items()
        for day, ride in enumerate(own)
    ]
    history = read_trips(
        table("uid,datetime,origin,destination", rides), TripOptions(places=STATIONS)
    )
    asked = table("uid,datetime,origin", [(uid, MONDAY + timedelta(days=9), origin)])
    model = registry.create(name)
    ranked = model.predict(model.prepare(history), read_prefixes(asked, history))
    places, (_, _, probability) = answers(ranked, 0)
    return list(zip(places, probability.round(6), strict=True))


def test_last_point_stays_put():
    assert ask("last-point", "me", "D") == [("D", 1)]


def test_frequent_counts_the_users_ends_or_else_everyones():
    assert ask("frequent", "me", "A") == [("C", 0.6), ("B", 0.4)]
    assert dict(ask("frequent", "new", "A")) == pytest.approx(
        {"C": 3 / 7, "B": 2 / 7, "D": 2 / 7}, abs=1e-6
    )


def test_markov_backs_off_from_own_trips_to_others_to_own_ends():
    own, others, anywhere = 3 / 5, 2 / 5 * 2 / 4, 1 / 5 * 5 / 7
    expected = {"B": own * 2 / 3 + anywhere * 2 / 5, "C": own / 3 + anywhere * 3 / 5, "D": others}
    assert dict(ask("markov", "me", "A")) == pytest.approx(expected, abs=1e-6)


def test_a_stored_tree_answers_as_scikit_learns_does(monkeypatch):
    forests, fit = [], ensemble.RandomForestRegressor.fit

    def recording(forest, features, targets):
        forests.append(forest.set_params(bootstrap=False))
        return fit(forest, features, targets)

    monkeypatch.setattr(ensemble.RandomForestRegressor, "fit", recording)
    trips = read_trips(town(3, 10))
    model = registry.create("random-forest", {"trees": 1, "leaf_prefixes": 1})
    model.fit(trips)
    past, prefixes = model.prepare(trips), cut_prefixes(trips, seed=5)
    theirs = forests[0].predict(
        trip_baselines._forest_features(past, prefixes, past.timeline.before(prefixes))
    )
    ranked = model.predict(past, prefixes)
    ours = to_space(ranked.lat, ranked.lng)
    np.testing.assert_allclose(ours - ours.mean(axis=0), theirs - theirs.mean(axis=0), atol=1e-6)
