"""The record: counting it again, keeping its reviews, and opening older ones."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from itertools import combinations
from pathlib import Path
from urllib.request import urlopen

import geopandas
import numpy as np
import pandas
import pytest
import shapely
from affine import Affine
from PIL import Image, ImageColor

import geoseg
from geoseg.rasters.imagery import ImageFileReader
from geoseg.reports import damage_maps
from tests.audit_data import write_zones
from tests.helpers import (
    painted,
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

HALVES = [shapely.box(0, 0, 92, 150), shapely.box(92, 0, 200, 150)]


def edit(path, *statements):
    with closing(sqlite3.connect(path)) as database:
        for name in "IsEmpty", "MinX", "MinY", "MaxX", "MaxY":
            database.create_function(f"ST_{name}", 1, lambda _: 0)
        database.executescript(";".join(statements))


def review(path, grade, where):
    edit(path, f"UPDATE buildings SET damage = {grade}, reviewed = 1 WHERE {where}")


def page_text(result):
    return " ".join(
        re.sub(r"<style>.*?</style>|<[^>]*>", "", result.report.read_text("utf-8"), flags=re.S).split()
    )


@pytest.fixture
def mapped(colour_model):
    zones = write_zones(HALVES, name=["west", "east"])
    return geoseg.predict(
        write_village("survey/village.tif"), "survey/out", model=colour_model, zones=zones, export="csv"
    )


def test_a_report_on_an_untouched_record_changes_nothing(mapped):
    before = mapped.report.read_bytes(), mapped.exports[0].read_bytes(), mapped.read_zones().to_wkb()
    again = geoseg.report(mapped)
    assert vars(again) == {name: getattr(mapped, name) for name in vars(again)}
    assert (again.report.read_bytes(), again.exports[0].read_bytes()) == before[:2]
    assert again.read_zones().to_wkb().equals(before[2])
    assert "These counts are unchecked" in page_text(again)


def test_edits_reach_the_counts_the_zones_the_exports_and_the_page(mapped):
    review(mapped.buildings, "' Major_Damage'", "building_id = 1")
    review(mapped.buildings, "'background'", "building_id = 2")
    review(mapped.buildings, "'not-assessed'", "building_id = 4")
    edit(mapped.buildings, "DELETE FROM buildings WHERE building_id = 5")
    result = geoseg.report(mapped.buildings, title="<i>Flood</i>", credit="Air & Co")
    assert result.counts == {
        "no-damage": 13,
        "minor-damage": 0,
        "major-damage": 1,
        "destroyed": 13,
        "not-assessed": 1,
    }
    assert (result.reviewed, result.estimates, result.zones["west"].damaged) == (3, None, 5)
    rows = result.read_buildings().set_index("building_id")
    assert (rows.damage[1], rows.damaged[1], rows.model_damage[1]) == ("major-damage", True, "no-damage")
    assert rows.damaged[[2, 4]].isna().all()
    assert result.read_zones().set_index("zone").count_not_assessed["east"] == 1
    assert "major-damage" in result.exports[0].read_text("utf-8")
    assert "14 of 27 detected" in page_text(result)
    # What was said once stays.
    assert "&lt;i&gt;Flood&lt;/i&gt;" in page_text(geoseg.report(result)) and "Air &amp; Co" in page_text(
        result
    )


def test_an_unknown_grade_is_named_and_changes_nothing(mapped):
    review(mapped.buildings, "'wrecked'", "building_id = 7")
    page = mapped.report.read_bytes()
    with pytest.raises(geoseg.InputError, match="building 7 has the damage 'wrecked'"):
        geoseg.report(mapped, zones=write_zones(HALVES[:1], name=["other"]))
    assert mapped.report.read_bytes() == page and set(mapped.read_zones().zone) == {"west", "east"}


def test_a_record_that_has_lost_a_field_is_not_overwritten(mapped, colour_model):
    edit(mapped.buildings, "ALTER TABLE buildings DROP confidence")
    with pytest.raises(geoseg.InputError, match="has lost the field 'confidence'"):
        geoseg.predict("survey/village.tif", "survey/out", model=colour_model, overwrite=True)


def test_a_record_rewritten_by_another_program_is_counted(mapped):
    rows = mapped.read_buildings().to_crs(4326)
    added = rows[["geometry"]][:1].assign(damage="destroyed", reviewed=True)
    pandas.concat([rows, added], ignore_index=True).to_file(mapped.buildings, layer="buildings")
    result = geoseg.report(mapped)
    assert (result.counts["destroyed"], result.zones["west"].assessed, result.reviewed) == (16, 16, 1)


def test_reviews_in_the_queues_order_give_estimates(mapped):
    assert sorted(mapped.read_buildings().review_order) == list(range(1, 31))
    review(mapped.buildings, "'destroyed'", "review_order <= 20")
    result = json.loads(run("report", mapped.buildings, "--json").stdout)
    low, high = result["estimates"]["damaged"]["interval"]
    assert (result["reviewed"], result["estimates"]["damaged"]["total"], high) == (
        20,
        30,
        30,
    ) and 20 <= low < 30
    assert sum(zone["estimates"]["damaged"]["total"] for zone in result["zones"].values()) == 30
    assert f"About 30 buildings are damaged (95% interval: {low} to 30)" in page_text(mapped)
    assert geoseg.info(mapped).estimates["damaged"]["interval"] == (low, high)


def test_a_moved_folder_keeps_its_pictures_until_the_imagery_is_gone(mapped):
    Path("survey").rename("moved")
    Path("zones.gpkg").unlink()
    result = geoseg.report("moved/out/village_damage.gpkg")
    assert result.zones == mapped.zones and "image/jpeg" in result.report.read_text("utf-8")
    for gone in "moved/village.tif", "moved/out/village_classes.tif":
        Path(gone).unlink()
        result = geoseg.report(result)
        assert result.zones == mapped.zones and "image/jpeg" not in result.report.read_text("utf-8")


def test_new_zones_replace_the_old(mapped):
    order = mapped.read_buildings().review_order
    result = geoseg.report(mapped, zones=write_zones([shapely.box(0, 0, 200, 30)], name=["north"]))
    assert (list(result.zones), result.zones["north"].assessed) == (["north"], 6)
    assert result.zones["north"].covered_share == pytest.approx(1, abs=1e-3)
    assert result.read_buildings().zone.notna().sum() == 6 and result.read_buildings().review_order.equals(
        order
    )


def test_a_file_that_only_looks_like_an_export_is_kept(mapped):
    (own := Path("survey/out/village_zones.geojson")).write_text("mine")
    with pytest.raises(geoseg.InputError, match="is not an export"):
        geoseg.report(mapped, export="geojson")
    assert own.read_text() == "mine"


@pytest.mark.parametrize("given", ["missing.gpkg", "zones.gpkg", "survey/village.tif", 3])
def test_only_a_record_is_reported_on(given, mapped):
    with pytest.raises(geoseg.InputError, match=r"no such file|is not a GeoPackage that|must be a path"):
        geoseg.report(given)


def test_overwriting_keeps_every_review_and_leaves_no_stale_file(mapped, colour_model):
    review(mapped.buildings, "'minor-damage'", "building_id IN (2, 30)")
    edit(
        mapped.buildings,
        "UPDATE buildings SET damage = 'major-damage' WHERE building_id = 3",
        "ALTER TABLE buildings ADD note TEXT",
        "UPDATE buildings SET note = 'seen' WHERE building_id = 2",
    )
    before = mapped.read_buildings().set_index("building_id")
    # The new map lacks the first and the last house, which renumbers the rest, and the others have moved.
    classes = np.roll(village(), 2, axis=1)
    classes[:30, :30] = classes[120:, 150:] = 0
    write_raster("survey/village.tif", painted(classes))
    result = geoseg.predict("survey/village.tif", "survey/out", model=colour_model, overwrite=True)
    rows = result.read_buildings()
    kept = rows[rows.damage != rows.model_damage]
    assert kept.damage.tolist() == ["minor-damage", "major-damage", "minor-damage"]
    assert (kept.reviewed.tolist(), kept.note.iloc[0], len(rows)) == ([True, False, True], "seen", 29)
    assert kept.geometry.intersects(before.geometry[[2, 3, 30]], align=False).all()
    assert len(geopandas.read_file(result.buildings, layer="buildings", bbox=before.geometry[30].bounds)) == 1
    assert sorted(path.suffix for path in Path("survey/out").iterdir()) == [".gpkg", ".html", ".tif"]


def test_a_record_given_as_footprints_passes_its_reviews_on(mapped, colour_model):
    review(mapped.buildings, "'minor-damage'", "building_id = 2")
    result = geoseg.predict("survey/village.tif", model=colour_model, footprints=mapped.buildings)
    (row,) = result.read_buildings().query("reviewed").itertuples()
    assert (row.damage, row.model_damage, result.counts["minor-damage"]) == ("minor-damage", "destroyed", 1)


def test_reviews_that_other_classes_cannot_hold_stop_the_run(mapped):
    review(mapped.buildings, "'minor-damage'", "building_id = 2")
    model = write_colour_model("other.onnx", class_names=dict(enumerate(["background", "building", *"abc"])))
    with pytest.raises(geoseg.InputError, match="reviews would be lost"):
        geoseg.predict("survey/village.tif", "survey/out", model=model, overwrite=True)
    assert mapped.read_buildings().reviewed.sum() == 1


def test_vectorize_keeps_reviews_and_the_saved_blocks_of_predict(mapped):
    review(mapped.buildings, "'minor-damage'", "building_id = 2")
    (blocks := Path("survey/out/village_damage.geoseg-work/blocks")).parent.mkdir()
    blocks.write_text("saved")
    result = geoseg.vectorize(mapped.class_map, mapped.buildings, overwrite=True)
    assert (result.reviewed, result.counts["minor-damage"], blocks.read_text()) == (1, 1, "saved")


def as_first_format(path):
    dropped = "model_damage", "review_order", "regraded_damage", "unassessed_because"
    edit(
        path,
        "DROP TABLE gpkgext_geoseg_record",
        "DROP INDEX buildings_queue",
        *(f"ALTER TABLE buildings DROP {field}" for field in dropped),
    )


@pytest.mark.parametrize("with_class_map", [True, False])
def test_a_record_of_the_first_format_is_upgraded(with_class_map, colour_model):
    footprints = write_polygons("given.gpkg", [*village_houses(), (195, 140, 260, 190)])
    first = geoseg.predict(write_village(), model=colour_model, footprints=footprints, export="csv")
    review(first.buildings, "'minor-damage'", "building_id = 2")
    as_first_format(first.buildings)
    if not with_class_map:
        first.class_map.unlink()
    stored = first.buildings.read_bytes()
    assert geoseg.info(first).reviewed == 1 and first.buildings.read_bytes() == stored
    result = geoseg.report(first)
    assert result.counts == first.counts | {"minor-damage": 1, "destroyed": 14}
    assert (result.exports, result.no_imagery) == (first.exports, first.no_imagery)
    rows = result.read_buildings()
    assert (rows.model_damage[1], rows.review_order.max()) == ("destroyed", 30)


def test_the_released_record_opens_whole(shared):
    for name in "town_damage.gpkg", "town_classes.tif":
        shutil.copyfile(shared / "released/f957b09" / name, name)
    before, result = read_buildings("town_damage.gpkg"), geoseg.report("town_damage.gpkg")
    before["damaged"] = before.damage != "no-damage"  # its reviewer left these as they were
    assert result.read_buildings()[before.columns].to_wkb().equals(before.to_wkb())
    assert (result.reviewed, result.counts["major-damage"], result.zones["Northgate"].damaged) == (5, 5, 15)


def test_a_zone_is_shaded_only_where_it_was_seen_and_labels_keep_apart(colour_model, monkeypatch):
    drawn, original = [], damage_maps.DamageMaps.of_zones
    monkeypatch.setattr(damage_maps.DamageMaps, "of_zones", lambda maps: drawn.append(maps) or original(maps))
    pixels = painted(village())
    pixels[:, 60:, 92:] = 0
    slivers = [shapely.box(10 + 3 * n, 0, 13 + 3 * n, 150) for n in range(12)]
    zones = write_zones(
        [shapely.box(-900, -900, 900, 900), *slivers], name=[f"District {n}" for n in range(13)]
    )
    result = geoseg.predict(write_raster("a.tif", pixels, nodata=0), model=colour_model, zones=zones)
    (maps,) = drawn
    zone_map = original(maps)
    ground = np.asarray(Image.open(urlopen(zone_map.ground)))
    shade = ImageColor.getrgb("#9e9ac8")
    assert tuple(ground[100, 700]) == shade and not (ground[300:, 450:] == shade).all(axis=2).any()
    assert "Not analysed" in page_text(result) and 2 < len(zone_map.labels) < 13
    for first, second in combinations(zone_map.labels, 2):
        assert abs(first.x - second.x) > 100 or abs(first.y - second.y) >= 20


def test_the_worst_cluster_is_where_the_damage_is(colour_model):
    classes = np.tile(np.minimum(village(), 1), (4, 4))
    classes[450:, 600:] *= 4
    result = geoseg.predict(write_raster("a.tif", painted(classes)), model=colour_model)
    (cluster,) = result.clusters
    wrecks = result.read_buildings().query("damaged").union_all().centroid
    (middle,) = geopandas.GeoSeries([wrecks], crs=32633).to_crs(4326)
    assert (cluster.damaged, cluster.longitude, cluster.latitude) == pytest.approx(
        (30, middle.x, middle.y), abs=1e-5
    )


def test_a_result_fits_a_notebook(mapped):
    axes = mapped.plot()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["no-damage (15)", "destroyed (15)"]
    assert axes.get_xlim() == (500_000, 500_100) and len(axes.images) == 1
    assert len(repr(mapped)) < 200 and "<td>15</td>" in mapped._repr_html_()


def test_the_imagery_is_not_read_again_for_the_map(colour_model, monkeypatch):
    sizes, original = [], ImageFileReader.read
    monkeypatch.setattr(
        ImageFileReader,
        "read",
        lambda reader, box, *more: sizes.append(box.shape) or original(reader, box, *more),
    )
    result = geoseg.predict(write_raster("a.tif", painted(village(600, 600))), model=colour_model)
    geoseg.report(result)
    assert (512, 512) not in sizes
    edit(result.buildings, "DROP TABLE gpkgext_geoseg_backdrops")
    geoseg.report(result)
    assert (512, 512) in sizes


@pytest.mark.parametrize(
    ("transform", "crs", "label"),
    [
        (Affine(5e-6, 0, 179.9995, 0, -5e-6, -17), 4326, "179.9998°W"),
        (utm() @ Affine.rotation(40), 32633, "45.1530°N"),
        (Affine(0.5, 0, -50, 0, -0.5, 40), 3031, None),
        (Affine(1.8, 0, -180, 0, -1.2, 90), 4326, None),
    ],
)
def test_the_map_has_a_coordinate_grid_wherever_one_can_be_drawn(transform, crs, label, colour_model):
    result = geoseg.predict(
        write_raster("a.tif", painted(village()), transform, crs), model=colour_model, gsd=0.5
    )
    ticks = re.findall(r'class="tick"[^>]*>([^<]*)', result.report.read_text("utf-8"))
    assert label in ticks if label else not ticks


@pytest.mark.parametrize(
    ("axis", "stored"),
    [
        (1, Affine.translation(0, 150) @ Affine.scale(1, -1)),
        (2, Affine.translation(200, 0) @ Affine.scale(-1, 1)),
    ],
)
def test_a_raster_that_is_stored_mirrored_is_drawn_as_the_ground_lies(axis, stored, colour_model):
    def drawn(result):
        page = result.report.read_text("utf-8")
        pictures = [np.array(Image.open(urlopen(url)), int) for url in re.findall(r'href="(data:.*?)"', page)]
        dots = set(re.findall(r"M([\d.]+),([\d.]+)h0", page))
        return pictures, dots, re.search(r'rotate\(([-\d.]+)\)" d="M0,-16', page)[1]

    classes = np.zeros((150, 200), np.uint8)
    classes[8:22, 6:26] = classes[8:14, 26:36] = 4
    classes[100:120, 50:70] = 1
    upright = geoseg.predict(write_raster("a.tif", painted(classes)), model=colour_model)
    flipped = write_raster("b.tif", np.flip(painted(classes), axis), utm() @ stored)
    pictures, dots, north = drawn(geoseg.predict(flipped, model=colour_model))
    expected_pictures, expected_dots, expected_north = drawn(upright)
    assert len(dots) == 2 and (dots, float(north)) == (expected_dots, float(expected_north))
    assert len(pictures) == len(expected_pictures) >= 3
    for picture in pictures:
        alike = [expected for expected in expected_pictures if expected.shape == picture.shape]
        assert min(np.abs(picture - expected).mean() for expected in alike) < 1
