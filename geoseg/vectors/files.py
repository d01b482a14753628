"""Reading polygons from whatever vector file a user has."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.rasters.sources import PathLike

logger = logging.getLogger(__name__)

PARQUET_SUFFIXES = (".parquet", ".geoparquet")
VECTOR_SUFFIXES = (
    ".gpkg",
    ".geojson",
    ".json",
    ".topojson",
    ".shp",
    ".fgb",
    ".kml",
    ".zip",
    *PARQUET_SUFFIXES,
)
_POLYGONS, _COLLECTION = (3, 6), 7


@dataclass(frozen=True)
class VectorFile:
    """A vector file with what it leaves unsaid. It can stand wherever a path to polygons does."""

    path: PathLike
    layer: str | None = None
    crs: str | None = None
    encoding: str | None = None
    # The option that it was given as, for messages.
    option: str = field(default="zones", repr=False)

    @classmethod
    def of(cls, given: PathLike, option: str) -> "VectorFile":
        return replace(given if isinstance(given, VectorFile) else cls(given), option=option)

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
        return InputError(f"{self}: {reason}. Give its CRS with --{self.option}-crs, such as EPSG:4326.")


def optional_vector(given: PathLike | None, option: str) -> VectorFile | None:
    return None if given is None else VectorFile.of(given, option)


@dataclass(frozen=True)
class Layer:
    """The polygons of a file. In GeoParquet, `name` is the geometry column's. `count` is -1 if unknown."""

    file: VectorFile
    location: str
    name: str
    crs: CRS | None
    encoding: str | None
    count: int

    @property
    def is_parquet(self) -> bool:
        return Path(self.file).suffix.lower() in PARQUET_SUFFIXES

    @classmethod
    def of(cls, file: VectorFile) -> "Layer":
        if not Path(file).exists():
            raise InputError(f"{file}: no such file")
        try:
            given = CRS.from_user_input(file.crs) if file.crs else None
            "".encode(file.encoding or "utf-8")
        except (ValueError, LookupError) as error:
            raise InputError(
                f"{file}: --{file.option}-crs or --{file.option}-encoding is wrong: {error}"
            ) from error
        with file.reading():
            layer = (_parquet_layer if Path(file).suffix.lower() in PARQUET_SUFFIXES else _ogr_layer)(file)
        return replace(layer, crs=given or layer.crs)

    def read(self, fields: bool = True) -> Any:
        """A GeoDataFrame of valid, two-dimensional polygons, without the features that have none."""
        import geopandas  # slow to import, and predict seldom needs it

        with self.file.reading():
            if self.is_parquet:
                frame = geopandas.read_parquet(self.location, None if fields else [self.name])
                frame = frame.reset_index(drop=frame.index.name is None)
            else:
                frame = geopandas.read_file(
                    self.location,
                    layer=self.name,
                    encoding=self.encoding,
                    columns=None if fields else [],
                    on_invalid="fix",
                )
            shapes = shapely.force_2d(frame.geometry.to_numpy())
            broken = ~shapely.is_valid(shapes)
            shapes[broken] = shapely.make_valid(shapes[broken], method="structure", keep_collapsed=False)
        shapes = without_collections(shapes)
        fields_only = frame.drop(columns=frame.geometry.name)
        frame = geopandas.GeoDataFrame(fields_only, geometry=shapes, crs=self.crs and self.crs.to_wkt())
        kept = is_polygon(shapes)
        if lacking := int((~kept).sum()):
            logger.warning(
                "%d features of %s have no readable polygon, and are left out.", lacking, self.file
            )
        return frame[kept]


def is_polygon(shapes: Array) -> Array:
    return np.asarray(np.isin(shapely.get_type_id(shapes), _POLYGONS) & ~shapely.is_empty(shapes))


def without_collections(shapes: Array) -> Array:
    """Of each collection, such as KML's polygon with its label point, only the polygons."""
    for index in np.flatnonzero(shapely.get_type_id(shapes) == _COLLECTION):
        parts = shapely.get_parts(shapely.get_parts(shapes[index]))
        shapes[index] = shapely.MultiPolygon(list(parts[is_polygon(parts)]))
    return shapes


