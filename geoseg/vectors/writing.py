"""Streaming polygons into a GeoPackage."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fiona
from fiona._err import CPLE_BaseError
from fiona.errors import FionaError
from rasterio.crs import CRS
from shapely import Polygon

from geoseg.errors import OutputError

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
