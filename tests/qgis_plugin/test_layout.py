"""The print layout and its atlas, in a real QGIS."""

import re
from pathlib import Path

import numpy as np
import pytest

import geoseg
from tests.helpers import painted, village, write_raster
from tests.training_data import write_polygons

pytestmark = pytest.mark.xdist_group("qgis")
TITLE = "Flood [% 1 + 1 %] <b>'A' & B"


def page_count(pdf):
    return int(re.search(rb"/Count (\d+)", Path(pdf).read_bytes())[1])


def test_the_layout_has_the_totals_and_a_page_for_each_zone_with_imagery(qgis, colour_model):
    has_data = np.ones((150, 200), bool)
    has_data[:, 150:] = False
    scene = write_raster("village.tif", painted(village()), mask=has_data)
    boxes = [(0, 0, 60, 150), (60, 0, 150, 150), (150, 0, 200, 150), (900, 0, 950, 50)]
    zones = write_polygons("zones.gpkg", boxes, name=["west", "[% middle %]", "unseen", "far"])
    record = geoseg.predict(scene, model=colour_model, zones=zones, date="3 May").buildings.absolute()
    given = {"INPUT": record, "TITLE": TITLE, "OUTPUT": Path("maps/flood.pdf").absolute()}
    outputs = qgis.process("geoseg:layout", given)
    assert page_count(outputs["OUTPUT"]) == 4

    layout = qgis("layouts", outputs["PROJECT"])[TITLE]
    assert {"Map", "Legend", "ScaleBar"} <= set(layout["items"])
    assert {TITLE, "10 buildings damaged\nof 25 assessed", "west | 100% | 10 | 5 | 50%"} <= set(
        layout["texts"]
    )
    text = " ".join(layout["texts"])
    assert "Imagery: 3 May" in text and "Unchecked" in text and "whose damage is unknown: 2" in text
    west, middle = map(set, layout["atlas"])
    assert {"[% middle %]", "5 buildings damaged\nof 15 assessed", "no-damage | 10"} <= middle
    assert {"west", "5 buildings damaged\nof 10 assessed", "no-damage | 5"} <= west

    assert "Replace an earlier PDF" in qgis("run", "geoseg:layout", given)["error"]


def test_an_empty_result_gets_a_layout_in_the_open_project(qgis, colour_model):
    scene = write_raster("field.tif", painted(np.zeros((60, 60), int)))
    record = geoseg.predict(scene, model=colour_model).buildings.absolute()
    outputs = qgis("run", "geoseg:layout", {"INPUT": record, "OUTPUT": "TEMPORARY_OUTPUT"})["outputs"]
    assert page_count(outputs["OUTPUT"]) == 2
    layout = qgis("layouts")["Building damage: field"]
    assert "No buildings were found" in layout["texts"] and not layout["atlas"]
