"""Finding the `geoseg` command."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException

from . import FLATPAK_ADVICE

SETTING, SETTING_LABEL = "GEOSEG_COMMAND", "Path of the geoseg command"
_WHERE = f"Settings > Options > Processing > Providers > geoseg > {SETTING_LABEL}"
_RECORDED = Path(__file__).with_name("command.txt")


def in_flatpak() -> bool:
    return "FLATPAK_ID" in os.environ


def find_command(variables: Mapping[str, str]) -> list[str]:
    """From the provider's setting, else as `geoseg qgis install` recorded it, else on the PATH.

    A Flatpak cannot run the computer's programs itself, and passes on only the `variables` that it is told.
    """
    chosen = str(ProcessingConfig.getSetting(SETTING) or "").strip().strip('"')
    recorded = os.fsdecode(_RECORDED.read_bytes()) if _RECORDED.is_file() else "geoseg"
    if not in_flatpak():
        return [_find_program(chosen, recorded)]
    if not os.environ.get("TMPDIR"):
        raise QgsProcessingException(FLATPAK_ADVICE)
    settings = [f"--env={name}={value}" for name, value in variables.items()]
    return ["flatpak-spawn", "--host", "--watch-bus", *settings, str(Path(chosen or recorded).expanduser())]


def _find_program(chosen: str, recorded: str) -> str:
    if chosen:
        found = shutil.which(Path(chosen).expanduser().as_posix())
        if not found:
            raise QgsProcessingException(f"{chosen} is not a program. Correct or clear it under {_WHERE}.")
        return found
    # pipx and uv install into the last folder, which a desktop's PATH often lacks.
    found = (
        shutil.which(recorded)
        or shutil.which("geoseg")
        or shutil.which("geoseg", path=Path.home() / ".local/bin")
    )
    if not found:
        raise QgsProcessingException(
            "The geoseg command was not found. In a terminal, outside QGIS's own Python, install geoseg as "
            "its README says, and then run 'geoseg qgis install'. If it is installed already, enter its path "
            f"under {_WHERE}."
        )
    return found
