import json
import math
from pathlib import Path

import numpy as np
import pytest
from cities import trajectories_of
from dtaidistance import dtw_ndim
from hypothesis import given
from hypothesis import strategies as st

from nextstop.data.grid import Grid
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.scores import Scores, score

CASES = Path(__file__).with_name("metric_cases.jsonl").read_text().splitlines()


def one_day(cells, grid=None):
    return trajectories_of([(1, 0, slot, *cell) for slot, cell in enumerate(cells)], grid)


def pairs_of_days(side):
    cell = st.tuples(st.integers(1, side), st.integers(1, side))
    return st.lists(st.tuples(cell, cell), min_size=1, max_size=14).map(
        lambda steps: tuple(zip(*steps, strict=True))
    )


def geobleu_by_sorting(predicted, truth, longest):
    precisions = []
    for n in range(1, min(longest, len(truth)) + 1):
        starts = range(len(truth) - n + 1)
        close = {
            (i, j): math.prod(
                np.exp(-0.5 * np.sqrt(np.sum(np.subtract(predicted[i + k], truth[j + k]) ** 2.0)))
                for k in range(n)
            )
            for i in starts
            for j in starts
        }
        matched = {}
        for i, j in sorted(close, key=lambda pair: -close[pair]):
            if i not in matched and j not in matched.values():
                matched[i] = j
        precisions.append(sum(close[pair] for pair in matched.items()) / len(starts))
    return math.prod(precision ** (1 / len(precisions)) for precision in precisions)


@pytest.mark.parametrize("edition", [2025, 2024])
def test_metrics_equal_the_official_scorers_values(edition):
    assert len(CASES) == 67
    for case in map(json.loads, CASES):
        found = score(one_day(case["predicted"]), one_day(case["truth"]), edition).overall()
        assert found["geobleu"] == pytest.approx(case[f"geobleu_{edition}"], rel=1e-9, abs=0)
        assert found["dtw"] == pytest.approx(case[f"dtw_{edition}"], rel=0, abs=1e-9)


@given(pairs_of_days(3) | pairs_of_days(900))
def test_geobleu_equals_matching_by_sorting_even_with_many_ties(pair):
    found = score(*(one_day(day, Grid(width=900, height=900)) for day in pair)).overall()
    assert found["geobleu"] == pytest.approx(geobleu_by_sorting(*pair, 5), abs=1e-12)


@given(pairs_of_days(200))
def test_dtw_equals_dtaidistance_in_km(pair):
    cells = dtw_ndim.distance(*(np.array(day, float) for day in pair), inner_dist="euclidean")
    found = score(*(one_day(day, Grid(cell_meters=250)) for day in pair)).overall()
    assert found["dtw"] == pytest.approx(cells / 4)


def test_dtw_is_a_mean_over_days_then_users_and_accuracy_a_share_of_rows():
    truth = [(1, 0, 0, 5, 5), (1, 0, 1, 5, 5), (1, 1, 0, 5, 5), (2, 0, 0, 5, 5)]
    predicted = [(1, 0, 0, 5, 5), (1, 0, 1, 5, 5), (1, 1, 0, 5, 9), (2, 0, 0, 11, 13)]
    scores = score(trajectories_of(predicted), trajectories_of(truth))
    assert scores.overall()["dtw"] == ((0 + 2) / 2 + 5) / 2
    assert scores.overall()["accuracy"] == 2 / 4
    assert scores.overall()["error_km"] == (2 + 5) / 4
    assert scores.user_table()["dtw"].to_pylist() == [1, 5]
    assert scores.day_table()["dtw"].to_pylist() == [2.5, 2]


def test_scores_of_shards_join_to_the_scores_of_the_whole(city):
    _, truth = city
    shifted = truth.located(np.roll(truth.x, 1), np.roll(truth.y, 1))
    halves = np.array_split(np.arange(truth.n_users), 2)
    parts = [score(shifted.take(users), truth.take(users)) for users in halves]
    assert Scores.concatenate(parts).user_table() == score(shifted, truth).user_table()


def test_plausibility_tells_own_cells_from_other_peoples_and_from_empty_ones():
    history = trajectories_of([(1, 0, 0, 5, 5), (2, 0, 0, 7, 7)])
    predicted = trajectories_of([(1, 1, 0, 5, 5), (1, 1, 1, 7, 7), (2, 1, 0, 9, 9)])
    found = plausibility(predicted, history, history.cell_visits())
    assert found["own_cells"].tolist() == [True, False, False]
    assert found["city_cells"].tolist() == [True, True, False]
