"""The controls of a dialog. Each is a Processing parameter that stands for an option of the command."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from qgis import core

from . import process
from .credentials import Credentials
from .layers import StoredLayer, crs_text, stored_as, temporary_copy
from .records import WGS84, Record

_Kind = core.QgsProcessing.SourceType


@dataclass(frozen=True)
class Call:
    """One run of an algorithm."""

    algorithm: Any
    parameters: dict[str, Any]
    context: Any
    feedback: Any
    credentials: Credentials = field(default_factory=Credentials)

    def has(self, name: str) -> bool:
        return bool(self.parameters.get(name))

    def value(self, kind: str, name: str, *more: Any) -> Any:
        return getattr(self.algorithm, f"parameterAs{kind}")(self.parameters, name, self.context, *more)

    def run(self, arguments: list[str]) -> dict[str, Any]:
        with self.credentials.environment() as variables:
            return process.run(arguments, self.feedback, variables)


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
        return [word for value in self.values(call) for word in self._flagged(value)]

    def _flagged(self, value: str) -> list[str]:
        return [self.described["flag"], value] if self.described["flag"] else [value]


@dataclass
class Plain(Control):
    """A tick box, a list, a number or text, as the option's type has it."""

    signed: bool = False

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
            parameter = core.QgsProcessingParameterNumber(
                self.name, self.label, number, default, default is None
            )
            if not self.signed:
                parameter.setMinimum(0)
            return parameter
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
        if call.has(f"{self.name}_FILE"):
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
        if not self.required and not call.has(self.name):
            return []
        layer = call.value("RasterLayer", self.name)
        if layer is None:
            raise core.QgsProcessingException(call.algorithm.invalidRasterError(call.parameters, self.name))
        return [call.algorithm.locate_raster(layer, call)]


class Rasters(Control):
    def parameter(self) -> Any:
        return core.QgsProcessingParameterMultipleLayers(
            self.name, self.label, _Kind.TypeRaster, optional=True
        )

    def values(self, call: Call) -> list[str]:
        return [call.algorithm.locate_raster(layer, call) for layer in call.value("LayerList", self.name)]


class Result(Control):
    """Any layer of a result's GeoPackage, which stands for all of it."""

    def parameter(self) -> Any:
        return core.QgsProcessingParameterVectorLayer(self.name, self.label, [_Kind.TypeVectorPolygon])

    def values(self, call: Call) -> list[str]:
        record = Record.of(call.value("VectorLayer", self.name))
        if record is None:
            raise core.QgsProcessingException(
                f"'{self.label}' is no result of geoseg. Choose a layer of a file such as town_damage.gpkg."
            )
        if call.context.project():
            record.check_saved(call.context.project())
        return [str(record.path)]


class ClassMapOrResult(Result):
    def parameter(self) -> Any:
        kinds = [_Kind.TypeRaster, _Kind.TypeVectorPolygon]
        return core.QgsProcessingParameterMapLayer(self.name, self.label, types=kinds)

    def values(self, call: Call) -> list[str]:
        layer = call.value("Layer", self.name)
        if isinstance(layer, core.QgsRasterLayer):
            return [call.algorithm.locate_raster(layer, call)]
        return super().values(call)


@dataclass
class Polygons(Control):
    or_points: bool = False

    def parameter(self) -> Any:
        kinds = [_Kind.TypeVectorPolygon]
        if self.or_points:
            kinds.append(_Kind.TypeVectorPoint)
        return core.QgsProcessingParameterFeatureSource(self.name, self.label, kinds, optional=True)

    def arguments(self, call: Call) -> list[str]:
        if not call.has(self.name):
            return []
        source = call.value("Source", self.name)
        if source is None:
            raise core.QgsProcessingException(call.algorithm.invalidSourceError(call.parameters, self.name))
        return self._file_arguments(call.parameters[self.name], source, call)

    def _file_arguments(self, chosen: Any, source: Any, call: Call) -> list[str]:
        stored = stored_as(chosen, call.context)
        # The command would apply one file's details to all the files of the option.
        if stored is None or (stored.details and call.has(f"MORE_{self.described['name'].upper()}")):
            stored = StoredLayer(temporary_copy(source, call.context, call.feedback), {})
        words = self._flagged(stored.path)
        for detail, value in stored.details.items():
            words += [f"--{self.described['name']}-{detail}", value]
        return words


class MorePolygons(Polygons):
    """Further layers for an option that can be repeated. It is named `MORE_OPTION`."""

    def parameter(self) -> Any:
        return core.QgsProcessingParameterMultipleLayers(
            self.name, self.label, _Kind.TypeVectorPolygon, optional=True
        )

    def arguments(self, call: Call) -> list[str]:
        words = []
        for layer in call.value("LayerList", self.name):
            words += self._file_arguments(layer, core.QgsProcessingFeatureSource(layer, call.context), call)
        return words


class Crs(Control):
    def parameter(self) -> Any:
        return core.QgsProcessingParameterCrs(self.name, self.label, optional=True)

    def values(self, call: Call) -> list[str]:
        crs = call.value("Crs", self.name)
        return [crs_text(crs)] if crs.isValid() else []


@dataclass
class Field(Control):
    layer: str = ""

    def parameter(self) -> Any:
        return core.QgsProcessingParameterField(self.name, self.label, None, self.layer, optional=True)

    def values(self, call: Call) -> list[str]:
        return super().values(call) if call.has(self.layer) else []


class Extent(Control):
    def parameter(self) -> Any:
        return core.QgsProcessingParameterExtent(self.name, self.label, optional=True)

    def values(self, call: Call) -> list[str]:
        if not call.has(self.name):
            return []
        crs = call.value("ExtentCrs", self.name)
        crs = crs if crs.isValid() else call.value("RasterLayer", "INPUT").crs()
        if not crs.authid().startswith("EPSG:"):
            crs = core.QgsCoordinateReferenceSystem(WGS84)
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
