import numpy as np
import pytest
from cities import rows_of

from nextstop.data.synthetic.city import synthesize
from nextstop.errors import InputError


@pytest.fixture(scope="module")
def truth():
    return synthesize(1000)[1]


def test_recording_matches_the_published_statistics_of_2025(truth):
    user_days = truth.n_users * 75
    active_days = len(np.unique(truth.user_of_rows() * 100 + truth.day))
    chance = np.bincount(truth.slot) / user_days
    assert truth.n_rows / user_days == pytest.approx(131.7e6 / 225_000 / 75, rel=0.05)
    assert 1 - active_days / user_days == pytest.approx(0.11, abs=0.015)
    assert chance[:10].mean() == pytest.approx(0.02, abs=0.005)
    assert chance[14:42].mean() == pytest.approx(0.22, abs=0.02)
    assert (chance[:24].argmax() // 2, 12 + chance[24:].argmax() // 2) in {(8, 17), (7, 17)}


def test_movement_matches_the_statistics_of_real_users(truth):
    figures = []
    for user in range(300):
        one = truth.take(np.array([user]))
        cells, early = one.cells(), one.day <= 60
        shares = np.sort(np.unique(cells[early], return_counts=True)[1])[::-1] / early.sum()
        step = np.hypot(np.diff(one.x), np.diff(one.y))
        new = ~np.isin(cells[~early], cells[early])
        gyration = np.sqrt(one.x.var() + one.y.var())
        stays, nearby = (step == 0).mean(), (step <= 1.5).mean()
        figures.append([shares[0], shares[:5].sum(), stays, nearby, new.mean(), gyration])
    assert np.median(figures, axis=0) == pytest.approx([0.25, 0.53, 0.24, 0.51, 0.15, 14], rel=0.2)


def test_only_the_last_users_are_masked_and_only_on_the_last_days():
    records, _ = synthesize(20, masked_users=3)
    masked = records.where(records.masked)
    assert masked.ids.filter(masked.counts > 0).to_pylist() == [18, 19, 20]
    assert (masked.day.min(), masked.day.max()) == (61, 75)
    assert not masked.x.any()


def test_a_person_depends_on_the_seed_and_not_on_the_size_of_the_city():
    small, large, other = (synthesize(n, seed=seed)[1] for n, seed in [(3, 0), (9, 0), (3, 1)])
    assert rows_of(small) == rows_of(large.take(np.arange(3))) != rows_of(other)


def test_more_masked_users_than_users_is_refused():
    with pytest.raises(InputError, match="cannot mask 6 of 5 users"):
        synthesize(5, masked_users=6)
