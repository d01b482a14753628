import os

import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import geoseg
from geoseg.buildings import findings
from geoseg.evaluation import tally
from tests.audit_data import evaluated, write_map, write_zones
from tests.helpers import (
    SAMPLE,
    UTM,
    painted,
    read_buildings,
    utm,
    village,
    village_houses,
    write_raster,
    write_village,
)
from tests.training_data import write_polygons


def figures(scores):
    errors = scores.buildings
    return errors.damaged, errors.missed, errors.flagged_wrongly, errors.count_error


def test_each_kind_of_error_is_counted_in_its_zone():
    truth, predicted = village(), village()
    predicted[8:22, 36:56] = 0  # not found
    predicted[38:52, 36:56] = 1  # graded as undamaged
    predicted[66:84, 34:58] = 255  # under a cloud
    predicted[98:112, 36:56] = 2  # another grade, but damaged: not missed
    predicted[8:22, 126:146] = 3  # an undamaged house flagged
    predicted[23:35, 180:195] = 4  # a house invented
    predicted[60:62, 180:182] = 4  # a speck
    truth[85:96, 180:200], predicted[86:95, 182:198] = 255, 4  # on unlabelled ground
    halves = write_zones([shapely.box(0, 0, 100, 150), shapely.box(100, 0, 200, 150)], name=["west", "east"])
    result = evaluated(predicted, truth, zones=halves)
    assert figures(result.zones["west"]) == (4, 2, 0, -2)
    assert figures(result.zones["east"]) == (10, 0, 2, 2)
    assert figures(result.overall) == (14, 2, 2, 0)
    assert (result.zones["west"].buildings.no_imagery, result.zones["east"].buildings.flagged_unchecked) == (
        1,
        1,
    )
    assert result.finding.startswith("The map missed 2 of 14 damaged buildings (14%). It flagged 2 buildings")


def test_polygons_keep_touching_buildings_apart():
    terrace = [(10 + 20 * n, 10, 30 + 20 * n, 30) for n in range(4)]
    truth = write_polygons(
        "truth.gpkg", terrace, damage=["destroyed", "major-damage", "destroyed", "no-damage"]
    )
    predicted = np.zeros((60, 120))
    predicted[10:30, 10:90] = 4
    assert figures(geoseg.evaluate(write_map("map.tif", predicted), truth).overall) == (3, 0, 1, -2)


@settings(max_examples=5)
@given(st.integers(0, 10**6), st.integers(3, 40))
def test_buildings_are_those_of_vectorize_however_strips_cut_them(seed, strip_rows):
    random = np.random.default_rng(seed)
    found, grade = ndimage.gaussian_filter(random.normal(size=(2, 70, 90)), (0, 2, 2))
    classes = (found > 0.03) * np.where(grade > 0, 4, 1)
    counts = geoseg.vectorize(write_map("a.tif", classes), min_area=0, overwrite=True).counts
    whole = evaluated(np.roll(classes, 3, 1), classes, min_area=4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tally, "_STRIP_ROWS", strip_rows)
        patch.setattr(tally, "_STRIP_PIXELS", strip_rows * 25)
        patch.setattr(findings, "BLOCK_SIZE", strip_rows + 20)
        assert figures(evaluated(classes, classes, min_area=0).overall) == (counts["destroyed"], 0, 0, 0)
        assert evaluated(np.roll(classes, 3, 1), classes, min_area=4).overall == whole.overall


def test_true_buildings_count_once_whether_repeated_or_dissolved():
    houses = geopandas.read_file(write_polygons("a.gpkg", village_houses(), damage=["destroyed"] * 30))
    write_map("map.tif", village())
    for truth in houses.iloc[[*range(30)] * 2], houses.dissolve():
        assert figures(geoseg.evaluate("map.tif", truth, overwrite=True).overall) == (30, 15, 0, -15)


def write_points(path, places, **fields):
    points = [shapely.Point(utm() @ place) for place in places]
    geopandas.GeoDataFrame(fields, geometry=points, crs=UTM).to_crs(4326).to_file(path)
    return path


def test_each_point_grades_the_building_that_holds_it():
    predicted = village()
    predicted[38:52, 36:56] = 1
    places = [(40, 10), (40, 40), (62, 27), (100, 10), (10, 10)]
    truth = write_points("a.geojson", places, damage=["destroyed"] * 3 + ["no-damage"] * 2)
    scores = geoseg.evaluate(write_map("map.tif", predicted), truth).overall
    assert (figures(scores), scores.buildings.flagged_unchecked, scores.pixels) == ((3, 2, 1, -1), 12, 5)
    area = write_polygons("area.gpkg", [(0, 0, 200, 30)])
    assert figures(geoseg.evaluate("map.tif", truth, area=area, overwrite=True).overall) == (2, 1, 2, 1)


