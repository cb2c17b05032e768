import numpy as np
import pytest
from cities import records_of
from dtaidistance import dtw_ndim
from hypothesis import given, settings
from hypothesis import strategies as st

from nextstop.data.grid import Grid
from nextstop.models.similarity import NOBODY, SignatureIndex, signatures_of
from nextstop.models.similarity.dtw import dtw_distances
from nextstop.models.similarity.signatures import POINTS

seeds = st.integers(0, 2**32 - 1)


def dtaidistance(first, second, band=None):
    points = (np.ascontiguousarray(sequence.T, float) for sequence in (first, second))
    window = None if band is None else band + 1
    return dtw_ndim.distance_fast(*points, window=window, inner_dist="euclidean")


def wandering(rng, length, side):
    """Stays of random lengths near a random home."""
    stays = rng.integers(1, side + 1, (2, 1)) + rng.integers(0, side // 8 + 1, (2, length))
    return stays[:, np.cumsum(rng.random(length) < 0.3) % length].astype(np.int16)


@given(seeds, st.integers(1, 140), st.sampled_from([2, 200, 29_000]))
@settings(max_examples=30)
def test_batched_distances_of_unequal_lengths_equal_dtaidistance(seed, count, side):
    rng = np.random.default_rng(seed)
    query, *others = (wandering(rng, n, side) for n in rng.integers(1, 40, count + 1))
    expected = [dtaidistance(query, other) for other in others]
    np.testing.assert_allclose(dtw_distances(query, others), expected, rtol=1e-5)


@given(
    seed=seeds,
    count=st.sampled_from([1, 2, 63, 64, 65, 129, 400, 1100]),
    side=st.sampled_from([2, 16, 200, 29_000]),
    k=st.integers(1, 70),
    band=st.sampled_from([0, 1, 2, 5, 47]),
)
@settings(max_examples=60)
def test_pruned_search_finds_the_same_neighbours_as_dtaidistance(seed, count, side, k, band):
    rng = np.random.default_rng(seed)
    signatures = np.array([wandering(rng, POINTS, side) for _ in range(count + 1)])
    pool = np.delete(np.arange(count + 1), rng.integers(count + 1))
    users = rng.integers(0, count + 1, 2)
    index = SignatureIndex.over(signatures, pool)
    found, distances = index.nearest(signatures[users], users, k, band)
    for user, neighbours, measured in zip(users, found, distances, strict=True):
        true = {o: dtaidistance(signatures[user], signatures[o], band) for o in pool if o != user}
        n = min(k, len(true))
        # Comparing distances, not users, allows for ties.
        np.testing.assert_allclose(measured[:n], sorted(true.values())[:n], rtol=1e-5)
        np.testing.assert_allclose(measured[:n], [true[o] for o in neighbours[:n]], rtol=1e-5)
        assert len(set(neighbours[:n])) == n
        assert (neighbours[n:] == NOBODY).all()
        assert np.isinf(measured[n:]).all()


@pytest.mark.parametrize("slots_per_day", [24, 48, 288])
def test_a_signature_is_the_usual_working_day_then_the_usual_day_off(slots_per_day):
    days_off = np.arange(14) % 7 >= 5

    def cell(day, hour):
        if day == 2 or not 9 <= hour < 17:
            return 5, 6
        return (70, 80) if days_off[day] else (30, 40)

    rows = [
        (1, day, slot, *cell(day, slot * 24 // slots_per_day))
        for day in range(14)
        for slot in range(slots_per_day)
    ]
    history = records_of(rows, Grid(slots_per_day=slots_per_day)).observed()
    signature = list(map(tuple, signatures_of(history, days_off, 14)[0].T.tolist()))
    assert set(signature[10:16]) == {(30, 40)}
    assert set(signature[34:40]) == {(70, 80)}
    assert set(signature[:8] + signature[18:32] + signature[42:]) == {(5, 6)}
