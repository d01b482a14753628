"""Each way of storing the same polygons gives the same counts."""

import gzip
import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine

import geoseg
from geoseg.vectors import formats
from geoseg.vectors.files import Layer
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


def lines(name):
    """As Microsoft publishes footprints, whatever the name says."""
    text = "".join(json.dumps(feature) + "\n" for feature in wards().iterfeatures(drop_id=True)).encode()
    if name.endswith(".zip"):
        with ZipFile(name, "w") as archive:
            archive.writestr(name.removesuffix(".zip"), text)
    else:
        Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    return name


def table(name, **options):
    """As Google publishes footprints."""
    wards().assign(latitude=45.1, longitude=15.0).to_wkt(rounding_precision=-1).to_csv(
        name, index=False, **options
    )
    return name


def geodatabase(from_inside):
    saved("z.gdb", driver="OpenFileGDB")
    return shutil.make_archive("z.gdb", "zip", *(["z.gdb"] if from_inside else [".", "z.gdb"]))


def parquet(**options):
    wards().to_parquet("z.parquet", **options)
    return "z.parquet"


def with_notes():
    with ZipFile(zipped(""), "a") as archive:
        archive.writestr("metadata.json", '{"licence": "CC0"}')
        archive.writestr("fields.csv", "name,meaning\nName,the ward")
    return "z.zip"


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
    "zipped-with-notes": with_notes,
    "geodatabase": lambda: geodatabase(False),
    "geodatabase-from-inside": lambda: geodatabase(True),
    **{
        name: lambda name=name: lines(name)
        for name in ("ms.csv", "ms.csv.gz", "ms.geojsonl", "ms.geojsonl.zip")
    },
    **{name: lambda name=name: table(name) for name in ("google.csv", "google.csv.gz", "google.csv.zip")},
    "from-excel": lambda: table("z.csv", sep=";", encoding="utf-8-sig", lineterminator="\r\n"),
    "geoarrow": lambda: parquet(geometry_encoding="geoarrow"),
    "covered": lambda: parquet(write_covering_bbox=True),
    "frame": wards,
    "indexed-frame": lambda: wards().rename_geometry("shape").set_index("Name"),
}


@pytest.fixture(autouse=True)
def class_map(in_a_scratch_folder):
    write_raster("map.tif", village())


def read(file, **options):
    return Layer.of(geoseg.VectorFile.of(file, "zones"), **options).read()


def vectorize(**options):
    return geoseg.vectorize("map.tif", classes="xbd", overwrite=True, **options)


def counts(zones, **options):
    return {name: zone.assessed for name, zone in vectorize(zones=zones, **options).zones.items()}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_file_hold_the_same_polygons(form):
    frame = read(FORMS[form]()).rename(columns=str.lower).sort_values("name")
    assert list(frame["name"]) == list(COUNTS)
    assert list(frame.to_crs(UTM).area) == pytest.approx([3375, 4125], rel=0.01)


@pytest.mark.parametrize("form", ["kml", "untidy", "google.csv.gz", "geoarrow", "geodatabase", "frame"])
def test_forms_of_one_file_as_zones_and_as_footprints(form):
    file = FORMS[form]()
    result = vectorize(zones=file, zone_id="name", footprints=file, align=False)
    assert [zone.class_areas_m2["destroyed"] for zone in result.zones.values()] == pytest.approx(
        [350, 700], rel=0.01
    )
    graded = read_buildings(result.buildings).rename(columns=str.lower)
    assert sorted(graded["name"]) == sorted(COUNTS)
    assert sorted(graded.area_m2) == pytest.approx([3375, 4125], rel=0.01)


