"""The ground looks the same, whatever else is in the scene."""

import numpy as np
import pytest

from geoseg.rasters.imagery import open_image
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.sources import RasterSource
from tests.helpers import SAMPLE, blobs, utm, write_raster

with RasterSource(str(SAMPLE / "town.tif")).opened() as dataset:
    GROUND = dataset.read()[:, :384] * np.float32(8) + 200
NOISE = np.random.default_rng(0).normal(size=(3, 576, 800))
BILLOWS = blobs((576, 800), 1)[0] / 255
COVERS = {
    "cloud": 6000 + 3000 * BILLOWS + 30 * NOISE,
    "snow": 3500 + 100 * NOISE,
    "sea": 150 + 10 * NOISE,
    "fill": np.full(NOISE.shape, -9999),
}


def opened(name, pixels, **options):
    return open_image(RasterSource(str(write_raster(name, pixels.astype(np.int16), **options))))


def assert_as_when_clear(stretch):
    low, high = opened("clear.tif", GROUND).stretch
    assert stretch == pytest.approx((low, high), abs=0.06 * (high - low))
    assert (low, high) == pytest.approx(np.percentile(GROUND, (0.1, 99.9)), abs=0.06 * (high - low))


@pytest.mark.parametrize("cover", COVERS)
def test_most_of_a_scene_may_be_covered(cover):
    assert_as_when_clear(opened("a.tif", np.hstack([GROUND, COVERS[cover]])).stretch)


@pytest.mark.parametrize("value", [9000, -9999, 0])
def test_a_spot_inside_the_scene_changes_nothing(value):
    pixels = GROUND.copy()
    pixels[:, 100:140, 100:140] = value
    assert_as_when_clear(opened("a.tif", pixels).stretch)


@pytest.mark.parametrize("cover", COVERS)
def test_a_whole_file_of_a_mosaic_may_be_covered(cover):
    members = [opened("a.tif", COVERS[cover], transform=utm(top=5_000_288)), opened("b.tif", GROUND)]
    for member in Mosaic.of(members).members:
        assert_as_when_clear(member.stretch)


def test_other_kinds_of_value_in_a_mosaic_keep_their_own_stretch():
    reflectance = open_image(RasterSource(str(write_raster("a.tif", GROUND / 10_000))))
    members = [reflectance, opened("b.tif", GROUND)]
    assert [member.stretch for member in Mosaic.of(members).members] == [m.stretch for m in members]
