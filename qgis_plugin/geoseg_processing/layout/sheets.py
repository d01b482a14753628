"""What the layout draws besides the result itself, kept in a GeoPackage so that it stays editable."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from qgis import core

from ..records import Record, is_on_earth, metric_crs, transform
from . import texts

_CLASS_MAP_SIDE = 4096
_NOT_NODATA = re.compile(rb"[^\xff]+")
_LEAST_PAGE_SIDE_M = 200
_MOST_DOTS, _CELLS_ACROSS = 10_000, 120
_MAP_AREA_M2 = 0.03  # on paper
_CELL_SIDES_M = [step * 10**power for power in range(2, 6) for step in (1, 2, 5)]
_FIELD_TYPES = {str: "string", int: "integer", float: "double"}


@dataclass(frozen=True)
class Density:
    """Squares of `cell_m` take the place of the buildings on maps beyond the scale 1 to `beyond_scale`."""

    cell_m: int
    beyond_scale: float

    @classmethod
    def needed(cls, facts: dict[str, Any], analysed: Any) -> Density | None:
        count, box = sum(facts["counts"].values()), analysed.boundingBox()
        if count <= _MOST_DOTS:
            return None
        wanted = max(box.width(), box.height()) / _CELLS_ACROSS
        ground_m2 = analysed.area() * _MOST_DOTS / count
        return cls(
            min(_CELL_SIDES_M, key=lambda side: abs(side - wanted)), math.sqrt(ground_m2 / _MAP_AREA_M2)
        )


@dataclass(frozen=True)
class Sheets:
    """`facts` is what `report` and `info` printed. `zones` are those with imagery, worst first.

    The layers at `path` are in `crs`:
    `analysed` is the ground that was analysed, and `seen` each zone's part of it;
    `pages` has a rectangle and the texts for each zone's page;
    `density` counts the damaged buildings per square, unless dots will do.
    """

    record: Record
    facts: dict[str, Any]
    path: Path
    crs: Any
    extent: Any
    zones: list[str]
    density: Density | None

    @classmethod
    def write(cls, record: Record, facts: dict[str, Any], path: Path) -> Sheets:
        class_map = core.QgsRasterLayer(facts["class_map"] or "", "", "gdal")
        ground = class_map if class_map.isValid() else record.open("buildings")
        if ground.extent().isEmpty():
            raise core.QgsProcessingException(
                f"{record.path.name} has no buildings and no class map to draw."
            )
        if not is_on_earth(ground.crs()):
            raise core.QgsProcessingException(
                f"{record.path.name} is not georeferenced, so it has no map to print. Use its report."
            )
        crs = metric_crs(ground)
        whole = _moved(core.QgsGeometry.fromRect(ground.extent()), ground.crs(), crs)
        analysed = _moved(_analysed_ground(class_map), class_map.crs(), crs) if class_map.isValid() else whole
        extent = (whole if analysed.isEmpty() else analysed).boundingBox()
        seen = _seen_parts(record.open("zones"), facts["zones"], analysed, crs)
        zones = texts.worst_first({name: facts["zones"][name] for name in seen})
        density = Density.needed(facts, analysed) if texts.counts_damage(facts) else None
        sheets = cls(record, facts, path, crs, extent, zones, density)
        sheets._store("analysed", [(analysed, {})])
        sheets._store(
            "seen",
            [
                (part, {"zone": name, "damaged_share": facts["zones"][name]["damaged_share"]})
                for name, part in _without_overlaps(seen).items()
            ],
        )
        sheets._store(
            "pages",
            [
                (_page_frame(seen[name]), {"rank": rank, **texts.page_fields(name, facts)})
                for rank, name in enumerate(zones, 1)
            ],
        )
        if density:
            sheets._store("density", _cells(record.open("buildings"), crs, density.cell_m))
        return sheets

    def open(self, layer: str, title: str) -> Any:
        return core.QgsVectorLayer(f"{self.path}|layername={layer}", title, "ogr")

    def _store(self, name: str, rows: list[tuple[Any, dict[str, Any]]]) -> None:
        kinds = {
            key: _FIELD_TYPES.get(type(value), "double") for _, row in rows for key, value in row.items()
        }
        fields = "".join(f"&field={key}:{kind}" for key, kind in kinds.items())
        layer = core.QgsVectorLayer(f"MultiPolygon?index=no{fields}", name, "memory")
        layer.setCrs(self.crs)
        for geometry, row in rows:
            feature = core.QgsFeature(layer.fields())
            feature.setGeometry(geometry)
            feature.setAttributes(list(row.values()))
            layer.dataProvider().addFeature(feature)
        options = core.QgsVectorFileWriter.SaveVectorOptions()
        options.driverName, options.layerName = "GPKG", name
        if self.path.exists():
            options.actionOnExistingFile = (
                core.QgsVectorFileWriter.ActionOnExistingFile.CreateOrOverwriteLayer
            )
        error, message, *_ = core.QgsVectorFileWriter.writeAsVectorFormatV3(
            layer, str(self.path), layer.transformContext(), options
        )
        if error != core.QgsVectorFileWriter.WriterError.NoError:
            raise core.QgsProcessingException(f"Cannot write {self.path}: {message}")


def _moved(geometry: Any, source: Any, destination: Any) -> Any:
    geometry.transform(transform(source, destination))
    return geometry


def _analysed_ground(class_map: Any) -> Any:
    """The class map's pixels that are not nodata, as one geometry."""
    step = max(1, max(class_map.width(), class_map.height()) / _CLASS_MAP_SIDE)
    width, height = (max(1, round(side / step)) for side in (class_map.width(), class_map.height()))
    extent = class_map.extent()
    block = class_map.dataProvider().block(1, extent, width, height)
    block.convert(core.Qgis.DataType.Byte)
    pixels = bytes(block.data())
    rows = (
        [run.span() for run in _NOT_NODATA.finditer(pixels[start : start + width])]
        for start in range(0, len(pixels), width)
    )
    left, top = extent.xMinimum(), extent.yMaximum()
    across, down = extent.width() / width, extent.height() / height
    strips, row = [], 0
    for runs, alike in groupby(rows):
        below = row + len(list(alike))
        strips += [
            core.QgsRectangle(
                left + start * across, top - below * down, left + end * across, top - row * down
            )
            for start, end in runs
        ]
        row = below
    ground = core.QgsGeometry.unaryUnion([core.QgsGeometry.fromRect(strip) for strip in strips])
    return ground.simplify(max(across, down))


