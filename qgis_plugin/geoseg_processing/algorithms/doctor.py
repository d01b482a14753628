"""`geoseg:doctor`."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsProcessingException, QgsProcessingOutputString

from ..controls import Call
from .base import COMMANDS, Algorithm


class Doctor(Algorithm):
    """Checks that geoseg is installed and runs. The log shows its versions, the device that it will use,
    and why a GPU is not being used.
    """

    title = "Check the installation"

    def outputs(self) -> list[Any]:
        names = {"VERSION": "geoseg's version", "DEVICE": "Device", "GPU": "The GPU, or why none is used"}
        return [QgsProcessingOutputString(name, title) for name, title in names.items()]

    def results(self, result: dict[str, Any], call: Call) -> dict[str, Any]:
        facts = {"Installed in": result["python"], "Device": result["device"], "GPU": result["gpu"]}
        for name, value in {**result["versions"], **facts}.items():
            call.feedback.pushInfo(f"{name}: {value}")
        if result["problems"]:
            raise QgsProcessingException(" ".join(result["problems"]))
        version = result["versions"]["geoseg"]
        if version != COMMANDS["version"]:
            call.feedback.pushWarning(
                f"This plugin is of geoseg {COMMANDS['version']}. Run: geoseg qgis install"
            )
        return {"VERSION": version, "DEVICE": result["device"], "GPU": result["gpu"]}
