import math

import pytest
from affine import Affine
from rasterio.crs import CRS

from geoseg.rasters.grid import Grid

EARTH_RADIUS = 6_378_137
MERCATOR_60_NORTH = EARTH_RADIUS * math.asinh(math.tan(math.radians(60)))


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        (32633, Affine(0.5, 0, 500_000, 0, -0.25, 5e6), (0.5, 0.25)),
        (32633, Affine.translation(500_000, 5e6) @ Affine.rotation(30) @ Affine.scale(0.5), (0.5, 0.5)),
        (2263, Affine(1, 0, 1e6, 0, -1, 2e5), (0.3048, 0.3048)),
        (3857, Affine(1, 0, 0, 0, -1, MERCATOR_60_NORTH), (0.501, 0.5)),
        (4326, Affine(1e-5, 0, 10, 0, -1e-5, 60), (0.558, 1.114)),
        (4326, Affine(1e-5, 0, 180 - 50.5e-5, 0, -1e-5, 0), (1.113, 1.106)),
    ],
    ids=["oblong", "rotated", "us-feet", "mercator", "degrees", "antimeridian"],
)
def test_pixel_size_is_metres_on_the_ground(crs, transform, metres):
    assert Grid(100, 100, transform, CRS.from_epsg(crs)).pixel_size_m() == pytest.approx(metres, rel=2e-3)


def test_no_scale_is_guessed():
    assert Grid(10, 10, Affine.scale(0.5), None).pixel_size_m() is None
    assert Grid(10, 10, Affine(1, 0, 5e5, 0, -1, 5e6), CRS.from_epsg(4326)).pixel_size_m() is None


def test_resizing_keeps_the_extent_and_a_stated_scale():
    grid = Grid(100, 60, Affine(2, 0, 5, 0, -2, 9), None, (0.1, 0.1)).resized(25, 30)
    assert grid.transform @ (30, 25) == (125, -191)
    assert grid.pixel_size_m() == pytest.approx((0.2, 0.4))
