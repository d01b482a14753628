"""The layers of the layout's maps, styled for paper."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis import core
from qgis.PyQt.QtGui import QColor, QPainter

from ..records import open_after, open_imagery
from .sheets import Density, Sheets

_DENSITY_COLOURS = ("#fed976", "#fd8d3c", "#e31a1c", "#800026")
_ROOFS_SHOW_WITHIN_M = 1200
_LEAST_LABELLED_MM = 18
_MARK = "#d7301f"


class MapLayers:
    """Each list has the layers of one kind of map, the top one first."""

    def __init__(self, sheets: Sheets) -> None:
        self.after = open_after(sheets.facts)
        self.before = open_imagery(sheets.facts["before"])
        self.pages = sheets.open("pages", "Pages of the atlas")
        buildings = sheets.record.open("buildings")
        backdrop = [_not_analysed(sheets), *self.after] if sheets.facts["class_map"] else self.after
        findings = [buildings] if buildings.isValid() else [_classes(sheets)]
        if sheets.density:
            findings.append(_density(sheets, sheets.density, buildings))
        self.findings = findings
        self.close_up = [*findings, *backdrop]
        self.world = [_place(sheets), *_world()]
        self.overview, self.zone, self.survey = self.close_up, [], []
        if sheets.zones:
            named = _labelled(_borders(sheets), "zone", 8, "#000000")
            borders, current = _borders(sheets), _current_zone(sheets)
            # Two scales of colour would hide each other.
            shading = [] if sheets.density else [_shading(sheets)]
            ground = _filled(sheets.open("analysed", "Analysed"), color="#969696", outline_color="#969696")
            self.overview = [named, *findings, *shading, *backdrop]
            self.zone = [current, borders, *findings, *backdrop]
            self.survey = [current, borders, ground]

    def all(self) -> list[Any]:
        layers = [*self.overview, *self.before, *self.zone, *self.survey, *self.world, self.pages]
        return list(dict.fromkeys(layers))


def _valid(layer: Any) -> list[Any]:
    return [layer] if layer.isValid() else []


def _filled(layer: Any, **settings: str) -> Any:
    layer.setRenderer(core.QgsSingleSymbolRenderer(core.QgsFillSymbol.createSimple(settings)))
    return layer


def _labelled(layer: Any, field: str, size: float, colour: str) -> Any:
    style, halo = core.QgsTextFormat(), core.QgsTextBufferSettings()
    halo.setEnabled(True)
    halo.setSize(0.7)
    style.setBuffer(halo)
    style.setSize(size)
    style.setColor(QColor(colour))
    settings = core.QgsPalLayerSettings()
    settings.fieldName, settings.autoWrapLength = field, 22
    settings.placement = core.QgsPalLayerSettings.Placement.Horizontal
    settings.setFormat(style)
    settings.thinningSettings().setMinimumFeatureSize(_LEAST_LABELLED_MM)
    layer.setLabeling(core.QgsVectorLayerSimpleLabeling(settings))
    layer.setLabelsEnabled(True)
    return layer


def _classes(sheets: Sheets) -> Any:
    layer = core.QgsRasterLayer(sheets.facts["class_map"], "Classes", "gdal")
    layer.setOpacity(0.6)
    return layer


def _not_analysed(sheets: Sheets) -> Any:
    lines = core.QgsLinePatternFillSymbolLayer.create({"angle": "45", "distance": "1.8"})
    lines.setSubSymbol(core.QgsLineSymbol.createSimple({"color": "#bdbdbd", "width": "0.15"}))
    symbol = core.QgsFillSymbol.createSimple({"color": "255,255,255,170", "outline_style": "no"})
    symbol.appendSymbolLayer(lines)
    layer = sheets.open("analysed", "Not analysed")
    layer.setRenderer(core.QgsInvertedPolygonRenderer(core.QgsSingleSymbolRenderer(symbol)))
    # The zones' names keep off the findings, if that leaves them room.
    analysed = sum(ground.geometry().area() for ground in layer.getFeatures())
    obstacle = core.QgsPalLayerSettings()
    obstacle.drawLabels = False
    obstacle.obstacleSettings().setType(core.QgsLabelObstacleSettings.ObstacleType.PolygonInterior)
    layer.setLabeling(core.QgsVectorLayerSimpleLabeling(obstacle))
    layer.setLabelsEnabled(analysed < sheets.extent.area() / 2)
    return layer


def _borders(sheets: Sheets) -> Any:
    layer = _filled(sheets.record.open("zones"), style="no", outline_color="#252525", outline_width="0.25")
    layer.setName("Zone border")
    layer.setLabelsEnabled(False)
    # Any other would turn the whole map into pixels.
    layer.setBlendMode(QPainter.CompositionMode.CompositionMode_SourceOver)
    return layer


def _current_zone(sheets: Sheets) -> Any:
    """A veil over all but the zone whose page it is."""
    settings = {"color": "255,255,255,150", "outline_color": "#54278f", "outline_width": "0.7"}
    rules = core.QgsRuleBasedRenderer(core.QgsFillSymbol.createSimple(settings))
    rules.rootRule().children()[0].setFilterExpression('"zone" = @atlas_pagename')
    layer = _borders(sheets)
    layer.setName("This zone")
    layer.setRenderer(core.QgsInvertedPolygonRenderer(rules))
    return layer


def _shading(sheets: Sheets) -> Any:
    """In the classes and colours of the result's own zones."""
    zones, layer = sheets.record.open("zones"), sheets.open("seen", "Zones, where analysed")
    layer.setRenderer(zones.renderer().clone())
    roofs_show = max(sheets.extent.width(), sheets.extent.height()) < _ROOFS_SHOW_WITHIN_M
    for symbol in layer.renderer().symbols(core.QgsRenderContext()):
        symbol.setOpacity(0.3 if roofs_show else 0.8)
        symbol.symbolLayer(0).setDataDefinedProperties(core.QgsPropertyCollection())
    return layer


