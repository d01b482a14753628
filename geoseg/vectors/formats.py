"""Each kind of vector source as a stream of features: GDAL's formats, GeoParquet and GeoDataFrames."""

import csv
import gzip
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyogrio
import shapely
from pyogrio.errors import DataSourceError
from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.vectors.files import (
    VECTOR_SUFFIXES,
    VectorFile,
    called,
    is_point,
    is_polygon,
    without_collections,
)

# Left, bottom, right and top, in the source's CRS.
Bounds = tuple[float, ...]

_BATCH = 10_000
_SIDES = "xmin", "ymin", "xmax", "ymax"
_TEXT_SUFFIXES = ".csv", ".tsv", ".gz", ".jsonl", ".ndjson"
_LONGITUDES, _LATITUDES = ("longitude", "lon", "lng", "long"), ("latitude", "lat")
_CURVED_WKB_TYPES = range(8, 13)
# The kinds of value that a GeoPackage holds, by their keys in `SQL_TYPES`.
_FIELD_TYPES = {
    pa.bool_(): "bool",
    pa.int64(): "int",
    pa.float64(): "float",
    pa.string(): "str",
    pa.binary(): "bytes",
    pa.date32(): "date",
    pa.timestamp("ms"): "datetime",
    pa.timestamp("ms", "UTC"): "datetime",
}


@dataclass(frozen=True)
class Features:
    """A feature's id is its source's own, or else its row, so it is the same whatever else is read."""

    ids: Array
    shapes: Array
    fields: dict[str, pa.Array]

    @property
    def field_types(self) -> dict[str, str]:
        """Of `plain` features."""
        return {name: _FIELD_TYPES[column.type] for name, column in self.fields.items()}

    def take(self, indexes: Array) -> Features:
        fields = {name: column.take(indexes) for name, column in self.fields.items()}
        return Features(self.ids[indexes], self.shapes[indexes], fields)

    def plain(self) -> Features:
        """With fields that a GeoPackage can hold, and none called geometry."""
        renamed = {"geometry": "source_geometry"}
        fields = {renamed.get(name, name): _plain(column) for name, column in self.fields.items()}
        return replace(self, fields=fields)


class Table(NamedTuple):
    """`scan` gives at least one batch, and may leave out what lies beyond the bounds that it is given."""

    crs: CRS | None
    rows: int
    scan: Callable[[Bounds | None], Iterator[Features]]
    bounds: Bounds | None = None


def open_table(file: VectorFile, points: bool) -> Table:
    if file.frame is not None:
        return _frame_table(file)
    if Path(file).suffix.lower() in (".parquet", ".geoparquet"):
        return _parquet_table(file)
    return _gdal_table(file, points)


def _plain(column: pa.Array) -> pa.Array:
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:
        raise UnicodeError(error) from error
    if kind in _FIELD_TYPES:
        return column
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return column.cast(pa.int64())
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("ms", kind.tz and "UTC"), safe=False)
    if pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return column.cast(pa.binary())
    # Lists and structures, which Overture has, become JSON.
    as_text = partial(json.dumps, default=str, ensure_ascii=False) if pa.types.is_nested(kind) else str
    return pa.array([None if value is None else as_text(value) for value in column.to_pylist()], pa.string())


def _from_wkb(column: pa.Array) -> Array:
    """Any open ring is closed."""
    return np.asarray(shapely.from_wkb(_plain(column).to_numpy(zero_copy_only=False), on_invalid="fix"))


def _frame_table(file: VectorFile) -> Table:
    frame = file.frame.to_frame("geometry") if file.frame.ndim == 1 else file.frame
    if frame.active_geometry_name not in frame.columns:
        raise InputError(f"{file}: has no geometry column")
    # An index that has a name, such as a district's code, is a field.
    indexes = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name is not None]
    fields = {}
    for name, column in [*indexes, *frame.items()]:
        if column.dtype != "geometry":
            try:
                fields[str(name)] = pa.chunked_array([pa.array(column, from_pandas=True)]).combine_chunks()
            except pa.ArrowException, OverflowError:  # values of mixed or unknown types
                fields[str(name)] = pa.array(list(map(str, column)), mask=np.asarray(column.isna()))
    features = Features(np.arange(len(frame)) + 1, frame.geometry.to_numpy(), fields)
    return Table(frame.crs and CRS.from_wkt(frame.crs.to_wkt()), len(frame), lambda _: iter([features]))


