"""The pages: an overview that stands alone, the details, and one page that the atlas repeats per zone."""

from __future__ import annotations

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from qgis import core

from ..loading import unused_name
from ..records import WGS84, transform
from . import texts
from .items import Box, Page, add_frame, add_grid, literal, paint_sea
from .maps import MapLayers
from .sheets import Sheets

_DPI = 200
_MAP = Box(15, 28, 184, 160)
_LOCATOR = Box(205, 150, 82, 38)
_MARGIN = 0.06
_LOCATOR_SIDE_M = 700_000
_ZONES_LISTED = 18
_SCALE_BAR = Box(15, 195, 60, 6)


def add_layout(project: Any, sheets: Sheets, with_atlas: bool, hidden: bool = False) -> Any:
    """Add the layout, and a group of its layers, which is `hidden` from the project's own map."""
    manager, layers = project.layoutManager(), MapLayers(sheets)
    title = texts.title(sheets.facts, sheets.record.name)
    layout = core.QgsPrintLayout(project)
    layout.setName(unused_name(title, manager.layoutByName))
    group = project.layerTreeRoot().addGroup(f"Layout: {layout.name()}")
    group.setItemVisibilityChecked(not hidden)
    group.setExpanded(not hidden)
    for layer in layers.all():
        node = group.addLayer(project.addMapLayer(layer, False))
        node.setItemVisibilityChecked(layer in layers.overview)
        node.setExpanded(False)
    layout.renderContext().setDpi(_DPI)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # what replaces setFont is not in QGIS 3.22
        pages = _Pages(layout, sheets, layers, title)
        pages.add_overview()
        pages.add_details()
        if with_atlas and sheets.zones:
            pages.add_atlas()
    manager.addLayout(layout)
    return layout


def export_pdf(layout: Any, path: Path, feedback: Any) -> None:
    """After Cancel there is no file."""
    exporter = core.QgsLayoutExporter
    settings = exporter.PdfExportSettings()
    settings.dpi = _DPI
    settings.textRenderFormat = core.Qgis.TextRenderFormat.AlwaysText
    with TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        if layout.atlas().enabled():
            outcome, problem = exporter.exportToPdf(layout.atlas(), str(draft), settings, feedback)
        else:
            outcome, problem = exporter(layout).exportToPdf(str(draft), settings), ""
        if outcome == exporter.ExportResult.Success:
            draft.replace(path)
        elif not feedback.isCanceled():
            raise core.QgsProcessingException(f"Cannot write {path}. {problem}")


def _from_atlas(row: list[str], number: int) -> list[Any]:
    """A row of the counts by grade, with the figures of the zone whose page it is."""
    grade, *figures = row
    fields = [texts.figure_field(number, column) for column in range(len(figures))]
    return [grade, *(core.QgsProperty.fromField(field) for field in fields)]


