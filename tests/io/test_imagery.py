"""Each way of storing one scene gives the same map."""

from pathlib import Path

import numpy as np
import pytest
import rasterio

import geoseg
from tests.helpers import PAINTS, painted, read_band, village, write_raster, write_village

TRUTH = village()
PIXELS = painted(TRUTH)
VALID = np.add.outer(np.arange(150), np.arange(200)) > 90
INFRARED = np.random.default_rng(0).integers(0, 200, (1, 150, 200), np.uint8)
RGBA = ["red", "green", "blue", "alpha"]


def with_palette(path):
    with rasterio.open(write_raster(path, TRUTH), "r+") as dataset:
        dataset.write_colormap(1, dict(enumerate(map(tuple, PAINTS))))


COMPLETE = {
    "planar": lambda path: write_raster(path, PIXELS, interleave="band", tiled=True, endianness="big"),
    "bgr": lambda path: write_raster(path, PIXELS[::-1], colours=["blue", "green", "red"]),
    "infrared-as-alpha": lambda path: write_raster(path, np.vstack([PIXELS, INFRARED]), colours=RGBA),
    "12-bit": lambda path: write_raster(path, PIXELS.astype(np.uint16) * 16),
    "reflectance": lambda path: write_raster(path, PIXELS.astype(np.float32) / 700),
    "one-band-at-nodata": lambda path: write_raster(path, np.where(PIXELS == 220, 255, PIXELS), nodata=255),
    "palette": with_palette,
}
HOLED = {
    "nodata": lambda path: write_raster(path, PIXELS * VALID, nodata=0),
    "alpha": lambda path: write_raster(path, np.vstack([PIXELS, VALID[None] * np.uint8(255)]), colours=RGBA),
    "mask": lambda path: write_raster(path, PIXELS, mask=VALID),
    "nan": lambda path: write_raster(path, np.where(VALID, PIXELS, np.nan).astype(np.float32)),
}


@pytest.mark.parametrize("form", COMPLETE)
def test_forms_of_one_scene(form, colour_model):
    COMPLETE[form]("a.tif")
    result = geoseg.predict("a.tif", model=colour_model)
    assert np.array_equal(read_band(result.class_map), TRUTH)
    assert (result.stretch is not None) == (form in ("12-bit", "reflectance"))


@pytest.mark.parametrize("form", HOLED)
@pytest.mark.parametrize("gsd", [0.5, 0.25])
def test_missing_pixels_are_nodata_exactly(form, gsd, colour_model):
    HOLED[form]("a.tif")
    result = geoseg.predict("a.tif", model=colour_model, gsd=gsd)
    classes = read_band(result.class_map)
    assert np.array_equal(classes != 255, VALID)
    assert (classes == TRUTH)[VALID].mean() > 0.98
    assert result.nodata_share == pytest.approx(1 - VALID.mean())


def test_untagged_bands_are_asked_for(colour_model):
    write_raster("a.tif", np.vstack([INFRARED, INFRARED, PIXELS[::-1]]), photometric="minisblack")
    with pytest.raises(geoseg.InputError, match="--bands"):
        geoseg.predict("a.tif", model=colour_model)
    with pytest.raises(geoseg.InputError, match="from 1 to 5"):
        geoseg.predict("a.tif", model=colour_model, bands=[6, 5, 4])
    assert np.array_equal(
        read_band(geoseg.predict("a.tif", model=colour_model, bands=[5, 4, 3]).class_map), TRUTH
    )


@pytest.mark.parametrize("name", ["a.tif", "a.jpg", "a.png"])
def test_a_truncated_file_is_an_error_and_not_a_map_with_holes(name, colour_model):
    noisy = np.random.default_rng(0).integers(0, 255, PIXELS.shape, np.uint8)
    path = write_raster(name, noisy, crs=None)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(geoseg.InputError, match=name):
        geoseg.predict(name, model=colour_model, gsd=0.5)
    assert not Path("a_classes.tif").exists()


def test_the_inputs_compression_does_not_reach_the_output(colour_model):
    write_village(compress="jpeg", photometric="ycbcr", tiled=True)
    with rasterio.open(geoseg.predict("village.tif", model=colour_model).class_map) as dataset:
        assert dataset.compression.name == "deflate"