# GeoParquet


def _parquet_table(file: VectorFile) -> Table:
    from pyarrow import parquet

    stored = parquet.read_metadata(str(file))
    if b"geo" not in (stored.metadata or {}):
        raise InputError(f"{file}: is Parquet without GeoParquet's metadata")
    try:
        described = json.loads(stored.metadata[b"geo"])
        name = described["primary_column"]
        column = described["columns"][name]
        crs, encoding = column.get("crs", "EPSG:4326"), column.get("encoding", "WKB").upper()
        covering = column.get("covering", {}).get("bbox") or {side: ["bbox", side] for side in _SIDES}
        paths = [tuple(covering[side]) for side in _SIDES]
        is_covered = {".".join(path) for path in paths} <= {leaf.path for leaf in stored.schema}
    except (TypeError, AttributeError) as error:
        raise InputError(f"{file}: its GeoParquet metadata is damaged") from error
    crs = CRS.from_user_input(crs if isinstance(crs, str) else json.dumps(crs)) if crs else None
    scan = partial(_scan_parquet, str(file), name, encoding, paths if is_covered else [])
    return Table(crs, stored.num_rows, scan)


def _scan_parquet(
    path: str, geometry: str, encoding: str, covering: list[tuple[str, ...]], near: Bounds | None
) -> Iterator[Features]:
    from pyarrow import dataset, parquet

    (fragment,) = dataset.dataset(path).get_fragments()
    first_rows = np.cumsum([1, *(group.num_rows for group in fragment.row_groups)])
    wanted = pc.scalar(True)
    if near and covering:
        xmin, ymin, xmax, ymax = (pc.field(*side) for side in covering)
        wanted = (xmax >= near[0]) & (ymax >= near[1]) & (xmin <= near[2]) & (ymin <= near[3])
    not_fields = {geometry, "geoseg row", "__index_level_0__", *(side[0] for side in covering)}

    def features(batch: pa.RecordBatch, first_row: int) -> Features:
        numbered = batch.append_column("geoseg row", pa.array(first_row + np.arange(len(batch))))
        table = pa.table(numbered).filter(wanted)
        columns = {name: table[name].combine_chunks() for name in table.column_names}
        shapes = columns[geometry]
        return Features(
            columns["geoseg row"].to_numpy(),
            _from_wkb(shapes) if encoding == "WKB" else _from_geoarrow(shapes, encoding),
            {name: column for name, column in columns.items() if name not in not_fields},
        )

    # With a buffer, even a file that is one row group is read a page at a time.
    with parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        yield features(pa.RecordBatch.from_pylist([], file.schema_arrow), 1)
        for group in fragment.subset(wanted).row_groups:
            first_row = first_rows[group.id]
            for batch in file.iter_batches(_BATCH, [group.id]):
                yield features(batch, first_row)
                first_row += len(batch)


def _from_geoarrow(column: pa.Array, encoding: str) -> Array:
    """The shapes are lists of lists of coordinates, with more levels for more complex kinds."""
    if not len(column):
        return np.empty(0, object)
    values = column.storage if isinstance(column, pa.ExtensionArray) else column
    offsets: list[Array] = []
    while pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        offsets.insert(0, np.append(0, np.cumsum(values.value_lengths().fill_null(0))))
        values = values.flatten()
    if pa.types.is_struct(values.type):
        points = np.column_stack([values.field("x"), values.field("y")])
    else:
        points = np.reshape(values.flatten(), (len(values), -1))[:, :2].copy()
    return np.asarray(shapely.from_ragged_array(shapely.GeometryType[encoding], points, offsets or None))


