"""What QGIS calls when it loads and unloads the plugin."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsApplication
from qgis.PyQt.QtWidgets import QAction

from .provider import Provider

_MENU = "geoseg"


class Plugin:
    """Without a window, as in qgis_process, QGIS calls only `initProcessing`."""

    def __init__(self, interface: Any) -> None:
        self._interface = interface
        self.action: Any = None
        self.dock: Any = None

    def initProcessing(self) -> None:
        self.provider = Provider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()
        self.action = QAction(self.provider.icon(), "Review buildings", self._interface.mainWindow())
        self.action.setObjectName("geosegReviewAction")
        self.action.triggered.connect(self._review)
        self._interface.addToolBarIcon(self.action)
        self._interface.addPluginToMenu(_MENU, self.action)

    def unload(self) -> None:
        if self.dock:
            self.dock.close()
            self._interface.removeDockWidget(self.dock)
            self.dock.deleteLater()
        if self.action:
            self._interface.removeToolBarIcon(self.action)
            self._interface.removePluginMenu(_MENU, self.action)
        QgsApplication.processingRegistry().removeProvider(self.provider)

    def _review(self) -> None:
        from .review.dock import Dock  # kept out of QGIS's start

        self.dock = self.dock or Dock(self._interface)
        self.dock.review()
