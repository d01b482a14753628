"""Each way of storing the same polygons gives the same counts."""

import json
from pathlib import Path
from zipfile import ZipFile

import geopandas
import pyogrio
import pytest
import shapely
from affine import Affine

import geoseg
from geoseg.zones import zoning as zones_module
from tests.helpers import UTM, read_buildings, run, utm, village, village_houses, write_raster

COUNTS = {"007": 15, "Çay 東": 15}


def on_map(boxes, transform=None, crs=UTM):
    place = transform or utm()
    return geopandas.GeoSeries([shapely.box(*place @ box[:2], *place @ box[2:]) for box in boxes], crs=crs)


def wards(**options):
    shapes = on_map([(0, 0, 90, 150), (90, 0, 200, 150)], **options)
    return geopandas.GeoDataFrame({"Name": list(COUNTS)}, geometry=shapes).to_crs(4326)


def saved(name, frame=None, **options):
    frame = wards() if frame is None else frame
    frame.to_parquet(name) if name.endswith("parquet") else frame.to_file(name, **options)
    return name


def zipped(folder):
    saved("z.shp")
    with ZipFile("z.zip", "w") as archive:
        for suffix in "shp", "shx", "dbf", "prj", "cpg":
            archive.write(f"z.{suffix}", f"{folder}z.{suffix}")
            archive.writestr(f"__MACOSX/{folder}._z.{suffix}", "resource fork")
    return "z.zip"


def topojson():
    frame = wards()
    shapes = [
        {"type": "Polygon", "arcs": [[n]], "properties": {"name": name}} for n, name in enumerate(COUNTS)
    ]
    arcs = [list(shape.exterior.coords) for shape in frame.geometry]
    objects = {"wards": {"type": "GeometryCollection", "geometries": shapes}}
    Path("z.json").write_text(json.dumps({"type": "Topology", "objects": objects, "arcs": arcs}))
    return geoseg.VectorFile("z.json", crs="EPSG:4326")


def untidy(name):
    west, east = wards().geometry
    ring = list(east.exterior.coords)
    spiked = shapely.Polygon([*ring, (ring[0][0] + 1e-3, ring[0][1]), ring[0]])
    labelled = shapely.GeometryCollection([west.centroid, west])
    shapes = [shapely.force_3d(labelled, 12), spiked, None, shapely.Polygon()]
    return saved(
        name, geopandas.GeoDataFrame({"NAME": [*COUNTS, "null", "empty"]}, geometry=shapes, crs=4326)
    )


def beside_lines():
    return saved(saved("z.gpkg", wards().set_geometry(wards().boundary), layer="roads"), layer="wards")


def with_a_mark():
    Path("z.geojson").write_text(wards().to_json(ensure_ascii=False, indent=1), "utf-8-sig", newline="\r\n")
    return "z.geojson"


FORMS = {
    **{
        suffix: lambda suffix=suffix: saved(f"z.{suffix}")
        for suffix in ("gpkg", "shp", "geojson", "fgb", "kml", "parquet")
    },
    "zipped": lambda: zipped(""),
    "zipped-folder": lambda: zipped("wards/"),
    "topojson": topojson,
    "untidy": lambda: untidy("z.gpkg"),
    "untidy-parquet": lambda: untidy("z.parquet"),
    "beside-lines": beside_lines,
    "from-notepad": with_a_mark,
}


@pytest.fixture(autouse=True)
def class_map(in_a_scratch_folder):
    write_raster("map.tif", village())


def vectorize(**options):
    return geoseg.vectorize("map.tif", classes="xbd", overwrite=True, **options)


def counts(zones, **options):
    return {name: zone.assessed for name, zone in vectorize(zones=zones, **options).zones.items()}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_file_as_zones_and_as_footprints(form):
    file = FORMS[form]()
    assert counts(file, zone_id="name") == COUNTS
    graded = read_buildings(vectorize(footprints=file, align=False).buildings).rename(columns=str.lower)
    assert sorted(graded["name"]) == sorted(COUNTS)
    assert sorted(graded.area_m2) == pytest.approx([3375, 4125], rel=0.01)


