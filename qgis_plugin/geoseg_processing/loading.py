"""Loading results into the project, in the styles that geoseg gave them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qgis.core import (
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsProcessingLayerPostProcessorInterface,
)
from qgis.PyQt.QtGui import QColor

# QGIS does not keep a post-processor's Python side alive.
_WAITING: list[object] = []


class _Styler(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, legend: Sequence[dict[str, Any]]) -> None:
        super().__init__()
        self._legend = legend

    def postProcessLayer(self, layer: Any, _context: Any, _feedback: Any) -> None:
        if not self._legend:
            layer.loadDefaultStyle()
            return
        classes = []
        for entry in self._legend:
            colour = QColor(entry["colour"])
            colour.setAlphaF(entry["opacity"])
            classes.append(QgsPalettedRasterRenderer.Class(entry["id"], colour, entry["name"]))
        layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, classes))


def load_later(
    context: Any, source: str, title: str, output: str, height: int, legend: Sequence[dict[str, Any]] = ()
) -> None:
    """A class map has a `legend`. Layers of greater `height` lie on top."""
    details = QgsProcessingContext.LayerDetails(title, context.project(), output)
    details.forceName, details.layerSortKey = True, height
    context.addLayerToLoadOnCompletion(source, details)
    _WAITING.append(_Styler(legend))
    context.layerToLoadOnCompletionDetails(source).setPostProcessor(_WAITING[-1])