# GDAL's formats


@dataclass(frozen=True)
class _Dataset:
    """What GDAL needs to open one file, which may lie in an archive. `crs` is for one that states none."""

    location: str
    options: dict[str, str] = field(default_factory=dict)
    crs: str | None = None


def _gdal_table(file: VectorFile, points: bool) -> Table:
    dataset, layer = _choose_layer(file, points)
    described = pyogrio.read_info(dataset.location, layer, **dataset.options)
    if not described["geometry_type"]:
        raise InputError(f"{file}: holds no polygons")
    # pyogrio would take text of no stated encoding for Latin-1, and garble it without an error.
    encoding = file.encoding or (None if described["encoding"] == "UTF-8" else "UTF-8")
    crs = described["crs"] or dataset.crs
    scan = partial(_scan_gdal, dataset, layer, encoding)
    return Table(
        CRS.from_user_input(crs) if crs else None, described["features"], scan, described["total_bounds"]
    )


def _scan_gdal(
    dataset: _Dataset, layer: str | None, encoding: str | None, near: Bounds | None
) -> Iterator[Features]:
    options = {"bbox": near, "return_fids": True, "batch_size": _BATCH, "use_pyarrow": True} | dataset.options
    with pyogrio.open_arrow(dataset.location, layer, encoding, **options) as (described, reader):
        geometry = described["geometry_name"] or "wkb_geometry"
        id_name, *names = reader.schema.names
        # A GeoPackage shows its features' ids as a field, under its own name.
        id_is_field = id_name not in ("fid", "OGC_FID", *names)
        for batch in chain([pa.RecordBatch.from_pylist([], reader.schema)], reader):
            ids, *columns = batch.columns
            fields = dict(zip(names, columns, strict=True))
            shapes = _plain(fields.pop(geometry))
            if _has_curves(shapes):  # Shapely has none, and only this call turns them into segments
                shapes = pa.array(
                    pyogrio.raw.read(dataset.location, layer, columns=[], fids=ids.to_numpy())[2]
                )
            yield Features(
                ids.to_numpy(), _from_wkb(shapes), {id_name: ids} | fields if id_is_field else fields
            )


def _has_curves(wkb: pa.Array) -> bool:
    headers = pc.binary_slice(wkb, 0, 5).drop_null().unique().to_pylist()
    kinds = (int.from_bytes(header[1:], "little" if header[0] else "big") % 1000 for header in headers)
    return any(kind in _CURVED_WKB_TYPES for kind in kinds)


def _choose_layer(file: VectorFile, points: bool) -> tuple[_Dataset, str | None]:
    datasets = _datasets(Path(file))
    # Opening a text file takes a pass over all of it, so its one layer is not looked up.
    if len(datasets) == 1 and datasets[0].location.lower().endswith((*_TEXT_SUFFIXES, ".geojson")):
        return datasets[0], None
    found, kinds = {}, {}
    for dataset in datasets:
        try:
            layers = pyogrio.list_layers(dataset.location)
        except DataSourceError:
            if len(datasets) == 1:
                raise
            continue  # an archive's notes or metadata
        for name, kind in layers:
            if kind and "Line" not in kind and (points or "Point" not in kind):
                found[name], kinds[name] = dataset, kind
    names = list(found)
    own = "zones" if file.option in ("zones", "aoi") and "zones" in found else "buildings"
    if file.layer:
        names = called(names, file.layer)
    elif (
        "buildings" in found
        and "reviewed" in pyogrio.read_info(found["buildings"].location, "buildings")["fields"]
    ):
        names = [own]  # of a file that geoseg wrote
    elif len(names) > 1:
        # KML does not say what its folders hold.
        names = [
            name for name in names if kinds[name] != "Unknown" or _holds_shapes(found[name], name, points)
        ]
    if len(names) == 1:
        return found[names[0]], names[0]
    if not found or not (names or file.layer):
        raise InputError(f"{file}: holds no polygons")
    problem = f"has no polygon layer '{file.layer}'" if file.layer else f"has {len(names)} polygon layers"
    raise InputError(f"{file}: {problem}. Give --{file.option}-layer, one of: {', '.join(names or found)}")