def test_a_broken_download_is_refused_and_a_whole_one_leaves_nothing_beside_it():
    many = (Path(lines("a.geojsonl")).read_text() * 2000).encode()
    Path("whole.csv.gz").write_bytes(gzip.compress(many, 0))
    assert len(read("whole.csv.gz")) == 4000 and not list(Path().glob("*.properties"))
    Path("half.csv.gz").write_bytes(gzip.compress(many, 0)[: len(many) // 2])
    with pytest.raises(geoseg.InputError, match=r"half\.csv\.gz.*ended before"):
        read("half.csv.gz")


def test_a_table_with_no_header_is_read():
    assert len(read(geoseg.VectorFile(table("z.csv", header=False), crs="EPSG:4326"))) == 2


def test_points_are_read_only_where_they_are_wanted():
    Path("a.csv").write_text("Lon,Lat,damage\n15.0,45.1,destroyed\n")
    (point,) = read("a.csv", points=True).itertuples()
    assert (point.geometry, point.damage) == (shapely.Point(15, 45.1), "destroyed")
    with pytest.raises(geoseg.InputError, match="holds no polygons"):
        counts("a.csv")


def test_curves_become_segments():
    Path("a.csv").write_text('WKT,name\n"CURVEPOLYGON (CIRCULARSTRING (0 0,2 0,0 0))",round\n')
    assert list(read("a.csv").area) == pytest.approx([np.pi], rel=0.01)


@pytest.mark.parametrize("encoding", ["WKB", "geoarrow"])
@pytest.mark.parametrize("covering", [None, "bbox", "extent"])
def test_a_parquet_row_has_the_same_id_whatever_part_is_read(encoding, covering, monkeypatch):
    from pyarrow import parquet

    monkeypatch.setattr(formats, "_BATCH", 3)
    shapes = [shapely.box(x, 0, x + 0.5, 1) for x in range(20)]
    shapes[12] = shapely.MultiPolygon([shapes[12], shapely.box(12, 2, 12.5, 3)])
    frame = geopandas.GeoDataFrame({"row": range(1, 21)}, geometry=shapes, crs=4326)
    frame.to_parquet("a.parquet", geometry_encoding=encoding, write_covering_bbox=bool(covering))
    stored = parquet.read_table("a.parquet")
    described = stored.schema.metadata[b"geo"].replace(b'["bbox"', f'["{covering}"'.encode())
    stored = stored.rename_columns({"bbox": covering} if covering else {})
    parquet.write_table(stored.replace_schema_metadata({"geo": described}), "a.parquet", row_group_size=5)
    batches = list(Layer.of(geoseg.VectorFile("a.parquet")).batches((8.9, 0, 13.7, 1)))
    ids = np.concatenate([batch.ids for batch in batches]).tolist()
    assert ids == ([10, 11, 12, 13, 14] if covering else list(range(1, 21)))
    for batch in batches:
        assert list(batch.fields) == ["row"] and batch.fields["row"].to_pylist() == batch.ids.tolist()
        assert shapely.equals(batch.shapes, np.array(shapes)[batch.ids - 1]).all()


@pytest.mark.parametrize("option", ["zones", "footprints"])
@pytest.mark.parametrize("given", [7, {"a": 1}, shapely.box(0, 0, 1, 1), wards().to_wkt()], ids=type)
def test_what_is_no_vector_is_refused(option, given):
    with pytest.raises(
        geoseg.InputError, match=f"{option} must be a vector file, a GeoDataFrame or a GeoSeries"
    ):
        vectorize(**{option: given})


def test_a_series_is_read_and_is_not_changed():
    series = wards().geometry.force_3d(5)
    assert counts(series) == {"1": 15, "2": 15} and series.has_z.all()
    with pytest.raises(geoseg.InputError, match="GeoSeries of zones: has no CRS"):
        counts(geopandas.GeoSeries(list(series)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "form", ["geojson", "topojson", "ms.csv.gz", "google.csv", "zipped", "geoarrow", "covered"]
)
def test_a_damaged_file_is_read_or_named(form):
    file, random = FORMS[form](), np.random.default_rng(0)
    whole = Path(file).read_bytes()
    for _ in range(25):
        start = random.integers(len(whole))
        noise = random.choice([b"", b"\xff", b"0", b"null", b'"', b"[", b"\n", b"e999"])
        Path(file).write_bytes(
            whole[:start] + noise + whole[start + random.choice([len(noise), 3, len(whole)]) :]
        )
        try:
            assert read(file).is_valid.all()
        except geoseg.InputError as error:
            assert str(file) in str(error)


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
