"""Reviewing in a real QGIS: the panel by its keys, and the attribute form."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import shapely

import geoseg
from tests.helpers import PAINTS, UTM, XBD, painted, read_buildings, village, write_raster
from tests.training_data import write_polygons

pytestmark = pytest.mark.xdist_group("qgis")


@pytest.fixture
def record(colour_model):
    """From a file that QGIS alone would draw in the wrong colours and the wrong place."""
    zones = write_polygons("zones.gpkg", [(0, 0, 200, 150)])
    scene = write_raster("village.tif", painted(village())[::-1], crs="EPSG:32632")
    return geoseg.predict(
        scene, model=colour_model, zones=zones, bands=[3, 2, 1], crs=UTM
    ).buildings.absolute()


def queue_of(record):
    return read_buildings(record).set_index("review_order").sort_index()


def answers(record):
    queue = queue_of(record)
    return queue.damage[queue.reviewed].to_dict()


def test_keys_review_through_back_a_kill_and_a_reopening(qgis, record):
    queue = queue_of(record)

    def assert_shows(shown, order):
        assert f"Building {order} of 30" in shown["text"]
        assert shapely.from_wkt(shown["outline"]).distance(queue.geometry[order].centroid) < 0.2
        paint = PAINTS[XBD.names.index(queue.model_damage[order])]
        assert shown["middles"] == [pytest.approx(paint, abs=3)]

    qgis("bind_shortcut", "4")
    shown = qgis("open_panel", f"{record}|layername=buildings", "damage = 'destroyed'")
    assert_shows(shown, 1)
    assert (
        "The model" not in shown["text"] and "burnt out" in shown["text"] and "after 20 more" in shown["text"]
    )
    assert_shows(qgis("hold", "2"), 1)

    shown = qgis("press", "4")
    assert_shows(shown, 2)
    assert f"You: destroyed. The model: {queue.model_damage[1]}." in shown["text"]
    assert_shows(qgis("press", "0 Question Space 2"), 6)
    shown = qgis("press", "Backspace")
    assert_shows(shown, 5)
    assert "You: minor-damage" in shown["text"]
    assert "The model" not in qgis("press", "Left")["text"]  # the one that was skipped

    qgis("press", "Right Left Left", False)
    qgis("press", "3 Right 1", False)
    qgis.kill_and_restart()
    expected = {1: "destroyed", 2: "background", 3: "major-damage", 5: "minor-damage", 6: "no-damage"}
    assert answers(record) == expected

    shown = qgis("open_panel", f"{record}|layername=zones")
    assert_shows(shown, 4)
    assert "5 reviewed" in shown["text"]
    assert_shows(qgis("press", "Left"), 3)
    assert_shows(qgis("press", "Right 1"), 7)

    shown = qgis("press", "4 " * 18)
    damaged = geoseg.info(record).estimates["damaged"]
    assert "24 reviewed" in shown["text"]
    assert (
        "damaged: {:.0f} ({:.0f} to {:.0f})".format(damaged["total"], *damaged["interval"]) in shown["text"]
    )

    assert "Every building is reviewed" in qgis("press", "4 " * 7)["text"]
    assert qgis("column", "damaged") == [15]
    assert "Open the report" in qgis("click", "report_button")["text"]
    assert qgis("column", "damaged") == [27]
    qgis("close_panel")
    assert queue_of(record).model_damage.equals(queue.model_damage)


def test_the_panel_says_when_an_answer_was_not_saved(qgis, record):
    qgis("open_panel", str(record.with_name("village_classes.tif")))
    record.rename("moved.gpkg")
    text = qgis("press", "1")["text"]
    assert "was not saved" in text and "Building 1 of" in text
    qgis("close_panel")


def test_a_photo_can_be_reviewed_but_has_no_map_to_print(qgis, colour_model):
    photo = write_raster("photo.png", painted(village()), crs=None)
    record = geoseg.predict(photo, model=colour_model, gsd=0.5).buildings.absolute()
    paint = PAINTS[XBD.names.index(queue_of(record).model_damage[1])]
    assert qgis("open_panel", f"{record}|layername=buildings")["middles"] == [pytest.approx(paint, abs=3)]
    assert qgis("reload_plugin") == [[], ["Review buildings"]]
    error = qgis("run", "geoseg:layout", {"INPUT": record, "OUTPUT": "TEMPORARY_OUTPUT"})["error"]
    assert "is not georeferenced" in error


def test_the_panel_opens_a_result_of_the_first_format(qgis, shared):
    record = Path("town_damage.gpkg").absolute()
    record.write_bytes((shared / "released/f957b09" / record.name).read_bytes())
    text = qgis("open_panel", f"{record}|layername=buildings")["text"]
    assert "5 reviewed" in text and "the imagery was not found" in text
    assert "6 reviewed" in qgis("press", "1")["text"]
    qgis("close_panel")


def test_editing_a_grade_ticks_reviewed_and_nothing_else_does(qgis, record):
    with closing(sqlite3.connect(record)) as database, database:
        for name in "IsEmpty", "MinX", "MaxX", "MinY", "MaxY":  # named by the spatial index's triggers
            database.create_function(f"ST_{name}", 1, bool)
        database.execute(
            "UPDATE buildings SET damage = 'minor-damage', regraded_damage = 'minor-damage' WHERE fid = 2"
        )
    source, grade = f"{record}|layername=buildings", read_buildings(record).damage[0]
    steps = [
        ((1, "area_m2", 5.0), False),
        ((2, "area_m2", 5.0), False),
        ((1, "damage", "major-damage"), True),
        ((1, "damage", grade), True),
        ((1, "area_m2", 6.0), True),
        ((3, "reviewed", True), True),
        ((3, "area_m2", 6.0), True),
    ]
    assert qgis("edit", source, [edit for edit, _ in steps]) == [ticked for _, ticked in steps]
    qgis("choose_in_form", source, 4, "not a building")
    saved = read_buildings(record)
    assert saved.reviewed[:5].tolist() == [True, False, True, True, False] and saved.damage[3] == "background"
    outputs = qgis("run", "geoseg:report", {"INPUT": source, "TITLE": "Second count"})["outputs"]
    assert (outputs["REVIEWED"], outputs["BUILDING_COUNT"]) == (3, 29)
    assert geoseg.info(record).title == "Second count" and Path(outputs["REPORT"]).is_file()


def test_regrade_learns_what_the_reviewer_sees_and_refreshes_the_layer(qgis, colour_model):
    scene = write_raster("town.tif", painted(village(300, 400)))
    record = geoseg.predict(scene, model=colour_model).buildings.absolute()
    queue, source = queue_of(record), f"{record}|layername=buildings"
    qgis("open_panel", source)
    assert "Regrading needs 20" in qgis("click", "regrade_button")["text"]
    # Every roof that the model takes for destroyed is only damaged, says the reviewer.
    qgis("press", " ".join(queue.model_damage[:40].map({"no-damage": "1", "destroyed": "3"})))
    changed = (queue.model_damage[40:] == "destroyed").sum()
    assert f"New grades: {changed}." in qgis("click", "regrade_button")["text"]
    assert set(qgis("column", "damage")) == {"no-damage", "major-damage"}
    qgis("close_panel")
    outputs = qgis.process("geoseg:regrade", {"INPUT": record})
    assert (outputs["CHANGED"], outputs["REVIEWED"]) == (changed, 40)
    assert outputs["DAMAGED_LOW"] <= (queue.model_damage == "destroyed").sum() <= outputs["DAMAGED_HIGH"]
