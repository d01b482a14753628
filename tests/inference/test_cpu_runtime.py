import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from geoseg.inference.runtimes.cpu import CpuRuntime
from geoseg.inference.runtimes.quiet_openvino import ov
from geoseg.inference.runtimes.upconv import fuse_upsampling
from geoseg.models.architectures.layers import normalise
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import bundled_names, load_model
from tests.helpers import SAMPLE

WATCHED = """
import sys
events = set()
sys.addaudithook(lambda event, _: events.add(event))
import geoseg
geoseg.predict(sys.argv[1], device="cpu")
print(*(event for event in events if event.startswith(("socket.", "urllib.", "subprocess.", "os.fork"))))
print(*(name for name in sys.modules if name == "torch" or "telemetry" in name))
"""


def test_the_cpu_path_has_no_telemetry_and_no_torch(tmp_path):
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
    assert np.allclose(next(runtime.run([window])), expected, atol=2e-3)


def test_all_five_stages_of_a_unet_decoder_are_fused():
    graph = ov.Core().read_model(load_model("damage-baseline").graph)
    graph.reshape([1, 3, 64, 64])
    assert fuse_upsampling(graph) == 5
