"""Fill around the picture is nodata, whether or not the file says so."""

from contextlib import closing

import numpy as np
import pytest
import rasterio
from rasterio.enums import Resampling
from scipy import ndimage

import geoseg
from geoseg.rasters.imagery import open_image
from geoseg.rasters.resample import fill_missing, read_resampled
from geoseg.rasters.sources import RasterSource
from tests.helpers import blobs, painted, read_band, village, write_raster

PHOTO = blobs((600, 700), 0).clip(60, 200)
ROWS, COLUMNS = np.indices((600, 700))
TURNED = (ROWS * 0.3 + COLUMNS > 150) & (ROWS - COLUMNS * 0.2 < 480)


def valid_in(path, tile=(600, 700), **options):
    image = open_image(RasterSource(str(path)), **options)
    valid = np.ones(image.grid.box.shape, bool)
    with closing(image.reader()) as reader:
        for box in image.grid.box.tiles(*tile):
            found = reader.read(box)[1]
            valid[box.within(image.grid.box)] = True if found is None else found
            assert reader.touches(box) or not found.any()
    return valid


@pytest.mark.parametrize("tiled", [False, True])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("uint8", 0), ("uint8", 255), ("uint8", (255, 0, 255)), ("uint16", 65535), ("float32", -9999)],
)
def test_a_collar_is_found_to_the_pixel(dtype, fill, tiled):
    pixels = np.where(TURNED, PHOTO.astype(dtype), np.array(fill, dtype).reshape(-1, 1, 1))
    assert np.array_equal(valid_in(write_raster("a.tif", pixels, tiled=tiled), (97, 131)), TURNED)


@pytest.mark.parametrize("width", [1, 5, 40])
def test_a_thin_collar_is_found(width):
    assert np.array_equal(valid_in(write_raster("a.tif", PHOTO * (width <= COLUMNS))), width <= COLUMNS)


@pytest.mark.parametrize(("fill", "nodata"), [(0, None), (255, None), (0, 0)])
def test_jpeg_fringe_goes_with_the_collar(fill, nodata):
    layout = {"compress": "jpeg", "photometric": "ycbcr", "tiled": True, "nodata": nodata}
    valid = valid_in(write_raster("a.tif", np.where(TURNED, PHOTO, np.uint8(fill)), **layout), (97, 131))
    assert not valid[~TURNED].any()
    assert valid[ndimage.binary_erosion(TURNED, iterations=6, border_value=1)].all()


@pytest.mark.parametrize("fill", [0, 255])
def test_shadows_and_white_roofs_stay(fill):
    pixels = PHOTO.copy()
    pixels[:, :, :100] = fill
    pixels[:, 200:400, 300:500] = fill  # huge, but inside
    pixels[:, 50:80, 103:140] = fill  # beside the collar
    pixels[:, :60, 400:480] = fill  # cut by the edge
    assert np.array_equal(valid_in(write_raster("a.tif", pixels)), COLUMNS >= 100)


def test_a_collar_is_found_in_the_overviews_of_fine_imagery():
    path = write_raster("a.tif", PHOTO * TURNED, tiled=True)
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2, 4], Resampling.average)
    assert np.array_equal(valid_in(path, (97, 131), gsd=0.1), TURNED)
    image = open_image(RasterSource("a.tif"), gsd=0.1)
    grid = image.grid.resized(60, 70)
    _, coverage = read_resampled(image.reader(), grid, grid.box)
    assert coverage.mean() == pytest.approx(TURNED.mean(), abs=0.01)


def test_nodata_names_fill_that_reaches_no_edge():
    hole = (abs(ROWS - 300) < 50) & (abs(COLUMNS - 300) < 50)
    path = write_raster("a.tif", np.where(hole, np.uint8(7), PHOTO))
    assert np.array_equal(valid_in(path, nodata=7), ~hole)
    assert valid_in(path, nodata=7 - 256).all()


@pytest.mark.parametrize("fill", [0, 255])
def test_a_collar_does_not_hide_the_other_image_of_a_mosaic(fill, colour_model):
    west, east = painted(village()), painted(village())
    west[:, :, 110:], east[:, :, :90] = fill, fill
    files = [write_raster("west.tif", west), write_raster("east.tif", east)]
    (result,) = geoseg.predict(files, model=colour_model, mosaic=True)
    assert np.array_equal(read_band(result.class_map), village())


@pytest.mark.parametrize("turned", [False, True])
def test_missing_pixels_mirror_the_picture(turned):
    pixels, valid = PHOTO[:, :50, :80], (COLUMNS[:50, :80] >= 30) & (COLUMNS[:50, :80] < 42)
    expected = np.pad(pixels[:, :, 30:42], [(0, 0), (0, 0), (30, 38)], "symmetric")
    if turned:
        pixels, valid, expected = pixels.swapaxes(1, 2), valid.T, expected.swapaxes(1, 2)
    assert np.array_equal(fill_missing(pixels * valid, valid), expected)
