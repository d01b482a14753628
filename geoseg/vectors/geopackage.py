"""Editing a GeoPackage in place, in SQL. That is quick, atomic, and safe while QGIS has the file open."""

import math
import sqlite3
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.errors import InputError, OutputError

SQL_TYPES = {
    "int": "INTEGER",
    "float": "REAL",
    "str": "TEXT",
    "bool": "BOOLEAN",
    "bytes": "BLOB",
    "date": "DATE",
    "datetime": "DATETIME",
}
_HEADER, _ENVELOPE = struct.Struct("<2sBBi"), struct.Struct("<4d")
# A header's flags: little-endian, and with an envelope or empty.
_BOUNDED, _EMPTY = 0b00011, 0b10001
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)
_BATCH, _PATIENCE_S = 20_000, 20


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def shapes_from(blobs: Iterable[bytes | None]) -> Array:
    """The shapes in a geometry column's values."""
    stored = [blob and blob[_HEADER.size + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :] for blob in blobs]
    return np.asarray(shapely.from_wkb(np.array(stored, object), on_invalid="fix"))


def _blobs_of(shapes: Array, srs_id: int) -> Iterator[bytes | None]:
    header, empty_header = (_HEADER.pack(b"GP", 0, flags, srs_id) for flags in (_BOUNDED, _EMPTY))
    stored = shapely.to_wkb(shapes, output_dimension=2)
    for wkb, (left, bottom, right, top) in zip(stored, shapely.bounds(shapes).tolist(), strict=True):
        start = empty_header if math.isnan(left) else header + _ENVELOPE.pack(left, right, bottom, top)
        yield None if wkb is None else start + wkb


def _edge(side: int, blob: bytes) -> float:
    """A side of the shape's envelope, which most shapes state."""
    if blob[3] == _BOUNDED:
        return float(_ENVELOPE.unpack_from(blob, _HEADER.size)[side])
    left, bottom, right, top = shapes_from([blob])[0].bounds
    return float((left, right, bottom, top)[side])


