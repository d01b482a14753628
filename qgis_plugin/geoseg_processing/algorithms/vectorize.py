"""`geoseg:vectorize`."""

from __future__ import annotations

from typing import Any

from ..controls import Call, Control, Destination, Raster
from .shared import Counting, about_buildings, about_the_report, advanced, overwrite


class Vectorize(Counting):
    """Turns a class map into building polygons, each with its commonest grade.

    With footprints, it grades those. With zones, it counts the buildings in each.

    For a class map that geoseg did not write, give its class scheme under Advanced, such as xbd.
    """

    title = "Buildings from a class map"

    def controls(self) -> list[Control]:
        return [
            Raster("INPUT", "Class map", option="class_map", required=True),
            *about_buildings(),
            *about_the_report(),
            *advanced("CLASSES", "GSD"),
            overwrite(),
            Destination("OUTPUT", "GeoPackage for the results", kinds="GeoPackage (*.gpkg)"),
        ]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        return {"OUTPUT": result["buildings"], **super().results(result, call)}
