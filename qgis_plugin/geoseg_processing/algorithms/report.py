"""`geoseg:report` and `geoseg:regrade`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingOutputHtml, QgsProcessingOutputNumber

from ..controls import Call, Control, File, Rasters, Result
from ..loading import ResultLayer
from ..records import Record, regrade_outcome
from .shared import Counting, about_the_report, advanced, zones

_NUMBERS = {
    "REVIEWED": "Number of buildings reviewed",
    "DAMAGED_ESTIMATE": "Estimated number damaged",
    "DAMAGED_LOW": "Lower end of its 95% interval",
    "DAMAGED_HIGH": "Upper end of its 95% interval",
}


class Report(Counting):
    """Counts a result again, with your reviews and edits, and rewrites its zones, exports and report.

    Whatever you leave empty stays as it was. Once some buildings are reviewed, the totals are estimated,
    with intervals.
    """

    title = "Count again and report"
    _record: Record | None = None

    def controls(self) -> list[Control]:
        return [
            Result("INPUT", "Buildings of a result", option="record"),
            *zones(),
            *about_the_report(),
            *advanced("ZONES_WHERE", "EXPORT"),
        ]

    def outputs(self) -> list[Any]:
        numbers = [QgsProcessingOutputNumber(name, title) for name, title in _NUMBERS.items()]
        return [QgsProcessingOutputHtml("REPORT", "Report"), *super().outputs(), *numbers]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        self._record = Record(Path(result["buildings"]))
        outputs = {
            **super().results(result, call),
            "REPORT": result["report"],
            "REVIEWED": result["reviewed"],
        }
        if damaged := (result["estimates"] or {}).get("damaged"):
            outputs["DAMAGED_ESTIMATE"] = damaged["total"]
            outputs["DAMAGED_LOW"], outputs["DAMAGED_HIGH"] = damaged["interval"]
        return outputs

    def load(self, call: Call, group_name: str, layers: list[ResultLayer]) -> None:
        project = call.context.project()
        shown = {layer.source() for layer in project.mapLayers().values()} if project else set()
        super().load(call, group_name, [layer for layer in layers if layer.source not in shown])

    def postProcessAlgorithm(self, context: Any, _feedback: Any) -> dict[str, Any]:
        if self._record and context.project():
            self._record.refresh(context.project())
        return {}  # which keeps the results


class Regrade(Report):
    """Learns from the buildings that you have reviewed, and grades the others again. Your own grades stay.

    It tests itself on the reviews, and keeps the model's grades unless it does better. Then it counts and
    reports again.
    """

    title = "Regrade from the reviews"

    def controls(self) -> list[Control]:
        return [
            Result("INPUT", "Buildings of a result", option="record"),
            Rasters("IMAGERY", "The imagery, if the result no longer finds it", advanced=True),
            File("MODEL_FILE", "Model that looks at the buildings", option="model", advanced=True),
            *advanced("GSD", "BANDS"),
        ]

    def outputs(self) -> list[Any]:
        return [*super().outputs(), QgsProcessingOutputNumber("CHANGED", "Number with a new grade")]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        call.feedback.pushInfo(regrade_outcome(result))
        return {**super().results(result, call), "CHANGED": result["regrading"]["changed"]}