def _holds_shapes(dataset: _Dataset, layer: str, points: bool) -> bool:
    batches = (without_collections(batch.shapes) for batch in _scan_gdal(dataset, layer, None, None))
    return any(is_polygon(shapes).any() or (points and is_point(shapes).any()) for shapes in batches)


def _datasets(path: Path) -> list[_Dataset]:
    suffix = path.suffix.lower()
    try:
        if suffix in (".zip", ".kmz"):
            with ZipFile(path) as archive:
                return _archived_datasets(archive, f"/vsizip/{{{path}}}")
        if suffix == ".gz":
            # GDAL would read half of a broken download without an error, and leave a file beside it.
            with gzip.open(path) as file:
                file.seek(0, os.SEEK_END)
            pyogrio.set_gdal_config_options({"CPL_VSIL_GZIP_WRITE_PROPERTIES": False})
            return [_text_dataset(f"/vsigzip/{path}", gzip.open(path))]
    except (BadZipFile, EOFError, zlib.error) as error:
        raise ValueError(error) from error
    return [_text_dataset(str(path), path.open("rb")) if suffix in _TEXT_SUFFIXES else _Dataset(str(path))]


def _archived_datasets(archive: ZipFile, root: str) -> list[_Dataset]:
    """People zip a Shapefile's folder as often as its files, and macOS adds a hidden twin of each."""
    datasets, texts = [], []
    for name in archive.namelist():
        member = PurePosixPath(name.lower())
        if member.name.startswith(".") or name.endswith("/"):
            continue
        if member.name == "a00000001.gdbtable":  # every geodatabase has it
            folder = name.rpartition("/")[0]
            datasets.append(_Dataset(f"{root}/{folder}" if folder else f"/vsizip/{archive.filename}"))
        elif member.suffix in VECTOR_SUFFIXES:
            datasets.append(_Dataset(f"{root}/{name}"))
        elif member.suffix in _TEXT_SUFFIXES:
            texts.append(name)
    return datasets or [_text_dataset(f"{root}/{name}", archive.open(name)) for name in texts]


def _text_dataset(location: str, file: IO[bytes] | gzip.GzipFile) -> _Dataset:
    """By its first line, since a name says little: Microsoft's .csv.gz files hold GeoJSON lines."""
    with file:
        line = file.readline(2**16).decode("utf-8-sig", "replace").strip()
    if line.startswith(("{", "\x1e")):
        is_feature = re.search(r'"type"\s*:\s*"Feature"', line) and "FeatureCollection" not in line
        return _Dataset(f"GeoJSONSeq:{location}" if is_feature else location)
    cells = [cell.strip().lower() for cell in next(csv.reader([re.sub("[;\t\r]", ",", line)]), [])]
    options = {"AUTODETECT_TYPE": "YES", "AUTODETECT_SIZE_LIMIT": "0", "KEEP_GEOM_COLUMNS": "NO"}
    if outlines := [number for number, cell in enumerate(cells, 1) if "polygon" in cell and "(" in cell]:
        options |= {"HEADERS": "NO", "GEOM_POSSIBLE_NAMES": f"field_{outlines[0]}"}
    elif outline := next((name for name in ("geometry", "wkt", "geom", "the_geom") if name in cells), None):
        options["GEOM_POSSIBLE_NAMES"] = outline
    else:
        options |= {"X_POSSIBLE_NAMES": ",".join(_LONGITUDES), "Y_POSSIBLE_NAMES": ",".join(_LATITUDES)}
    return _Dataset(f"CSV:{location}", options, "EPSG:4326" if set(_LATITUDES) & set(cells) else None)
