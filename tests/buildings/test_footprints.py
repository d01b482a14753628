import json
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from rasterio.crs import CRS
from scipy import ndimage

import geoseg
from geoseg.buildings.assembly import Assembly, BuildingOptions
from geoseg.buildings.findings import BlockView
from geoseg.buildings.footprints import layer as footprints
from geoseg.buildings.grading import Evidence, Grader
from geoseg.buildings.ground import HIDDEN, describe_ground
from geoseg.rasters.grid import Grid
from geoseg.training.calibration import fit_weights
from geoseg.vectors import formats as feature_tables
from tests.helpers import (
    SAMPLE,
    UTM,
    XBD,
    painted,
    read_buildings,
    run,
    utm,
    village,
    village_houses,
    write_raster,
    write_village,
)
from tests.training_data import corpus_of, labels_of, write_polygons

HOUSES = village_houses()
GRADES = ["no-damage", "destroyed"] * 15


@pytest.mark.parametrize(
    ("name", "crs"), [("a.gpkg", 32633), ("a.geojson", 4326), ("a.shp", 3857), ("a.fgb", 4326)]
)
def test_footprints_keep_their_geometry_and_fields(name, crs, colour_model, monkeypatch):
    monkeypatch.setattr(feature_tables, "_BATCH", 7)
    fields = {
        "code": [f"{n:03}" for n in range(31)],
        "Damage": ["unknown"] * 31,
        "floors": pd.array([2, None] * 15 + [1], "Int64"),
    }
    given = geopandas.read_file(
        write_polygons(name, [*HOUSES, (9000, 0, 9020, 20)], crs, **fields)
    ).set_index("code")
    result = geoseg.predict(write_village(), model=colour_model, footprints=name)
    graded = read_buildings(result.buildings).set_index("code").sort_index()
    assert list(graded.damage) == GRADES
    assert (
        graded.crs == given.crs
        and graded.normalize().geom_equals_exact(given.normalize()[graded.index], 0).all()
    )
    assert (graded.source_Damage == "unknown").all() and graded.floors.equals(given.floors[graded.index])
    assert np.allclose(graded.area_m2, 70, rtol=2e-3)
    assert not graded[["shift_east_m", "shift_north_m", "check_first", "reviewed"]].any(axis=None)
    assert graded.building_id.is_unique
    assert sum(result.unmatched.values()) == result.counts["not-assessed"] == 0


def test_overture_parquet_with_nested_fields_and_parts(colour_model):
    frame = geopandas.read_file(
        write_polygons("a.gpkg", [*HOUSES[:3], (9000, 0, 9020, 20)], 4326, id=list("abcd"), fid2=[1, 2, 3, 4])
    )
    frame["names"] = [{"primary": "鼓楼"}, None, None, None]
    frame.loc[0, "geometry"] = shapely.MultiPolygon([frame.geometry[0], frame.geometry[2]])
    frame.rename(columns={"fid2": "FID"}).to_parquet("a.parquet", write_covering_bbox=True)
    graded = read_buildings(
        geoseg.predict(write_village(), model=colour_model, footprints="a.parquet").buildings
    )
    assert (list(graded.id), list(graded.source_FID), list(graded.damage)) == (
        list("abc"),
        [1, 2, 3],
        GRADES[:3],
    )
    assert "鼓楼" in json.dumps(graded.names[0], ensure_ascii=False)
    assert graded.area_m2[0] == pytest.approx(140, rel=2e-3)


@pytest.mark.filterwarnings("ignore:Non closed ring")
def test_untidy_footprints_are_kept_and_other_features_are_reported(colour_model, caplog):
    frame = geopandas.read_file(write_polygons("a.gpkg", HOUSES[:5], 4326))
    collection = json.loads(frame.to_json())
    open_ring, bow_tie, raised, point, nothing = collection["features"]
    open_ring["geometry"]["coordinates"][0].pop()
    ring = bow_tie["geometry"]["coordinates"][0]
    ring[1], ring[2] = ring[2], ring[1]
    for corner in raised["geometry"]["coordinates"][0]:
        corner.append(12.5)
    point["geometry"], nothing["geometry"] = {"type": "Point", "coordinates": ring[0]}, None
    Path("a.geojson").write_text(json.dumps(collection))
    result = geoseg.predict(write_village(), model=colour_model, footprints="a.geojson")
    assert list(read_buildings(result.buildings).damage) == GRADES[:3]
    assert "1 features of a.geojson are not polygons" in caplog.text


