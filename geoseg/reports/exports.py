"""A GeoPackage's layers in the other formats that mapping teams use."""

import csv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import fiona
import shapely
from fiona.errors import FionaError

from geoseg.defaults import EXPORTS
from geoseg.errors import InputError, OutputError
from geoseg.vectors.placement import transformed
from geoseg.vectors.writing import as_record

Feature = tuple[Any, Mapping[str, Any]]

_BATCH = 5000
_XML_CONTROLS = dict.fromkeys(set(range(32)) - {9, 10, 13})


def export_formats(formats: str | Sequence[str]) -> list[str]:
    text = formats if isinstance(formats, str) else ",".join(formats)
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := set(names) - {*EXPORTS, "all", ""}:
        raise InputError(f"--export takes {', '.join(EXPORTS)} or all, not {min(unknown)}")
    return [name for name in EXPORTS if name in names or "all" in names]


def export_layer(package: Path, layer: str, path: Path, colours: Mapping[str, str]) -> None:
    """The format is that of the path's suffix. `colours` by grade paint a KML file."""
    try:
        with fiona.open(package, layer=layer) as source:
            if path.suffix == ".fgb":
                with fiona.open(path, "w", "FlatGeobuf", source.schema, source.crs, layer=layer) as copy:
                    copy.writerecords(source)
            elif path.suffix == ".geojson":
                with fiona.open(
                    path,
                    "w",
                    "GeoJSON",
                    source.schema,
                    "EPSG:4326",
                    layer=layer,
                    RFC7946="YES",
                    COORDINATE_PRECISION=8,
                ) as copy:
                    copy.writerecords(
                        as_record(shape, values, shape.geom_type) for shape, values in _in_degrees(source)
                    )
            elif path.suffix == ".kml":
                _write_kml(path, layer, _in_degrees(source), colours)
            else:
                _write_points(path, list(source.schema["properties"]), _in_degrees(source))
    except FionaError as error:
        raise OutputError(f"cannot write {path.name}: {error}") from error


def _in_degrees(source: Any) -> Iterator[Feature]:
    project, features = (
        partial(transformed, origin=source.crs_wkt, target="EPSG:4326"),
        (feature for feature in source),
    )
    while batch := list(islice(features, _BATCH)):
        shapes = shapely.transform([shapely.geometry.shape(feature.geometry) for feature in batch], project)
        yield from zip(shapes, (dict(feature.properties) for feature in batch), strict=True)


def _write_points(path: Path, fields: list[str], features: Iterator[Feature]) -> None:
    # A footprint's own columns of these names stay as they are.
    header = [
        "longitude",
        "latitude",
        *(f"source_{name}" if name.lower() in ("longitude", "latitude") else name for name in fields),
    ]
    points = ((shape.representative_point(), values) for shape, values in features)
    write_csv(
        path, header, ([round(point.x, 7), round(point.y, 7), *values.values()] for point, values in points)
    )


def _write_kml(path: Path, layer: str, features: Iterator[Feature], colours: Mapping[str, str]) -> None:
    def add(parent: Element, tag: str, text: object) -> None:
        SubElement(parent, tag).text = str(text).translate(_XML_CONTROLS)

    styles = {name: f"grade{number}" for number, name in enumerate(colours)}
    with path.open("w", encoding="utf-8") as file:
        file.write(
            f'<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2"><Document><name>{layer}</name>\n'
        )
        for style, colour, opacity in (
            *((styles[name], colour, "99") for name, colour in colours.items()),
            ("plain", "#ffffff", "00"),
        ):
            backwards = colour[5:7] + colour[3:5] + colour[1:3]
            file.write(
                f'<Style id="{style}"><LineStyle><color>ff{backwards}</color><width>2</width></LineStyle>'
            )
            file.write(f"<PolyStyle><color>{opacity}{backwards}</color></PolyStyle></Style>\n")
        for shape, values in features:
            mark = Element("Placemark")
            add(
                mark,
                "name",
                values["zone"] if layer == "zones" else f"{values['building_id']}: {values['damage']}",
            )
            add(mark, "styleUrl", "#" + styles.get(values.get("damage", ""), "plain"))
            data, parts = SubElement(mark, "ExtendedData"), SubElement(mark, "MultiGeometry")
            for name, value in values.items():
                if value is not None:
                    add(SubElement(data, "Data", name=name.translate(_XML_CONTROLS)), "value", value)
            for part in shapely.get_parts(shape):
                polygon = SubElement(parts, "Polygon")
                for number, ring in enumerate(shapely.get_rings(part)):
                    side = SubElement(polygon, "innerBoundaryIs" if number else "outerBoundaryIs")
                    add(
                        SubElement(side, "LinearRing"),
                        "coordinates",
                        " ".join(f"{x:.8f},{y:.8f}" for x, y in ring.coords),
                    )
            file.write(tostring(mark, encoding="unicode") + "\n")
        file.write("</Document></kml>\n")


def write_csv(path: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    # The byte-order mark tells Excel that it is UTF-8.
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(_as_text(header))
        table.writerows(map(_as_text, rows))


def _as_text(cells: Iterable[Any]) -> list[Any]:
    """An apostrophe stops a spreadsheet from running a name as a formula."""
    starts = tuple("=+-@\t\r")
    return [f"'{cell}" if isinstance(cell, str) and cell.startswith(starts) else cell for cell in cells]
