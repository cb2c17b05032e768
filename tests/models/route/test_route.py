import numpy as np
import pyarrow as pa
import pytest
import torch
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
from nextstop.models.route.vote_scoring import VoteScorer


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


def poll_of(trips, **settings):
    past, prefixes = registry.create("route").prepare(trips), cut_prefixes(trips)
    return NeighbourVotes.of(
        past.pool, prefixes, past.timeline.before(prefixes), RouteSettings(**settings)
    )


def test_the_weighers_gradients_are_pytorchs():
    trips = read_trips(town(2, 6))
    poll, rng = poll_of(trips), np.random.default_rng(0)
    ends = to_space(trips.points.lat[trips.last], trips.points.lng[trips.last]).T.astype(np.float32)
    hidden, output = (
        rng.normal(0, 0.2, n).astype(np.float32) for n in ((5, len(poll.names) + 1), 5)
    )
    first, second = (torch.tensor(array, requires_grad=True) for array in (hidden, output))
    units = torch.nn.functional.linear(torch.tensor(poll.values).mT, first[:, :-1], first[:, -1])
    weight = (units.relu() @ second).exp() * torch.tensor(poll.listed.prior * poll.listed.exists)
    km = torch.tensor(np.linalg.norm(poll.listed.position - ends[..., None], axis=0))
    explained = (weight / (1 + (km / 0.4) ** 4)).sum(dim=1) + 0.02
    (-(explained / (weight.sum(dim=1) + 1)).log().sum()).backward()
    found = VoteScorer(poll.names, hidden, output).gradients(poll, ends)
    for ours, theirs in zip(found, (first.grad, second.grad), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_a_short_list_names_every_destination_and_counts_all_of_its_votes():
    trips = read_trips(town(1, 20))
    listed = poll_of(trips, shortlist=12).listed
    ends = to_space(trips.points.lat[trips.last], trips.points.lng[trips.last])[:-1]
    is_near = np.linalg.norm(listed.position[:, -1].T[:, None] - ends, axis=2) < 0.4
    assert is_near.any(axis=0).all()
    assert listed.vote_counts["arrivals"][-1].tolist() == is_near.sum(axis=1).tolist()
    assert listed.totals["arrivals"][-1] == 39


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