class GeoPackage:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        # The triggers that keep a spatial index up to date call these.
        database.create_function("ST_IsEmpty", 1, lambda blob: blob and math.isnan(_edge(0, blob)))
        for side, name in enumerate(["ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"]):
            database.create_function(name, 1, partial(_edge, side))

    def fields(self, table: str) -> dict[str, str]:
        """Each column's SQL type, without the key and the geometry. Empty if there is no such table."""
        columns = self.database.execute("SELECT name, type FROM pragma_table_info(?) WHERE NOT pk", [table])
        return {name: kind for name, kind in columns if "POLYGON" not in kind and kind != "GEOMETRY"}

    def geometry(self, layer: str) -> str:
        """The geometry column, for a query."""
        return quoted(self._geometry_facts(layer)["column_name"])

    def crs(self, layer: str) -> CRS | None:
        query = "SELECT organization, organization_coordsys_id, definition FROM gpkg_spatial_ref_sys"
        authority, code, wkt = self.database.execute(
            f"{query} WHERE srs_id = ?", [self._geometry_facts(layer)["srs_id"]]
        ).fetchone()
        if authority.upper() == "EPSG":
            return CRS.from_epsg(code)
        return None if "undefined" in wkt[:24].lower() else CRS.from_wkt(wkt)

    def batches(
        self, table: str, columns: Sequence[str], where: str = "1", values: Sequence[Any] = ()
    ) -> Iterator[list[tuple[Any, ...]]]:
        """Each of the `columns`, which are SQL, for a batch of rows at a time."""
        query = f"SELECT {', '.join(columns)} FROM {quoted(table)} WHERE {where} ORDER BY rowid"
        cursor = self.database.execute(query, values)
        while rows := cursor.fetchmany(_BATCH):
            yield list(zip(*rows, strict=True))

    def add_fields(self, table: str, sql_types: Mapping[str, str]) -> None:
        present = {name.lower() for name in self.fields(table)}
        for name, kind in sql_types.items():
            if name.lower() not in present:
                self.database.execute(f"ALTER TABLE {quoted(table)} ADD {quoted(name)} {kind}")

    def update(
        self, table: str, rows: Iterable[int], columns: Mapping[str, Iterable[Any]], where: str = "1"
    ) -> None:
        """Set a value in each column for each of the `rows`, if that row also meets `where`."""
        settings = ", ".join(f"{quoted(name)} = ?" for name in columns)
        self.database.executemany(
            f"UPDATE {quoted(table)} SET {settings} WHERE rowid = ? AND ({where})",
            zip(*columns.values(), rows, strict=True),
        )

    def insert(self, layer: str, shapes: Array, columns: Mapping[str, Iterable[Any]]) -> None:
        """Append a row for each shape. In a layer of multipolygons, a polygon becomes one."""
        facts = self._geometry_facts(layer)
        if facts["geometry_type_name"] == "MULTIPOLYGON":
            shapes, is_single = shapes.copy(), shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON
            shapes[is_single] = shapely.multipolygons(shapes[is_single, None])
        names = ", ".join(map(quoted, [facts["column_name"], *columns]))
        self.database.executemany(
            f"INSERT INTO {quoted(layer)} ({names}) VALUES (?{', ?' * len(columns)})",
            zip(_blobs_of(shapes, facts["srs_id"]), *columns.values(), strict=True),
        )
        if len(shapes) and np.isfinite(bounds := shapely.total_bounds(shapes)).all():
            self.database.execute(
                "UPDATE gpkg_contents SET min_x = min(ifnull(min_x, ?1), ?1), "
                "min_y = min(ifnull(min_y, ?2), ?2), max_x = max(ifnull(max_x, ?3), ?3), "
                "max_y = max(ifnull(max_y, ?4), ?4) WHERE table_name = ?5",
                [*bounds.tolist(), layer],
            )

    def store_default_style(self, layer: str, style: str) -> None:
        """Store QML where QGIS looks for it. QGIS describes the styles that users save, and those stay."""
        self.database.execute(
            "CREATE TABLE IF NOT EXISTS layer_styles (id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, "
            "f_table_catalog TEXT, f_table_schema TEXT, f_table_name TEXT, f_geometry_column TEXT, "
            "styleName TEXT, styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT, "
            "owner TEXT, ui TEXT, update_time DATETIME)"
        )
        self.database.execute(
            "INSERT OR IGNORE INTO gpkg_contents (table_name, data_type, identifier, srs_id) "
            "VALUES ('layer_styles', 'attributes', 'layer_styles', 0)"
        )
        self.database.execute("DELETE FROM layer_styles WHERE f_table_name = ? AND description = ''", [layer])
        self.database.execute(
            "INSERT INTO layer_styles (f_table_catalog, f_table_schema, f_table_name, f_geometry_column, "
            "styleName, styleQML, description, useAsDefault) SELECT '', '', ?1, ?2, ?1, ?3, '', "
            "NOT EXISTS (SELECT 1 FROM layer_styles WHERE f_table_name = ?1 AND useAsDefault)",
            [layer, self._geometry_facts(layer)["column_name"], style],
        )

    def _geometry_facts(self, layer: str) -> sqlite3.Row:
        cursor = self.database.execute("SELECT * FROM gpkg_geometry_columns WHERE table_name = ?", [layer])
        return sqlite3.Row(cursor, cursor.fetchone())


@contextmanager
def open_geopackage(path: Path, editing: bool = False) -> Iterator[GeoPackage]:
    """One transaction: a reader sees one state of the file, and edits are kept only if all succeed."""
    try:
        with closing(sqlite3.connect(path, timeout=_PATIENCE_S, isolation_level=None)) as database:
            database.execute("BEGIN IMMEDIATE" if editing else "BEGIN")
            yield GeoPackage(database)
            database.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        if editing and isinstance(error, sqlite3.OperationalError):
            raise OutputError(f"cannot write {path}: {error}") from error
        raise InputError(f"{path}: cannot be read as a GeoPackage: {error}") from error
