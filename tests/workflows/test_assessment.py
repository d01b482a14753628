"""Zones, the area of interest, mosaics, the report and the exports."""

import csv
import html
import json
import re
import shlex
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from rasterio.vrt import WarpedVRT

import geoseg
from tests.audit_data import write_zones
from tests.helpers import (
    ROOT,
    SAMPLE,
    painted,
    read_band,
    read_buildings,
    run,
    utm,
    village,
    village_houses,
    write_colour_model,
    write_raster,
    write_village,
)
from tests.training_data import write_polygons

NAMES = ["<b>x</b>", "=1+1", "O'Brien", "鼓楼区"]


def test_zones_get_counts_cover_and_class_areas(colour_model):
    # The first border runs through the centres of a column of houses.
    shapes = [
        shapely.box(-46, 0, 46, 150),
        shapely.box(46, 0, 200, 150),
        shapely.box(0, 0, 30, 30),
        shapely.box(900, 0, 950, 9),
    ]
    zones = write_zones(shapes, name=["west", "east", "corner", "far"])
    result = geoseg.predict(write_village(), model=colour_model, zones=zones)
    west, east, corner, far = result.zones.values()
    assert (west.assessed + east.assessed, west.damaged + east.damaged) == (30, 15)
    assert (corner.counts["no-damage"], corner.damaged_share, far.assessed, far.damaged_share) == (
        1,
        0,
        0,
        None,
    )
    assert [zone.covered_share for zone in (west, east, far)] == pytest.approx([0.5, 1, 0], abs=1e-3)
    assert west.class_areas_m2["destroyed"] == pytest.approx(5 * 35, rel=2e-3)
    assert list(read_buildings(result.buildings).zone[:3]) == ["corner", "east", "east"]
    layer = geopandas.read_file(result.buildings, layer="zones").set_index("zone")
    assert (layer.count_destroyed["east"], layer.assessed["east"], layer.damaged_share["east"]) == (
        15,
        25,
        0.6,
    )


def test_a_model_without_buildings_gets_areas_per_zone():
    model = write_colour_model(
        "land.onnx", class_names=dict(enumerate(["land", "water", "a", "b", "debris"]))
    )
    result = geoseg.predict(write_village(), model=model, zones=write_zones([shapely.box(0, 0, 200, 150)]))
    assert list(geopandas.list_layers(result.buildings).name) == ["zones", "layer_styles"]
    assert result.zones["1"].class_areas_m2["debris"] == pytest.approx(15 * 70, rel=2e-3)
    assert "debris (ha)" in result.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("kind", ["file", "degrees", "crs"])
def test_an_area_of_interest_limits_the_work(kind, colour_model, windows_run):
    area = geopandas.read_file(write_polygons("aoi.gpkg", [(0, 0, 60, 30)]))
    aoi = {"file": "aoi.gpkg", "degrees": area.to_crs(4326).total_bounds.tolist()}.get(
        kind, "500000,4999985,500030,5000000,EPSG:32633"
    )
    write_raster("a.tif", painted(village(150, 1200).repeat(2, 0).repeat(2, 1)), utm(0.25))
    result = geoseg.predict(
        "a.tif", model=colour_model, aoi=aoi, footprints=write_polygons("a.gpkg", village_houses())
    )
    classes = read_band(result.class_map)
    assert (
        classes.shape == (300, 2400) and (classes != 255).sum() == (classes[:60, :120] != 255).sum() == 7200
    )
    assert (sum(result.counts.values()), result.counts["destroyed"], sum(result.unmatched.values())) == (
        2,
        1,
        0,
    )
    assert len(windows_run) <= 18, "the 100 m around it, of 600 m"


@pytest.mark.parametrize(
    ("aoi", "cause"),
    [
        ("1,2,3,4", "does not overlap"),
        ("3,2,1,4", "west must be"),
        ("1,2,3", "WEST,SOUTH"),
        ("5e5,5e6,6e5,6e6", "not degrees"),
    ],
)
def test_a_bad_area_of_interest_is_named(aoi, cause, colour_model):
    with pytest.raises(geoseg.InputError, match=cause):
        geoseg.predict(write_village(), model=colour_model, aoi=aoi)


def test_a_mosaic_cuts_no_building_and_counts_none_twice(colour_model):
    pixels, whole = painted(village()), geoseg.predict(write_village(), model=colour_model)
    collar = pixels[:, :, :130].copy()
    collar[:, :, 75:] = 0
    parts = [
        write_raster("west.tif", collar, nodata=0),
        write_raster(
            "north.tif", pixels[::-1, :75, 45:], utm(left=500_022.5), colours=["blue", "green", "red"]
        ),
        write_raster("south.tif", pixels[:, 75:, 45:], utm(left=500_022.5, top=4_999_962.5)),
    ]
    (result,) = geoseg.predict(parts, model=colour_model, mosaic=True)
    assert result.class_map.name == "mosaic_classes.tif"
    assert np.array_equal(read_band(result.class_map), village())
    assert read_buildings(result.buildings).geom_equals(read_buildings(whole.buildings)).all()
    with rasterio.open("south.tif") as dataset, WarpedVRT(dataset, crs=3857, add_alpha=True) as warped:
        write_raster("warped.tif", warped.read(), warped.transform, warped.crs)
    far = write_raster("far.tif", pixels[:, :30, :30], utm(left=501_000))
    (mixed,) = geoseg.predict([*parts[:2], "warped.tif", far], "mixed", model=colour_model, mosaic=True)
    assert mixed.counts == whole.counts | {"no-damage": 16}