def test_footprints_with_no_imagery_are_counted_apart(colour_model):
    pixels = painted(village())
    pixels[:, :30, :20] = 0  # most of the first house is missing
    pixels[:, :30, 50:60] = 0  # a little of the second
    pixels[:, 30:60, :30] = 60  # bare ground is left of the seventh
    write_raster("a.tif", pixels, nodata=0)
    given = write_polygons("a.gpkg", [HOUSES[0], HOUSES[1], HOUSES[6], (195, 100, 215, 114)])
    result = geoseg.predict("a.tif", model=colour_model, footprints=given)
    graded = read_buildings(result.buildings)
    assert list(graded.damage) == ["not-assessed", "destroyed", "destroyed", "not-assessed"]
    assert list(graded.damaged.isna()) == list(graded.confidence.isna()) == [True, False, False, True]
    assert list(graded.unassessed_because.fillna("")) == ["no-imagery", "", "", "no-imagery"]
    assert list(graded.check_first) == [False, False, True, False]
    assert (result.no_imagery, result.counts["not-assessed"]) == (2, 0)
    assert list(graded.visible_share) == pytest.approx([0.3, 0.7, 1, 0.25], abs=0.06)
    assert (
        len(geopandas.read_file(result.buildings, layer="unmatched")) == sum(result.unmatched.values()) == 27
    )


@pytest.mark.parametrize(
    ("cover", "opacity"), [((245, 245, 248), 1.0), ((150, 140, 130), 0.97)], ids=["cloud", "smoke"]
)
def test_the_default_model_calls_nothing_undamaged_under_cloud_or_smoke(cover, opacity):

    with rasterio.open(SAMPLE / "town.tif") as town:
        billows = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=town.shape), 15) * 400
        veil = np.reshape(cover, (3, 1, 1)) + billows
        pixels = (opacity * veil + (1 - opacity) * town.read()).clip(0, 255).astype(np.uint8)
        write_raster("a.tif", pixels, town.transform, town.crs)
    counts = geoseg.predict("a.tif", footprints=SAMPLE / "footprints.gpkg").counts
    assert counts["no-damage"] == 0
    assert counts["not-assessed"] > 0.9 * sum(counts.values())


@pytest.mark.parametrize("square", [1536, 90])
def test_offsets_that_vary_across_the_scene_are_found(colour_model, square, monkeypatch):
    monkeypatch.setattr(footprints, "SQUARE_CELLS", square)
    classes, houses = village(300, 900), np.array(village_houses(300, 900), float)
    right, down = np.interp(houses[:, 0], [0, 900], [8, -8]), np.full(len(houses), 5)
    gone = np.arange(len(houses)) % 7 == 3
    for left, top, end, bottom in houses[gone].astype(int):
        classes[top:bottom, left:end] = 0
    write_raster("a.tif", painted(classes))
    given = write_polygons("a.gpkg", (houses + np.column_stack([right, down] * 2)).tolist())
    result = geoseg.predict("a.tif", model=colour_model, footprints=given)
    graded = read_buildings(result.buildings)
    assert np.abs(graded.shift_east_m + right / 2).max() < 1.1
    assert np.abs(graded.shift_north_m - down / 2).max() < 0.6
    assert sum(result.unmatched.values()) == 0
    fixed = read_buildings(
        geoseg.predict("a.tif", "fixed", model=colour_model, footprints=given, align=False).buildings
    )
    assert not fixed.shift_east_m.any()


def test_vectorize_grades_footprints_by_class_shares():
    arguments = [
        SAMPLE / "town_truth.tif",
        "--footprints",
        SAMPLE / "footprints.gpkg",
        "--zones",
        SAMPLE / "districts.gpkg",
    ]
    assert "Footprints:" in run("vectorize", *arguments, "-o", "a.gpkg").stdout
    graded = read_buildings("a.gpkg")
    assert list(graded.damage) == list(graded.source_damage)
    assert graded.confidence.isna().all()


@pytest.mark.parametrize(("content", "cause"), [(None, "no such file"), ("no-crs", "has no CRS")])
def test_a_bad_footprint_file_is_named(content, cause, colour_model):
    if content:
        write_polygons("a.shp", HOUSES)
        Path("a.prj").unlink()
    with pytest.raises(geoseg.InputError, match=f"a.shp.*{cause}"):
        geoseg.predict(write_village(), model=colour_model, footprints="a.shp")
    assert not Path("village_classes.tif").exists()


