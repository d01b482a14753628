import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import geoseg
from geoseg.inference.runtimes.compiling import read_graph
from geoseg.inference.runtimes.int8 import quantise
from geoseg.models.loading import BUNDLED, load_model
from geoseg.training import quantising
from tests.helpers import SAMPLE, needs_int8, read_band, run

pytestmark = needs_int8
TOWN = SAMPLE / "town.tif"


@pytest.fixture
def town():
    for folder, name in ("images", "town.tif"), ("masks", "town_truth.tif"):
        Path("data", folder).mkdir(parents=True)
        shutil.copy(SAMPLE / name, f"data/{folder}/town.tif")
    return "data"


def test_int8_is_the_default_and_close_to_float32():
    fast, exact = (
        geoseg.predict(TOWN, device="cpu"),
        geoseg.predict(TOWN, "exact", device="cpu", precision="float32"),
    )
    assert (fast.precision, exact.precision) == ("int8", "float32")
    assert 0.995 < np.mean(read_band(fast.class_map) == read_band(exact.class_map)) < 1


def test_int8_holds_on_the_instructions_of_an_older_processor():
    command = [sys.executable, "-m", "geoseg_cli", "predict", TOWN, "-q", "--device", "cpu", "-o", "old"]
    subprocess.check_call(command, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    exact = geoseg.predict(TOWN, device="cpu", precision="float32")
    assert np.mean(read_band("old/town_classes.tif") == read_band(exact.class_map)) > 0.995


def test_no_dense_weight_can_saturate_a_processor_without_vnni():
    model = load_model("damage")
    graph = read_graph(model, (64, 64))
    assert quantise(graph, load_file(model.int8)) > 50
    weights = [node.get_data() for node in graph.get_ops() if node.get_type_name() == "Constant"]
    largest = max(np.abs(values).max() for values in weights if values.dtype == np.int8 and values.ndim == 4)
    assert 2 * 255 * int(largest) < 2**15


def test_calibration_is_kept_only_if_it_passes_its_check(town, monkeypatch):
    assert run("export", "--calibrate", town, "-o", "tuned", "--window", 256).exit_code == 0
    assert geoseg.predict(TOWN, model="tuned", device="cpu").precision == "int8"
    measure = quantising.measure_ranges
    monkeypatch.setattr(
        quantising, "measure_ranges", lambda *given: {k: v / 20 for k, v in measure(*given).items()}
    )
    assert load_model(geoseg.export(output="tuned", calibrate=town, window=256, overwrite=True)).int8 is None


def test_a_trial_run_keeps_the_graph_and_the_ranges_of_its_start(town, monkeypatch):
    monkeypatch.delattr("torch.onnx.export")
    settings = {"crop": 64, "safeguard": False, "freeze_norm": True, "window": 256, "anchor": 0.5}
    assert geoseg.train(town, "tried", init="damage", steps=1, batch_size=2, settings=settings).kept_step == 1
    assert load_model("tried").int8.read_bytes() == load_model("damage").int8.read_bytes()


@pytest.mark.parametrize("fault", ["cut short", "another shape"])
def test_damaged_ranges_are_named_and_not_used(fault, caplog):
    path = Path(shutil.copytree(BUNDLED / "damage", "model"), "int8.safetensors")
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:500])
    else:
        save_file({name: rows[:, :3].copy() for name, rows in load_file(path).items()}, path)
    assert geoseg.predict(TOWN, model="model", device="cpu").precision != "int8"
    assert "int8.safetensors" in caplog.text
