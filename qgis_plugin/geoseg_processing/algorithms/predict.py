"""`geoseg:predict`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis import core

from .. import process, web
from ..controls import Call, Control, Crs, Destination, Extent, Plain, Polygons, Raster, Rasters
from ..layers import crs_set_in_qgis, crs_text
from ..loading import ResultLayer
from ..records import transform
from .shared import Counting, about_buildings, about_the_report, advanced, model, overwrite


class Predict(Counting):
    """Finds buildings in drone or satellite imagery and grades their damage. It writes a class map, a
    GeoPackage of buildings and a report.

    With a before image, it finds the buildings where they stood. With footprints, it grades those.
    With zones, it counts the buildings in each.

    An XYZ, WMS or WMTS layer is fetched for the extent that you give, up to 1,000 megapixels. That is
    about 220 km² for the default model.

    A model of your own is a model folder's model.json, or an ONNX file.

    To go on after Cancel, save to a folder of your own and run it again.

    The counts are unchecked until you press Review buildings in the toolbar.
    """

    title = "Map damaged buildings"
    exclusive = (("EXTENT", "AOI"),)

    def controls(self) -> list[Control]:
        return [
            Raster("INPUT", "Imagery", option="rasters", required=True),
            Rasters("MOSAIC", "More imagery of the same scene", option="rasters"),
            Rasters("BEFORE", "Imagery from before the event"),
            *about_buildings(),
            Extent("EXTENT", "Only this extent", option="aoi"),
            *about_the_report(),
            *model(),
            Polygons("AOI", "Only within these polygons", advanced=True),
            Plain("SCORES", "Also write each class's probability", advanced=True),
            Plain("NODATA", "Value of empty pixels, if the file lacks it", advanced=True, signed=True),
            Crs("CRS", "CRS of the imagery, if the file lacks it", advanced=True),
            *advanced("GSD", "BANDS"),
            Plain("BEFORE_BANDS", "The same bands of the before image", advanced=True),
            *advanced("DEVICE", "PRECISION", "SCHEDULER"),
            Plain("CLASSES", "Another tool's model: its classes", advanced=True),
            Plain("MODEL_GSD", "Another tool's model: its pixel size (m)", advanced=True),
            Plain("NORMALISE", "Another tool's model: its normalisation", advanced=True),
            Plain("WINDOW", "Window size (px)", advanced=True),
            overwrite(),
            Destination("OUTPUT", "Folder for the results"),
        ]

    def arguments(self, call: Call) -> list[str]:
        arguments = super().arguments(call)
        if call.value("LayerList", "MOSAIC"):
            arguments.append("--mosaic")
        assigned = _assigned_crs(call)
        if assigned is not None and "--crs" not in arguments:
            arguments += ["--crs", crs_text(assigned)]
        return arguments

    def locate_raster(self, layer: Any, call: Call) -> str:
        if web.is_web(layer):
            return str(self._fetch(layer, call))
        is_assigned = crs_set_in_qgis(layer) is not None
        if is_assigned and layer in _after_layers(call) and _assigned_crs(call) is not None:
            return call.credentials.take_from(layer)  # its CRS goes as --crs
        return super().locate_raster(layer, call)

    def outputs(self) -> list[Any]:
        return [
            core.QgsProcessingOutputRasterLayer("CLASS_MAP", "Class map"),
            core.QgsProcessingOutputRasterLayer("SCORES_RASTER", "Class probabilities"),
            core.QgsProcessingOutputHtml("REPORT", "Report"),
            *super().outputs(),
        ]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        (scene,) = result["results"]
        outputs = super().results(scene, call)
        call.feedback.pushInfo(scene["model_limits"] or "")
        if scene["scores"]:
            outputs["SCORES_RASTER"] = scene["scores"]
        return {"OUTPUT": str(Path(scene["class_map"]).parent), "REPORT": scene["report"], **outputs}

    def layers(self, result: dict[str, Any], call: Call) -> list[ResultLayer]:
        # Where there are outlines, the class map would only tint the roofs.
        class_map = ResultLayer(
            "CLASS_MAP", result["class_map"], "Class map", result["legend"], visible=not result["counts"]
        )
        return [class_map, *super().layers(result, call)]

    def group_name(self, result: dict[str, Any], call: Call) -> str:
        return str(call.parameters.get("TITLE") or Path(result["class_map"]).stem.removesuffix("_classes"))

    def _fetch(self, layer: Any, call: Call) -> Path:
        fetch = web.Fetch.plan(layer, _area(call, layer.crs()), self._model_gsd(call), call.context)
        path = fetch.path_in(Path(call.value("FileOutput", "OUTPUT")))
        if path.exists() and not call.value("Boolean", "OVERWRITE"):
            call.feedback.pushInfo(f"'{fetch.name}' was fetched earlier, as {path}")
        else:
            fetch.write(path, call.feedback)
        if call.feedback.isCanceled():
            raise process.Cancelled
        return path

    def _model_gsd(self, call: Call) -> float | None:
        if stated := call.value("String", "MODEL_GSD").strip():
            try:
                return None if stated == "native" else float(stated)
            except ValueError:
                raise core.QgsProcessingException("--model-gsd takes metres per pixel, or native.") from None
        chosen = call.value("String", "MODEL_FILE") or call.value("String", "MODEL")
        gsd: float | None = call.run(["info", chosen])["gsd"]
        return gsd


def _after_layers(call: Call) -> list[Any]:
    return [call.value("RasterLayer", "INPUT"), *call.value("LayerList", "MOSAIC")]


def _assigned_crs(call: Call) -> Any:
    """The CRS that the imagery was given in QGIS only, if all of it is in that one. Else None."""
    layers = _after_layers(call)
    crs = layers[0].crs()
    is_shared = crs.isValid() and all(layer.crs() == crs for layer in layers)
    return crs if is_shared and any(crs_set_in_qgis(layer) is not None for layer in layers) else None


def _area(call: Call, crs: Any) -> Any:
    """What to fetch of a web layer: the extent that was asked for, or else that of the imagery's files."""
    if call.has("EXTENT"):
        return call.value("Extent", "EXTENT", crs)
    if call.has("AOI"):
        polygons = call.value("Source", "AOI")
        area = core.QgsRectangle()
        area.setMinimal()
        for feature in polygons.getFeatures():  # a source's own extent ignores the selection
            area.combineExtentWith(feature.geometry().boundingBox())
        return transform(polygons.sourceCrs(), crs).transformBoundingBox(area)
    after = _after_layers(call)
    if any(map(web.is_web, after)):
        raise core.QgsProcessingException("A web layer needs an area to fetch. Fill in 'Only this extent'.")
    return core.QgsProcessingUtils.combineLayerExtents(after, crs, call.context)
