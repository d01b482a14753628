"""The one writer: it streams polygons into a GeoPackage."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path
from typing import Any

from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.vectors.geopackage import SQL_TYPES, open_geopackage
from geoseg.vectors.new_layer import create_layer

# Fields by name, each with a value for every shape. Those of one field are all of one type, or None.
Columns = Mapping[str, Sequence[Any]]


@contextmanager
def write_polygons(
    path: Path, layer: str, crs: CRS | None, fields: Mapping[str, str], kind: str = "Polygon"
) -> Iterator[Callable[[Array, Columns], None]]:
    """Yield a function that appends shapes to a new layer. `fields` maps names to keys of `SQL_TYPES`."""

    def write(shapes: Array, columns: Columns) -> None:
        stored = {
            name: list(map(_iso_text, columns[name])) if sort in ("date", "datetime") else columns[name]
            for name, sort in fields.items()
        }
        package.insert(layer, shapes, stored)

    with open_geopackage(path, editing=True) as package:
        create_layer(package.database, layer, kind.upper(), crs)
        package.add_fields(layer, {name: SQL_TYPES[sort] for name, sort in fields.items()})
        yield write


def _iso_text(moment: date | None) -> str | None:
    if isinstance(moment, datetime):
        return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return moment.isoformat() if moment else None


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
