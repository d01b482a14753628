import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from rasterio import warp
from rasterio.crs import CRS

from geoseg.arrays import Box
from geoseg.rasters.grid import Grid
from geoseg.vectors.files import VectorFile
from geoseg.vectors.placement import burn, polygon_runs, polygons_on
from tests.helpers import UTM, utm


@given(st.integers(0, 10**6))
def test_runs_hold_the_pixels_that_gdal_burns(seed):
    random, box = np.random.default_rng(seed), Box(-3, 5, 30, 44)
    corners = random.uniform(-10, 55, (4, 7, 2))
    shapes = shapely.make_valid(shapely.polygons(corners), method="structure", keep_collapsed=False)
    found = np.zeros((len(shapes), *box.shape), int)
    for owner, row, left, right in zip(*polygon_runs(shapes, box).moved(-box.top, -box.left), strict=True):
        found[owner, row, left:right] += 1
    assert np.array_equal(found, [burn(shapes[n : n + 1], box) for n in range(len(shapes))])


@pytest.mark.parametrize("reach", [0.01, 1, 60])
def test_a_long_border_stays_on_its_parallel(reach):
    grid = Grid(1000, 1000, utm(), CRS.from_string(UTM))
    (longitude,), (latitude,) = warp.transform(UTM, "EPSG:4326", [500_250], [4_999_750])
    south = shapely.box(longitude - reach, latitude - reach, longitude + 2 * reach, latitude)
    frame = geopandas.GeoDataFrame(geometry=[south], crs=4326)
    (placed,), _ = polygons_on(frame, grid, VectorFile("a"))
    assert shapely.contains_xy(placed, 500, [499.9, 500.1]).tolist() == [False, True]