def _density(sheets: Sheets, density: Density, buildings: Any) -> Any:
    layer = sheets.open("density", f"Damaged per {density.cell_m:,} m square")
    most = layer.maximumValue(layer.fields().indexOf("damaged")) or 1
    edges = sorted({0, *(max(1, round(most / 2**halvings)) for halvings in range(len(_DENSITY_COLOURS)))})
    ranges = [
        core.QgsRendererRange(
            low + 1,
            high,
            core.QgsFillSymbol.createSimple({"color": colour, "outline_style": "no"}),
            f"{low + 1:,} to {high:,}" if high > low + 1 else f"{high:,}",
        )
        for low, high, colour in zip(edges, edges[1:], _DENSITY_COLOURS)
    ]
    layer.setRenderer(core.QgsGraduatedSymbolRenderer("damaged", ranges))
    layer.setMaximumScale(density.beyond_scale)
    buildings.setMinimumScale(density.beyond_scale)
    for limited in layer, buildings:
        limited.setScaleBasedVisibility(True)
    return layer


def _place(sheets: Sheets) -> Any:
    mark = core.QgsCentroidFillSymbolLayer()
    mark.setPointOnAllParts(False)
    mark.setSubSymbol(
        core.QgsMarkerSymbol.createSimple({"color": _MARK, "outline_color": "white", "size": "2.6"})
    )
    layer = sheets.open("analysed", "Place")
    _filled(layer).renderer().symbol().changeSymbolLayer(0, mark)
    return layer


def _world() -> list[Any]:
    """From the map that comes with QGIS, so nothing is fetched."""
    path = Path(core.QgsApplication.pkgDataPath(), "resources/data/world_map.gpkg")
    unstyled = core.QgsVectorLayer.LayerOptions(loadDefaultStyle=False)  # QGIS would download its fonts
    regions = core.QgsVectorLayer(f"{path}|layername=states_provinces", "Regions", "ogr", unstyled)
    countries = core.QgsVectorLayer(f"{path}|layername=countries", "Countries", "ogr", unstyled)
    _filled(regions, style="no", outline_color="#bdbdbd", outline_width="0.1")
    _filled(countries, color="#f7f4ea", outline_color="#737373", outline_width="0.2")
    return [
        *_valid(_labelled(regions, "name", 6, "#636363")),
        *_valid(_labelled(countries, "NAME", 7, "#000000")),
    ]
