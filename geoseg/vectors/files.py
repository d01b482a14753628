"""The one reader of the vector files and GeoDataFrames that users give."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from rasterio.crs import CRS
from shapely import GeometryType

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.rasters.sources import PathLike

if TYPE_CHECKING:
    from geopandas import GeoDataFrame, GeoSeries

    from geoseg.vectors.formats import Bounds, Features, Table

logger = logging.getLogger(__name__)

type VectorLike = PathLike | GeoDataFrame | GeoSeries

# Those that tell a vector file from a raster or a table. Others, such as .csv.gz, are read too.
VECTOR_SUFFIXES = (
    *(".gpkg", ".shp", ".gdb", ".fgb", ".kml", ".kmz", ".zip", ".parquet", ".geoparquet"),
    *(".geojson", ".json", ".topojson", ".geojsonl", ".geojsons"),
)
_POLYGONS = GeometryType.POLYGON, GeometryType.MULTIPOLYGON
_POINTS = GeometryType.POINT, GeometryType.MULTIPOINT


@dataclass(frozen=True)
class VectorFile:
    """A vector file with what it leaves unsaid. It can stand wherever a path to polygons does."""

    path: PathLike
    layer: str | None = None
    crs: str | None = None
    encoding: str | None = None
    # The option that it was given as, for messages.
    option: str = field(default="zones", repr=False)
    # A GeoDataFrame or GeoSeries given in place of a file. `path` is then only its name in messages.
    frame: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, given: VectorLike, option: str) -> VectorFile:
        file = replace(given if isinstance(given, VectorFile) else cls(given), option=option)
        if isinstance(file.path, str | os.PathLike):
            return file
        import geopandas  # slow to import

        kind = type(file.path).__name__
        if not isinstance(file.path, geopandas.GeoDataFrame | geopandas.GeoSeries):
            raise InputError(f"{option} must be a vector file, a GeoDataFrame or a GeoSeries, not {kind}")
        return replace(file, path=f"the {kind} of {option}", frame=file.path)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            raise InputError(
                f"{self}: its text is not {self.encoding or 'UTF-8'}. "
                f"Give its encoding with --{self.option}-encoding, such as cp1252 or cp949."
            ) from error
        # pyogrio's errors are all RuntimeErrors.
        except (RuntimeError, OSError, ValueError, LookupError, shapely.errors.ShapelyError) as error:
            raise InputError(f"{self}: cannot be read as a vector file: {error}") from error

    def lacks_crs(self, reason: str = "has no CRS") -> InputError:
        remedy = f"--{self.option}-crs" if self.frame is None else "set_crs"
        return InputError(f"{self}: {reason}. Give its CRS with {remedy}, such as EPSG:4326.")


def optional_vector(given: VectorLike | None, option: str) -> VectorFile | None:
    return None if given is None else VectorFile.of(given, option)


@dataclass(frozen=True)
class Layer:
    """The polygons of a file, and with `points` its points too. `count` is -1 if unknown."""

    file: VectorFile
    crs: CRS | None
    count: int
    points: bool
    _table: Table

    @classmethod
    def of(cls, file: VectorFile, points: bool = False) -> Layer:
        from geoseg.vectors.formats import open_table  # Arrow and pyogrio are slow to import

        if file.frame is None and not os.path.exists(file):  # noqa: PTH110 (Path raises on a long name)
            raise InputError(f"{file}: no such file")
        try:
            given = CRS.from_user_input(file.crs) if file.crs else None
            "".encode(file.encoding or "utf-8")
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{file}: --{file.option}-crs or --{file.option}-encoding is wrong: {error}"
            ) from error
        with file.reading():
            table = open_table(file, points)
        layer = cls(file, given or table.crs, table.rows, points, table)
        layer._check_degrees(np.reshape(table.bounds or (), (-1, 4)))
        return layer

    def batches(self, near: Bounds | None = None) -> Iterator[Features]:
        """At least one batch of two-dimensional shapes. Of those that are not `near`, a few may come too."""
        left_out = 0
        with self.file.reading():
            for batch in self._table.scan(near):
                shapes = without_collections(shapely.force_2d(batch.shapes))
                kept = is_polygon(shapes) | (is_point(shapes) if self.points else False)
                self._check_degrees(shapely.bounds(shapes[kept]))
                left_out += int((~kept).sum())
                yield replace(batch, shapes=shapes).take(np.flatnonzero(kept)).plain()
        if left_out:
            wanted = "polygons or points" if self.points else "polygons"
            logger.warning("%d features of %s are not %s, and are left out.", left_out, self.file, wanted)

    def read(self, fields: bool = True) -> Any:
        """The whole layer as a GeoDataFrame of valid shapes."""
        import geopandas  # slow to import
        import pyarrow

        batches = list(self.batches())
        with self.file.reading():
            shapes = mended(np.concatenate([batch.shapes for batch in batches]))
        names = batches[0].fields if fields else ()
        columns = {name: pyarrow.chunked_array([batch.fields[name] for batch in batches]) for name in names}
        values = pyarrow.table(columns).to_pandas(integer_object_nulls=True) if columns else None
        frame = geopandas.GeoDataFrame(values, geometry=shapes, crs=self.crs and self.crs.to_wkt())
        return frame[~shapely.is_empty(shapes)]

    def _check_degrees(self, bounds: Array) -> None:
        if self.crs and self.crs.is_geographic and (np.abs(bounds[:, 1::2]) > 91).any():
            raise self.file.lacks_crs("its coordinates are not the degrees that it claims")


def is_polygon(shapes: Array) -> Array:
    return np.asarray(np.isin(shapely.get_type_id(shapes), _POLYGONS) & ~shapely.is_empty(shapes))


def is_point(shapes: Array) -> Array:
    return np.asarray(np.isin(shapely.get_type_id(shapes), _POINTS) & ~shapely.is_empty(shapes))


def mended(shapes: Array) -> Array:
    """Valid shapes. One that has no area becomes empty."""
    shapes, broken = shapes.copy(), ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
    return shapes


def without_collections(shapes: Array) -> Array:
    """Of each collection, such as KML's polygon with its label point, only the polygons."""
    for index in np.flatnonzero(shapely.get_type_id(shapes) == GeometryType.GEOMETRYCOLLECTION):
        parts = shapely.get_parts(shapely.get_parts(shapes[index]))
        shapes[index] = shapely.MultiPolygon(list(parts[is_polygon(parts)]))
    return shapes


def find_field(names: Iterable[str], wanted: str, source: object) -> str:
    """The field called `wanted`, in any letter case."""
    names = [name for name in names if name != "geometry"]
    matches = called(names, wanted)
    if not matches:
        raise InputError(f"{source}: has no field '{wanted}'. Its fields are: {', '.join(names) or 'none'}")
    if len(matches) > 1:
        raise InputError(f"{source}: '{wanted}' could be the field {' or '.join(matches)}; spell it as one")
    return matches[0]


def called(names: list[str], wanted: str) -> list[str]:
    return [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]
