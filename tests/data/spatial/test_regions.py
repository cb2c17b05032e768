import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from people import loggers
from pyproj import Geod

import nextstop
from nextstop.data.spatial import tessellation
from nextstop.data.spatial.regions import cell_centers, covering, grid_cells

EARTH = Geod(a=6_371_008.8, f=0)
POINTS = st.lists(st.tuples(st.floats(-80, 80), st.floats(-180, 180)), min_size=1, max_size=30)


def meters(lat, lng, other_lat, other_lng):
    return EARTH.inv(lng, lat, other_lng, other_lat)[2]


@given(POINTS, st.sampled_from([100.0, 500.0, 2000.0]))
def test_a_grid_holds_every_point_in_its_cell_of_the_tessellation(points, size):
    lat, lng = np.array(points).T
    grid = covering(lat, lng, size)
    x, y = grid_cells(grid, lat, lng)
    centres = cell_centers(grid, x, y)
    assert ((x >= 1) & (x <= grid.width) & (y >= 1) & (y <= grid.height)).all()
    assert (meters(lat, lng, *centres) < 0.71 * size).all()
    assert np.array_equal(
        centres, tessellation.cell_centres(*tessellation.cells_of(lat, lng, size), size)
    )


@pytest.mark.parametrize("centre", [(35.7, 139.7), (51.5, 0), (-17, 179.99), (64.8, -147.7)])
def test_distances_in_a_city_are_true_to_a_cell_or_two(centre):
    lat, lng = (centre + np.random.default_rng(0).uniform(-0.2, 0.2, (200, 2))).T
    lng = (lng + 180) % 360 - 180
    grid = covering(lat, lng, 500)
    x, y = grid_cells(grid, lat, lng)
    true = meters(lat[1:], lng[1:], lat[:-1], lng[:-1]) / 500
    assert len(grid.regions) == 1
    assert np.hypot(np.diff(x), np.diff(y)) == pytest.approx(true, abs=3.5, rel=0.04)


def test_a_point_off_the_grid_has_no_cell():
    grid = covering(np.array([47.0]), np.array([8.0]), 500)
    assert np.array_equal(grid_cells(grid, np.array([48.0]), np.array([8.0])), [[0], [0]])


def test_a_forecast_and_a_destination_share_their_cells():
    points = loggers(1, days=3, minutes=5)
    forecast = nextstop.crowd(points, days=1, model="user-mode", min_count=1).to_pandas().dropna()
    last = points[-30:].assign(trip=1, datetime=points.datetime[-30:] + np.timedelta64(1, "D"))
    (place,) = nextstop.destinations(last, points, model="last-point")["place"].to_pylist()
    centre = tessellation.cell_centres(*map(int, place.split("_")), 500)
    assert forecast[["lat", "lng"]].iloc[0].tolist() == pytest.approx(centre, abs=1e-6)
