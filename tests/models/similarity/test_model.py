import pickle
from collections import Counter
from datetime import date

import numpy as np
import pytest
from cities import records_of, rows_of

from nextstop.data.grid import Grid
from nextstop.data.questions import forecast_task, masked_task
from nextstop.errors import InputError
from nextstop.models.forecaster import Request
from nextstop.models.registry import create
from nextstop.models.settings import Span
from nextstop.models.similarity import SimilaritySettings

PAPER = {"preset": "paper"}
each_reading = pytest.mark.parametrize(
    "settings", [{}, PAPER, {"generate": "snap"}, {"own_history": False, "anchor": "last"}], ids=str
)
MONDAY = Grid(first_date=date(2024, 1, 1))


def predict(task, settings=None, users=None, top=0, seed=0, tally=None):
    model = create("similarity", settings, seed)
    users = task.users if users is None else users
    return model.predict(model.prepare(task), users, Request(top=top), tally)


def commuter(uid, home, work, days):
    return [
        (uid, day, slot, *(work if day % 7 < 5 and 18 <= slot < 34 else home))
        for day in days
        for slot in range(0, 48, 2)
    ]


def masked(rows):
    return [(*row[:3], 999, 999) for row in rows]


def test_a_strict_routine_is_predicted_exactly():
    future = commuter(1, (10, 10), (40, 25), range(21, 28))
    rows = commuter(1, (10, 10), (40, 25), range(21)) + masked(future)
    rows += commuter(2, (12, 10), (90, 90), range(28))
    assert rows_of(predict(masked_task(records_of(rows, MONDAY)))) == future


def test_a_user_seen_only_at_home_borrows_the_displacements_of_a_neighbour():
    rows = [(1, 6, 4, 50, 50), (1, 7, 4, 999, 999), (1, 7, 24, 999, 999)]
    task = masked_task(records_of(rows + commuter(2, (52, 50), (60, 45), range(8)), MONDAY))
    assert [row[3:] for row in rows_of(predict(task))] == [(50, 50), (58, 45)]
    assert [row[3:] for row in rows_of(predict(task, {"neighbours": 0}))] == [(50, 50)] * 2


def test_the_paper_preset_adds_each_draw_to_the_last_position():
    rows = [(1, 0, 0, 20, 20), (1, 0, 1, 100, 100), (2, 0, 0, 5, 5), (2, 0, 1, 30, 30)]
    for day in range(1, 21):
        rows += [(1, day, slot, 999, 999) for slot in range(48)]
        rows += [(2, day, slot, *((40, 30) if slot < 36 else (30, 10))) for slot in range(48)]
    forecast = predict(masked_task(records_of(rows)), PAPER)
    east = np.hypot(forecast.x - 110, forecast.y - 100) < 2
    south = np.hypot(forecast.x - 100, forecast.y - 80) < 2
    assert (east | south).all()
    assert east[forecast.slot >= 36].mean() == pytest.approx(0.75, abs=0.1)


def test_one_office_beats_more_frequent_outings_that_are_scattered():
    rng = np.random.default_rng(0)
    rows = [(1, 50, 24, 999, 999)]
    for day in range(50):
        rows += [(1, day, 24, *((20, 20) if day % 5 < 2 else rng.integers(100, 140, 2)))]
    task, settings = masked_task(records_of(rows)), {"components": 2, "other_type_weight": 1}
    assert rows_of(predict(task, settings))[0][3:] == (20, 20)
    assert predict(task, {**settings, "reach_cells": 1000}).x[0] >= 100


@each_reading
def test_answers_do_not_depend_on_who_shares_the_call_or_on_pickling(city, settings):
    model = create("similarity", settings)
    prepared = model.prepare(masked_task(city[0]))
    users = prepared.task.users
    together = rows_of(model.predict(prepared, users, Request()))
    model, prepared = pickle.loads(pickle.dumps((model, prepared), protocol=5))
    apart = [model.predict(prepared, part, Request()) for part in (users[1::2], users[::2])]
    assert sorted(rows_of(apart[0]) + rows_of(apart[1])) == together


def test_the_seed_changes_draws_and_leaves_the_default_alone(city):
    task = masked_task(city[0])
    assert rows_of(predict(task, seed=1)) == rows_of(predict(task, seed=2))
    assert rows_of(predict(task, PAPER, seed=1)) != rows_of(predict(task, PAPER, seed=2))


