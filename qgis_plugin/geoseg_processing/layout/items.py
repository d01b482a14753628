"""The items of a layout's page. Lengths are in millimetres."""

from __future__ import annotations

from typing import Any, NamedTuple

from qgis import core
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor, QFont

_Grid = core.QgsLayoutItemMapGrid
_FONT = "Sans Serif"
_ROW, _CELL_MARGIN, _GRID_LINE = 4.2, 0.5, 0.1


class Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float


def literal(text: str) -> str:
    """A label would run what stands between [% and %]."""
    return text.replace("[%", "[% '[' %]%")


def _font(size: float, bold: bool = False) -> Any:
    made = QFont(_FONT)
    made.setStyleHint(QFont.StyleHint.SansSerif)
    made.setPointSizeF(size)
    made.setBold(bold)
    return made


def _text_format(size: float, bold: bool = False) -> Any:
    return core.QgsTextFormat.fromQFont(_font(size, bold))


def _alignment(right: bool) -> Any:
    return Qt.AlignmentFlag.AlignRight if right else Qt.AlignmentFlag.AlignLeft


def _cell(content: Any, bold: bool, right: bool) -> Any:
    cell = core.QgsTableCell(content)
    cell.setTextFormat(_text_format(7.5, bold))
    cell.setHorizontalAlignment(_alignment(right))
    return cell


class Page:
    """A new A4 landscape page at the end of the layout."""

    def __init__(self, layout: Any) -> None:
        self._layout, self._number = layout, layout.pageCollection().pageCount()
        self.item = core.QgsLayoutItemPage(layout)
        self.item.setPageSize("A4", core.QgsLayoutItemPage.Orientation.Landscape)
        layout.pageCollection().addPage(self.item)

    def print_once(self) -> None:
        """An atlas repeats every page for each zone, unless told otherwise."""
        self.item.dataDefinedProperties().setProperty(
            core.QgsLayoutObject.DataDefinedProperty.ExcludeFromExports,
            core.QgsProperty.fromExpression("@atlas_featurenumber > 1"),
        )

    def label(self, text: str, box: Box, size: float = 8, bold: bool = False, right: bool = False) -> Any:
        label = core.QgsLayoutItemLabel(self._layout)
        label.setText(text)
        label.setFont(_font(size, bold))
        label.setHAlign(_alignment(right))
        return self._place(label, box)

    def table(self, left: float, top: float, widths: list[int], rows: list[list[Any]]) -> float:
        """A cell is text or a QgsProperty. The first row has the headings. A width of 0 fits the text.

        Returns the table's bottom.
        """
        table = core.QgsLayoutItemManualTable.create(self._layout)
        self._layout.addMultiFrame(table)
        table.setTableContents(
            [
                [_cell(content, bold=number == 0, right=column > 0) for column, content in enumerate(row)]
                for number, row in enumerate(rows)
            ]
        )
        table.setCellMargin(_CELL_MARGIN)
        table.setColumnWidths([max(0, width - 2 * _CELL_MARGIN) for width in widths])
        table.setRowHeights([_ROW - 2 * _CELL_MARGIN - _GRID_LINE] * len(rows))
        table.setVerticalGrid(False)
        table.setGridStrokeWidth(_GRID_LINE)
        table.setGridColor(QColor("#bdbdbd"))
        frame = core.QgsLayoutFrame(self._layout, table)
        table.addFrame(frame)
        self._move(frame, Box(left, top, sum(widths), _ROW * len(rows) + 1))
        return top + _ROW * len(rows)

    def map(self, name: str, box: Box, layers: list[Any], crs: Any, extent: Any) -> Any:
        item = self._place(core.QgsLayoutItemMap(self._layout), box)
        item.setId(name)
        item.setCrs(crs)
        item.setLayers(layers)
        item.setKeepLayerSet(True)
        item.setFrameEnabled(True)
        item.setFrameStrokeWidth(core.QgsLayoutMeasurement(0.2))
        item.zoomToExtent(extent)
        return item

    def legend(self, box: Box, of_map: Any, layers: list[Any]) -> None:
        """Of what the map shows."""
        legend = core.QgsLayoutItemLegend(self._layout)
        legend.setLinkedMap(of_map)
        legend.setAutoUpdateModel(False)
        root = legend.model().rootGroup()
        root.removeAllChildren()
        for layer in layers:
            root.addLayer(layer)
        legend.setLegendFilterByMapEnabled(True)
        legend.setBackgroundEnabled(False)
        legend.setBoxSpace(0)
        legend.setColumnCount(2)
        legend.setColumnSpace(4)
        legend.setSymbolWidth(5)
        legend.setSymbolHeight(3)
        styles = core.QgsLegendStyle.Style
        legend.setStyleFont(styles.Subgroup, _font(7.5, bold=True))
        legend.setStyleFont(styles.SymbolLabel, _font(7.5))
        legend.setStyleMargin(styles.Symbol, core.QgsLegendStyle.Side.Top, 1.2)
        self._place(legend, box)

    def scale_bar(self, box: Box, of_map: Any, in_km: bool) -> None:
        bar, units = core.QgsLayoutItemScaleBar(self._layout), core.QgsUnitTypes.DistanceUnit
        bar.setLinkedMap(of_map)
        bar.setUnits(units.DistanceKilometers if in_km else units.DistanceMeters)
        bar.setUnitLabel("km" if in_km else "m")
        bar.setTextFormat(_text_format(7))
        bar.setSegmentSizeMode(core.QgsScaleBarSettings.SegmentSizeMode.SegmentSizeFitWidth)
        bar.setMinimumBarWidth(box.width / 3)
        bar.setMaximumBarWidth(box.width * 0.8)
        bar.setNumberOfSegments(2)
        bar.setNumberOfSegmentsLeft(0)
        bar.setHeight(1.2)
        bar.setLabelBarSpace(0.8)
        bar.setBoxContentSpace(0)
        self._place(bar, box)
        bar.update()

    def _place(self, item: Any, box: Box) -> Any:
        self._layout.addLayoutItem(item)
        self._move(item, box)
        return item

    def _move(self, item: Any, box: Box) -> None:
        item.attemptResize(core.QgsLayoutSize(box.width, box.height))
        item.attemptMove(core.QgsLayoutPoint(box.left, box.top), page=self._number)


