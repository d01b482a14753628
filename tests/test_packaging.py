"""The built package, outside the checkout. It borrows this environment's dependencies."""

import json
import os
import subprocess
import sys

import geopandas
import numpy as np
import pytest

from tests.helpers import ROOT, SAMPLE, read_band


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(origin, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    if origin == "wheel":
        subprocess.check_call([*pip, "wheel", "--no-deps", "--no-build-isolation", ROOT])
    elif not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    package = next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}")
    subprocess.check_call([*pip, "install", "--no-deps", "--no-build-isolation", "--target", "site", package])
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}

    def output(*command):
        return subprocess.check_output(command, env=environment, text=True)

    where = output(sys.executable, "-c", "import geoseg, geoseg_cli; print(geoseg, geoseg_cli)")
    assert where.count(tmp_path.name) == 2
    printed = output(next(tmp_path.glob("site/bin/geoseg*")), "predict", SAMPLE / "town.tif", "--json")
    assert sum(json.loads(printed)["results"][0]["counts"].values()) > 20


def test_the_sample_data_is_what_its_script_draws(tmp_path):
    subprocess.check_call([sys.executable, SAMPLE / "draw.py", tmp_path])
    assert np.array_equal(read_band("town_truth.tif"), read_band(SAMPLE / "town_truth.tif"))
    assert np.abs(read_band("town.tif") - read_band(SAMPLE / "town.tif").astype(int)).mean() < 1
    assert set(geopandas.read_file(SAMPLE / "districts.gpkg").setting) == {"urban", "rural"}
