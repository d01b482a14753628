import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st

from geoseg.arrays import Box
from geoseg.vectors.placement import burn, polygon_runs


@given(st.integers(0, 10**6))
def test_runs_hold_the_pixels_that_gdal_burns(seed):
    random, box = np.random.default_rng(seed), Box(-3, 5, 30, 44)
    corners = random.uniform(-10, 55, (4, 7, 2))
    shapes = shapely.make_valid(shapely.polygons(corners), method="structure", keep_collapsed=False)
    found = np.zeros((len(shapes), *box.shape), int)
    for owner, row, left, right in zip(*polygon_runs(shapes, box).moved(-box.top, -box.left), strict=True):
        found[owner, row, left:right] += 1
    assert np.array_equal(found, [burn(shapes[n : n + 1], box) for n in range(len(shapes))])