class _Pages:
    def __init__(self, layout: Any, sheets: Sheets, layers: MapLayers, title: str) -> None:
        self._layout, self._sheets, self._layers, self._title = layout, sheets, layers, title
        self._facts = sheets.facts
        self._extent = sheets.extent.scaled(1 + _MARGIN)

    def add_overview(self) -> None:
        page = self._page(literal(self._title), texts.dates(self._facts), len(self._title))
        page.print_once()
        totals = texts.of_all(self._facts)
        main = self._add_map(
            page, "Overview", self._layers.overview, literal(totals.headline), literal(totals.note)
        )
        self._add_key(page, main, texts.grade_table(self._facts))
        self._layout.setReferenceMap(main)
        page.scale_bar(_SCALE_BAR, main, in_km=main.extent().width() > 8000)
        around = core.QgsRectangle.fromCenterAndSize(
            self._extent.center(), _LOCATOR_SIDE_M, _LOCATOR_SIDE_M / 3
        )
        paint_sea(page.map("Locator", _LOCATOR, self._layers.world, self._sheets.crs, around))

    def add_details(self) -> None:
        page = self._page(literal(self._title), "Details and method", len(self._title))
        page.print_once()
        top = self._add_zone_table(page, 28) if self._facts["zones"] else 28
        for heading, text, height in (
            ("What the grades mean", texts.meanings(self._facts), 32),
            ("Method", texts.method(self._facts), 24),
        ):
            if text:
                page.label(heading, Box(10, top, 160, 6), 11, bold=True)
                page.label(literal(text), Box(10, top + 6, 160, height))
                top += 6 + height
        self._add_clusters(page)

    def add_atlas(self) -> None:
        atlas = self._layout.atlas()
        atlas.setCoverageLayer(self._layers.pages)
        atlas.setPageNameExpression('"zone"')
        atlas.setSortFeatures(True)
        atlas.setSortExpression('"rank"')
        atlas.setEnabled(True)
        longest = max(map(len, self._sheets.zones))
        page = self._page('[% "zone" %]', f"{self._title}   ·   {texts.dates(self._facts)}", longest)
        main = self._add_map(page, "Zone", self._layers.zone, '[% "headline" %]', '[% "note" %]')
        self._add_key(
            page,
            main,
            [_from_atlas(row, number) for number, row in enumerate(texts.grade_table(self._facts))],
        )
        main.setAtlasDriven(True)
        main.setAtlasScalingMode(core.QgsLayoutItemMap.AtlasScalingMode.Auto)
        main.setAtlasMargin(_MARGIN)
        page.scale_bar(_SCALE_BAR, main, in_km=False)
        locator = page.map("Zone locator", _LOCATOR, self._layers.survey, self._sheets.crs, self._extent)
        add_frame(locator, main)

    def _page(self, heading: str, subheading: str, heading_length: int) -> Page:
        page = Page(self._layout)
        page.label(heading, Box(10, 8, 277, 10), max(8, min(18, 1100 / heading_length)), bold=True)
        page.label(literal(subheading), Box(10, 18, 277, 8), 8.5)
        grid = self._sheets.crs.description()
        page.label(literal(texts.credit(self._facts, grid)), Box(95, 197, 192, 8), 6.5, right=True)
        return page

    def _add_map(self, page: Page, name: str, layers: list[Any], headline: str, note: str) -> Any:
        main = page.map(name, _MAP, layers, self._sheets.crs, self._extent)
        add_grid(main)
        page.label("↑ North", Box(78, 197, 16, 5))
        page.label(headline, Box(205, 27, 82, 12), 12, bold=True)
        page.label(note, Box(205, 39, 82, 21), 7.5)
        return main

    def _add_key(self, page: Page, main: Any, counts: list[list[Any]]) -> None:
        """The counts by grade, and the legend below them."""
        top: float = 61
        if any(self._facts["counts"].values()):
            headings = texts.grade_headings(self._facts)
            widths = [0, 16, 44] if self._facts["estimates"] else [60, 22]
            top = page.table(205, top, widths, [headings, *counts]) + 4
        in_legend = [layer for layer in main.layers() if layer not in self._layers.after]
        in_legend.sort(key=lambda layer: layer not in self._layers.findings)
        page.legend(Box(205, top, 82, 40), main, in_legend)

    def _add_zone_table(self, page: Page, top: float) -> float:
        """Returns where the next thing can start."""
        page.label("Zones with imagery, worst first", Box(10, top, 160, 6), 11, bold=True)
        listed, bottom = self._sheets.zones[:_ZONES_LISTED], top + 6
        if listed:
            widths = [55, 16, 17, 17, 13, 44] if self._facts["estimates"] else [82, 20, 20, 20, 20]
            bottom = page.table(10, bottom, widths, texts.zone_table(listed, self._facts))
        notes = texts.zone_notes(len(listed), len(self._sheets.zones), self._facts)
        page.label(notes, Box(10, bottom + 2, 160, 9))
        return bottom + 12

    def _add_clusters(self, page: Page) -> None:
        """Two pictures to a row: one cluster before and after, or two clusters after."""
        clusters, layers = self._facts["clusters"], self._layers
        if not clusters or not layers.after:
            return
        views = {"before": layers.before} if layers.before else {}
        views["after"] = layers.close_up
        page.label(f"Worst clusters, {' and '.join(views)}", Box(183, 28, 104, 6), 11, bold=True)
        to_map = transform(core.QgsCoordinateReferenceSystem(WGS84), self._sheets.crs)
        places = [Box(left, top, 50, 44) for top in (43, 96, 149) for left in (183, 237)]
        for number, cluster in enumerate(clusters[: len(places) // len(views)], 1):
            centre = to_map.transform(core.QgsPointXY(cluster["longitude"], cluster["latitude"]))
            extent = core.QgsRectangle.fromCenterAndSize(centre, cluster["side_m"], cluster["side_m"])
            page.label(texts.of_cluster(cluster), places[0]._replace(top=places[0].top - 7.5, height=7), 7)
            for name, shown in views.items():
                page.map(f"Cluster {number}, {name}", places.pop(0), shown, self._sheets.crs, extent)
