import numpy as np
import pyarrow as pa
import pytest
from journeys import town

from nextstop.data.spatial.distances import KM_PER_DEGREE, to_space
from nextstop.data.synthetic.metro import synthesize_transit
from nextstop.data.trips.holding_out import hold_out_trips
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.prefixes import cut_prefixes
from nextstop.data.trips.reading import read_trips
from nextstop.metrics.destinations import measure_answers, score_trips
from nextstop.models import registry
from nextstop.models.route.candidates import DestinationCandidates
from nextstop.models.route.decoding import AnswerOptions
from nextstop.models.route.neighbours import NeighbourVotes
from nextstop.models.route.settings import RouteSettings


def fit_and_score(name, held_out):
    model = registry.create(name)
    model.fit(held_out.training)
    ranked = model.predict(model.prepare(held_out.history), held_out.prefixes)
    return ranked, {name: v.mean() for name, v in measure_answers(ranked, held_out.truth).items()}


@pytest.mark.slow
def test_it_tells_two_habits_apart_by_the_way_taken():
    held_out = hold_out_trips(read_trips(town()), prefix_share=0.4)
    assert fit_and_score("route", held_out)[1]["hit@1"] > 0.95
    assert fit_and_score("frequent", held_out)[1]["hit@1"] < 0.6


@pytest.mark.slow
def test_on_taps_it_beats_counting_and_its_probabilities_are_calibrated():
    taps, stations = synthesize_transit(users=20)
    held_out = hold_out_trips(read_trips(taps, TripOptions(places=stations)))
    ranked, scores = fit_and_score("route", held_out)
    assert scores["recall@1"] > fit_and_score("markov", held_out)[1]["recall@1"] + 0.02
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


def test_a_loaded_model_answers_as_the_fitted_one_and_not_as_an_unfitted_one(tmp_path):
    trips, model = read_trips(town()), registry.create("route", {"trees": 0})
    model.fit(trips)
    model.save(tmp_path)
    saved, loaded, unfitted = (
        each.predict(each.prepare(trips), cut_prefixes(trips)).probability.tolist()
        for each in (model, registry.load(tmp_path), registry.create("route"))
    )
    assert loaded == saved != unfitted


def shortlist_of(trips, size):
    history, prefixes = registry.create("route").prepare(trips), cut_prefixes(trips)
    earlier, settings = history.timeline.before(prefixes), RouteSettings(shortlist=size)
    return NeighbourVotes.of(history.pool, prefixes, earlier, settings)[0].shortlist


def test_a_short_list_names_every_destination_and_counts_all_of_its_votes():
    trips = read_trips(town(1, 20))
    shortlist = shortlist_of(trips, 12)
    ends = to_space(trips.points.lat[trips.last], trips.points.lng[trips.last])[:-1]
    is_near = np.linalg.norm(shortlist.position[:, -1].T[:, None] - ends, axis=2) < 0.4
    assert is_near.any(axis=0).all()
    assert shortlist.vote_counts["arrivals"][-1].tolist() == is_near.sum(axis=1).tolist()
    assert shortlist.totals["arrivals"][-1] == 39


def decode(east_km, chances, km_weight=0.0):
    position = to_space(np.zeros((1, 3)), np.array([east_km]) / KM_PER_DEGREE).astype(np.float32)
    hit = np.array([chances], np.float32)
    candidates = DestinationCandidates(
        np.moveaxis(position, 2, 0), np.zeros(hit.shape, int), hit > 0
    )
    options = AnswerOptions.in_cells(candidates, hit, hit_km=0.5, cell_meters=500)
    ranked = options.rank(candidates, hit, hit, 0.5, km_weight, top=2)
    return (ranked.lng * KM_PER_DEGREE).round(2), ranked.probability


def test_a_point_between_two_neighbours_outranks_a_likelier_lone_candidate():
    east_km, probability = decode([0, 0.6, 9], [0.3, 0.3, 0.4])
    assert east_km == pytest.approx([0.3, 9])
    assert probability == pytest.approx([0.6, 0.4], abs=0.06)


def test_the_weight_of_error_moves_rank_one_towards_the_middle():
    spread = [0, 10, 12], [0.36, 0.33, 0.31]
    assert decode(*spread)[0].tolist() == [0, 10]
    assert decode(*spread, km_weight=0.1)[0].tolist() == [10, 0]
