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

    def flags(self) -> Any:
        """Layouts can be made only in the main thread."""
        return super().flags() | core.QgsProcessingAlgorithm.Flag.FlagNoThreading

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
        pdf = Path(call.value("FileOutput", "OUTPUT"))
        for path in pdf, pdf.with_suffix(".qgz"):
            if path.exists() and not call.value("Boolean", "OVERWRITE"):
                raise core.QgsProcessingException(
                    f"{path} exists. Choose another name, or tick 'Replace an earlier PDF and its project'."
                )
        return super().arguments(call)

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        from ..layout.pages import add_layout, export_pdf  # kept out of QGIS's start
        from ..layout.sheets import Sheets

        record, pdf = Record(Path(result["buildings"])), Path(call.value("FileOutput", "OUTPUT")).absolute()
        facts = {**call.run(["info", str(record.path)]), **result}
        call.feedback.setProgressText("Preparing the maps")
        pdf.parent.mkdir(parents=True, exist_ok=True)
        sheets = Sheets.write(record, facts, pdf.with_name(f"{pdf.stem}_layout.gpkg"))
        own, with_atlas = core.QgsProject(), call.value("Boolean", "ATLAS")
        own.setCrs(sheets.crs)
        layout = add_layout(own, sheets, with_atlas)
        call.feedback.setProgressText("Exporting the pages")
        export_pdf(layout, pdf, call.feedback)
        if call.feedback.isCanceled():
            return {}
        if not own.write(str(pdf.with_suffix(".qgz"))):
            raise core.QgsProcessingException(f"Cannot write {own.fileName()}: {own.error()}")
        if project := call.context.project():
            record.refresh(project)
            if call.value("Boolean", "LOAD"):
                added = add_layout(project, sheets, with_atlas, hidden=True)
                call.feedback.pushInfo(f"The layout '{added.name()}' is under Project > Layouts.")
        return {"OUTPUT": str(pdf), "PROJECT": own.fileName()}
