from collections import Counter

import pytest
from cities import records_of, rows_of, trajectories_of

from nextstop.data.questions import hold_out, masked_task
from nextstop.models.forecaster import Request
from nextstop.models.registry import create


def predict(name, task, **settings):
    model = create(name, settings)
    return rows_of(model.predict(model.prepare(task), task.users, Request()))


def is_a_mode(cell, rows):
    counts = Counter(row[3:] for row in rows)
    return counts[cell] == max(counts.values())


@pytest.mark.parametrize("name", ["user-mode", "slot-mode"])
def test_modes_agree_with_counting_by_hand(city, name):
    task = masked_task(city[0])
    history = rows_of(task.history)
    for uid, _, slot, x, y in predict(name, task)[::5]:
        own = [row for row in history if row[0] == uid]
        then = [row for row in own if row[2] == slot and name == "slot-mode"]
        assert is_a_mode((x, y), then or own)


def test_last_cell_is_the_last_one_before_each_masked_row():
    rows = [(1, 0, 0, 1, 1), (1, 0, 1, 999, 999), (1, 0, 2, 2, 2), (1, 0, 3, 999, 999)]
    assert predict("last-cell", masked_task(records_of(rows))) == [(1, 0, 1, 1, 1), (1, 0, 3, 2, 2)]


@pytest.mark.parametrize(
    ("top_p", "expected"), [(1.0, [0.6, 0.3, 0.1]), (0.8, [2 / 3, 1 / 3, 0]), (0.5, [1, 0, 0])]
)
def test_bigram_draws_from_the_nucleus_in_proportion(top_p, expected):
    path = [x for away in [2] * 6 + [3] * 3 + [4] for x in (1, away)] + [1]
    rows = [(1, 0, slot, x, 1) for slot, x in enumerate(path)]
    rows += [(1, day, slot, 999, 999) for day in range(1, 120) for slot in range(48)]
    xs = [row[3] for row in predict("bigram", masked_task(records_of(rows)), top_p=top_p)]
    assert set(xs[1::2]) == {1}
    shares = [xs[::2].count(away) / len(xs[::2]) for away in (2, 3, 4)]
    assert shares == pytest.approx(expected, abs=0.03)


def test_one_step_ahead_last_cell_is_the_truth_shifted_by_one():
    rows = [(1, day, 0, day + 1, 1) for day in range(6)]
    task, truth = hold_out(trajectories_of(rows), 3, "next-step")
    model = create("last-cell")
    assert model.predict_steps(model.prepare(task), task.users, truth).x.tolist() == [3, 4, 5]
