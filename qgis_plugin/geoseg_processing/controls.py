"""The controls of a dialog. Each is a Processing parameter that stands for an option of the command."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from qgis import core

from .layers import raster_location, stored_as, temporary_copy

_Kind = core.QgsProcessing.SourceType


class Call(NamedTuple):
    algorithm: Any
    parameters: dict[str, Any]
    context: Any
    feedback: Any

    def value(self, kind: str, name: str, *more: Any) -> Any:
        return getattr(self.algorithm, f"parameterAs{kind}")(self.parameters, name, self.context, *more)


@dataclass
class Control:
    """`option` names the command's parameter, where that is not `name` in lower case.

    Its flag, type, default, choices and help are in `described`, which is filled in from the command.
    """

    name: str
    label: str
    option: str = ""
    advanced: bool = False
    required: bool = False
    described: dict[str, Any] = field(default_factory=dict)

    def parameter(self) -> Any:
        raise NotImplementedError

    def values(self, call: Call) -> list[str]:
        text = call.value("String", self.name).strip()
        return [text] if text and text != self.described["default"] else []

    def arguments(self, call: Call) -> list[str]:
        flag = self.described["flag"]
        return [word for value in self.values(call) for word in ([flag, value] if flag else [value])]


class Plain(Control):
    """A tick box, a list, a number or text, as the option's type has it."""

    def parameter(self) -> Any:
        kind, default, choices = (self.described[key] for key in ("type", "default", "choices"))
        if kind == "boolean":
            return core.QgsProcessingParameterBoolean(self.name, self.label, bool(default))
        if choices:
            return core.QgsProcessingParameterEnum(
                self.name, self.label, choices, False, default, default is None, True
            )
        if kind in ("integer", "float"):
            types = core.QgsProcessingParameterNumber.Type
            number = types.Integer if kind == "integer" else types.Double
            return core.QgsProcessingParameterNumber(
                self.name, self.label, number, default, default is None, 0
            )
        return core.QgsProcessingParameterString(
            self.name, self.label, default, self.described["multiple"], True
        )

    def values(self, call: Call) -> list[str]:
        kind, given = self.described["type"], call.parameters.get(self.name)
        if self.described["multiple"]:
            return [line.strip() for line in call.value("String", self.name).splitlines() if line.strip()]
        if kind in ("integer", "float"):
            if given is None or not call.value("String", self.name):
                return []
            number = call.value("Int" if kind == "integer" else "Double", self.name)
            return [] if number == self.described["default"] else [str(number)]
        return super().values(call)

    def arguments(self, call: Call) -> list[str]:
        if self.described["type"] != "boolean":
            return super().arguments(call)
        ticked = call.value("Boolean", self.name)
        return (
            [] if ticked == bool(self.described["default"]) else [self.described["flag" if ticked else "off"]]
        )


@dataclass
class Preset(Control):
    """One of the option's built-in names, unless the control `NAME_FILE` is filled in."""

    first: str = ""

    def parameter(self) -> Any:
        choices, first = self.described["presets"], self.first or self.described["default"]
        return core.QgsProcessingParameterEnum(self.name, self.label, choices, False, first, False, True)

    def values(self, call: Call) -> list[str]:
        if call.parameters.get(f"{self.name}_FILE"):
            return []
        return super().values(call) if self.described["flag"] else [call.value("String", self.name)]


@dataclass
class File(Control):
    kinds: str = "Models (model.json config.json *.onnx)"

    def parameter(self) -> Any:
        kinds = f"{self.kinds};;All files (*)"
        return core.QgsProcessingParameterFile(self.name, self.label, optional=True, fileFilter=kinds)


class Folder(Control):
    def parameter(self) -> Any:
        behaviour = core.QgsProcessingParameterFile.Behavior.Folder
        return core.QgsProcessingParameterFile(self.name, self.label, behaviour, optional=True)


class Raster(Control):
    def parameter(self) -> Any:
        return core.QgsProcessingParameterRasterLayer(self.name, self.label, optional=not self.required)

    def values(self, call: Call) -> list[str]:
        layer = call.value("RasterLayer", self.name) if call.parameters.get(self.name) else None
        if layer is None and (self.required or call.parameters.get(self.name)):
            raise core.QgsProcessingException(call.algorithm.invalidRasterError(call.parameters, self.name))
        return [] if layer is None else [raster_location(layer)]


class Rasters(Control):
    def parameter(self) -> Any:
        return core.QgsProcessingParameterMultipleLayers(
            self.name, self.label, _Kind.TypeRaster, optional=True
        )

    def values(self, call: Call) -> list[str]:
        return [raster_location(layer) for layer in call.value("LayerList", self.name)]


class Polygons(Control):
    def parameter(self) -> Any:
        return core.QgsProcessingParameterFeatureSource(
            self.name, self.label, [_Kind.TypeVectorPolygon], optional=True
        )

    def arguments(self, call: Call) -> list[str]:
        chosen, flag = call.parameters.get(self.name), self.described["flag"]
        if not chosen:
            return []
        source = call.value("Source", self.name)
        if source is None:
            raise core.QgsProcessingException(call.algorithm.invalidSourceError(call.parameters, self.name))
        stored = stored_as(chosen, call.context)
        path, details = stored or (temporary_copy(source, call.context, call.feedback), {})
        said = [
            word for key, value in details.items() for word in (f"--{self.described['name']}-{key}", value)
        ]
        return [*[flag] * bool(flag), path, *said]


@dataclass
class Field(Control):
    layer: str = ""

    def parameter(self) -> Any:
        return core.QgsProcessingParameterField(self.name, self.label, None, self.layer, optional=True)

    def values(self, call: Call) -> list[str]:
        return super().values(call) if call.parameters.get(self.layer) else []


class Extent(Control):
    def parameter(self) -> Any:
        return core.QgsProcessingParameterExtent(self.name, self.label, optional=True)

    def values(self, call: Call) -> list[str]:
        if not call.parameters.get(self.name):
            return []
        crs = call.value("ExtentCrs", self.name)
        crs = crs if crs.isValid() else call.value("RasterLayer", "INPUT").crs()
        if not crs.authid().startswith("EPSG:"):
            crs = core.QgsCoordinateReferenceSystem("EPSG:4326")
        box = call.value("Extent", self.name, crs)
        return [f"{box.xMinimum()},{box.yMinimum()},{box.xMaximum()},{box.yMaximum()},{crs.authid()}"]


@dataclass
class Destination(Control):
    """A folder, or a file of the `kinds`."""

    kinds: str = ""

    def parameter(self) -> Any:
        if self.kinds:
            return core.QgsProcessingParameterFileDestination(self.name, self.label, self.kinds)
        return core.QgsProcessingParameterFolderDestination(self.name, self.label)

    def values(self, call: Call) -> list[str]:
        return [call.value("FileOutput", self.name)]