def find_field(names: Iterable[str], wanted: str, source: object) -> str:
    """The field called `wanted`, in any letter case."""
    names = [name for name in names if name != "geometry"]
    matches = _called(names, wanted)
    if not matches:
        raise InputError(f"{source}: has no field '{wanted}'. Its fields are: {', '.join(names) or 'none'}")
    if len(matches) > 1:
        raise InputError(f"{source}: '{wanted}' could be the field {' or '.join(matches)}; spell it as one")
    return matches[0]


def _called(names: list[str], wanted: str) -> list[str]:
    return [wanted] if wanted in names else [name for name in names if name.casefold() == wanted.casefold()]


def _parquet_layer(file: VectorFile) -> Layer:
    from pyarrow import parquet

    stored = parquet.read_metadata(str(file))
    described = json.loads((stored.metadata or {}).get(b"geo", "null"))
    if not described:
        raise InputError(f"{file}: is Parquet without GeoParquet's metadata")
    column = described["primary_column"]
    crs = described["columns"][column].get("crs", "EPSG:4326")
    crs = CRS.from_user_input(crs if isinstance(crs, str) else json.dumps(crs)) if crs else None
    return Layer(file, str(file), column, crs, None, stored.num_rows)


def _ogr_layer(file: VectorFile) -> Layer:
    import pyogrio  # slow to import

    found = {
        name: (location, kind)
        for location in _locations(Path(file))
        for name, kind in pyogrio.list_layers(location)
        if kind and "Point" not in kind and "Line" not in kind
    }
    names = list(found)
    if file.layer:
        names = _called(names, file.layer)
    elif (
        "buildings" in found and "reviewed" in pyogrio.read_info(found["buildings"][0], "buildings")["fields"]
    ):
        names = ["buildings"]  # of a file that geoseg wrote
    elif len(names) > 1:
        # KML does not say which of its folders hold polygons.
        names = [
            name
            for name, (location, kind) in found.items()
            if kind != "Unknown" or _has_polygons(location, name)
        ]
    if len(names) != 1:
        if not found or not (names or file.layer):
            raise InputError(f"{file}: holds no polygons")
        problem = f"has no polygon layer '{file.layer}'" if file.layer else f"has {len(names)} polygon layers"
        raise InputError(
            f"{file}: {problem}. Give --{file.option}-layer, one of: {', '.join(names or found)}"
        )
    location = found[names[0]][0]
    described = pyogrio.read_info(location, names[0])
    # pyogrio would take text of no stated encoding for Latin-1, and garble it without an error.
    encoding = file.encoding or (None if described["encoding"] == "UTF-8" else "UTF-8")
    crs = CRS.from_user_input(described["crs"]) if described["crs"] else None
    bounds = described["total_bounds"]
    if crs and crs.is_geographic and not file.crs and bounds and max(-bounds[1], bounds[3]) > 91:
        raise file.lacks_crs("its coordinates are not the degrees that it claims")
    return Layer(file, location, names[0], crs, encoding, described["features"])


def _locations(path: Path) -> list[str]:
    """People zip a Shapefile's folder as often as its files, and macOS adds a hidden twin of each."""
    if path.suffix.lower() != ".zip":
        return [str(path)]
    from zipfile import BadZipFile, ZipFile

    try:
        with ZipFile(path) as archive:
            members = [name for name in archive.namelist() if not Path(name).name.startswith(".")]
    except BadZipFile as error:
        raise ValueError(error) from error
    return [f"/vsizip/{{{path}}}/{name}" for name in members if name.lower().endswith(VECTOR_SUFFIXES)]


def _has_polygons(location: str, layer: str) -> bool:
    import pyogrio

    shapes = pyogrio.read_dataframe(location, layer, columns=[], on_invalid="fix").geometry.to_numpy()
    return bool(is_polygon(without_collections(shapes.copy())).any())