@each_reading
@pytest.mark.parametrize("top", [0, 3])
def test_a_lone_user_with_one_record_stays_there(settings, top):
    tally = Counter()
    task = forecast_task(records_of([(7, 3, 10, 200, 1)]), 2)
    forecast = predict(task, settings, top=top, tally=tally)
    assert (np.median(forecast.x), np.median(forecast.y)) == (200, 1)
    assert (forecast.x.max(), forecast.y.min()) == (200, 1)
    assert tally["users with no similar user, predicted from their own history"] == 1
    assert forecast.top_probability[0].tolist() == [0.25, 0, 0][:top]


@each_reading
@pytest.mark.parametrize("slots_per_day", [1, 24, 1440])
def test_sparse_years_on_a_large_grid_stay_on_the_grid(settings, slots_per_day):
    rng = np.random.default_rng(slots_per_day)
    grid = Grid(width=32_000, height=9000, slots_per_day=slots_per_day)
    rows = [
        (uid, day, rng.integers(slots_per_day), rng.choice([1, 32_000]), rng.integers(1, 9001))
        for uid in range(6)
        for day in rng.choice(3000, 1 + uid * 20, replace=False)
    ]
    task = forecast_task(records_of(rows, grid), 3)
    forecast = predict(task, settings)
    assert forecast.n_rows == 6 * 3 * slots_per_day
    assert 1 <= forecast.x.min() <= forecast.x.max() <= grid.width
    assert 1 <= forecast.y.min() <= forecast.y.max() <= grid.height


@each_reading
def test_masked_days_may_precede_the_history(settings):
    rows = [(1, 0, 0, 999, 999), (1, 5, 0, 9, 9), (2, 4, 0, 30, 30), (3, 0, 0, 999, 999)]
    forecast = predict(masked_task(records_of(rows)), settings)
    assert np.hypot(forecast.x[0] - 9, forecast.y[0] - 9) < 2


def test_stated_probabilities_match_how_often_the_cells_are_right(city):
    records, truth = city
    task = masked_task(records)
    forecast = predict(task, top=4)
    truth = truth.where(records.masked)
    hit = (forecast.top_x == truth.x[:, None]) & (forecast.top_y == truth.y[:, None])
    assert (np.diff(forecast.top_probability) <= 0).all()
    assert (forecast.top_probability.sum(axis=1) < 1).all()
    np.testing.assert_allclose(forecast.top_probability.mean(axis=0), hit.mean(axis=0), atol=0.06)


@each_reading
def test_the_explanation_retraces_the_prediction(city, settings):
    model, tally = create("similarity", settings), Counter()
    prepared = model.prepare(masked_task(city[0]))
    users = prepared.task.users[:1]
    forecast = model.predict(prepared, users, Request(), tally)
    explanation = model.explain(prepared, int(users[0]), Request())
    similar, mixture, steps = (table.to_pydict() for table in explanation.tables.values())
    assert (steps["x"], steps["y"]) == (forecast.x.tolist(), forecast.y.tolist())
    assert set(steps["component"]) <= set(mixture["component"])
    assert sum(mixture["weight"]) == pytest.approx(1)
    assert similar["DTW distance"] == sorted(similar["DTW distance"])
    assert forecast.ids[0].as_py() not in similar["uid"]
    assert sum(similar["share"]) + explanation.facts["share of own history"] == pytest.approx(1)
    assert tally[f"users with {explanation.facts['match quality']}"] == 1


def test_neighbours_weigh_less_between_the_two_thresholds():
    rows = [(1, 0, 0, 1, 1), (1, 1, 0, 999, 999)]
    rows += [(uid, 1, 0, 1 + cells, 1) for uid, cells in ((2, 1), (3, 15), (4, 100))]
    model = create("similarity", {"close_distance": 480, "acceptable_distance": 960})
    explanation = model.explain(model.prepare(masked_task(records_of(rows))), 0, Request())
    similar = explanation.tables["similar users"].to_pydict()
    assert similar["DTW distance"] == [48, 720, 4800]
    np.testing.assert_allclose(np.divide(similar["share"], similar["share"][0]), [1, 0.625, 0.25])


def test_the_search_space_holds_the_defaults_and_only_valid_settings():
    defaults = SimilaritySettings()
    for name, span in SimilaritySettings.search_space.items():
        assert isinstance(span, Span)
        assert span.low <= getattr(defaults, name) <= span.high
        for value in (span.low, span.high):
            assert getattr(SimilaritySettings.parse({name: value}), name) == value


def test_thresholds_out_of_order_are_refused():
    with pytest.raises(InputError, match="close_distance=2000 is above acceptable_distance=1000"):
        SimilaritySettings.parse({"close_distance": 2000})
