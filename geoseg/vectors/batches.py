"""Streaming large vector files with all their fields, as Arrow batches."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.errors import OutputError
from geoseg.rasters.grid import Grid
from geoseg.vectors.files import Layer, without_collections
from geoseg.vectors.placement import bounds_in

_BATCH = 10_000


def batches_near(layer: Layer, grid: Grid) -> Iterator[pa.RecordBatch]:
    """At least one batch. Each has the fields, `geoseg id` and, as WKB, `geometry`."""
    left, bottom, right, top = bounds_in(grid, layer.crs)
    if layer.crs and layer.crs.is_geographic and max(-left, right) > 180:
        left, right = -360, 360
    with layer.file.reading():
        for batch, ids, geometry in (_parquet if layer.is_parquet else _ogr)(
            layer, (left, bottom, right, top)
        ):
            try:
                batch.validate(full=True)
            except pa.ArrowInvalid as error:
                raise UnicodeError(error) from error
            fields = {name: _plain(batch[name]) for name in batch.schema.names if name != geometry}
            if "geometry" in fields:
                fields["source_geometry"] = fields.pop("geometry")
            yield pa.record_batch(
                fields | {"geoseg id": ids, "geometry": _plain(batch[geometry]).cast(pa.binary())}
            )


def shapes_of(layer: Layer, column: pa.Array) -> Array:
    """Two-dimensional, with any open ring closed."""
    with layer.file.reading():
        shapes = shapely.from_wkb(column.to_numpy(zero_copy_only=False), on_invalid="fix")
        return without_collections(shapely.force_2d(shapes))


def _ogr(layer: Layer, bounds: tuple[float, ...]) -> Iterator[tuple[pa.RecordBatch, Any, str]]:
    options = {"bbox": bounds, "return_fids": True, "batch_size": _BATCH, "use_pyarrow": True}
    with pyogrio.open_arrow(layer.location, layer.name, layer.encoding, **options) as (described, reader):
        geometry = described["geometry_name"] or "wkb_geometry"
        for batch in _and_an_empty_one(reader, reader.schema):
            # The first column is the feature's id. A GeoPackage shows it as a field, under its own name.
            is_field = described["fid_column"] not in ("fid", "OGC_FID", *batch.schema.names[1:])
            yield batch if is_field else batch.remove_column(0), batch.column(0), geometry


def _parquet(layer: Layer, bounds: tuple[float, ...]) -> Iterator[tuple[pa.RecordBatch, Any, str]]:
    from pyarrow import dataset

    table, near, count = dataset.dataset(layer.location), None, 0
    if "bbox" in table.schema.names:
        xmin, ymin, xmax, ymax = (dataset.field("bbox", side) for side in ("xmin", "ymin", "xmax", "ymax"))
        near = (xmax >= bounds[0]) & (ymax >= bounds[1]) & (xmin <= bounds[2]) & (ymin <= bounds[3])
    batches = table.to_batches(filter=near, batch_size=_BATCH, batch_readahead=1, fragment_readahead=1)
    for batch in _and_an_empty_one(batches, table.schema):
        yield batch, pa.array(np.arange(count + 1, count + 1 + len(batch))), layer.name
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
    options["VERSION"] = "1.2"  # older QGIS warns about newer versions
    try:
        pyogrio.write_arrow(
            pa.RecordBatchReader.from_batches(schema, guarded()), path, layer, "GPKG", **options
        )
    except RuntimeError as error:
        raise OutputError(f"cannot write {path.name}: {error}") from error
    if failures:
        raise failures[0]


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
