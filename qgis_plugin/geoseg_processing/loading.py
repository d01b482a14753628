"""Loading a run's results into a group of their own, in the styles that geoseg gave them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qgis.core import (
    QgsPalettedRasterRenderer,
    QgsProcessingContext,
    QgsProcessingLayerPostProcessorInterface,
)
from qgis.PyQt.QtGui import QColor

# The outputs, from the top of the map down.
_STACK = ("BUILDINGS_LAYER", "UNMATCHED_LAYER", "CLASS_MAP", "ZONES_LAYER")
_DEPTH = "geoseg/depth"
# QGIS does not keep a post-processor's Python side alive.
_WAITING: list[object] = []


@dataclass(frozen=True)
class ResultLayer:
    """`output` is one of `_STACK`. A class map has a `legend`."""

    output: str
    source: str
    title: str
    legend: Sequence[dict[str, Any]] = ()
    visible: bool = True


class Group:
    """Made when its first layer arrives. Processing's own grouping needs QGIS 3.32, and merges namesakes."""

    def __init__(self, project: Any, name: str) -> None:
        self._root, self._name = project.layerTreeRoot(), name
        self._node: Any = None

    def take(self, layer: Any, result: ResultLayer) -> None:
        if self._node is None:
            self._node = self._root.insertGroup(0, unused_name(self._name, self._root.findGroup))
        placed, depth = self._root.findLayer(layer), _STACK.index(result.output)
        above = sum(node.customProperty(_DEPTH) <= depth for node in self._node.children())
        node = self._node.insertLayer(above, layer)
        node.setCustomProperty(_DEPTH, depth)
        node.setItemVisibilityChecked(result.visible)
        node.setExpanded(result.visible)
        if placed:
            placed.parent().removeChildNode(placed)


class _Finisher(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, result: ResultLayer, group: Group) -> None:
        super().__init__()
        self._result, self._group = result, group

    def postProcessLayer(self, layer: Any, _context: Any, _feedback: Any) -> None:
        if self._result.legend:
            classes = list(map(_palette_entry, self._result.legend))
            layer.setRenderer(QgsPalettedRasterRenderer(layer.dataProvider(), 1, classes))
        else:
            layer.loadDefaultStyle()
        self._group.take(layer, self._result)


def load_later(context: Any, group_name: str, layers: Sequence[ResultLayer]) -> None:
    group = Group(context.project(), group_name)
    for layer in layers:
        details = QgsProcessingContext.LayerDetails(layer.title, context.project(), layer.output)
        details.forceName = True
        context.addLayerToLoadOnCompletion(layer.source, details)
        finisher = _Finisher(layer, group)
        _WAITING.append(finisher)
        context.layerToLoadOnCompletionDetails(layer.source).setPostProcessor(finisher)


def unused_name(name: str, find: Any) -> str:
    """`name`, with a number if `find` finds something by it."""
    candidate, number = name, 1
    while find(candidate) is not None:
        number += 1
        candidate = f"{name} ({number})"
    return candidate


def _palette_entry(entry: dict[str, Any]) -> Any:
    colour = QColor(entry["colour"])
    colour.setAlphaF(entry["opacity"])
    return QgsPalettedRasterRenderer.Class(entry["id"], colour, entry["name"])
