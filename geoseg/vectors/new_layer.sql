-- An empty layer with a spatial index, as GeoPackage 1.2 lays it out. It replaces any layer of that name.
CREATE TABLE IF NOT EXISTS gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);

CREATE TABLE IF NOT EXISTS gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
    description TEXT DEFAULT '', last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER REFERENCES gpkg_spatial_ref_sys (srs_id));

CREATE TABLE IF NOT EXISTS gpkg_geometry_columns (
    table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents (table_name), column_name TEXT NOT NULL,
    geometry_type_name TEXT NOT NULL, srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys (srs_id),
    z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));

CREATE TABLE IF NOT EXISTS gpkg_extensions (
    table_name TEXT, column_name TEXT, extension_name TEXT NOT NULL, definition TEXT NOT NULL, scope TEXT NOT NULL,
    UNIQUE (table_name, column_name, extension_name));

INSERT OR IGNORE INTO gpkg_spatial_ref_sys (srs_name, srs_id, organization, organization_coordsys_id, definition)
VALUES ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined'), ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined');

DROP TABLE IF EXISTS {layer};
DROP TABLE IF EXISTS {index};
CREATE TABLE {layer} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom {kind});
CREATE VIRTUAL TABLE "{index}" USING rtree(id, minx, maxx, miny, maxy);
INSERT OR REPLACE INTO gpkg_extensions
VALUES ('{layer}', 'geom', 'gpkg_rtree_index', 'http://www.geopackage.org/spec120/#extension_rtree', 'write-only');

CREATE TRIGGER {index}_insert AFTER INSERT ON {layer} WHEN {has_shape} BEGIN {enter}; END;
CREATE TRIGGER {index}_delete AFTER DELETE ON {layer} BEGIN {remove}; END;
CREATE TRIGGER {index}_update1 AFTER UPDATE OF geom ON {layer}
WHEN OLD.fid = NEW.fid AND {has_shape} BEGIN {enter}; END;
CREATE TRIGGER {index}_update2 AFTER UPDATE OF geom ON {layer}
WHEN OLD.fid = NEW.fid AND NOT {has_shape} BEGIN {remove}; END;
CREATE TRIGGER {index}_update3 AFTER UPDATE ON {layer}
WHEN OLD.fid != NEW.fid AND {has_shape} BEGIN {remove}; {enter}; END;
CREATE TRIGGER {index}_update4 AFTER UPDATE ON {layer}
WHEN OLD.fid != NEW.fid AND NOT {has_shape} BEGIN DELETE FROM {index} WHERE id IN (OLD.fid, NEW.fid); END;
