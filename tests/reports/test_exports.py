import json
from pathlib import Path

import geopandas
import numpy as np
import pytest
import shapely

from geoseg.reports.exports import export_layer


def features_of(shapes, crs, **fields):
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=crs).to_file("a.gpkg", layer="zones")
    export_layer(Path("a.gpkg"), "zones", Path("a.geojson"), {})
    return json.loads(Path("a.geojson").read_text("utf-8"), parse_constant=pytest.fail)["features"]


def test_geojson_keeps_types_and_text_and_winds_rings_by_the_right_hand_rule():
    holed = shapely.box(0, 0, 3, 3).difference(shapely.box(1, 1, 2, 2))
    shapes = [
        holed,
        shapely.MultiPolygon([shapely.box(5, 5, 6, 6, ccw=False), shapely.box(7, 7, 8, 8)]),
        None,
    ]
    fields = {
        'a "name"': ['é\\"\n\x01', None, ""],
        "whole": [-2.0, 1e30, 0],
        "odd": [np.inf, np.nan, 0],
        "count": [1, 2**60, 0],
        "seen": [True, False, True],
    }
    first, second = features_of(shapes, 4326, **fields)
    assert repr(list(first["properties"].values())) == repr(['é\\"\n\x01', -2.0, None, 1, True])
    assert second["properties"] == dict(zip(fields, [None, 1e30, None, 2**60, False], strict=True))
    one, two = (shapely.geometry.shape(feature["geometry"]) for feature in (first, second))
    (one,) = shapely.get_parts(one)
    assert one.equals(holed) and two.equals(shapes[1])
    assert one.exterior.is_ccw and not one.interiors[0].is_ccw and two.geoms[0].exterior.is_ccw


def test_geojson_is_cut_at_the_antimeridian():
    across = geopandas.GeoSeries([shapely.box(179.99, -17, 180.02, -16.99)], crs=4326).to_crs(32760)
    (feature,) = features_of(across, 32760, zone=["Taveuni"])
    sides = shapely.bounds(shapely.get_parts(shapely.geometry.shape(feature["geometry"])))[:, ::2]
    assert sides == pytest.approx(np.array([[179.99, 180], [-180, -179.98]]))
