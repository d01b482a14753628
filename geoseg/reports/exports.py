"""A record's layers in the other formats that mapping teams use. Importing this is slow."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyarrow import compute
from shapely.affinity import translate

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
                _write_geojson(path, layer, rows)
            elif path.suffix == ".kml":
                _write_kml(path, layer, rows, colours)
            else:
                _write_points(path, fields.names, rows)
    except RuntimeError as error:
        raise OutputError(f"cannot write {path.name}: {error}") from error


def _in_degrees(batches: Iterator[pa.RecordBatch], geometry: str, crs: str) -> _Rows:
    for batch in filter(len, batches):
        shapes = shapely.from_wkb(batch[geometry].to_numpy(zero_copy_only=False))
        yield batch.drop_columns(geometry), reprojected(shapes, crs, _DEGREES)


def _write_geojson(path: Path, layer: str, rows: _Rows) -> None:
    """As RFC 7946 has it. GDAL's driver takes four times as long."""
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","name":"{layer}","features":[')
        separator = "\n"
        for batch, shapes in rows:
            members = [
                _joined(f"{json.dumps(name, ensure_ascii=False)}:", _json_values(batch[name]))
                for name in batch.schema.names
            ]
            features = _joined(
                '{"type":"Feature","properties":{',
                compute.binary_join_element_wise(*members, ","),
                '},"geometry":',
                _json_geometries(shapes),
                "}",
            )
            file.write(separator + ",\n".join(features.to_pylist()))
            separator = ",\n"
        file.write("\n]}\n")


def _json_values(column: pa.Array) -> pa.Array:
    if pa.types.is_binary(column.type):
        texts = pa.nulls(len(column), pa.string())
    elif pa.types.is_floating(column.type):
        texts = compute.if_else(compute.is_finite(column), column, None).cast(pa.string())
        # Readers take a field of numbers with no decimal point for one of integers.
        is_whole = compute.ascii_is_decimal(compute.ascii_ltrim(texts, "-"))
        texts = _joined(texts, compute.if_else(is_whole, ".0", ""))
    elif pa.types.is_integer(column.type) or pa.types.is_boolean(column.type):
        texts = column.cast(pa.string())
    else:
        coded = column.cast(pa.string()).dictionary_encode()
        quoted = [json.dumps(text, ensure_ascii=False) for text in coded.dictionary.to_pylist()]
        texts = pa.array(quoted, pa.string()).take(coded.indices)
    return texts.fill_null("null")


def _json_geometries(shapes: Array) -> pa.Array:
    shapes = shapely.orient_polygons(_cut_at_antimeridian(shapes))
    rings = _Rings.of(shapes, "],[")
    polygons = _joined("[", rings.by_polygon(_joined("[[", rings.points, "]]"), ","), "]")
    coordinates = rings.by_shape(polygons, ",")
    return compute.if_else(
        shapely.get_type_id(shapes) == shapely.GeometryType.POLYGON,
        _joined('{"type":"Polygon","coordinates":', coordinates, "}"),
        _joined('{"type":"MultiPolygon","coordinates":[', coordinates, "]}"),
    )


def _cut_at_antimeridian(shapes: Array) -> Array:
    """A polygon with an edge that leaps across the map becomes a part on each side."""
    shapes = shapes.copy()
    west, _, east, _ = shapely.bounds(shapes).T
    for index in np.flatnonzero(east - west > 180):
        parts = []
        for part in shapely.get_parts(shapes[index]):
            leaps = np.abs(np.diff(shapely.get_coordinates(part.exterior)[:, 0]))
            if not ((leaps > 180) & (leaps < 360)).any():
                parts.append(part)
                continue
            whole = shapely.transform(part, lambda x, y: (x % 360, y), interleaved=False)
            for turn in 0, 360:
                side = shapely.clip_by_rect(translate(whole, -turn), -180, -90, 180, 90)
                parts.extend(piece for piece in shapely.get_parts(side) if piece.area)
        shapes[index] = shapely.MultiPolygon(parts)
    return shapes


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
    rings = _Rings.of(shapes, " ")
    side = pa.array(
        np.where(np.diff(rings.polygon_of_ring, prepend=-1), "outerBoundaryIs>", "innerBoundaryIs>")
    )
    boundaries = _joined(
        "<", side, "<LinearRing><coordinates>", rings.points, "</coordinates></LinearRing></", side
    )
    polygons = _joined("<Polygon>", rings.by_polygon(boundaries, ""), "</Polygon>")
    return list(rings.by_shape(polygons, "").to_pylist())


@dataclass(frozen=True)
class _Rings:
    """The `points` of each ring of some shapes as one text, and the ways to join the rings up again."""

    points: pa.Array
    polygon_of_ring: Array
    shape_of_polygon: Array
    shape_count: int

    @classmethod
    def of(cls, shapes: Array, separator: str) -> _Rings:
        polygons, shape_of_polygon = shapely.get_parts(shapes, return_index=True)
        rings, polygon_of_ring = shapely.get_rings(polygons, return_index=True)
        points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
        east, north = (pa.array(values).cast(pa.string()) for values in points.round(8).T)
        texts = _grouped(_joined(east, ",", north), ring_of_point, len(rings), separator)
        return cls(texts, polygon_of_ring, shape_of_polygon, len(shapes))

    def by_polygon(self, rings: pa.Array, separator: str) -> pa.Array:
        return _grouped(rings, self.polygon_of_ring, len(self.shape_of_polygon), separator)

    def by_shape(self, polygons: pa.Array, separator: str) -> pa.Array:
        return _grouped(polygons, self.shape_of_polygon, self.shape_count, separator)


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
