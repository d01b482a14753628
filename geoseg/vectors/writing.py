"""The one writer: it streams polygons into a GeoPackage."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import fiona
from fiona._err import CPLE_BaseError
from fiona.errors import FionaError
from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.errors import OutputError

# Fields by name, each with a value for every shape. Those of one field are all of one type, or None.
Columns = Mapping[str, Sequence[Any]]


@contextmanager
def write_polygons(
    path: Path, layer: str, crs: CRS | None, fields: Mapping[str, str], kind: str = "Polygon"
) -> Iterator[Callable[[Array, Columns], None]]:
    """Yield a function that appends shapes to a new layer. `fields` maps names to Fiona types."""

    def write(shapes: Array, columns: Columns) -> None:
        rows = zip(*(columns[name] for name in fields), strict=True)
        collection.writerecords(
            _as_record(shape, dict(zip(fields, row, strict=True)), kind)
            for shape, row in zip(shapes, rows, strict=True)
        )

    schema = {"geometry": kind, "properties": dict(fields)}
    wkt = crs.to_wkt() if crs else None
    try:
        with fiona.open(path, "w", driver="GPKG", layer=layer, schema=schema, crs_wkt=wkt) as collection:
            yield write
    except (FionaError, CPLE_BaseError) as error:
        raise OutputError(f"cannot write {path.name}: {error}") from error


def free_names(names: Sequence[str], taken: Iterable[str]) -> list[str]:
    """The names, with `source_` before any that is taken. A GeoPackage ignores their letter case."""
    used = {name.lower() for name in (*taken, "fid", "geom", "")}
    others, results = {name.lower() for name in names}, []
    for name in names:
        new = name
        while new.lower() in used or (new != name and new.lower() in others):
            new = f"source_{new}"
        used.add(new.lower())
        results.append(new)
    return results


def _as_record(shape: Any, properties: Mapping[str, Any], kind: str) -> Any:
    """In a layer whose `kind` is MultiPolygon, a polygon becomes one."""
    geometry = shape.__geo_interface__
    coordinates = geometry["coordinates"] if geometry["type"] == kind else [geometry["coordinates"]]
    # A dict is written twice as fast as fiona.Properties.
    return fiona.Feature(geometry=fiona.Geometry(coordinates, kind), properties=properties)