def _seen_parts(layer: Any, counted: dict[str, Any], analysed: Any, crs: Any) -> dict[str, Any]:
    parts = {}
    for zone in layer.getFeatures():
        counts = counted.get(zone["zone"])
        if counts and (counts["covered_share"] or counts["assessed"]):
            part = _moved(zone.geometry(), layer.crs(), crs).makeValid().intersection(analysed)
            part.convertGeometryCollectionToSubclass(core.QgsWkbTypes.GeometryType.PolygonGeometry)
            if part.area() > 0:
                parts[zone["zone"]] = part
    return parts


def _without_overlaps(parts: dict[str, Any]) -> dict[str, Any]:
    """The smaller part keeps the ground, or two shades would add up to a darker one."""
    names, index, kept = sorted(parts, key=lambda name: parts[name].area()), core.QgsSpatialIndex(), {}
    for number, name in enumerate(names):
        box = parts[name].boundingBox()
        kept[name] = parts[name]
        for smaller in index.intersects(box):
            kept[name] = kept[name].difference(parts[names[smaller]])
        index.addFeature(number, box)
    return {name: part for name, part in kept.items() if part.area() > 0}


def _page_frame(seen: Any) -> Any:
    box = seen.boundingBox()
    width, height = max(box.width(), _LEAST_PAGE_SIDE_M), max(box.height(), _LEAST_PAGE_SIDE_M)
    return core.QgsGeometry.fromRect(core.QgsRectangle.fromCenterAndSize(box.center(), width, height))


def _cells(buildings: Any, crs: Any, side: int) -> list[tuple[Any, dict[str, Any]]]:
    request = core.QgsFeatureRequest().setFilterExpression('"damaged" = 1').setNoAttributes()
    request.setDestinationCrs(crs, buildings.transformContext())
    centres = (building.geometry().boundingBox().center() for building in buildings.getFeatures(request))
    cells = Counter((centre.x() // side * side, centre.y() // side * side) for centre in centres)
    return [
        (core.QgsGeometry.fromRect(core.QgsRectangle(x, y, x + side, y + side)), {"damaged": count})
        for (x, y), count in cells.items()
    ]
