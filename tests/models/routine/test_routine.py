from collections import Counter
from itertools import product

import numpy as np
import pytest
from cities import records_of, rows_of
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from nextstop.data.grid import Grid
from nextstop.data.questions import forecast_task, hold_out, masked_task, training_task
from nextstop.data.synthetic.city import synthesize
from nextstop.data.trajectories import Records
from nextstop.metrics.scores import score
from nextstop.models import registry
from nextstop.models.forecaster import Request
from nextstop.models.routine.model import OTHER_CASE, SHORT_HISTORY, TOO_LITTLE_DATA

OBJECTIVES = "geobleu", "accuracy", "distance"
OTHER_CITY = synthesize(60, seed=5, days=35)[1]


def fitted(task, rows=25_000):
    model = registry.create("routine", {"effort": "fast", "training_rows": rows})
    model.fit([task])
    return model


def predict(model, task, objective="accuracy", top=0, tally=None):
    return model.predict(model.prepare(task), task.users, Request(objective, top), tally)


def scores(model, task, truth, objective="accuracy"):
    truth = truth.take(task.users)
    return score(predict(model, task, objective).at(truth.times())[0], truth).overall()


@pytest.fixture(scope="module")
def model():
    """Trained for any question, on a city that no test asks about."""
    return fitted(training_task(Records.of(synthesize(70, seed=4, days=40)[1])))


@pytest.mark.parametrize("protocol", ["masked", "forecast"])
@pytest.mark.slow
def test_in_another_city_it_beats_slot_mode_and_its_own_built_in_score(model, protocol):
    task, truth = hold_out(OTHER_CITY, 7, protocol, users=60)
    ours, built_in, baseline = (
        scores(each, task, truth)["accuracy"]
        for each in (model, registry.create("routine"), registry.create("slot-mode"))
    )
    assert ours > built_in > baseline


@pytest.mark.parametrize("protocol", ["masked", "forecast"])
@pytest.mark.slow
def test_a_loaded_model_answers_as_the_fitted_one_and_not_as_an_unfitted_one(
    model, protocol, tmp_path
):
    task, _ = hold_out(OTHER_CITY, 7, protocol, users=5)
    model.save(tmp_path)
    # The cells of masked days depend on the day ranker, and the probabilities on a slot ranker.
    saved, loaded, unfitted = (
        predict(each, task, "geobleu", top=3)
        for each in (model, registry.load(tmp_path), registry.create("routine", {"effort": "fast"}))
    )
    assert rows_of(loaded) == rows_of(saved) != rows_of(unfitted)
    assert np.array_equal(loaded.top_probability, saved.top_probability)
    assert not np.allclose(loaded.top_probability, unfitted.top_probability, atol=0.01)


@pytest.mark.slow
def test_each_objective_is_the_best_by_its_own_measure(model):
    task, truth = hold_out(OTHER_CITY, 7, "masked", users=60)
    found = {objective: scores(model, task, truth, objective) for objective in OBJECTIVES}
    assert max(found, key=lambda name: found[name]["geobleu"]) == "geobleu"
    assert max(found, key=lambda name: found[name]["accuracy"]) == "accuracy"
    assert min(found, key=lambda name: found[name]["dtw"]) == "distance"


@pytest.mark.slow
def test_top_cells_are_calibrated_and_the_same_for_every_objective(model):
    task, truth = hold_out(OTHER_CITY, 7, "masked", users=60)
    forecast, truth = predict(model, task, top=5), truth.take(task.users)
    probability = forecast.top_probability
    hit = (forecast.top_x == truth.x[:, None]) & (forecast.top_y == truth.y[:, None])
    assert hit.mean(axis=0) == pytest.approx(probability.mean(axis=0), abs=0.04)
    assert np.abs(
        np.bincount((probability[:, 0] * 5).astype(int), (probability - hit)[:, 0])
    ).sum() < (0.05 * len(hit))
    assert np.array_equal(forecast.x, forecast.top_x[:, 0])
    assert np.array_equal(predict(model, task, "distance", top=5).top_probability, probability)


def test_the_recording_pattern_tells_an_arrival_from_a_journey():
    rng, rows = np.random.default_rng(0), []
    for uid in range(25):
        for day in range(30):
            start = rng.integers(10, 36)
            for step, x in enumerate([20 + uid, 50 + uid, 80 + uid]):
                rows.append((uid, day, start + step, *([999, 999] if day >= 25 else [x, 7])))
    task = masked_task(records_of(rows))
    model = fitted(task, rows=12_000)
    for objective in OBJECTIVES:
        x = predict(model, task, objective).x.reshape(25, 5, 3)
        assert (x == np.arange(25)[:, None, None] + [20, 50, 80]).mean() > 0.97


def test_rows_masked_in_the_middle_lean_on_the_records_around_them(model):
    hidden = np.random.default_rng(0).random(OTHER_CITY.n_rows) < 0.1
    task, truth = masked_task(Records.of(OTHER_CITY, hidden)), OTHER_CITY.where(hidden)
    ahead = scores(model, *hold_out(OTHER_CITY, 7, "masked", users=60))
    assert scores(model, task, truth)["error_km"] < 0.8 * ahead["error_km"]


