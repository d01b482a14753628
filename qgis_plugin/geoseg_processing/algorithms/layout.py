"""`geoseg:layout`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis import core

from ..controls import Call, Control, Result
from ..records import Record
from .base import Algorithm
from .shared import about_the_report, advanced, zones


class Layout(Algorithm):
    """Makes a print layout of a result, and exports it to PDF. It counts the result again first.

    The first page has the totals and the map. The second has the zones, worst first, the worst clusters,
    the grades and the method. Then comes a page for each zone that has imagery.

    Edit it under Project > Layouts, or in the QGIS project that is saved beside the PDF.
    """

    title = "Print layout and atlas"
    _call: Call | None = None

    def command(self) -> str:
        return "report"

    def shortDescription(self) -> str:
        return "Make an editable print layout of a result, and a PDF."

    def controls(self) -> list[Control]:
        return [
            Result("INPUT", "Buildings of a result", option="record"),
            *zones(),
            *about_the_report(),
            *advanced("ZONES_WHERE"),
        ]

    def initAlgorithm(self, configuration: Any = None) -> None:
        super().initAlgorithm(configuration)
        for parameter in (
            core.QgsProcessingParameterBoolean("ATLAS", "A page for each zone", True),
            core.QgsProcessingParameterBoolean("LOAD", "Add the layout to this project", True),
            core.QgsProcessingParameterBoolean("OVERWRITE", "Replace an earlier PDF and its project", False),
            core.QgsProcessingParameterFileDestination("OUTPUT", "PDF", "PDF (*.pdf)"),
        ):
            self.addParameter(parameter)

    def outputs(self) -> list[Any]:
        return [core.QgsProcessingOutputFile("PROJECT", "QGIS project with the layout")]

    def arguments(self, call: Call) -> list[str]:
        self._pdf = Path(call.value("FileOutput", "OUTPUT")).absolute()
        for path in self._pdf, self._pdf.with_suffix(".qgz"):
            if path.exists() and not call.value("Boolean", "OVERWRITE"):
                raise core.QgsProcessingException(
                    f"{path} exists. Choose another name, or tick 'Replace an earlier PDF and its project'."
                )
        return super().arguments(call)

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        from ..layout.sheets import Sheets  # kept out of QGIS's start

        record = Record(Path(result["buildings"]))
        facts = {**call.run(["info", str(record.path)]), **result}
        call.feedback.setProgressText("Preparing the maps")
        self._pdf.parent.mkdir(parents=True, exist_ok=True)
        self._sheets = Sheets.write(record, facts, self._pdf.with_name(f"{self._pdf.stem}_layout.gpkg"))
        self._call = call
        return {}

    def postProcessAlgorithm(self, context: Any, feedback: Any) -> dict[str, Any]:
        """Layouts can be made only in the main thread."""
        if self._call is None or feedback.isCanceled():
            return {}
        from ..layout.pages import add_layout, export_pdf

        parameters, project_file = self._call.parameters, self._pdf.with_suffix(".qgz")
        with_atlas = self.parameterAsBoolean(parameters, "ATLAS", context)
        own = core.QgsProject()
        layout = add_layout(own, self._sheets, with_atlas)
        feedback.setProgressText("Exporting the pages")
        export_pdf(layout, self._pdf, feedback)
        if feedback.isCanceled():
            return {}
        own.setCrs(self._sheets.crs)
        if not own.write(str(project_file)):
            raise core.QgsProcessingException(f"Cannot write {project_file}: {own.error()}")
        if context.project():
            self._sheets.record.refresh(context.project())
            if self.parameterAsBoolean(parameters, "LOAD", context):
                name = add_layout(context.project(), self._sheets, with_atlas, hidden=True).name()
                feedback.pushInfo(f"The layout '{name}' is under Project > Layouts.")
        return {"OUTPUT": str(self._pdf), "PROJECT": str(project_file)}
