"""`geoseg:predict`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingOutputHtml, QgsProcessingOutputRasterLayer

from ..controls import Call, Control, Destination, Extent, Plain, Polygons, Raster, Rasters
from .shared import Assessing, advanced, model, overwrite


class Predict(Assessing):
    """Finds buildings in drone or satellite imagery and grades their damage. It writes a class map, a
    GeoPackage of buildings and a report.

    With footprints, it grades those. With zones, it counts the buildings in each.

    A model of your own is a model folder's model.json, or an ONNX file.

    To go on after Cancel, save to a folder of your own and run it again.

    Results are not field-validated. The report states the model's limits.
    """

    title = "Map damaged buildings"
    exclusive = (("EXTENT", "AOI"),)

    def controls(self) -> list[Control]:
        return [
            Raster("INPUT", "Imagery", "rasters", required=True),
            *self.about_buildings(),
            Extent("EXTENT", "Only this extent", "aoi"),
            *model(),
            Polygons("AOI", "Only within these polygons", advanced=True),
            Rasters("MOSAIC", "More imagery of the same scene", "rasters", advanced=True),
            Plain("DATE", "Date of the imagery, for the report", advanced=True),
            *advanced("GSD", "BANDS", "DEVICE", "PRECISION", "SCHEDULER"),
            Plain("CLASSES", "Another tool's model: its classes", advanced=True),
            Plain("MODEL_GSD", "Another tool's model: its pixel size (m)", advanced=True),
            Plain("NORMALISE", "Another tool's model: its normalisation", advanced=True),
            Plain("WINDOW", "Window size (px)", advanced=True),
            overwrite(),
            Destination("OUTPUT", "Folder for the results"),
        ]

    def arguments(self, call: Call) -> list[str]:
        return super().arguments(call) + ["--mosaic"] * bool(call.value("LayerList", "MOSAIC"))

    def outputs(self) -> list[Any]:
        own = (
            QgsProcessingOutputRasterLayer("CLASS_MAP", "Class map"),
            QgsProcessingOutputHtml("REPORT", "Report"),
        )
        return [*own, *super().outputs()]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        (scene,) = result["results"]
        path, outputs = Path(scene["class_map"]), super().results(scene, call)
        call.feedback.pushInfo(scene["model_limits"] or "")
        self.load(call, str(path), f"Class map ({path.stem})", "CLASS_MAP", 1, scene["legend"])
        return {"OUTPUT": str(path.parent), "CLASS_MAP": str(path), "REPORT": scene["report"], **outputs}