@pytest.mark.slow
def test_a_short_history_borrows_the_cells_of_its_neighbours():
    def commuter(uid, home, work):
        days = [(day, slot) for day in range(21) for slot in (2, 10, 22, 28, 44)]
        return [(uid, d, t, *(work if 20 < t < 30 else home)) for d, t in days]

    rows = [row for uid in range(6) for row in commuter(uid, (20, 20), (40, 45))]
    rows += [row for uid in range(6, 30) for row in commuter(uid, (150, 90), (120, 60))]
    task = masked_task(records_of([*rows, (99, 15, 2, 20, 20), (99, 16, 24, 999, 999)]))
    model, tally = fitted(task), Counter()
    for each in (model, registry.create("routine")):
        forecast = predict(each, task, top=2, tally=tally)
        assert (40, 45) in zip(forecast.top_x[0], forecast.top_y[0], strict=True)
    assert tally[SHORT_HISTORY] == 2
    similar = model.explain(model.prepare(task), 30, Request()).tables["similar users"]
    assert set(similar["uid"].to_pylist()) <= set(range(6))


def test_the_explanation_gives_the_answer_and_the_probabilities_of_the_forecast(model):
    task, _ = hold_out(OTHER_CITY, 7, "masked", users=1)
    forecast = predict(model, task, "geobleu", top=3)
    explanation = model.explain(model.prepare(task), int(task.users[0]), Request("geobleu"))
    table = explanation.tables["candidates"].to_pydict()
    assert table["answer x"][::3] == forecast.x.tolist()
    assert table["y"] == forecast.top_y.ravel().tolist()
    assert table["probability"] == pytest.approx(forecast.top_probability.ravel())
    assert any("at this time of day" in reasons for reasons in table["reasons"])


@pytest.mark.slow
def test_the_built_in_score_stands_in_for_a_missing_ranker_and_says_why(city):
    masked, ahead, tally = masked_task(city[0]), forecast_task(city[0], 1), Counter()
    for_masked, unfitted = fitted(masked, rows=8000), registry.create("routine", {"effort": "fast"})
    assert rows_of(predict(for_masked, ahead, tally=tally)) == rows_of(predict(unfitted, ahead))
    predict(for_masked, masked, tally=tally)
    assert (tally[OTHER_CASE], tally[TOO_LITTLE_DATA]) == (40, 0)
    tiny = forecast_task(records_of([(1, day, 9, 4, 4) for day in range(3)]), 1)
    assert set(predict(fitted(tiny), tiny, tally=tally).x) == {4}
    assert tally[TOO_LITTLE_DATA] == 1


@pytest.mark.slow
def test_fitting_does_not_depend_on_the_number_of_threads(city):
    prints = set()
    for threads in (1, 2):
        with threadpool_limits(threads):
            model = fitted(masked_task(city[0]), rows=8000)
        assert model.weights()
        prints.add(model.fingerprint())
    assert len(prints) == 1


@pytest.mark.slow
def test_a_long_dense_stale_history_on_a_fine_grid_keeps_its_routine(model):
    grid, rng = (
        Grid(width=4000, height=3000, cell_meters=50, slots_per_day=96),
        np.random.default_rng(0),
    )

    def cell(slot):
        return (3900, 12) if 36 <= slot < 68 else (15, 2990)

    rows = [
        (1, day, slot, *(rng.integers(1, 3000, 2) if rng.random() < 0.1 else cell(slot)))
        for day in (*range(30), *range(700, 720))
        for slot in range(96)
    ]
    task = forecast_task(records_of([*rows, (2, 1800, 0, 1, 1)], grid), 12)
    # A model from a city of sparse, irregular people is less sure of this one.
    for (each, least), objective in product([(fitted(task), 0.98), (model, 0.8)], OBJECTIVES):
        found = [row for row in rows_of(predict(each, task, objective)) if row[0] == 1]
        assert len(found) == 12 * 96
        assert np.mean([np.allclose(row[3:], cell(row[2]), atol=30) for row in found]) > least


def test_a_masked_day_of_many_short_slots_is_decoded_whole():
    rows = [
        (1, day, slot, *([999, 999] if day == 6 else [9, 9] if slot < 150 else [60, 30]))
        for day in range(7)
        for slot in range(288)
    ]
    task = masked_task(records_of(rows, Grid(slots_per_day=288)))
    model = fitted(task)
    for objective in ("geobleu", "distance"):
        x = predict(model, task, objective).x
        assert np.mean(np.abs(x - np.where(np.arange(288) < 150, 9, 60)) <= 1) > 0.98


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.tuples(st.integers(1, 3), st.sampled_from([0, 1, 2, 40, 900]), st.integers(0, 47)),
        st.sampled_from([(1, 1), (1, 2), (200, 200), (77, 3), (999, 999)]),
        max_size=25,
    ),
    st.sampled_from(OBJECTIVES),
    st.booleans(),
    st.booleans(),
)
def test_any_small_city_gets_cells_on_the_grid_and_sound_probabilities(
    model, cells, objective, masked, use_ranker
):
    cells = cells | {(1, 1, 5): (1, 1), (1, 1, 6): (999, 999)}
    records = records_of([(*time, *cell) for time, cell in cells.items()])
    task = masked_task(records) if masked else forecast_task(records, 1)
    forecast = predict(model if use_ranker else fitted(task), task, objective, top=30)
    assert all(1 <= cell <= 200 for row in rows_of(forecast) for cell in row[3:])
    probability = forecast.top_probability
    assert (probability[:, 0] > 0).all()
    assert (np.diff(probability) <= 0).all()
    assert (probability.sum(axis=1) <= 1 + 1e-5).all()
    for x, y, listed in zip(forecast.top_x, forecast.top_y, probability > 0, strict=True):
        assert len(set(zip(x[listed], y[listed], strict=True))) == listed.sum()
