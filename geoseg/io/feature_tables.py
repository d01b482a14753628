"""Streaming large vector files with all their fields, as Arrow batches."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.errors import InputError, OutputError
from geoseg.io.grid import Grid
from geoseg.io.placement import bounds_in
from geoseg.io.vectors import polygon_layer

_BATCH = 10_000
_PARQUET = (".parquet", ".geoparquet")


@dataclass(frozen=True)
class FeatureFile:
    """`layer` is the layer's name or, in GeoParquet, the geometry column's."""

    path: Path
    layer: str
    crs: CRS | None

    @classmethod
    def open(cls, path: Path) -> "FeatureFile":
        with _reading(path):
            if path.suffix.lower() not in _PARQUET:
                layer = polygon_layer(path)
                crs = pyogrio.read_info(path, layer)["crs"]
                return cls(path, layer, CRS.from_user_input(crs) if crs else None)
            from pyarrow import parquet

            described = json.loads((parquet.read_schema(path).metadata or {}).get(b"geo", "null"))
            if not described:
                raise InputError(f"{path}: is Parquet without GeoParquet's metadata")
            crs = described["columns"][described["primary_column"]].get("crs", "EPSG:4326")
            return cls(
                path,
                described["primary_column"],
                CRS.from_user_input(crs if isinstance(crs, str) else json.dumps(crs)) if crs else None,
            )

    def batches_near(self, grid: Grid) -> Iterator[pa.RecordBatch]:
        """At least one batch. Each has the fields, `geoseg id` and, as WKB, `geometry`."""
        left, bottom, right, top = bounds_in(grid, self.crs)
        bounds = (left, bottom, right, top) if left <= right else (-180, bottom, 180, top)
        with _reading(self.path):
            read = self._parquet if self.path.suffix.lower() in _PARQUET else self._ogr
            for batch, ids, geometry in read(bounds):
                fields = {name: _plain(batch[name]) for name in batch.schema.names if name != geometry}
                if "geometry" in fields:
                    fields["source_geometry"] = fields.pop("geometry")
                yield pa.record_batch(
                    fields | {"geoseg id": ids, "geometry": _plain(batch[geometry]).cast(pa.binary())}
                )

    def shapes(self, column: pa.Array) -> Array:
        """Two-dimensional, with any open ring closed."""
        with _reading(self.path):
            return np.asarray(
                shapely.force_2d(shapely.from_wkb(column.to_numpy(zero_copy_only=False), on_invalid="fix"))
            )

    def _ogr(self, bounds: tuple[float, ...]) -> Iterator[tuple[pa.RecordBatch, Any, str]]:
        options = {"bbox": bounds, "return_fids": True, "batch_size": _BATCH, "use_pyarrow": True}
        with pyogrio.open_arrow(self.path, self.layer, **options) as (described, reader):
            geometry = described["geometry_name"] or "wkb_geometry"
            for batch in _and_an_empty_one(reader, reader.schema):
                # The first column is the feature's id. A GeoPackage shows it as a field, under its own name.
                is_field = described["fid_column"] not in ("fid", "OGC_FID", *batch.schema.names[1:])
                yield batch if is_field else batch.remove_column(0), batch.column(0), geometry

    def _parquet(self, bounds: tuple[float, ...]) -> Iterator[tuple[pa.RecordBatch, Any, str]]:
        from pyarrow import dataset

        table, near, count = dataset.dataset(self.path), None, 0
        if "bbox" in table.schema.names:
            xmin, ymin, xmax, ymax = (
                dataset.field("bbox", side) for side in ("xmin", "ymin", "xmax", "ymax")
            )
            near = (xmax >= bounds[0]) & (ymax >= bounds[1]) & (xmin <= bounds[2]) & (ymin <= bounds[3])
        batches = table.to_batches(filter=near, batch_size=_BATCH, batch_readahead=1, fragment_readahead=1)
        for batch in _and_an_empty_one(batches, table.schema):
            yield batch, pa.array(np.arange(count + 1, count + 1 + len(batch))), self.layer
            count += len(batch)


def write_table(
    path: Path, layer: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], crs: CRS | None, kind: str
) -> None:
    """Add a layer to a GeoPackage. The geometry is WKB in the column `geom`."""
    failures = []

    def guarded() -> Iterator[pa.RecordBatch]:
        # GDAL would turn an exception, Ctrl-C included, into a message of its own.
        try:
            yield from batches
        except BaseException as error:
            failures.append(error)

    options = {"geometry_name": "geom", "geometry_type": kind, "crs": crs.to_wkt() if crs else None}
    try:
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(schema, guarded()), path, layer, "GPKG", **options
        )
    except RuntimeError as error:
        raise OutputError(f"cannot write {path.name}: {error}") from error
    if failures:
        raise failures[0]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError, ValueError, KeyError) as error:
        raise InputError(f"{path}: cannot be read as a vector file: {error}") from error


def _and_an_empty_one(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    yield from batches
    yield pa.RecordBatch.from_pylist([], schema)


def _plain(column: pa.Array) -> pa.Array:
    """A type that a GeoPackage holds. Lists and structures, which Overture has, become JSON."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        texts = [
            value if value is None else json.dumps(value, default=str, ensure_ascii=False)
            for value in column.to_pylist()
        ]
        return pa.array(texts, pa.string())
    return column