def check_asks_for(option, answer, file):
    for role in "--zones", "--footprints":
        command = ["vectorize", "map.tif", "--classes", "xbd", "--overwrite", "--json", role, file]
        refused = run(*command)
        assert refused.exit_code == 2 and f"{role}-{option}" in refused.stderr
        answered = run(*command, f"{role}-{option}", answer)
        assert answered.exit_code == 0, answered.stderr
        yield list(json.loads(answered.stdout)["zones"]) or list(read_buildings("map_damage.gpkg").Name)


def test_one_of_several_layers_is_asked_for():
    saved(saved("z.gpkg", wards()[:1], layer="county"), layer="Wards")
    assert list(check_asks_for("layer", "wards", "z.gpkg")) == [list(COUNTS)] * 2
    with pytest.raises(geoseg.InputError, match="county, Wards"):
        counts(geoseg.VectorFile("z.gpkg", layer="typo"))


def test_a_missing_crs_is_asked_for():
    Path(saved("z.shp")).with_suffix(".prj").unlink()
    assert list(check_asks_for("crs", "EPSG:4326", "z.shp")) == [list(COUNTS)] * 2


def test_metres_that_claim_to_be_degrees_are_asked_about():
    saved("z.geojson", wards().to_crs(UTM).set_crs(4326, allow_override=True))
    assert list(check_asks_for("crs", UTM, "z.geojson")) == [list(COUNTS)] * 2


@pytest.mark.parametrize("encoding", ["cp949", "utf-8"])
def test_an_unstated_encoding_is_utf_8_or_asked_for(encoding):
    names = ["종로구", "중구"]
    Path(saved("z.shp", wards().assign(Name=names), encoding=encoding)).with_suffix(".cpg").unlink()
    if encoding == "utf-8":
        assert list(counts("z.shp")) == names
    else:
        assert list(check_asks_for("encoding", encoding, "z.shp")) == [names] * 2


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(4.7e-6, 0, 179.9998, 0, -4.5e-6, -16.8)),
        ("EPSG:3857", Affine(0.52, 0, 20037490, 0, -0.52, -1897000)),
        ("EPSG:32760", Affine(0.5, 0, 819770, 0, -0.5, 8140150)),
    ],
)
def test_polygons_are_found_on_both_sides_of_the_antimeridian(crs, transform):
    write_raster("map.tif", village(), transform, crs)
    houses = on_map(village_houses(), transform, crs).to_crs(4326)
    houses = houses.transform(lambda points: points - (points > 180) * 360)
    houses = houses[shapely.area(houses.to_numpy()) < 1e-7]
    assert houses.total_bounds[0] < -179 and houses.total_bounds[2] > 179
    pyogrio.write_dataframe(houses.to_frame("geometry"), "houses.gpkg")
    result = vectorize(footprints="houses.gpkg", zones="houses.gpkg")
    assert [zone.assessed for zone in result.zones.values()] == [1] * len(houses)
    assert list(read_buildings(result.buildings).area_m2) == pytest.approx([70] * len(houses), rel=0.02)


@pytest.mark.parametrize("name", ["z.gpkg", "z.zip", "z.parquet", "z.geojson", "missing.shp"])
def test_a_broken_file_is_named(name):
    if name != "missing.shp":
        Path(name).write_text('{"type": "FeatureCollection", "features": [{')
    with pytest.raises(geoseg.InputError, match=name):
        counts(name)


def test_too_many_zones_are_refused(monkeypatch):
    monkeypatch.setattr(zones_module, "MAX_ZONES", 1)
    with pytest.raises(geoseg.InputError, match="has 2 zones, and the limit is 1"):
        counts(saved("z.gpkg"))
