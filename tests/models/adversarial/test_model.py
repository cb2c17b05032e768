import pickle
from dataclasses import replace

import adversarial_plain as plain
import numpy as np
import pytest
from cities import records_of, rows_of

from nextstop.data.grid import Grid
from nextstop.data.questions import forecast_task, hold_out, masked_task
from nextstop.errors import InputError
from nextstop.metrics.scores import score
from nextstop.models import registry
from nextstop.models.adversarial.timelines import Timelines, timed_rows
from nextstop.models.forecaster import Request

SMALL_PAPER = {"preset": "paper", "window": 8, "width": 16, "layers": 1, "batch_size": 64}
KINDS = {
    "default": {},
    "feedback": {"feedback": True},
    "paper": SMALL_PAPER | {"groups": False},
    "groups": {"groups": True, "smallest_group": 200, "batch_size": 64},
}


@pytest.fixture(scope="module")
def task(city):
    return masked_task(city[0])


@pytest.fixture(scope="module")
def models(task):
    fitted = {kind: registry.create("adversarial", s | {"epochs": 2}) for kind, s in KINDS.items()}
    for model in fitted.values():
        model.fit([task])
    return fitted


def predict(model, task, users=None, top=0):
    return model.predict(
        model.prepare(task), task.users if users is None else users, Request(top=top)
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_users_answer_is_the_same_alone_as_among_all(models, city, kind):
    task, top = forecast_task(city[0], 1), 3 * models[kind].has_probabilities
    together = predict(models[kind], task, top=top)
    for user in (0, 17, 39):
        alone, rows = predict(models[kind], task, np.array([user]), top), together.rows(user)
        assert np.array_equal(alone.cells(), together.cells()[rows])
        assert np.array_equal(alone.top_probability, together.top_probability[rows])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["default", "feedback", "paper"])
def test_the_batched_rollout_equals_a_loop_over_users_and_slots(models, task, kind):
    users = task.users[:3]
    forecast, learner = (
        predict(models[kind], task, users),
        models[kind].trained_learner([1, 2, 3, 4]),
    )
    histories = plain.users_of(Timelines.of(task.history.take(users), task.days_off))
    asked = np.split(timed_rows(forecast, task.days_off), forecast.offsets[1:-1])
    looped = np.concatenate(
        [plain.roll_out(learner, *pair) for pair in zip(histories, asked, strict=True)]
    )
    # Batches of another size round differently, which may tip a near tie.
    assert np.mean((looped == np.stack([forecast.x, forecast.y], 1)).all(1)) > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_saved_or_pickled_model_answers_alike(models, task, kind, tmp_path):
    models[kind].save(tmp_path)
    expected = rows_of(predict(models[kind], task))
    for copy in (registry.load(tmp_path), pickle.loads(pickle.dumps(models[kind]))):
        assert rows_of(predict(copy, task)) == expected
        assert copy.fingerprint() == models[kind].fingerprint()


@pytest.mark.slow
def test_the_default_beats_the_baselines_on_days_that_it_has_not_seen(models, task, city):
    truth, _ = city[1].take(task.users).at(task.slots(task.users))

    def scores(model):
        steps = model.predict_steps(model.prepare(task), task.users, truth)
        return score(steps, truth).overall(), score(predict(model, task), truth).overall()

    steps, days = scores(models["default"])
    stay, mode = scores(registry.create("last-cell"))[0], scores(registry.create("user-mode"))[1]
    assert steps["accuracy"] > 1.2 * stay["accuracy"]
    assert steps["error_km"] < stay["error_km"]
    assert days["geobleu"] > mode["geobleu"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_step_reads_the_true_rows_before_it_and_no_others(models, city, kind):
    task, truth = hold_out(city[0].observed(), 4, "next-step")
    later = truth.take(task.users)
    moved = replace(later, x=np.where(later.day >= 28, 201 - later.x, later.x))
    model = models[kind]
    first, second = (
        model.predict_steps(model.prepare(task), task.users, t) for t in (later, moved)
    )
    after_a_moved_row = np.append(
        False, (later.day[:-1] >= 28) & (np.diff(later.user_of_rows()) == 0)
    )
    assert np.array_equal(first.cells()[~after_a_moved_row], second.cells()[~after_a_moved_row])
    assert np.mean(first.cells()[after_a_moved_row] != second.cells()[after_a_moved_row]) > 0.2


@pytest.mark.slow
def test_top_cells_are_distinct_own_cells_in_order_of_probability(models, task):
    forecast = predict(models["default"], task, task.users[:1], top=40)
    probability, own = forecast.top_probability, set(rows_of(task.history.take(task.users[:1])))
    assert (np.diff(probability) <= 0).all()
    assert (probability.sum(1) < 1).all()
    for x, y, real in zip(forecast.top_x, forecast.top_y, probability > 0, strict=True):
        cells = set(zip(x[real].tolist(), y[real].tolist(), strict=True))
        assert len(cells) == real.sum() <= 24
        assert cells <= {row[3:] for row in own}
    assert not models["paper"].has_probabilities


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["default", "feedback"])
def test_masked_rows_before_between_and_without_records_are_answered(models, kind):
    rows = [(1, 0, 3, 999, 999), (1, 1, 3, 5, 6), (1, 2, 3, 999, 999), (1, 2, 4, 999, 999)]
    rows += [(1, 3, slot, 5, 6) for slot in range(9)] + [(1, 4, 3, 999, 999), (2, 4, 3, 999, 999)]
    rows += [(3, 0, 0, 70, 80), (3, 4, 1, 999, 999)]
    answers = rows_of(predict(models[kind], masked_task(records_of(rows))))
    assert [row[3:] for row in answers] == [(5, 6)] * 5 + [(70, 80)]


@pytest.mark.slow
def test_each_group_has_its_own_network_and_a_merger_is_announced(models, task, caplog):
    assert len(models["groups"].weights()) > 2
    model = registry.create("adversarial", {"groups": True, "smallest_group": 10**6})
    assert [unit.name for unit in model.training_units([task])] == ["all-users"]
    assert "these share one: group 1 has" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["default", "paper"])
def test_an_explanation_has_the_predicted_cells_and_the_last_records(models, task, kind):
    model, user = models[kind], int(task.users[0])
    tables = model.explain(model.prepare(task), user, Request()).tables
    assert tables["Answers"]["x"].to_pylist() == predict(model, task, task.users[:1]).x.tolist()
    last = task.history.y[task.history.rows(user)][-model.settings.window :]
    assert tables["The window at the start"]["y"].to_pylist() == last.tolist()


@pytest.mark.slow
def test_data_that_the_model_cannot_use_is_refused(models):
    rows = [(1, 0, 0, 5, 6), (1, 1, 0, 999, 999)]
    with pytest.raises(InputError, match="same --cell-meters"):
        models["default"].prepare(masked_task(records_of(rows, Grid(slots_per_day=24))))
    with pytest.raises(InputError, match="two records or more"):
        registry.create("adversarial").fit([masked_task(records_of(rows))])
    with pytest.raises(InputError, match="not been trained"):
        registry.create("adversarial").prepare(masked_task(records_of(rows)))