def test_truth_in_its_makers_words_is_compared_as_damaged_or_not():
    houses = village_houses()
    truth = write_polygons("a.gpkg", houses, **{"class": ["Building", "Damaged Building"] * 15})
    result = geoseg.evaluate(write_map("map.tif", village()), truth)
    assert (result.overall.iou, figures(result.overall)) == (
        {"background": 1, "undamaged": 1, "damaged": 1},
        (15, 0, 0, 0),
    )
    outlines = geoseg.evaluate("map.tif", write_polygons("b.gpkg", houses), overwrite=True)
    assert outlines.overall.iou == {"background": 1, "building": 1}


def test_a_record_is_audited_as_it_stands_and_its_class_map_as_the_model_left_it(colour_model):
    result = geoseg.predict(write_village(), model=colour_model)
    truth = write_map("truth.tif", village())
    buildings = read_buildings(result.buildings)
    buildings.loc[buildings.index[buildings.damaged][:2], ["damage", "reviewed"]] = "no-damage", True
    left, bottom, right, top = buildings.geometry.iloc[0].bounds
    # A slip of the hand in QGIS.
    buildings.loc[buildings.index[~buildings.damaged][0], "geometry"] = shapely.Polygon(
        [(left, bottom), (right, top), (right, bottom), (left, top)]
    )
    buildings.to_file(result.buildings, layer="buildings")
    for prediction in result, result.buildings, buildings:
        scores = geoseg.evaluate(prediction, truth, overwrite=True).overall
        assert figures(scores) == (15, 2, 0, -2)
        assert scores.iou["destroyed"] == pytest.approx(13 / 15, abs=0.02)
    assert figures(geoseg.evaluate(result.class_map, truth, overwrite=True).overall) == (15, 0, 0, 0)


def test_a_class_map_has_the_buildings_delivered_with_it_until_it_is_edited(colour_model):
    result = geoseg.predict(write_village(), model=colour_model, min_area=500)
    truth = write_map("truth.tif", village())
    assert geoseg.evaluate(result.class_map, truth).overall.buildings.flagged == 0
    os.utime(result.class_map, (0, result.buildings.stat().st_mtime + 60))
    assert geoseg.evaluate(result.class_map, truth, overwrite=True).overall.buildings.flagged == 15


@pytest.mark.parametrize("has_class_map", [True, False])
def test_footprints_with_no_imagery_are_counted_apart(colour_model, has_class_map):
    pixels = painted(village())
    pixels[:, 90:] = 0
    truth = write_polygons("truth.gpkg", village_houses(), damage=["no-damage", "destroyed"] * 15)
    result = geoseg.predict(write_raster("a.tif", pixels, nodata=0), model=colour_model, footprints=truth)
    if not has_class_map:
        result.class_map.unlink()
    scores = geoseg.evaluate(result.buildings, truth).overall
    assert (figures(scores), scores.buildings.no_imagery) == ((9, 0, 0, 0), 6)


def test_footprints_off_the_roofs_match_truth_drawn_on_either(colour_model):
    random, classes, houses = np.random.default_rng(0), np.zeros((300, 300), np.uint8), []
    for left, top in np.mgrid[20:260:40, 20:260:40].reshape(2, -1).T + random.integers(0, 16, (36, 2)):
        classes[top : top + 12, left : left + 12] = 4
        houses.append((left + 8, top, left + 20, top + 12))
    footprints = write_polygons("footprints.gpkg", houses, damage=["destroyed"] * 36)
    result = geoseg.predict(
        write_raster("a.tif", painted(classes)), model=colour_model, footprints=footprints
    )
    for truth in footprints, write_map("truth.tif", classes):
        assert figures(geoseg.evaluate(result, truth, overwrite=True).overall) == (36, 0, 0, 0)


def test_a_record_of_the_first_format_is_audited_unchanged(shared):
    record = shared / "released/f957b09/town_damage.gpkg"
    stored = record.read_bytes()
    errors = geoseg.evaluate(record, SAMPLE / "town_truth.tif").overall.buildings
    assert errors.flagged == read_buildings(record).damage.str.match("minor|major|destroyed").sum()
    assert record.read_bytes() == stored


def test_a_records_unreviewed_guesses_are_no_truth(colour_model):
    result = geoseg.predict(write_village(), model=colour_model)
    with pytest.raises(geoseg.InputError, match="no building is marked reviewed"):
        geoseg.evaluate(result.class_map, result.buildings)
    buildings = read_buildings(result.buildings)
    buildings.loc[buildings.index[buildings.damaged][:2], ["damage", "reviewed"]] = "no-damage", True
    audit = geoseg.evaluate(result.class_map, buildings)
    errors = audit.overall.buildings
    assert "mIoU" not in audit.finding
    assert (errors.damaged, errors.flagged_wrongly, errors.flagged_unchecked) == (0, 2, 13)
