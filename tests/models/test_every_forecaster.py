"""What holds for each registered forecaster, whatever its method."""

import pickle
from collections import Counter

import numpy as np
import pytest
from cities import records_of, rows_of

from nextstop.data.questions import forecast_task, hold_out, masked_task
from nextstop.data.synthetic.city import synthesize
from nextstop.models import registry
from nextstop.models.forecaster import NO_HISTORY, ONE_RECORD, Forecaster, Request

REQUEST = Request("geobleu")
TRUTH = synthesize(12, seed=2, days=16)[1]


def fitted(name, task):
    has_epochs = "epochs" in registry.model_type(name).settings_type.model_fields
    model = registry.create(name, {"epochs": 1} if has_epochs else {})
    model.fit([task])
    return model


def answer(model, task, users=None, tally=None):
    users = task.users if users is None else users
    return rows_of(model.predict(model.prepare(task), users, REQUEST, tally))


def scrambled(rows):
    x, y = np.random.default_rng(0).integers(1, 201, (2, TRUTH.n_rows))
    return TRUTH.located(np.where(rows, x, TRUTH.x), np.where(rows, y, TRUTH.y))


@pytest.fixture(scope="module")
def task():
    return hold_out(TRUTH, 2, "masked")[0]


@pytest.fixture(scope="module", params=registry.FORECASTERS)
def model(request, task):
    return fitted(request.param, task)


@pytest.mark.parametrize("protocol", ["masked", "forecast"])
@pytest.mark.slow
def test_scrambling_the_hidden_coordinates_changes_no_prediction(model, protocol):
    task, _ = hold_out(TRUTH, 2, protocol, users=6)
    hidden = TRUTH.day >= task.days.start
    if protocol == "masked":
        hidden &= np.isin(TRUTH.user_of_rows(), task.users)
    other, _ = hold_out(scrambled(hidden), 2, protocol, users=6)
    assert answer(fitted(model.name, task), task) == answer(fitted(model.name, other), other)


def test_one_step_ahead_an_answer_depends_on_no_row_from_its_own_onwards(model):
    if type(model).predict_steps is Forecaster.predict_steps:
        pytest.skip("it forecasts whole days")
    task, truth = hold_out(TRUTH, 2, "next-step")
    city, later = model.prepare(task), truth.take(task.users)
    step = np.arange(later.n_rows) - np.repeat(later.offsets[:-1], later.counts)
    changed = later.located(np.where(step >= 4, 201 - later.x, later.x), later.y)
    first, second = (model.predict_steps(city, task.users, rows) for rows in (later, changed))
    assert rows_of(first.where(step <= 4)) == rows_of(second.where(step <= 4))


def test_exactly_the_asked_slots_are_answered_on_the_grid(model, task):
    rows = answer(model, task)
    asked = task.slots(task.users)
    assert [row[:3] for row in rows] == [
        row[:3] for row in rows_of(asked.located(*[asked.day] * 2))
    ]
    assert all(1 <= cell <= 200 for row in rows for cell in row[3:])


def test_an_answer_does_not_depend_on_who_else_is_asked(model, task):
    alone = [row for user in task.users for row in answer(model, task, np.array([user]))]
    assert alone == answer(model, task)


def test_a_saved_or_shipped_model_answers_the_same(model, task, tmp_path):
    model.save(tmp_path)
    loaded = registry.load(tmp_path)
    assert loaded.fingerprint() == model.fingerprint()
    assert answer(loaded, task) == answer(pickle.loads(pickle.dumps(model)), task)
    assert answer(loaded, task) == answer(model, task)


def test_users_with_one_record_or_none_are_answered_and_counted(model):
    odd = [(101, 3, 20, 7, 9), (101, 15, 20, 999, 999), (102, 15, 21, 999, 999)]
    task, tally = masked_task(records_of(rows_of(TRUTH) + odd)), Counter()
    busiest = Counter(row[3:] for row in rows_of(TRUTH)).most_common(1)[0][0]
    assert answer(model, task, tally=tally) == [(101, 15, 20, 7, 9), (102, 15, 21, *busiest)]
    assert (tally[ONE_RECORD], tally[NO_HISTORY]) == (1, 1)


def test_a_city_of_one_person_gets_a_forecast_and_an_explanation(model):
    rows = [(5, day, slot, 10, 10 + slot // 24) for day in range(4) for slot in range(0, 48, 3)]
    task = forecast_task(records_of(rows), 1)
    alone = fitted(model.name, task)
    found = answer(alone, task)
    assert len(found) == 48
    assert {row[3:] for row in found} <= {(10, 10), (10, 11)}
    assert alone.explain(alone.prepare(task), 0, REQUEST).facts
