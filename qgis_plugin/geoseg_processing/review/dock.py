"""The panel's place in QGIS's window."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsProject, QgsVectorLayer
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QDockWidget, QFileDialog

from ..records import Record
from .panel import Panel

_WIDTH = 720


class Dock(QDockWidget):
    def __init__(self, interface: Any) -> None:
        super().__init__(interface.mainWindow())
        self._interface = interface
        self.panel: Panel | None = None
        self.setObjectName("geosegReview")
        interface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, self)
        self.hide()

    def review(self) -> None:
        """Open the selected layer's result, else the project's only one, else one that the user picks."""
        record = Record.of(self._interface.activeLayer()) or _only_record() or self._picked_record()
        if record is None:
            return
        self._release()
        self.panel = Panel(record)
        self.setWidget(self.panel)
        self.setWindowTitle(f"Review buildings: {record.name}")
        self.show()
        self.raise_()
        self._interface.mainWindow().resizeDocks(
            [self], [max(self.width(), _WIDTH)], Qt.Orientation.Horizontal
        )
        self.panel.setFocus()

    def closeEvent(self, event: Any) -> None:
        self._release()
        super().closeEvent(event)

    def _release(self) -> None:
        if self.panel:
            self.panel.finish()
            self.panel.deleteLater()
            self.panel = None

    def _picked_record(self) -> Record | None:
        path, _ = QFileDialog.getOpenFileName(self, "A geoseg result to review", "", "GeoPackages (*.gpkg)")
        record = Record.of(QgsVectorLayer(path)) if path else None
        if path and record is None:
            problem = "That is no geoseg result. Choose a file such as town_damage.gpkg."
            self._interface.messageBar().pushWarning("geoseg", problem)
        return record


def _only_record() -> Record | None:
    records = set(map(Record.of, QgsProject.instance().mapLayers().values())) - {None}
    return records.pop() if len(records) == 1 else None
