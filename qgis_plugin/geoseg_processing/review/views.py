"""One building's outline on the imagery, before beside after. Nothing here shows a grade."""

from __future__ import annotations

from typing import Any

from qgis import core, gui
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor, QTransform
from qgis.PyQt.QtWidgets import QGridLayout, QHBoxLayout, QLabel, QVBoxLayout, QWidget

from ..records import metric_crs, open_after, open_imagery, transform
from .queue import Building

# A view is this many times as wide as its building, and shows at least this much ground.
_SURROUNDINGS, _LEAST_SIDE_M = 2.5, 70
_OUTLINE_COLOUR = "#00ffff"  # no grade's


class View(QWidget):
    """The imagery that was mapped, unless another layer of the project is chosen."""

    def __init__(self, caption: str, mapped: list[Any], crs: Any) -> None:
        super().__init__()
        self._caption, self._label = caption, QLabel()
        self._label.setTextFormat(Qt.TextFormat.PlainText)
        self._label.setWordWrap(True)
        self._mapped = [
            (layer, transform(layer.crs(), crs).transformBoundingBox(layer.extent())) for layer in mapped
        ]
        self.chooser = gui.QgsMapLayerComboBox()
        self.chooser.setFilters(core.QgsMapLayerProxyModel.Filter.RasterLayer)
        self.chooser.setAllowEmptyLayer(True, "As mapped" if self._mapped else "None")
        self.chooser.setCurrentIndex(0)
        self.canvas = gui.QgsMapCanvas()
        self.canvas.setDestinationCrs(crs)
        self.canvas.setCanvasColor(QColor("#303030"))
        self.canvas.enableAntiAliasing(True)
        self.canvas.setMinimumSize(200, 200)
        self.canvas.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self._pan = gui.QgsMapToolPan(self.canvas)
        self.canvas.setMapTool(self._pan)
        self.outline = gui.QgsRubberBand(self.canvas, core.QgsWkbTypes.GeometryType.PolygonGeometry)
        self.outline.setFillColor(QColor(0, 0, 0, 0))
        self.outline.setStrokeColor(QColor(_OUTLINE_COLOUR))
        self.outline.setWidth(2)
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.addWidget(self._label)
        column.addWidget(self.canvas, 1)
        self.canvas.extentsChanged.connect(self._draw_imagery)
        self.chooser.layerChanged.connect(self._draw_imagery)
        self._draw_imagery()

    @property
    def has_imagery(self) -> bool:
        return bool(self._mapped or self.chooser.currentLayer())

    def look_at(self, extent: Any) -> None:
        self.canvas.stopRendering()
        self.canvas.setExtent(extent)
        self.canvas.refresh()

    def _draw_imagery(self) -> None:
        # A canvas prepares every layer that it has, and a mosaic may have thousands.
        in_view = [layer for layer, extent in self._mapped if extent.intersects(self.canvas.extent())]
        chosen = self.chooser.currentLayer()
        self.canvas.setLayers([chosen] if chosen else in_view)
        missing = f"{self._caption}: the imagery was not found. Choose a layer below."
        self._label.setText(self._caption if self.has_imagery else missing)


class Views(QWidget):
    def __init__(self, buildings: Any, info: dict[str, Any]) -> None:
        super().__init__()
        crs = metric_crs(buildings)
        self._to_metres = transform(buildings.crs(), crs)
        self.before = View(_dated("Before", info["before_date"]), open_imagery(info["before"]), crs)
        imagery = open_after(info)
        self.after = View(_dated("After", info["date"]), imagery, crs)
        # With no georeferencing, outlines count the rows upwards from 0, and QGIS draws them downwards.
        self._is_mirrored = not info["crs"] and any(layer.extent().yMaximum() == 0 for layer in imagery)
        pair, choosers = QHBoxLayout(), QGridLayout()
        for column, (name, view) in enumerate({"Before": self.before, "After": self.after}.items()):
            pair.addWidget(view, 1)
            choosers.addWidget(QLabel(name), 0, 2 * column)
            choosers.addWidget(view.chooser, 0, 2 * column + 1)
            choosers.setColumnStretch(2 * column + 1, 1)
        whole = QVBoxLayout(self)
        whole.setContentsMargins(0, 0, 0, 0)
        whole.addLayout(pair, 1)
        whole.addLayout(choosers)
        self._following = False
        self.before.canvas.extentsChanged.connect(lambda: self._follow(self.before, self.after))
        self.after.canvas.extentsChanged.connect(lambda: self._follow(self.after, self.before))
        self.before.chooser.layerChanged.connect(self._offer_before)
        self._offer_before()

    def show_building(self, building: Building) -> None:
        outline = core.QgsGeometry(building.outline)
        outline.transform(self._to_metres)
        if self._is_mirrored:
            outline.transform(QTransform.fromScale(1, -1))
        outline.translate(building.shift_east, building.shift_north)
        box = outline.boundingBox()
        side = max(_SURROUNDINGS * max(box.width(), box.height()), _LEAST_SIDE_M)
        for view in self.before, self.after:
            view.outline.setToGeometry(outline, None)
        self.after.look_at(core.QgsRectangle.fromCenterAndSize(box.center(), side, side))

    def _offer_before(self) -> None:
        self.before.setVisible(self.before.has_imagery)
        self._follow(self.after, self.before)

    def _follow(self, leader: View, follower: View) -> None:
        if self.before.has_imagery and not self._following:
            self._following = True
            follower.look_at(leader.canvas.extent())
            self._following = False


def _dated(caption: str, date: str | None) -> str:
    return f"{caption}, {date}" if date else caption
