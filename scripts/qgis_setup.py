"""Find a QGIS for the plugin's tests, or install one. They know only how Linux lays QGIS out."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

OWN = Path(__file__).resolve().parent.parent / ".venv/qgis"


def find_qgis() -> Path | None:
    """The prefix that holds bin/qgis_process: GEOSEG_QGIS, the one installed here, or the system's."""
    system = shutil.which("qgis_process")
    prefixes = os.environ.get("GEOSEG_QGIS"), OWN, system and Path(system).parent.parent
    return next(
        (Path(prefix) for prefix in prefixes if prefix and Path(prefix, "bin/qgis_process").exists()), None
    )


def qgis_environment(prefix: Path, home: Path) -> dict[str, str]:
    """For a QGIS with no screen, whose profiles are under `home`, and whose PATH has this geoseg."""
    own = {"PROJ_DATA": "share/proj", "GDAL_DATA": "share/gdal", "QGIS_PREFIX_PATH": ""}
    return {
        **os.environ,
        **{name: str(prefix / folder) for name, folder in own.items()},
        "PYTHONPATH": os.pathsep.join(str(prefix / "share/qgis/python" / name) for name in ("", "plugins")),
        "PATH": os.pathsep.join([str(prefix / "bin"), sysconfig.get_path("scripts"), os.defpath]),
        "QT_QPA_PLATFORM": "offscreen",
        "QGIS_CUSTOM_CONFIG_PATH": str(home),
    }


def install_qgis() -> None:
    if conda := next(filter(shutil.which, ["micromamba", "mamba", "conda"]), None):
        subprocess.check_call(
            [conda, "create", "-qy", "-p", OWN, "--override-channels", "-c", "conda-forge", "qgis=3.44"]
        )
    elif shutil.which("apt-get"):
        apt = ["apt-get", "-qy"] if os.geteuid() == 0 else ["sudo", "apt-get", "-qy"]
        subprocess.check_call([*apt, "update"])
        subprocess.check_call([*apt, "install", "--no-install-recommends", "qgis", "python3-qgis"])
    else:
        sys.exit("The plugin's tests need QGIS. Install micromamba, or set GEOSEG_QGIS to a QGIS's prefix.")


if __name__ == "__main__" and sys.platform == "linux" and not find_qgis():
    install_qgis()
