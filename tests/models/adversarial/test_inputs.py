from collections import Counter
from datetime import date

import adversarial_plain as plain
import numpy as np
import pytest
import torch
from cities import records_of, trajectories_of
from hypothesis import given
from hypothesis import strategies as st

from nextstop.data.grid import Grid
from nextstop.data.questions import training_task
from nextstop.data.synthetic.city import synthesize
from nextstop.metrics.regularity import group_of, regularity
from nextstop.models import registry
from nextstop.models.adversarial.candidates import MAX_RECORDS
from nextstop.models.adversarial.groups import merge_small_groups
from nextstop.models.adversarial.timelines import timed_rows


@pytest.fixture(scope="module")
def task():
    return training_task(synthesize(6, masked_users=0, seed=3, days=70)[0])


def unit_of(task, **settings):
    return registry.create("adversarial", settings).training_units([task])[0]


@pytest.mark.parametrize("settings", [{}, {"candidates": 3, "window": 2}, {"head": "point"}])
def test_batches_equal_those_of_a_plain_dataset(task, settings):
    examples = unit_of(task, feedback=True, validation_days=0, **settings).training
    dataset = plain.NextRecords(plain.users_of(examples.timelines), examples.settings)
    assert len(dataset) == examples.counts.sum()
    assert examples.counts.max() > MAX_RECORDS
    random = np.random.default_rng(0)
    numbers = np.append(np.arange(20), random.choice(len(dataset), 200))
    batch = {name: torch.from_numpy(a) for name, a in examples.batch(numbers, random).items()}
    expected = torch.utils.data.default_collate([dataset[number] for number in numbers])
    torch.testing.assert_close(batch, expected)


def test_an_example_cannot_see_its_own_cell_or_later_ones():
    rows = [(1, day, slot, 50 + slot, 50) for day in range(6) for slot in range(5)]
    moved = rows[:20] + [(*row[:3], 150, 150 + row[2]) for row in rows[20:]]
    batches = []
    for records in (rows, moved):
        task = training_task(records_of(records))
        examples = unit_of(task, validation_days=0).training
        batches.append(examples.batch(np.arange(20), np.random.default_rng(0)))
    assert (
        batches[1].pop("truth")[-1].tolist() == [150, 150] != batches[0].pop("truth")[-1].tolist()
    )
    np.testing.assert_equal(*batches)


def test_validation_takes_the_last_days_and_training_the_rest(task):
    unit, history = unit_of(task), task.history
    late = history.day > history.day.max() - 5
    first = np.isin(np.arange(history.n_rows), history.offsets)
    for examples, rows in ((unit.validation, late), (unit.training, ~late & ~first)):
        batch = examples.batch(np.arange(examples.counts.sum()), np.random.default_rng(0))
        assert np.array_equal(batch["truth"], np.stack([history.x[rows], history.y[rows]], 1))


def test_a_rank_holds_only_its_own_users_records(task):
    plan = registry.create("adversarial").plan([task])
    held = [len(plan.share(rank, 3).units[0].training.timelines.rows) for rank in range(3)]
    assert sum(held) == task.history.n_rows
    assert max(held) < task.history.n_rows / 2


@pytest.mark.parametrize("grid", [Grid(), Grid(first_date=date(2024, 3, 7))])
def test_weekdays_count_from_monday_with_or_without_dates(grid):
    days = trajectories_of([(1, day, 0, 1, 1) for day in range(7)], grid)
    days_off = np.isin(np.arange(14), [2, 3, 9, 10, 5])
    assert timed_rows(days, days_off)["kind"].tolist() == [3, 4, 5 + 7, 6 + 7, 0, 1 + 7, 2]


@given(st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=40), min_size=1, max_size=4))
def test_regularity_is_the_share_of_the_five_commonest_cells(users):
    rows = [(uid, 0, slot, x, 1) for uid, xs in enumerate(users) for slot, x in enumerate(xs)]
    expected = [sum(n for _, n in Counter(xs).most_common(5)) / len(xs) for xs in users]
    assert regularity(trajectories_of(rows)) == pytest.approx(expected)


def test_groups_have_the_papers_bounds():
    cells = (6, 7, 10, 11, 25, 26)
    rows = [(uid, 0, x, 1 + x, 1) for uid, count in enumerate(cells) for x in range(count)]
    assert group_of(trajectories_of(rows)).tolist() == [1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize(
    ("examples", "bands"),
    [
        ([10, 10, 10, 10], [[1], [2], [3], [4]]),
        ([0, 50, 40, 9], [[1, 2], [3, 4]]),
        ([50, 5, 20, 50], [[1], [2, 3], [4]]),
        ([1, 2, 3, 0], [[1, 2, 3, 4]]),
    ],
)
def test_a_small_group_joins_its_smaller_neighbour(examples, bands):
    assert merge_small_groups(examples, 10) == bands
