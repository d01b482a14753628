"""Reading polygons, and streaming them into a GeoPackage."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fiona
from fiona._err import CPLE_BaseError
from fiona.errors import FionaError
from rasterio.crs import CRS
from shapely import Polygon

from geoseg.errors import InputError, OutputError

Feature = tuple[Polygon, Mapping[str, Any]]


@contextmanager
def write_polygons(
    path: Path, layer: str, crs: CRS | None, fields: Mapping[str, str], kind: str = "Polygon"
) -> Iterator[Callable[[Iterable[Feature]], None]]:
    """Yield a function that appends features to a new layer. `fields` maps names to Fiona types."""
    schema = {"geometry": kind, "properties": dict(fields)}
    wkt = crs.to_wkt() if crs else None
    try:
        with fiona.open(path, "w", driver="GPKG", layer=layer, schema=schema, crs_wkt=wkt) as collection:
            yield lambda features: collection.writerecords(map(as_record, features))
    except (FionaError, CPLE_BaseError) as error:
        raise OutputError(f"cannot write {path.name}: {error}") from error


def write_default_styles(path: Path, styles: Mapping[str, str]) -> None:
    """Store each layer's QML where QGIS looks for the style to open it with."""
    texts = "f_table_catalog f_table_schema f_table_name f_geometry_column styleName styleQML styleSLD"
    blank: dict[str, Any] = dict.fromkeys([*texts.split(), "description", "owner", "ui"], "")
    fields = dict.fromkeys(blank, "str") | {"useAsDefault": "bool", "update_time": "datetime"}
    blank |= {"f_geometry_column": "geom", "useAsDefault": True, "update_time": None}
    with fiona.open(
        path, "w", driver="GPKG", layer="layer_styles", schema={"geometry": "None", "properties": fields}
    ) as table:
        for layer, style in styles.items():
            row = blank | {"f_table_name": layer, "styleName": layer, "styleQML": style}
            table.write(fiona.Feature(properties=fiona.Properties(**row)))


def as_record(feature: Feature) -> Any:
    polygon, properties = feature
    geometry = fiona.Geometry(**polygon.__geo_interface__)
    return fiona.Feature(geometry=geometry, properties=fiona.Properties(**properties))


def polygon_layer(path: Path) -> str:
    """The file's one layer of polygons, or `buildings` in a file that geoseg wrote."""
    import pyogrio  # slow to import

    names = [
        name
        for name, kind in pyogrio.list_layers(path)
        if kind and "Point" not in kind and "Line" not in kind
    ]
    if "buildings" in names and "reviewed" in pyogrio.read_info(path, "buildings")["fields"]:
        return "buildings"
    if len(names) != 1:
        found = f"{len(names)} polygon layers" + (f" ({', '.join(names)})" if names else "")
        raise InputError(f"{path}: has {found}; save the one to use as a file of its own")
    return str(names[0])


def read_polygons(path: Path, layer: str | None = None) -> Any:
    """A file's polygons as a GeoDataFrame: valid, two-dimensional, and without empty features."""
    import geopandas  # slow to import, and predict does not need it

    try:
        frame = geopandas.read_file(path, layer=layer or polygon_layer(path))
    # pyogrio's errors are all RuntimeErrors.
    except (RuntimeError, OSError, UnicodeError) as error:
        raise InputError(f"{path}: cannot be read as a vector file: {error}") from error
    frame = frame[~frame.geometry.isna()]
    frame = frame.set_geometry(frame.geometry.force_2d().make_valid(method="structure", keep_collapsed=False))
    return frame[~frame.geometry.is_empty & frame.geom_type.str.contains("Polygon")]


def find_field(names: Iterable[str], wanted: str, source: object) -> str:
    """The field called `wanted`, in any letter case."""
    names = [name for name in names if name != "geometry"]
    matches = [name for name in names if name == wanted] or [n for n in names if n.lower() == wanted.lower()]
    if not matches:
        raise InputError(f"{source}: has no field '{wanted}'. Its fields are: {', '.join(names) or 'none'}")
    return matches[0]
