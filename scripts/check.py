"""Install geoseg into .venv, and on Linux QGIS if there is none, then run ruff, mypy and pytest.

Arguments are passed to pytest.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
# The tests run two at a time. On Linux, they must not pass by skipping QGIS.
VARIABLES = {"OMP_NUM_THREADS": "1", "GEOSEG_REQUIRE_QGIS": "1" if sys.platform == "linux" else ""}
STEPS = [
    ["pip", "install", "--quiet", "--constraint", "scripts/constraints.txt", "--editable", ".[dev]"],
    ["ruff", "check", "."],
    ["ruff", "format", "--check", "."],
    ["mypy"],
    ["scripts.qgis_setup"],
    ["pytest", "-n", "2", "--dist", "loadgroup", *sys.argv[1:]],
]

if __name__ == "__main__":
    if not PYTHON.exists():
        version = (ROOT / ".python-version").read_text().strip()
        python = shutil.which(f"python{version}") or sys.executable
        subprocess.check_call([python, "-m", "venv", ENVIRONMENT], cwd=ROOT)
    for step in STEPS:
        print("==", *step, flush=True)
        if status := subprocess.call([PYTHON, "-m", *step], cwd=ROOT, env=os.environ | VARIABLES):
            sys.exit(status)
