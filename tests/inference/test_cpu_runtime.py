import os
import platform
import subprocess
import sys

import numpy as np
import pytest
import torch

from geoseg.inference.runtimes.cpu import CpuRuntime, cpu_precisions
from geoseg.inference.runtimes.devices import open_runtime
from geoseg.inference.runtimes.quiet_openvino import ov
from geoseg.inference.runtimes.upconv import fuse_upsampling
from geoseg.models.architectures.layers import normalise
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import bundled_names, load_model
from tests.helpers import SAMPLE, needs_int8
from tests.training_data import in_pixels

WATCHED = """
import sys
events = set()
sys.addaudithook(lambda event, _: events.add(event))
import geoseg
geoseg.predict(sys.argv[1], device="cpu")
events.discard("socket.gethostname")  # on Windows, the module platform asks for it
print(*(event for event in events if event.startswith(("socket.", "urllib.", "subprocess.", "os.fork"))))
print(*(name for name in sys.modules if name in ("torch", "pandas") or "telemetry" in name))
"""


def test_the_cpu_path_has_no_telemetry_and_no_slow_imports(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # OpenVINO's telemetry keeps quiet by itself where CI is set.
    environment = {key: value for key, value in os.environ.items() if key != "CI"}
    environment |= dict.fromkeys(["HOME", "USERPROFILE", "LOCALAPPDATA"], str(home))
    command = [sys.executable, "-c", WATCHED, SAMPLE / "town.tif"]
    assert subprocess.check_output(command, env=environment, text=True).split() == []
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("name", bundled_names())
def test_bundled_graphs_compute_what_their_weights_do(name):
    model = load_model(name)
    window = np.random.default_rng(0).integers(0, 256, (3, 96, 160), np.uint8)
    runtime = CpuRuntime(model, "float32")
    runtime.prepare((96, 160), 1)
    with torch.no_grad():
        expected = load_network(model)(normalise(torch.from_numpy(window[None]) / 255, model))[0]
    assert np.allclose(in_pixels(next(runtime.run([window])), model), expected, atol=2e-3)


def test_all_five_stages_of_a_unet_decoder_are_fused():
    graph = ov.Core().read_model(load_model("damage-baseline").graph)
    graph.reshape([1, 3, 64, 64])
    assert fuse_upsampling(graph) == 5


def test_int8_is_not_used_on_arm(monkeypatch):
    for machine, has_int8 in ("x86_64", True), ("aarch64", False), ("arm64", False):
        monkeypatch.setattr(platform, "machine", lambda machine=machine: machine)
        assert ("int8" in cpu_precisions(load_model("damage"))) == has_int8


@needs_int8
def test_int8_that_gives_noise_is_found_out_once_and_passed_over(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("GEOSEG_CACHE", str(tmp_path))
    run, runs = CpuRuntime.run, []

    def noisy(self, windows):
        runs.append(self.engine.precision)
        return (scores[:, ::-1] if runs[-1] == "int8" else scores for scores in run(self, windows))

    monkeypatch.setattr(CpuRuntime, "run", noisy)
    assert open_runtime(load_model("damage"), "cpu").engine.precision != "int8"
    assert "gives wrong scores in int8" in caplog.text
    runs.clear()
    assert open_runtime(load_model("damage"), "cpu").engine.precision != "int8"
    assert not runs
