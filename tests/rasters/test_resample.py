from contextlib import closing

import numpy as np
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.enums import Resampling

from geoseg.rasters import imagery as imagery_module
from geoseg.rasters import resample
from geoseg.rasters.imagery import ImageFileReader, open_image
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import read_resampled
from geoseg.rasters.sources import RasterSource
from tests.helpers import utm, write_raster

NOISE = np.random.default_rng(0).integers(1, 256, (3, 96, 120), np.uint8)


def resampled(path, shape, tile=None):
    imagery = open_image(RasterSource(str(path)))
    grid, pixels = imagery.grid.resized(*shape), np.zeros((3, *shape), int)
    with closing(ImageFileReader(imagery)) as reader:
        for box in grid.box.tiles(*(tile or shape)):
            pixels[box.within(grid.box)], coverage = read_resampled(reader, grid, box)
    return pixels, coverage


@given(st.integers(1, 30), st.integers(1, 30))
def test_finer_imagery_is_averaged_by_area(rows, columns):
    pixels, _ = resampled(write_raster("a.tif", NOISE[:, :30, :30]), (rows, columns))
    common = NOISE[:, :30, :30].repeat(rows, 1).repeat(columns, 2).reshape(3, rows, 30, columns, 30)
    assert np.abs(pixels - common.mean(axis=(2, 4))).max() <= 0.501


@given(
    st.tuples(st.integers(5, 200), st.integers(5, 200)), st.tuples(st.integers(20, 90), st.integers(20, 90))
)
def test_pixels_do_not_depend_on_the_box_they_are_read_in(shape, tile):
    path = write_raster("a.tif", NOISE)
    assert np.abs(resampled(path, shape, tile)[0] - resampled(path, shape)[0]).max() <= 1


def test_missing_pixels_do_not_darken_their_neighbours():
    pixels = np.full((3, 8, 8), 200, np.uint8)
    pixels[:, :, :3] = 0
    averaged, coverage = resampled(write_raster("a.tif", pixels, nodata=0), (2, 2))
    assert (averaged == 200).all()
    assert coverage.tolist() == [[0.25, 1], [0.25, 1]]


def test_overviews_are_read_when_fine_enough():
    path = write_raster("a.tif", np.full((3, 256, 256), 50, np.uint8), tiled=True)
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([4], Resampling.average)
    with rasterio.open(path, "r+") as dataset:
        dataset.write(np.full((3, 256, 256), 90, np.uint8))  # the overview keeps the old value
    assert (resampled(path, (32, 32))[0] == 50).all()
    assert (resampled(path, (60, 60))[0] == 90).all()


@pytest.mark.parametrize("name", ["a.tif", "a.png"])
def test_wide_strips_are_read_once_and_give_the_same_pixels(name, monkeypatch):
    valid = NOISE[0] > 40
    path = write_raster(name, NOISE * valid, nodata=0)
    expected, _ = resampled(path, (31, 39))
    monkeypatch.setattr(imagery_module, "_CACHED_PIXELS", 0)
    for module in imagery_module, resample:
        monkeypatch.setattr(module, "STRIP_PIXELS", 3000)
    read, boxes = ImageFileReader.read, []
    monkeypatch.setattr(
        ImageFileReader, "read", lambda self, box, level: boxes.append(box) or read(self, box, level)
    )
    assert np.abs(resampled(path, (31, 39), (12, 7))[0] - expected).max() <= 1
    assert sum(box.shape[0] for box in boxes) < 1.15 * len(valid)
    image = open_image(RasterSource(name))
    with closing(image.reader()) as reader:
        for box in image.grid.box.tiles(41, 13):
            assert np.array_equal(reader.read_valid(box), valid[box.within(image.grid.box)])


@settings(max_examples=12)
@given(st.integers(1, 119), st.integers(5, 60))
def test_a_mosaic_is_averaged_as_one_file_would_be(cut, columns):
    parts = [
        write_raster("a.tif", NOISE[:, :, :cut]),
        write_raster("b.tif", NOISE[:, :, cut:], utm(left=500_000 + cut / 2)),
    ]
    mosaic = Mosaic.of([open_image(RasterSource(str(part))) for part in parts])
    grid = mosaic.grid.resized(20, columns)
    with closing(mosaic.reader()) as reader:
        pixels, coverage = read_resampled(reader, grid, grid.box)
    assert coverage is None
    assert np.abs(pixels - resampled(write_raster("whole.tif", NOISE), (20, columns))[0]).max() <= 2
