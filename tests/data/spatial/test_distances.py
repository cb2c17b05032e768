import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Geod

from nextstop.data.spatial import distances as earth

SPHERE = Geod(a=1000 * earth.RADIUS_KM, f=0)
points = st.tuples(st.floats(-85, 85), st.floats(-179.9, 179.9))


@given(points, points)
def test_haversine_is_pyprojs_distance_on_the_sphere(one, other):
    meters = SPHERE.inv(*one[::-1], *other[::-1])[2]
    assert earth.haversine_km(*one, *other) == pytest.approx(meters / 1000, abs=1e-3)


@given(points)
def test_a_position_in_space_leads_back_to_its_degrees(point):
    assert earth.from_space(earth.to_space(*point)) == pytest.approx(point, abs=1e-9)