def test_calibration_learns_how_often_a_score_is_right():
    random = np.random.default_rng(0)
    scores = random.dirichlet([0.3] * 5, 20_000)[:, 1:]
    truly = 0.2 + 0.5 * scores.max(axis=1) / scores.sum(axis=1)
    right = random.random(len(scores)) < truly
    means = np.column_stack(Evidence.measures(scores.T, scores.T, np.zeros(len(scores), np.uint8)))
    fitted, raw = (
        np.abs(Grader(XBD, calibration).columns(means)["confidence"] - truly).mean()
        for calibration in ({"detected": fit_weights(scores, right)}, {})
    )
    assert fitted < 0.04 < raw


def test_reviewed_buildings_go_back_in_as_labels(colour_model):
    moved = (np.array(HOUSES[:-1]) + np.array([6, 0, 6, 0])).tolist()
    package = geoseg.predict(
        write_village(),
        model=colour_model,
        footprints=write_polygons("a.gpkg", moved, label=["x"] * 29),
        zones="a.gpkg",
    ).buildings
    with pytest.raises(geoseg.InputError, match="no building is marked reviewed"):
        corpus_of("village.tif", labels=package)
    for layer, grade_name in ("buildings", "major-damage"), ("unmatched", "minor-damage"):
        frame = geopandas.read_file(package, layer=layer)
        frame.loc[0, ["damage", "reviewed"]] = grade_name, True
        frame.to_file(package, layer=layer)
    (scene,) = corpus_of("village.tif", labels=package).train
    found = np.full((150, 200), 255)
    found[scene.box.top : scene.box.bottom, scene.box.left : scene.box.right] = labels_of(scene)
    assert (found[8:22, 6:26] == 3).all() and (found[128:142, 156:176] == 2).all()
    assert (found[24:34, 6:26] == 0).all(), "the ground beside a checked building is background"
    assert (found[8:22, 36:56] == 255).all() and (found[60:90] == 255).all(), (
        "the model's own guesses are not labels"
    )


def graded_on_map(footprints, **options):
    path = write_raster("map.tif", village())
    return geoseg.vectorize(path, classes="xbd", footprints=footprints, overwrite=True, **options)


def test_each_building_counts_once_however_the_files_hold_it(caplog):
    near = (np.array(HOUSES) + 3).tolist()
    write_polygons("a.gpkg", [*HOUSES[:20], *HOUSES[:5]], floors=[2] * 25, code=range(25))
    write_polygons("b.geojson", near[10:], 4326, Floors=[1.5] * 20, code=["x"] * 20)
    write_raster("map.tif", village())
    run("vectorize", "map.tif", "--classes", "xbd", "--footprints", "a.gpkg", "--footprints", "b.geojson")
    graded = read_buildings("map_damage.gpkg")
    assert list(graded.damage) == GRADES and graded.building_id.is_unique and graded.crs == UTM
    assert list(graded.floors) == [2] * 20 + [1.5] * 10
    assert list(graded.code) == [*map(str, range(20)), *["x"] * 10]
    assert "15 footprints repeat" in caplog.text


def test_a_dissolved_layer_is_its_buildings_but_a_site_does_not_swallow_them():
    houses = geopandas.read_file(write_polygons("a.gpkg", HOUSES, kind=GRADES))
    graded = read_buildings(graded_on_map(houses.dissolve("kind")).buildings)
    assert len(graded) == 30 and graded.building_id.is_unique and list(graded.damage) == list(graded.kind)
    site = write_polygons("b.gpkg", [(0, 0, 100, 60), *HOUSES])
    assert len(read_buildings(graded_on_map(site).buildings)) == 31


def test_a_result_given_as_footprints_keeps_its_ids_and_gains_no_fields():
    first = graded_on_map(write_polygons("a.geojson", HOUSES, 4326, damage=["old"] * 30), output="first.gpkg")
    earlier, later = read_buildings(first.buildings), read_buildings(graded_on_map(first).buildings)
    assert later.to_wkb().equals(earlier.to_wkb())


def test_fields_of_every_type_come_through():
    moment = pd.Timestamp("2024-05-06 07:08:09", tz="UTC")
    values = {
        "big": 2**62 + 1,
        "day": moment.date(),
        "moment": moment,
        "flag": True,
        "text": "2024-05-06",
        "raw": b"\0a",
    }
    frame = geopandas.read_file(write_polygons("a.gpkg", HOUSES[:2]))
    frame = frame.assign(**{name: pd.Series([None, value], dtype=object) for name, value in values.items()})
    _, table = pyogrio.read_arrow(graded_on_map(frame.assign(mixed=[1, "a"])).buildings, "buildings")
    assert table.select(list(values)).to_pylist() == [dict.fromkeys(values), values]
    assert table["mixed"].to_pylist() == ["1", "a"]


