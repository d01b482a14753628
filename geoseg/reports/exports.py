"""A record's layers in the other formats that mapping teams use. Importing this is slow."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyarrow import compute

from geoseg.arrays import Array
from geoseg.errors import OutputError
from geoseg.reports.pages import write_csv
from geoseg.vectors.placement import reprojected

_DEGREES, _BATCH = "EPSG:4326", 10_000
_XML_CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"

# The fields of some rows, and their shapes in degrees.
_Rows = Iterator[tuple[pa.RecordBatch, Array]]


def export_layer(package: Path, layer: str, path: Path, colours: Mapping[str, str]) -> None:
    """Copy a finished layer in bulk, in the format of the path's suffix. `colours` by grade paint KML."""
    try:
        with pyogrio.open_arrow(package, layer, batch_size=_BATCH, use_pyarrow=True) as (about, reader):
            geometry = about["geometry_name"]
            fields = reader.schema.remove(reader.schema.get_field_index(geometry))
            batches = (batch.filter(batch[geometry].is_valid()) for batch in reader)
            rows = _in_degrees(batches, geometry, about["crs"])
            if path.suffix == ".fgb":
                copy = pa.RecordBatchReader.from_batches(reader.schema, batches)
                pyogrio.write_arrow(
                    copy, path, layer, "FlatGeobuf", geometry, about["geometry_type"], about["crs"]
                )
            elif path.suffix == ".geojson":
                _write_geojson(path, layer, fields, rows)
            elif path.suffix == ".kml":
                _write_kml(path, layer, rows, colours)
            else:
                _write_points(path, fields.names, rows)
    except RuntimeError as error:
        raise OutputError(f"cannot write {path.name}: {error}") from error


def _in_degrees(batches: Iterator[pa.RecordBatch], geometry: str, crs: str) -> _Rows:
    for batch in batches:
        shapes = shapely.from_wkb(batch[geometry].to_numpy(zero_copy_only=False))
        yield batch.drop_columns(geometry), reprojected(shapes, crs, _DEGREES)


def _write_geojson(path: Path, layer: str, fields: pa.Schema, rows: _Rows) -> None:
    name = "geoseg shape"
    batches = (
        batch.append_column(name, pa.array(shapely.to_wkb(shapes), pa.binary())) for batch, shapes in rows
    )
    copy = pa.RecordBatchReader.from_batches(fields.append(pa.field(name, pa.binary())), batches)
    pyogrio.write_arrow(
        copy, path, layer, "GeoJSON", name, "Unknown", _DEGREES, RFC7946="YES", COORDINATE_PRECISION=8
    )


def _write_points(path: Path, fields: list[str], rows: _Rows) -> None:
    def cells() -> Iterator[tuple[Any, ...]]:
        for batch, shapes in rows:
            points = shapely.bounds(shapely.point_on_surface(shapes))[:, :2].round(7)
            yield from zip(*points.T.tolist(), *batch.to_pydict().values(), strict=True)

    # A footprint's own columns of these names stay as they are.
    own = [f"source_{name}" if name.lower() in ("longitude", "latitude") else name for name in fields]
    write_csv(path, ["longitude", "latitude", *own], cells())


def _write_kml(path: Path, layer: str, rows: _Rows, colours: Mapping[str, str]) -> None:
    """GDAL's KML driver cannot fill polygons. LIBKML was 6 times as slow, and took 700 MB for 50,000."""
    styles = {name: f"grade{number}" for number, name in enumerate(colours)}
    with path.open("w", encoding="utf-8") as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2">')
        file.write(f"<Document><name>{layer}</name>\n{_kml_style('plain', '#ffffff', '00')}")
        file.writelines(_kml_style(styles[name], colour, "99") for name, colour in colours.items())
        for batch, shapes in rows:
            texts = {name: _xml_text(batch[name]) for name in batch.schema.names}
            names = (
                texts["zone"] if layer == "zones" else _joined(texts["building_id"], ": ", texts["damage"])
            )
            grades = [""] * len(batch) if layer == "zones" else batch["damage"].to_pylist()
            values = [
                _joined(
                    f"<Data name={quoteattr(''.join(filter(str.isprintable, name)))}><value>",
                    text,
                    "</value></Data>",
                )
                for name, text in texts.items()
            ]
            marks = zip(
                names.fill_null("").to_pylist(),
                grades,
                _joined(*(each.fill_null("") for each in values)).to_pylist(),
                _kml_polygons(shapes),
                strict=True,
            )
            file.writelines(
                f"<Placemark><name>{name}</name><styleUrl>#{styles.get(grade, 'plain')}</styleUrl>"
                f"<ExtendedData>{data}</ExtendedData><MultiGeometry>{polygons}</MultiGeometry></Placemark>\n"
                for name, grade, data, polygons in marks
            )
        file.write("</Document></kml>\n")


def _kml_style(name: str, colour: str, opacity: str) -> str:
    backwards = colour[5:7] + colour[3:5] + colour[1:3]
    return (
        f'<Style id="{name}"><LineStyle><color>ff{backwards}</color><width>2</width></LineStyle>'
        f"<PolyStyle><color>{opacity}{backwards}</color></PolyStyle></Style>\n"
    )


def _kml_polygons(shapes: Array) -> list[str]:
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    east, north = (pa.array(values).cast(pa.string()) for values in points.round(8).T)
    coordinates = _grouped(_joined(east, ",", north), ring_of_point, len(rings), " ")
    side = pa.array(np.where(np.diff(part_of_ring, prepend=-1), "outerBoundaryIs>", "innerBoundaryIs>"))
    boundaries = _joined(
        "<", side, "<LinearRing><coordinates>", coordinates, "</coordinates></LinearRing></", side
    )
    polygons = _joined("<Polygon>", _grouped(boundaries, part_of_ring, len(parts), ""), "</Polygon>")
    return list(_grouped(polygons, shape_of_part, len(shapes), "").to_pylist())


def _xml_text(column: pa.Array) -> pa.Array:
    if pa.types.is_binary(column.type):
        return pa.nulls(len(column), pa.string())
    if not pa.types.is_string(column.type):
        return column.cast(pa.string())
    column = compute.replace_substring_regex(column, _XML_CONTROLS, "")
    for letter, entity in ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"):
        column = compute.replace_substring(column, letter, entity)
    return column


def _joined(*texts: pa.Array | str) -> pa.Array:
    """Row by row. A null makes the whole row null."""
    return compute.binary_join_element_wise(*texts, "")


def _grouped(texts: pa.Array, owners: Array, count: int, separator: str) -> pa.Array:
    """For each of `count` owners, its texts joined. `owners` are in order."""
    starts = np.searchsorted(owners, np.arange(count + 1)).astype(np.int32)
    return compute.binary_join(pa.ListArray.from_arrays(starts, texts), separator)
