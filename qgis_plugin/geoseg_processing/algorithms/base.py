"""What every algorithm does: turn its controls into a command, run it, and name the results."""

from __future__ import annotations

import html
import inspect
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingException,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterDefinition,
)

from .. import process
from ..controls import Call, Control
from ..layers import check_file_raster, crs_set_in_qgis
from ..loading import ResultLayer, load_later

# Written from the command's own definitions when the plugin is built.
COMMANDS = json.loads((Path(__file__).parent.parent / "commands.json").read_bytes())


class Algorithm(QgsProcessingAlgorithm):
    """A subclass is named after its command, and its docstring is its help."""

    title: ClassVar[str]
    loads_layers: ClassVar[bool] = False
    # Of each group of controls, at most one may be filled in, or exactly one.
    exclusive: ClassVar[Sequence[Sequence[str]]] = ()
    one_of: ClassVar[Sequence[Sequence[str]]] = ()

    def controls(self) -> list[Control]:
        return []

    def outputs(self) -> list[Any]:
        raise NotImplementedError

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        raise NotImplementedError

    def command(self) -> str:
        return self.name()

    def locate_raster(self, layer: Any, call: Call) -> str:
        check_file_raster(layer)
        if crs_set_in_qgis(layer) is not None:
            raise QgsProcessingException(
                f"The CRS of '{layer.name()}' was set in QGIS only. Store it in the file with "
                "Raster > Projections > Assign Projection."
            )
        return call.credentials.take_from(layer)

    def name(self) -> str:
        return type(self).__name__.lower()

    def displayName(self) -> str:
        return self.title

    def shortDescription(self) -> str:
        return str(COMMANDS[self.command()]["summary"])

    def shortHelpString(self) -> str:
        paragraphs = inspect.cleandoc(type(self).__doc__ or "").split("\n\n")
        return "\n".join(html.escape(" ".join(text.split()), quote=False) for text in paragraphs)

    def tags(self) -> list[str]:
        return [self.name(), "buildings", "damage", "disaster", "segmentation", "deep learning"]

    def icon(self) -> Any:
        return self.provider().icon()

    def svgIconPath(self) -> str:
        return str(self.provider().svgIconPath())

    def createInstance(self) -> Algorithm:
        return type(self)()

    def initAlgorithm(self, _configuration: Any = None) -> None:
        self._controls = self.controls()
        for control in self._controls:
            control.described = COMMANDS[self.command()]["options"][control.option or control.name.lower()]
        for control in self._controls:
            parameter = control.parameter()
            parameter.setHelp(html.escape(self._in_own_words(control.described["help"]), quote=False))
            if control.advanced:
                parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
            self.addParameter(parameter)
        if self.loads_layers:
            self.addParameter(QgsProcessingParameterBoolean("LOAD", "Add the results to the map", True))
        for output in self.outputs():
            self.addOutput(output)

    def checkParameterValues(self, parameters: dict[str, Any], context: Any) -> tuple[bool, str]:
        for group in *self.exclusive, *self.one_of:
            filled = sum(bool(parameters.get(name)) for name in group)
            if filled > 1 or (not filled and group in self.one_of):
                labels = " or ".join(f"'{self.parameterDefinition(name).description()}'" for name in group)
                return False, f"Fill in either {labels}, not both" if filled else f"Fill in either {labels}"
        valid, message = super().checkParameterValues(parameters, context)
        return valid, message

    def arguments(self, call: Call) -> list[str]:
        ordered = sorted(
            self._controls,
            key=lambda control: (bool(control.described["flag"]), control.described["position"]),
        )
        return [self.command(), *(word for control in ordered for word in control.arguments(call))]

    def processAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> dict[str, Any]:
        call = Call(self, parameters, context, feedback)
        try:
            arguments = self.arguments(call)
            feedback.pushCommandInfo(process.pasteable(arguments))
            return self.results(call.run(arguments), call)
        except process.Cancelled:
            return {}
        except QgsProcessingException as error:
            raise QgsProcessingException(self._in_own_words(str(error))) from None

    def load(self, call: Call, group_name: str, layers: list[ResultLayer]) -> None:
        if call.value("Boolean", "LOAD") and call.context.project():
            load_later(call.context, group_name, layers)

    def _in_own_words(self, text: str) -> str:
        """With the dialog's labels in place of the command's flags."""
        labels = {control.described["flag"]: f"'{control.label}'" for control in reversed(self._controls)}
        return re.sub(r"(?<!\S)(--[a-z-]+|-o)\b", lambda flag: labels.get(flag[0], flag[0]), text)
