"""Mapping with imagery from before the event."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import geoseg
from geoseg.buildings.record import Record
from geoseg.rasters.before import register
from geoseg.rasters.imagery import open_image
from geoseg.rasters.sources import RasterSource
from geoseg.workflows.mapping import reopen_before, reopen_imagery
from tests.helpers import (
    SAMPLE,
    painted,
    read_band,
    read_buildings,
    utm,
    write_colour_model,
    write_raster,
)

with rasterio.open(SAMPLE / "town.tif") as dataset:
    TOWN = dataset.read()[:, :512, :512]
# Left, top, width and height. They are irregular, since rows of equal houses match at many shifts.
HOUSES = [
    (
        20 + 44 * column + 7 * (row * column % 3),
        15 + 42 * row + 5 * ((row + column) % 3),
        14 + 2 * row,
        20 - column,
    )
    for row in range(4)
    for column in range(5)
]


def classes(grades):
    planes = np.zeros((200, 260), np.uint8)
    for (left, top, width, height), grade in zip(HOUSES, grades, strict=True):
        planes[top : top + height, left : left + width] = grade
    return planes


BEFORE, AFTER = classes([1] * 20), classes([1, 4] * 10)


def moved(east, north, gsd=0.5):
    return utm(gsd, 500_000 + east, 5_000_000 + north)


def opened(path):
    return open_image(RasterSource(str(path)))


def predict(before, model, after=AFTER, **options):
    return geoseg.predict(write_raster("after.tif", painted(after)), before=before, model=model, **options)


@pytest.mark.parametrize("offset", [(0, 0), (1.5, -0.5), (-15, 0), (10.5, 10.5)])
def test_the_shift_is_found_when_most_of_the_scene_has_changed(offset):
    changed = 255 - TOWN[::-1]
    changed[:, 200:] = TOWN[:, 200:, ::-1]
    after = opened(write_raster("after.tif", changed))
    before = opened(write_raster("before.tif", TOWN, moved(*offset)))
    assert register(after, after.grid, [before]).shift_m == pytest.approx(np.negative(offset), abs=0.6)


def test_unrelated_imagery_is_left_where_it_is(caplog):
    after = opened(write_raster("after.tif", TOWN))
    registration = register(after, after.grid, [opened(write_raster("b.tif", TOWN[:, ::-1, ::-1]))])
    assert (registration.shifts, registration.shift_m) == (((0, 0),), None)
    assert "too little in common" in caplog.text


def test_each_file_gets_its_own_shift():
    after = opened(write_raster("after.tif", TOWN))
    west = opened(write_raster("west.tif", TOWN[:, :, :256], moved(6, 0)))
    east = opened(write_raster("east.tif", TOWN[:, :, 256:], moved(128, -9)))
    assert register(after, after.grid, [west, east]).shifts == ((-12, 0), (0, -18))


def reprojected():
    warping = {"crs": "EPSG:4326", "add_alpha": True, "resampling": Resampling.bilinear}
    fine = write_raster("fine.tif", painted(BEFORE.repeat(4, 0).repeat(4, 1)), moved(8, -11, 0.125))
    with rasterio.open(fine) as dataset, WarpedVRT(dataset, **warping) as warped:
        return write_raster("before.tif", warped.read(), warped.transform, warped.crs)


FORMS = {
    "moved": lambda: write_raster("before.tif", painted(BEFORE), moved(8, -11)),
    "reprojected": reprojected,
    "16-bit-bgr": lambda: write_raster(
        "before.tif", painted(BEFORE)[::-1] * np.uint16(8), moved(8, -11), colours=["blue", "green", "red"]
    ),
    "two-files": lambda: [
        write_raster("west.tif", painted(BEFORE[:, :115]), moved(8, -11)),
        write_raster("east.tif", painted(BEFORE[:, 115:]), moved(8 + 57.5, -11)),
        write_raster("elsewhere.tif", painted(BEFORE), moved(5000, 0)),
    ],
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_before_image_is_registered_and_can_be_read_again(form, colour_model):
    result = predict(FORMS[form](), colour_model)
    assert result.before_shift_m == pytest.approx((-8, 11), abs=0.1)
    assert (read_band(result.class_map) == AFTER).mean() > 0.995
    assert list(result.counts.values()) == [10, 0, 0, 10]
    assert set(read_buildings(result.buildings).graded_from) == {"before-and-after"}
    record = Record.open(result.buildings)
    assert record.description.before_shift_m == result.before_shift_m
    before = reopen_before(record, reopen_imagery(record))
    assert ((before.reader().read(before.grid.box)[0][0] > 150) == (BEFORE == 1)).mean() > 0.995


def test_vanished_and_new_buildings_and_those_beyond_the_before_image(colour_model):
    before = classes([0] + [1] * 19)[:, :190]
    result = predict(write_raster("before.tif", painted(before)), colour_model, classes([1, 0] + [1] * 18))
    buildings = read_buildings(result.buildings)
    centres = buildings.centroid
    east, south = 2 * (centres.x - 500_000), 2 * (5_000_000 - centres.y)
    assert len(buildings) == 20
    assert list(buildings.damage == "destroyed") == list((east > 60) & (east < 90) & (south < 50))
    assert list(buildings.graded_from == "after") == list(east > 190)


def test_pictures_with_no_coordinates_are_taken_to_show_the_same_ground(colour_model):
    after = write_raster("after.png", painted(AFTER), crs=None)
    before = write_raster("before.png", painted(BEFORE.repeat(2, 0).repeat(2, 1)), crs=None)
    result = geoseg.predict(after, before=before, gsd=0.5, model=colour_model)
    assert np.array_equal(read_band(result.class_map), AFTER)
    with pytest.raises(geoseg.InputError, match="same ground"):
        geoseg.predict(after, before=write_raster("b.png", painted(BEFORE[:90]), crs=None), gsd=0.5)


def test_a_mosaic_is_compared_and_reported_once_the_before_image_is_gone(colour_model):
    parts = [write_raster(f"{x}.tif", painted(AFTER[:, x : x + 130]), moved(x / 2, 0)) for x in (0, 130)]
    before = write_raster("old/before.tif", painted(BEFORE), moved(-4, 3))
    (result,) = geoseg.predict(parts, before="old", mosaic=True, model=colour_model)
    assert np.array_equal(read_band(result.class_map), AFTER)
    pictures = result.report.read_text("utf-8").count("data:image")
    assert geoseg.report(result).report.read_text("utf-8").count("data:image") == pictures
    shutil.rmtree(before.parent)
    assert geoseg.report(result).report.read_text("utf-8").count("data:image") < pictures


def linked():
    Path("link.tif").hardlink_to("after.tif")
    return "link.tif"


@pytest.mark.parametrize(
    ("before", "reason"),
    [
        (linked, "both the before and the after"),
        (lambda: write_raster("b.tif", painted(BEFORE), moved(400, 0)), "does not overlap"),
        (lambda: write_raster("b.tif", painted(BEFORE) * 0, nodata=0), "does not overlap"),
        (lambda: write_raster("b.tif", painted(BEFORE), utm(10)), "too coarse"),
        (lambda: write_raster("b.png", painted(BEFORE), crs=None), "has no CRS"),
        (lambda: write_raster("b.tif", TOWN[[0] * 5], photometric="minisblack"), "--before-bands"),
        (lambda: 5, "--before must be a path"),
    ],
)
def test_what_cannot_be_compared_is_refused(before, reason, colour_model):
    after = write_raster("after.tif", painted(AFTER))
    with pytest.raises(geoseg.InputError, match=reason):
        geoseg.predict(after, before=before(), model=colour_model)


def test_a_model_that_grades_no_buildings_takes_no_before_image():
    model = write_colour_model("land.onnx", class_names=dict(enumerate("abcde")))
    with pytest.raises(geoseg.InputError, match="--before needs a model"):
        predict(write_raster("before.tif", painted(BEFORE)), model)


def test_a_real_before_image_may_be_moved_and_reprojected(shared):
    val = shared / "data/damage/val"
    after, before = (
        val / "images/palu-tsunami_00000056_post.tif",
        val / "before/palu-tsunami_00000056_pre.tif",
    )
    with rasterio.open(before) as dataset:
        metre = dataset.res[0] / opened(before).grid.gsd()
        shifted = Affine.translation(11 * metre, -9 * metre) @ dataset.transform
        write_raster("moved.tif", dataset.read(), shifted, dataset.crs)
    warping = {"crs": "EPSG:3857", "add_alpha": True, "resampling": Resampling.cubic}
    with rasterio.open("moved.tif") as dataset, WarpedVRT(dataset, **warping) as warped:
        result = geoseg.predict(after, "moved", before=warped)
    expected = geoseg.predict(after, before=before)
    assert np.subtract(result.before_shift_m, expected.before_shift_m) == pytest.approx((-11, 9), abs=0.8)
    assert result.damaged == pytest.approx(expected.damaged, rel=0.15)
