"""What masks, polygons and points mean."""

from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np
import pytest
import rasterio

from geoseg import InputError
from geoseg.data.labels import label_scheme, open_labels
from geoseg.data.layouts import find_samples
from geoseg.data.polygons import PolygonFiles
from geoseg.rasters.grid import Grid
from geoseg.schemes import load_scheme
from geoseg.vectors.files import VectorFile
from geoseg.workflows.mapping import MapOptions
from geoseg.workflows.sample_maps import with_outlines
from tests.helpers import UTM, XBD, painted, utm, village, village_houses, write_raster, write_village
from tests.training_data import write_polygons

HOUSES = village_houses()[:3]
BUILT = village() > 0
TWO = load_scheme("background,building")


def read(data, labels=None, scheme=None, area=None, **changes):
    """The scheme, and each sample's channels."""
    samples = [replace(sample, **changes) for sample in find_samples(Path(data), labels)]
    files = PolygonFiles(VectorFile(""), None, area and VectorFile(area))
    scheme = scheme or label_scheme(samples, None, files)
    with rasterio.open(samples[0].image) as dataset:
        grid = Grid.of(dataset)
    opened = [open_labels(sample, grid, grid, scheme, files) for sample in samples]
    return scheme, [each.channels(each.read(grid.box)) for each in opened]


def write_masks(*masks, **options):
    for number, mask in enumerate(masks):
        write_raster(f"data/images/{number}.tif", painted(village()))
        write_raster(f"data/masks/{number}.tif", mask.astype(np.uint8), **options)
    return "data"


@pytest.mark.parametrize("bands", [1, 3])
def test_masks_of_0_and_255_show_the_second_of_two_classes(bands):
    data = write_masks(np.stack([BUILT * 0] * bands), np.stack([BUILT * 255] * bands))
    blank, built = read(data, scheme=TWO)[1]
    assert not blank.any()
    assert np.array_equal(built, BUILT)


def test_255_stays_unlabelled_if_any_mask_of_the_set_has_another_value():
    unsure, _ = read(write_masks(BUILT * 255, BUILT), scheme=TWO)[1]
    assert np.array_equal(unsure, BUILT * 255)


def test_hidden_pixels_of_a_black_and_white_mask_stay_unlabelled():
    shown = np.ones(BUILT.shape, bool)
    shown[:50] = False
    write_masks(BUILT)
    write_raster("data/masks/0.tif", (BUILT * 255).astype(np.uint8), mask=shown)
    assert np.array_equal(read("data", scheme=TWO)[1][0], np.where(shown, BUILT, 255))


@pytest.mark.parametrize(("scheme", "nodata"), [(None, None), (XBD, None), (TWO, 255)])
def test_masks_of_0_and_255_are_never_taken_for_empty_ground(scheme, nodata):
    with pytest.raises(InputError, match="only 0 and 255"):
        read(write_masks(BUILT * 255, nodata=nodata), scheme=scheme)


def test_where_background_is_drawn_undrawn_ground_is_unlabelled():
    names = ["Damaged Building", "Building", "Background"]
    labels = write_polygons("a.geojson", [*HOUSES[:2], (0, 24, 50, 34)], 4326, **{"class": names})
    scheme, (found,) = read(write_village(), labels)
    assert {entry.name: entry.damaged for entry in scheme.grades} == {
        "building": False,
        "damaged-building": True,
    }
    assert [(found == channel).sum() for channel in range(3)] == [500, 280, 280]
    assert (found[10, 10], found[100, 100]) == (2, 255)
    area = write_polygons("area.gpkg", [(0, 0, 200, 150)])
    assert read("village.tif", labels, area=area)[1][0][100, 100] == 0


@pytest.mark.parametrize(
    ("name", "building", "damaged"),
    [
        ("Building_Destroyed", True, True),
        ("Severe Damage", True, True),
        ("Major (26-50%)", True, True),
        ("No visible damage", True, False),
        ("undamaged buildings", True, False),
        ("building non-flooded", True, False),
        ("non-building", False, None),
        ("flooded", False, None),
        ("damaged road", False, None),
    ],
)
def test_a_bare_name_says_whether_it_is_a_damaged_building(name, building, damaged):
    entry = load_scheme(["background", name]).classes[1]
    assert (entry.building, entry.damaged) == (building, damaged)


@pytest.mark.parametrize("scheme", [None, TWO])
def test_outlines_with_no_class_field_are_buildings(scheme):
    labels = write_polygons("a.gpkg", village_houses(), osm_id=range(30))
    scheme, (found,) = read(write_village(), labels, scheme)
    assert scheme.names == ["background", "building"]
    assert np.array_equal(found, BUILT)


@pytest.mark.filterwarnings("ignore:Column names", "ignore:Normalized")
@pytest.mark.parametrize("name", ["a.gpkg", "a.shp"])
def test_only_the_reviewed_buildings_of_a_record_are_labels(name):
    fields = {"damage": ["destroyed"] * 3, "check_first": [False] * 3}
    labels = write_polygons(name, HOUSES, reviewed=[True, False, False], **fields)
    (found,) = read(write_village(), labels)[1]
    assert found[10, [10, 30, 40, 70, 150]].tolist() == [4, 0, 255, 255, 255]
    with pytest.raises(InputError, match="no building is marked reviewed"):
        read("village.tif", write_polygons(f"b{name}", HOUSES, reviewed=[False] * 3, **fields))


@pytest.mark.parametrize("has_footprints", [True, False])
def test_points_grade_the_footprints_or_the_buildings_that_a_model_finds(colour_model, has_footprints):
    points = geopandas.points_from_xy(*utm() @ (np.array([10, 40, 41, 180]), np.array([10, 10, 11, 27])))
    grades = ["minor-damage", "no-damage", "major-damage", "destroyed"]
    geopandas.GeoDataFrame({"damage": grades}, geometry=points, crs=UTM).to_file("points.gpkg")
    footprints = write_polygons("footprints.gpkg", HOUSES) if has_footprints else None
    samples = find_samples(write_village(), Path("points.gpkg"))
    (sample,) = with_outlines(samples, None, footprints, Path("work"), MapOptions(model=colour_model), None)
    (found,) = read("village.tif", Path("points.gpkg"), outlines=sample.outlines)[1]
    assert found[10, [10, 30, 40, 70, 150]].tolist() == [2, 0, 3, 255, 255]
