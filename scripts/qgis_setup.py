"""Find a QGIS for the plugin's tests, or install one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

OWN = Path(__file__).resolve().parent.parent / ".venv/qgis"


def find_qgis() -> Path | None:
    """The prefix that holds bin/qgis_process: GEOSEG_QGIS, the one installed here, or the system's."""
    system = shutil.which("qgis_process")
    prefixes = os.environ.get("GEOSEG_QGIS"), OWN, system and Path(system).parent.parent
    return next(
        (Path(prefix) for prefix in prefixes if prefix and Path(prefix, "bin/qgis_process").exists()), None
    )


def install_qgis() -> None:
    if conda := next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None):
        subprocess.check_call(
            [conda, "create", "-qy", "-p", OWN, "--override-channels", "-c", "conda-forge", "qgis=3.44"]
        )
    elif shutil.which("apt-get"):
        apt = [*["sudo"] * (os.geteuid() != 0), "apt-get", "-qy"]
        subprocess.check_call([*apt, "update"])
        subprocess.check_call([*apt, "install", "--no-install-recommends", "qgis", "python3-qgis"])
    else:
        sys.exit("The plugin's tests need QGIS. Install micromamba, or set GEOSEG_QGIS to a QGIS's prefix.")


if __name__ == "__main__" and not find_qgis():
    install_qgis()