def add_grid(item: Any) -> None:
    """Its spacing follows the map's scale."""
    grid = item.grid()
    grid.setEnabled(True)
    grid.setUnits(_Grid.GridUnit.DynamicPageSizeBased)
    grid.setMinimumIntervalWidth(25)
    grid.setMaximumIntervalWidth(65)
    grid.setStyle(_Grid.GridStyle.Solid)
    grid.setLineSymbol(core.QgsLineSymbol.createSimple({"color": "90,90,90,150", "width": "0.1"}))
    grid.setAnnotationEnabled(True)
    grid.setAnnotationPrecision(0)
    grid.setAnnotationTextFormat(_text_format(6.5))
    grid.setAnnotationDirection(_Grid.AnnotationDirection.Vertical, _Grid.BorderSide.Left)
    for side in _Grid.BorderSide.Top, _Grid.BorderSide.Right:
        grid.setAnnotationDisplay(_Grid.DisplayMode.HideAll, side)
    item.updateBoundingRect()


def add_frame(locator: Any, of_map: Any) -> None:
    frame = locator.overview()
    frame.setLinkedMap(of_map)
    frame.setFrameSymbol(
        core.QgsFillSymbol.createSimple({"style": "no", "outline_color": "#d7301f", "outline_width": "0.4"})
    )
    frame.setEnabled(True)


def paint_sea(item: Any) -> None:
    item.setBackgroundColor(QColor("#dceaf4"))
