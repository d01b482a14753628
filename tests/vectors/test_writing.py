"""Layers that geoseg starts in SQL, as GDAL reads and edits them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely
from rasterio.crs import CRS

from geoseg.vectors.geopackage import open_geopackage
from geoseg.vectors.writing import write_polygons

PATH = Path("a.gpkg")
BOXES = shapely.box(np.arange(3.0) * 10, 0, np.arange(3.0) * 10 + 5, 5)


def write(crs, layer="zones", shapes=BOXES):
    with write_polygons(PATH, layer, crs, {"n": "int"}) as append:
        append(shapes, {"n": range(len(shapes))})


@pytest.mark.parametrize(
    "crs",
    [
        "EPSG:4326",
        "EPSG:32616",
        "EPSG:4979",
        "EPSG:8857",
        "EPSG:32616+5703",
        "ESRI:102003",
        "+proj=tmerc +lon_0=12.34 +ellps=GRS80",
        "+proj=utm +zone=16 +ellps=intl",
    ],
)
def test_each_layer_keeps_its_own_crs(crs):
    crs, other = CRS.from_user_input(crs), CRS.from_user_input("+proj=laea +lat_0=5 +datum=WGS84")
    write(other, "buildings")
    write(crs)
    for layer, expected in ("zones", crs), ("buildings", other):
        assert geopandas.read_file(PATH, layer=layer).crs.equals(expected.to_wkt(), ignore_axis_order=True)
        with open_geopackage(PATH) as package:
            assert package.crs(layer) == expected


def test_no_crs_stays_none():
    write(None)
    assert geopandas.read_file(PATH).crs is None
    with open_geopackage(PATH) as package:
        assert package.crs("zones") is None


def test_a_layer_that_gdal_wrote_is_replaced_whole():
    geopandas.GeoDataFrame({"old": range(3)}, geometry=BOXES, crs=4326).to_file(PATH, layer="zones")
    write(CRS.from_epsg(32616), shapes=BOXES[:1])
    frame = geopandas.read_file(PATH)
    assert (list(frame), len(frame), frame.crs.to_epsg()) == (["n", "geometry"], 1, 32616)
    assert geopandas.read_file(PATH, bbox=(9, 0, 99, 9)).empty


@pytest.mark.parametrize(("version", "stated"), [(None, 10200), ("1.2", 10200), ("1.4", 10400)])
def test_a_file_keeps_its_version(version, stated):
    if version:
        geopandas.GeoDataFrame(geometry=BOXES, crs=4326).to_file(PATH, layer="other", VERSION=version)
    write(CRS.from_epsg(32616))
    with closing(sqlite3.connect(PATH)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (stated,)


def test_the_index_follows_edits():
    write(CRS.from_epsg(32616))
    geopandas.GeoDataFrame({"n": [3]}, geometry=[shapely.box(50, 0, 55, 5)], crs=32616).to_file(
        PATH, layer="zones", mode="a"
    )
    with open_geopackage(PATH, editing=True) as package:
        for edit in (
            "UPDATE zones SET geom = (SELECT geom FROM zones WHERE fid = 3) WHERE fid = 1",
            "UPDATE zones SET geom = NULL WHERE fid = 2",
            "DELETE FROM zones WHERE fid = 3",
            "UPDATE zones SET fid = 9 WHERE fid = 4",
        ):
            package.database.execute(edit)
    with closing(sqlite3.connect(PATH)) as database:
        assert sorted(database.execute("SELECT id, minx FROM rtree_zones_geom")) == [(1, 20), (9, 50)]
