import geopandas
import numpy as np
import pandas as pd
import pytest

import geoseg
from geoseg.zones import zoning
from geoseg.zones.aoi import Aoi
from geoseg.zones.zoning import by_zones
from tests.helpers import village, write_raster
from tests.training_data import write_polygons

STRIPS = [(left, 0, left + 60, 150) for left in (0, 60, 120, 180)]


def districts(**fields):
    return geopandas.read_file(write_polygons("z.gpkg", STRIPS, **fields))


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({"land": list("XXXX"), "province": list("AABB")}, ["Centro (A)", "Sur", "Centro (B)", "Este"]),
        ({}, ["Centro (1)", "Sur", "Centro (3)", "Este"]),
    ],
)
def test_districts_that_share_a_name_stay_apart(fields, names):
    frame = districts(name=["Centro", "Sur", "Centro", "Este"], **fields)
    assert by_zones(frame, None, None).zones == {name: [number] for number, name in enumerate(names)}


def test_names_stay_distinct_when_one_is_already_numbered():
    assert len(by_zones(districts(name=["a", "a", "a (1)", None]), None, None).zones) == 4


def test_a_chosen_id_merges_and_says_how_many(caplog):
    assert by_zones(districts(name=list("abac")), "NAME", None).zones == {"a": [0, 2], "b": [1], "c": [3]}
    assert "2 features" in caplog.text and "into 1 zones" in caplog.text


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("kind=High, elementary", "abd"),
        (["kind=high", "KIND=elementary"], "abd"),
        (["kind=high", "level=2"], "d"),
        ("kind=Unified, K-12", "c"),
    ],
)
def test_zones_are_chosen_by_their_fields(where, kept):
    frame = districts(
        name=list("abcd"), kind=["high", "Elementary", "Unified, K-12", "High"], level=[1, 2, None, 2]
    )
    assert list(by_zones(frame, None, None, where).zones) == list(kept)


@pytest.mark.parametrize(
    ("where", "cause"),
    [("name", "FIELD=A,B"), ("nom=a", "has no field"), ("name=a,x", "'x'.*are: a, b, c, d")],
)
def test_a_bad_choice_of_zones_is_named(where, cause):
    with pytest.raises(geoseg.InputError, match=cause):
        by_zones(districts(name=list("abcd")), None, None, where)


def test_too_many_zones_are_refused(monkeypatch):
    monkeypatch.setattr(zoning, "MAX_ZONES", 1)
    with pytest.raises(geoseg.InputError, match="has 4 zones, and the limit is 1"):
        by_zones(districts(), None, None)


def test_zones_keep_their_fields_and_a_result_can_give_them_again():
    people = pd.array([120, None, 7, 8], "Int64")
    frame = districts(code=["01", "02", "03", "03"], people=people, damaged=list("wxyy"), Zone=list("ABCC"))
    write_raster("map.tif", village())
    first = geoseg.vectorize("map.tif", "first.gpkg", classes="xbd", zones=frame, zone_id="code")
    second = geoseg.vectorize("map.tif", "second.gpkg", classes="xbd", zones=first, zone_id="code")
    zones, again = (
        geopandas.read_file(result.buildings, layer="zones").sort_values("zone") for result in (first, second)
    )
    assert list(zones.code) == ["01", "02", "03"] and list(zones.people.fillna(-1)) == [120, -1, -1]
    assert (list(zones.source_damaged), list(zones.source_Zone)) == (list("wxy"), list("ABC"))
    assert list(zones.damaged) == [5, 5, 5] and set(again.columns) == set(zones.columns)


@pytest.mark.parametrize(
    "aoi", ["3,0.9,3.1,1,", " 3, 0.9, 3.1, 1 ", "[3,0.9,3.1,1]", np.array([3, 0.9, 3.1, 1])], ids=str
)
def test_a_box_is_read_as_people_type_it(aoi):
    frame = Aoi.of(aoi).frame
    assert (frame.total_bounds.tolist(), frame.crs) == ([3, 0.9, 3.1, 1], "EPSG:4326")


def test_typed_areas_and_conditions_are_read_or_refused():
    random, frame = np.random.default_rng(0), districts(name=list("abcd"))
    words = [
        "1",
        "2",
        "3",
        "4",
        ",",
        ",",
        ",",
        "=",
        "name",
        "a",
        " ",
        "nan",
        "1e400",
        "-",
        "EPSG:",
        "32633",
        "\0",
        "{",
        "[",
    ]
    for _ in range(100):
        text = "".join(random.choice(words, random.integers(9)))
        for parse, given in (
            (Aoi.of, text),
            (Aoi.of, f"1,2,3,4,{text}"),
            (lambda where: by_zones(frame, None, None, where), text),
        ):
            try:
                assert len(parse(given).frame)
            except geoseg.InputError as error:
                assert str(error)