@pytest.mark.parametrize("given", [False, True], ids=["detected", "given"])
def test_the_parts_of_a_survey_add_up_to_the_whole(given, colour_model):
    options = {"model": colour_model, "footprints": write_polygons("a.gpkg", HOUSES) if given else None}
    # The borders run through houses, and the second through their very centres.
    parts = [(0, 0, 70, 150), (70, 0, 200, 75), (70, 75, 200, 150)]
    found = [
        geoseg.predict(write_village(), str(number), aoi=write_polygons("aoi.gpkg", [part]), **options)
        for number, part in enumerate(parts)
    ]
    buildings = pd.concat([read_buildings(result.buildings) for result in found])
    assert sorted(buildings.damage) == sorted(GRADES) and np.allclose(buildings.area_m2, 70, rtol=2e-3)


def test_the_imagery_says_whether_a_building_with_no_roof_is_gone_or_hidden():
    covers = {
        "soil": ((135, 115, 90), 4, "destroyed"),
        "water": ((45, 65, 75), 2, "destroyed"),
        "mud": ((120, 105, 80), 2, "destroyed"),
        "cloud": ((240, 240, 245), 3, "not-assessed"),
        "smoke": ((150, 140, 130), 3, "not-assessed"),
        "canopy": ((45, 70, 40), 10, "not-assessed"),
        "a missed roof": ((90, 85, 80), 30, "no-damage"),
    }
    noise, faint = np.random.default_rng(0).normal(size=(96, 96)), np.tile([[0.01], [0], [0], [0]], 96 * 96)
    for name, (colour, roughness, expected) in covers.items():
        pixels = (np.reshape(colour, (3, 1, 1)) + roughness * noise).clip(0, 255).astype(np.uint8)
        measures = Evidence.measures(faint, faint, describe_ground(pixels, 0.5, True).ravel())
        columns = Grader(XBD, {}).columns(np.mean(measures, axis=1)[None], np.ones(1))
        reason = "obscured" if expected == "not-assessed" else None
        assert (columns["damage"], columns["unassessed_because"]) == ([expected], [reason]), name
        assert columns["check_first"] == [True]


def test_confidence_is_never_whole_and_falls_under_haze(colour_model):
    def confidence(opacity):
        pixels = (opacity * 200 + (1 - opacity) * painted(village())).astype(np.uint8)
        result = geoseg.predict(write_raster("a.tif", pixels), model=colour_model, overwrite=True)
        return read_buildings(result.buildings).confidence.max()

    assert confidence(0) == 0.99
    assert confidence(0.2) < 0.9


def test_two_dates_have_their_own_calibration_and_can_be_hidden():
    scores, ground = np.tile([[0.8], [0], [0], [0.1]], 3), np.array([0, 0, HIDDEN], np.uint8)
    means = np.column_stack(Evidence.measures(scores, scores, ground, [[0.9, 0.9, 0], [0, 1, 1]]))
    columns = Grader(XBD, {"detected": [0] * 6, "detected-pair": [0, 0, np.log(3), 0, 0, 0]}).columns(means)
    assert columns["graded_from"] == ["after", "before-and-after", None]
    assert columns["confidence"] == [0.5, 0.75, None]
    assert columns["unassessed_because"] == [None, None, "obscured"]


def test_a_footprint_that_the_model_barely_sees_leans_towards_its_neighbours():
    scores = np.zeros((5, *village().shape), np.float32)
    scores[4], scores[:, :30, :30] = village() > 0, np.reshape([0.98, 0.015, 0, 0, 0], (5, 1, 1))
    grid = Grid(150, 200, utm(), CRS.from_string(UTM))
    options = BuildingOptions(footprints=write_polygons("a.gpkg", HOUSES), align=False)
    assembly = Assembly(Path("b.gpkg"), grid, XBD, options, {})
    view = BlockView(
        grid.box, scores.argmax(0), lambda *at: scores[:, *at], np.zeros(grid.box.shape, np.uint8)
    )
    with assembly.collecting(lambda _: None) as add:
        add(grid.box, assembly.finder.find(view))
    graded = read_buildings("b.gpkg")
    assert set(graded.damage) == {"destroyed"} and list(graded.check_first) == [True] + [False] * 29
