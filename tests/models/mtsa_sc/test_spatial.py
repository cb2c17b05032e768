import numpy as np
import pytest
import torch
from pyproj import Geod

from nextstop.data.spatial.distances import KM_PER_DEGREE, to_space
from nextstop.models.mtsa_sc.ranking import rank_by_cover
from nextstop.models.mtsa_sc.spatial import MAX_NEIGHBOURS, Neighbourhoods


def along_the_equator(km):
    return np.zeros(len(km)), np.array(km) / KM_PER_DEGREE


def test_a_near_miss_costs_less_than_a_far_one():
    nearby = Neighbourhoods(*along_the_equator([0, 0.3, 0.8, 5, 50]), 1.0, 0.25)
    sure_of_each_place = (8 * torch.eye(5)).log_softmax(-1)
    right, near, further, far, very_far = nearby.loss(sure_of_each_place, torch.zeros(5).long())
    assert right < near < further < far
    assert far == pytest.approx(very_far)


def test_the_loss_equals_cross_entropy_against_dense_geodesic_weights():
    random = np.random.default_rng(0)
    lat, lng = random.uniform([[60], [179.97]], [[60.03], [180.03]], (2, 80))
    lng = (lng + 180) % 360 - 180
    ends = np.broadcast_arrays(lng[:, None], lat[:, None], lng, lat)
    km = Geod(a=6_371_008.8, f=0).inv(*ends)[2] / 1000
    weights = np.exp(-km / 0.4) * (km <= 1.2)
    scores = torch.tensor(random.normal(size=(80, 80)))
    targets = torch.tensor(weights / weights.sum(axis=1, keepdims=True))
    expected = torch.nn.functional.cross_entropy(scores, targets, reduction="none")
    ours = Neighbourhoods(lat, lng, 1.2, 0.4).loss(scores.log_softmax(-1), torch.arange(80))
    torch.testing.assert_close(ours, expected, rtol=1e-5, atol=1e-5)


def test_memory_grows_with_places_times_neighbours():
    east, north = np.indices((200, 200)).reshape(2, -1) * 0.5 / KM_PER_DEGREE
    nearby = Neighbourhoods(north, east, 1.01, 0.25)
    assert [table.shape for table in nearby.buffers()] == [(40_000, 13)] * 2


def test_a_place_keeps_its_own_credit_among_many_on_one_spot():
    nearby = Neighbourhoods(np.zeros(300), np.zeros(300), 1.0, 0.25)
    assert nearby.neighbour.shape == (300, MAX_NEIGHBOURS)
    assert (nearby.neighbour == torch.arange(300)[:, None]).sum(1).tolist() == [1] * 300


def test_two_places_side_by_side_outrank_a_likelier_lone_one_and_take_one_rank():
    position = to_space(*along_the_equator([0, 5, 5.05, 9]))[None]
    probability = np.array([[0.4, 0.31, 0.29, 0.0]])
    order, covered = rank_by_cover(probability, position, 0.5, 2)
    assert order.tolist() == [[1, 0]]
    assert covered[0] == pytest.approx([0.6, 0.4], abs=1e-3)
    order, covered = rank_by_cover(probability, position, 0.0, 4)
    assert order.tolist() == [[0, 1, 2, -1]]
    assert covered.tolist() == probability.tolist()
