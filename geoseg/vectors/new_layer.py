"""Starting a layer of a GeoPackage in SQL, since pyogrio is slow to import."""

import sqlite3
from pathlib import Path

from rasterio.crs import CRS

# How GDAL marks a layer that has no CRS.
_NO_CRS = "GDAL", 99999, 'LOCAL_CS["Undefined SRS",LOCAL_DATUM["unknown",32767],UNIT["unknown",0]]'
_FIRST_OWN_ID = 100_000
# Tables in which other programs note something about a layer.
_NOTES = "gpkg_ogr_contents", "gpkg_data_columns", "gpkg_metadata_reference"


def create_layer(database: sqlite3.Connection, layer: str, kind: str, crs: CRS | None) -> None:
    """Within the caller's transaction. `layer` is a name of geoseg's own, which needs no quotes."""
    if database.execute("PRAGMA application_id").fetchone() == (0,):
        database.execute(f"PRAGMA application_id = {int.from_bytes(b'GPKG')}")
        # Version 1.2, like all of geoseg's GeoPackages.
        database.execute("PRAGMA user_version = 10200")
    index = f"rtree_{layer}_geom"
    sides = ", ".join(f"ST_{side}(NEW.geom)" for side in ("MinX", "MaxX", "MinY", "MaxY"))
    script = Path(__file__).with_suffix(".sql").read_text(encoding="utf-8")
    for statement in script.split(";\n"):
        database.execute(
            statement.format(
                layer=layer,
                index=index,
                kind=kind,
                has_shape="(NEW.geom NOT NULL AND NOT ST_IsEmpty(NEW.geom))",
                enter=f"INSERT OR REPLACE INTO {index} VALUES (NEW.fid, {sides})",
                remove=f"DELETE FROM {index} WHERE id = OLD.fid",
            )
        )
    for (table,) in database.execute(
        "SELECT name FROM sqlite_master WHERE name IN (?, ?, ?)", _NOTES
    ).fetchall():
        database.execute(f"DELETE FROM {table} WHERE table_name = ?", [layer])
    _stored(database, CRS.from_epsg(4326))  # the standard asks for it
    srs_id = _stored(database, crs and CRS.from_user_input(crs))  # a GeoDataFrame's is pyproj's
    database.execute(
        "INSERT OR REPLACE INTO gpkg_contents (table_name, data_type, identifier, srs_id) "
        "VALUES (?, 'features', ?, ?)",
        [layer, layer, srs_id],
    )
    database.execute(
        "INSERT OR REPLACE INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)", [layer, kind, srs_id]
    )


def _stored(database: sqlite3.Connection, crs: CRS | None) -> int:
    """The CRS's id in the file."""
    if not crs:
        authority, srs_id, wkt = _NO_CRS
    elif code := crs.to_epsg(confidence_threshold=100):
        authority, srs_id, wkt = "EPSG", code, crs.to_wkt()
    else:
        (last,) = database.execute("SELECT max(srs_id) FROM gpkg_spatial_ref_sys").fetchone()
        authority, srs_id, wkt = "NONE", max(_FIRST_OWN_ID, last + 1), crs.to_wkt()
    database.execute(
        "INSERT OR IGNORE INTO gpkg_spatial_ref_sys "
        "(srs_name, srs_id, organization, organization_coordsys_id, definition) VALUES (?, ?, ?, ?, ?)",
        [wkt.split('"')[1], srs_id, authority, srs_id, wkt],
    )
    return srs_id
