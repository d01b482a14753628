import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import SAMPLE, files_here, run, utm, write_raster, write_village


def test_predict_shows_progress_and_a_summary():
    result = run("predict", SAMPLE / "town.tif")
    assert result.exit_code == 0
    assert "left" in result.stderr
    for text in (
        "Assessed at 0.47 m",
        "destroyed",
        "Wrote town_classes.tif",
        "Wrote town_damage.gpkg",
        "drone",
    ):
        assert text in result.stdout


def test_json_holds_the_results_and_the_failures(colour_model):
    result = run("predict", write_village(), "missing.tif", "--model", colour_model, "--json", "-o", "a/b")
    printed = json.loads(result.stdout)
    assert result.exit_code == 2
    assert printed["results"][0]["counts"]["destroyed"] == 15
    assert Path(printed["results"][0]["buildings"]).is_file()
    assert printed["failures"][0]["raster"] == "missing.tif"


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--model", "nothing"], 2, "not a bundled model"),
        (["--gsd", "0"], 2, "--gsd"),
        (["--gsd", "nan"], 2, "--gsd"),
        (["--bands", "r,g,b"], 2, "--bands"),
        (["--window", "100"], 2, "multiple of 32"),
        (["-o", "village.tif"], 2, "is a file"),
        (["-o", "village.tif/below"], 1, "cannot write"),
    ],
)
def test_errors_give_their_cause_and_exit_status(arguments, status, cause):
    result = run("predict", write_village(), *arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert cause in result.stderr


def test_vectorize_prints_its_counts():
    result = run("vectorize", SAMPLE / "town_truth.tif", "-o", "houses.gpkg")
    assert "destroyed" in result.stdout
    assert files_here() == ["houses.gpkg"]


def test_info_describes_models_and_rasters():
    assert "CC BY-NC-SA 4.0" in run("info").stdout
    assert json.loads(run("info", "damage-baseline", "--json").stdout)["gsd"] == 0.47
    assert "would assess bands 1,2,3 as 681 x 681 px" in run("info", SAMPLE / "town.tif").stdout
    assert "too coarse" in run("info", write_village(transform=utm(30))).stdout
    assert "4 destroyed" in run("info", SAMPLE / "town_truth.tif").stdout


def test_export_names_its_file():
    assert json.loads(run("export", "damage-baseline", "--json").stdout) == {"onnx": "damage-baseline.onnx"}


def test_help_imports_no_heavy_library():
    program = "import sys, geoseg_cli.main; print(*{'numpy', 'rasterio', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no polite kill")
def test_a_terminated_run_leaves_only_the_work_folder():
    write_raster("a.tif", np.full((3, 1500, 1500), 90, np.uint8), utm(1.8))
    with subprocess.Popen([sys.executable, "-m", "geoseg_cli", "predict", "a.tif", "-q"]) as process:
        while process.poll() is None and not list(Path().glob("*/scratch/*.gpkg")):
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 130
    assert set(files_here()) <= {"a.tif", "a_damage.geoseg-work", "a_damage.geoseg-work/blocks"}
