"""`geoseg:evaluate`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis import core

from ..controls import Call, ClassMapOrResult, Control, Destination, Field, Plain, Polygons, Raster, Rasters
from ..loading import ResultLayer
from .base import Algorithm
from .shared import advanced, overwrite, zones

_FILES = {".html": "REPORT", ".json": "JSON", ".csv": "TABLE"}


class Evaluate(Algorithm):
    """Compares a class map, or a result's buildings, with the truth, and shows where and for whom it is
    wrong.

    Give the truth as a raster, or as polygons or points with a field that holds their class.

    With zones, each gets its own accuracy. A field such as urban or rural puts them in groups, and the
    report says whether the gap between the groups is more than chance.
    """

    title = "Audit a class map"
    loads_layers = True
    one_of = (("TRUTH", "TRUTH_POLYGONS"),)

    def controls(self) -> list[Control]:
        return [
            ClassMapOrResult("INPUT", "Class map, or the buildings of a result", option="predictions"),
            Raster("TRUTH", "Truth as a raster"),
            Polygons("TRUTH_POLYGONS", "Truth as polygons or points", option="truth", or_points=True),
            Field("CLASS_FIELD", "Field that holds the class", layer="TRUTH_POLYGONS"),
            *zones(groups_in_view=True),
            Rasters("OTHERS", "Other class maps to compare", option="predictions", advanced=True),
            Polygons("AREA", "Areas that are labelled completely", advanced=True),
            *advanced("ZONES_WHERE", "CLASSES", "MERGE", "GSD", "MIN_AREA", "SCHEDULER"),
            Plain("BLOCK_SIZE", "Block size for the intervals (m)", advanced=True),
            overwrite(),
            Destination("OUTPUT", "Folder for the results"),
        ]

    def outputs(self) -> list[Any]:
        return [
            core.QgsProcessingOutputHtml("REPORT", "Report"),
            core.QgsProcessingOutputVectorLayer("ZONES_LAYER", "Accuracy per zone"),
            core.QgsProcessingOutputFile("TABLE", "Figures as CSV"),
            core.QgsProcessingOutputFile("JSON", "Figures as JSON"),
            core.QgsProcessingOutputNumber("MIOU", "Mean IoU"),
            core.QgsProcessingOutputString("FINDING", "Finding"),
        ]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        call.feedback.pushInfo(result["finding"])
        outputs = {"MIOU": result["overall"]["miou"], "FINDING": result["finding"]}
        for path in map(Path, result["files"]):
            outputs["OUTPUT"] = str(path.parent)
            if path.suffix in _FILES:
                outputs[_FILES[path.suffix]] = str(path)
            elif path.suffix == ".gpkg":
                layer = ResultLayer("ZONES_LAYER", f"{path}|layername=zones", "Accuracy per zone")
                self.load(call, path.stem, [layer])
                outputs[layer.output] = layer.source
        return outputs