def test_a_mosaic_with_a_bad_raster_is_not_made(colour_model):
    with pytest.raises(geoseg.BatchError, match=r"missing\.tif"):
        geoseg.predict([write_village(), "missing.tif"], model=colour_model, mosaic=True)
    assert not Path("mosaic_classes.tif").exists()


@pytest.fixture
def named(colour_model):
    zones = write_zones([shapely.box(0, 30 * n, 200, 30 * n + 30) for n in range(4)], name=NAMES)
    given = write_polygons("given.gpkg", village_houses()[:24:6], owner=NAMES)
    with rasterio.open(write_village(), "r+") as dataset:
        dataset.update_tags(ns="IMAGERY", ACQUISITIONDATETIME="2023-08-12 21:04:00")
    return geoseg.predict("village.tif", model=colour_model, zones=zones, footprints=given, export="all")


def test_the_report_is_offline_and_keeps_names_as_text(named):
    page = named.report.read_text(encoding="utf-8")
    assert "<b>x" not in page and all(name in html.unescape(page) for name in NAMES)
    assert not re.search(r"<script|<link|src=|https?:", page)
    for text in "Not field-validated", "2023-08-12", "village.tif", "colours", "Least certain", "26 detected":
        assert text in page


def test_every_export_has_the_same_features_and_keeps_names_as_text(named):
    assert len(named.exports) == 12
    for layer, field in ("buildings", "owner"), ("zones", "zone"):
        original = geopandas.read_file(named.buildings, layer=layer).set_index(field).to_crs(4326)
        for suffix in "geojson", "fgb", "kml":
            copy = geopandas.read_file(f"village_{layer}.{suffix}")
            assert copy.crs == (32633 if suffix == "fgb" else 4326)
            shapes = copy.set_index(field).to_crs(4326).geometry[NAMES].to_numpy()
            assert shapely.hausdorff_distance(shapes, original.geometry[NAMES].to_numpy()).max() < 1e-7
        with Path(f"village_{layer}.csv").open(encoding="utf-8-sig") as table:
            rows = {row[field]: row for row in csv.DictReader(table)}
        assert sorted(rows) == sorted(name.replace("=", "'=") for name in NAMES)
        assert original.geometry["鼓楼区"].contains(
            shapely.Point(rows["鼓楼区"]["longitude"], rows["鼓楼区"]["latitude"])
        )


def test_the_geopackage_is_styled_and_indexed(named):
    layers = ["buildings", "unmatched", "zones"]
    with closing(sqlite3.connect(named.buildings)) as database:
        styles = dict(database.execute("SELECT f_table_name, styleQML FROM layer_styles WHERE useAsDefault"))
        indexed = database.execute(
            "SELECT table_name FROM gpkg_extensions WHERE extension_name = 'gpkg_rtree_index'"
        )
        assert sorted(name for (name,) in indexed) == sorted(styles) == layers
    labels = [rule.get("label") for rule in ElementTree.fromstring(styles["buildings"]).iter("rule")]
    assert labels[3:5] == ["destroyed", "not-assessed"]


def test_an_empty_result_has_valid_empty_layers_and_exports(colour_model):
    write_raster("a.tif", painted(np.zeros((40, 40), int)))
    far = write_polygons("far.gpkg", [(900, 900, 950, 950)])
    result = geoseg.predict("a.tif", model=colour_model, footprints=far, zones=far, export="all")
    layers = dict(geopandas.list_layers(result.buildings).fillna("").to_numpy())
    assert layers == {
        "buildings": "Polygon",
        "unmatched": "Polygon",
        "zones": "MultiPolygon",
        "layer_styles": "",
    }
    assert result.read_zones().assessed.tolist() == [0]
    for layer in "buildings", "unmatched":
        rows = result.read_buildings(layer)
        assert (
            rows.empty and rows.crs == 32633 and {"damage", "reviewed", "review_order"} <= set(rows.columns)
        )
        assert geopandas.read_file(f"a_{layer}.geojson").empty and geopandas.read_file(f"a_{layer}.fgb").empty
    assert "No building was assessed" in result.report.read_text(encoding="utf-8")


def test_every_command_of_the_walkthrough_runs():
    shutil.copytree(SAMPLE, "sample_data")
    page = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")
    commands = [
        shlex.split(line)
        for block in re.findall(r"```sh\n(.*?)```", page, re.S)
        for line in block.replace("\\\n", "").splitlines()
    ]
    assert len(commands) >= 5
    for program, *arguments in commands:
        if arguments[0] == "regrade":
            # What the page has the analyst do in QGIS.
            rows = read_buildings("handover/town_damage.gpkg")
            seen = rows.review_order <= 30
            rows.assign(damage=rows.source_damage.where(seen, rows.damage), reviewed=seen).to_file(
                "handover/town_damage.gpkg", layer="buildings"
            )
        result = run(*arguments)
        assert (program, result.exit_code) == ("geoseg", 0), result.stderr
    assert all(Path(name).exists() for name in re.findall(r"`(handover/\S+?)`", page))
    assert "95% interval" in Path("handover/town_report.html").read_text(encoding="utf-8")


def test_the_example_notebook_runs(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT / "examples")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    names = {}
    for cell in json.loads(Path("town.ipynb").read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    low, high = names["report"].estimates["damaged"]["interval"]
    assert low <= (names["buildings"].source_damage != "no-damage").sum() <= high
    assert "<table" in names["audit"]._repr_html_()
