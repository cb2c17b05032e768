import numpy as np
import pyarrow as pa
import pytest
from journeys import town

from nextstop.data.trips.holding_out import hold_out_trips
from nextstop.data.trips.metro import synthesize_transit
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.prefixes import cut_prefixes
from nextstop.data.trips.reading import read_trips
from nextstop.metrics.destinations import measure_answers, score_trips
from nextstop.models import registry
from nextstop.models.route.candidates import Candidates
from nextstop.models.route.decoding import choose, with_blends


def sit(name, exam):
    model = registry.create(name)
    model.fit(exam.training)
    ranked = model.predict(model.prepare(exam.history), exam.prefixes)
    return ranked, {name: v.mean() for name, v in measure_answers(ranked, exam.truth).items()}


def test_it_tells_two_habits_apart_by_the_way_taken():
    exam = hold_out_trips(read_trips(town()), prefix_share=0.4)
    assert sit("route", exam)[1]["hit@1"] > 0.95
    assert sit("frequent", exam)[1]["hit@1"] < 0.6


def test_on_taps_it_beats_counting_and_its_probabilities_are_calibrated():
    taps, stations = synthesize_transit(users=20)
    exam = hold_out_trips(read_trips(taps, TripOptions(places=stations)))
    ranked, scores = sit("route", exam)
    assert scores["recall@1"] > sit("markov", exam)[1]["recall@1"] + 0.02
    assert ranked.probability[ranked.rank == 1].mean() == pytest.approx(
        scores["recall@1"], abs=0.05
    )


def test_a_new_user_goes_where_others_went_along_the_same_way():
    rows = town()
    history = read_trips(rows)
    strangers = read_trips(rows.set_column(0, "uid", pa.array([f"new {u}" for u in rows["uid"]])))
    late = strangers.take(np.flatnonzero(strangers.trip_ids.to_numpy() > 30))
    model = registry.create("route")
    model.fit(history)
    ranked = model.predict(model.prepare(history), cut_prefixes(late, share=0.5))
    assert score_trips(ranked, late).overall()["hit@1"] > 0.8


@pytest.mark.parametrize("copies", [1, 300])
def test_it_fits_on_one_trip_or_on_many_that_say_nothing(copies):
    trips = read_trips(town(1, 1)).take(np.array([0]))
    trips = trips.where(np.isin(trips.position_of_points(), [0, 9])).take(np.zeros(copies, int))
    model = registry.create("route")
    model.fit(trips)
    ranked = model.predict(model.prepare(trips), cut_prefixes(trips))
    assert ranked.lat[0] == pytest.approx(trips.points.lat[0], abs=1e-4)


def decode(east_km, chances, km_weight=0.0):
    position = np.zeros((3, 1, len(east_km)), np.float32)
    position[0], hit = east_km, np.array([chances], np.float32)
    candidates = Candidates(position, np.zeros(hit.shape, int), hit > 0)
    options, exists = with_blends(candidates, hit, 0.5)
    place = np.where(exists, np.arange(exists.size), -1)
    settings = {"hit_km": 0.5, "km_weight": km_weight, "top": 2}
    chosen, probability = choose(options, place, candidates, hit, hit, **settings)
    return options[0, 0, chosen[0]], probability[0]


def test_a_point_between_two_neighbours_outranks_a_likelier_lone_candidate():
    east_km, probability = decode([0, 0.6, 9], [0.3, 0.3, 0.4])
    assert east_km == pytest.approx([0.3, 9])
    assert probability == pytest.approx([0.6, 0.4], abs=0.06)


def test_the_weight_of_error_moves_rank_one_towards_the_middle():
    spread = [0, 10, 12], [0.36, 0.33, 0.31]
    assert decode(*spread)[0].tolist() == [0, 10]
    assert decode(*spread, km_weight=0.1)[0].tolist() == [10, 0]
