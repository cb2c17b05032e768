import numpy as np
import pyarrow as pa
import pytest
from pyproj import Geod

from nextstop.data.trips.answers import Located, Ranked
from nextstop.metrics.destinations import measure_answers


def test_measures_equal_a_loop_over_trips():
    rng, names = np.random.default_rng(0), pa.array(list("abcdefghijklmnop"))
    place = np.array([rng.permutation(16)[:12] for _ in range(200)])
    place[np.arange(12) >= rng.integers(1, 13, (200, 1))] = -1
    lat, lng = rng.normal(-33.9, 0.01, (200, 13)), rng.normal(151.2, 0.01, (200, 13))
    end = rng.integers(16, size=200)
    ranked = Ranked.of(names, place, lat[:, :12], lng[:, :12], np.zeros(place.shape))
    found = measure_answers(
        ranked, Located(np.arange(201), names.take(end), lat[:, 12], lng[:, 12])
    )
    sphere = Geod(a=6_371_008.8, f=0)
    for trip in range(200):
        ranks = np.flatnonzero(place[trip] >= 0)
        meters = [
            sphere.inv(lng[trip, r], lat[trip, r], lng[trip, 12], lat[trip, 12])[2] for r in ranks
        ]
        assert found["error_km"][trip] == pytest.approx(meters[0] / 1000)
        for k in (1, 5, 10):
            assert found[f"hit@{k}"][trip] == (min(meters[:k]) <= 500)
            assert found[f"recall@{k}"][trip] == (end[trip] in place[trip, :k])
    assert 0 < found["hit@1"].mean() < found["hit@10"].mean() < 1
