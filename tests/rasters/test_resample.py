from contextlib import closing

import numpy as np
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from rasterio.enums import Resampling

from geoseg.rasters.imagery import ImageFileReader, open_image
from geoseg.rasters.resample import read_resampled
from geoseg.rasters.sources import RasterSource
from tests.helpers import write_raster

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
