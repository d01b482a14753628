"""The contract that every architecture meets."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file

from geoseg import InputError, defaults
from geoseg.inference.runtimes.compiling import read_graph
from geoseg.inference.runtimes.cpu import CpuRuntime
from geoseg.inference.runtimes.int8 import measure_ranges
from geoseg.models.architectures.layers import normalise
from geoseg.models.architectures.registry import (
    FREE_SIZE_ARCHITECTURES,
    build_network,
    load_network,
    new_architecture,
)
from geoseg.models.loading import load_model
from geoseg.models.model import Model
from geoseg.models.saving import save_model
from tests.helpers import XBD
from tests.training_data import in_pixels


def parameter_count(name, **options):
    with torch.device("meta"):
        return sum(
            weights.numel() for weights in build_network(new_architecture(name, None, options)).parameters()
        )


@pytest.mark.parametrize("name", defaults.ARCHITECTURES)
class TestContract:
    @pytest.fixture
    def architecture(self, name):
        return new_architecture(name, None if name == "enet" else "resnet18", {"classes": 5})

    @pytest.fixture
    def network(self, architecture):
        torch.manual_seed(0)
        network = build_network(architecture)
        # Weights that start at zero, such as ReDNet's alpha, would hide the layers behind them.
        for weights in network.parameters():
            if not weights.any():
                torch.nn.init.constant_(weights, 0.3)
        return network

    @pytest.mark.parametrize("size", [(713, 713), (750, 1000)])
    def test_odd_and_oblong_sizes(self, network, size):
        with torch.no_grad():
            logits = network.eval()(torch.rand(1, 3, *size))
        assert logits.shape == (1, 5, *size)
        assert logits.isfinite().all()

    def test_every_parameter_gets_a_gradient(self, network):
        network(torch.rand(2, 3, 96, 72)).square().mean().backward()
        # A bias that a softmax or batch norm cancels has a gradient of zero, but it has one.
        assert [name for name, weights in network.named_parameters() if weights.grad is None] == []
        assert all(weights.grad.any() for weights in network.parameters() if weights.ndim > 1)

    def test_saved_weights_and_graph_give_the_same_scores(self, name, architecture, network, tmp_path):
        fixed = name not in FREE_SIZE_ARCHITECTURES
        window, shape = ((121, 121), (121, 121)) if fixed else ((64, 64), (96, 160))
        bands, half = ("red", "green", "blue"), (0.5,) * 3
        model = Model("a", XBD, bands, half, half, 0.5, window, 8, fixed, architecture=architecture)
        save_model(network, model, tmp_path)
        # ENet's export merges weights, so its graph cannot be given others.
        if name != "enet":
            for weights in network.state_dict().values():
                if weights.is_floating_point():
                    weights.mul_(torch.empty_like(weights).uniform_(0.9, 1.1))
            assert save_model(network, model, tmp_path, like=load_model(tmp_path))
        loaded = load_model(tmp_path)
        pixels = np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8)
        inputs = normalise(torch.from_numpy(pixels[None]) / 255, loaded)
        runtime = CpuRuntime(loaded, "float32")
        runtime.prepare(shape, 1)
        with torch.no_grad():
            expected = network.eval()(inputs)
            assert torch.equal(load_network(loaded)(inputs), expected)

        def errors(runtime):
            return np.abs(in_pixels(next(runtime.run([pixels])), loaded) - expected[0].numpy())

        assert errors(runtime).max() < 1e-3 * expected.std()
        assert b"site-packages" not in loaded.graph.read_bytes()
        ranges = measure_ranges(read_graph(loaded, shape), [inputs.contiguous().numpy()])
        save_file(ranges, tmp_path / "int8.safetensors")
        runtime = CpuRuntime(load_model(tmp_path))
        runtime.prepare(shape, 1)
        assert errors(runtime).mean() < 0.25 * expected.std()


def test_a_damaged_graph_is_exported_afresh(monkeypatch, tmp_path):
    model = load_model("damage")
    (tmp_path / "cut.onnx").write_bytes(model.graph.read_bytes()[:1000])
    monkeypatch.setattr("geoseg.models.saving.export_graph", lambda *_: onnx.load(model.graph))
    assert not save_model(
        load_network(model), model, tmp_path, like=replace(model, graph=tmp_path / "cut.onnx")
    )
    assert load_model(tmp_path).graph.read_bytes() == model.graph.read_bytes()


def test_sizes_are_the_published_ones():
    assert parameter_count("rednet", classes=10) == 31_476_524
    assert 350_000 <= parameter_count("enet", classes=10) <= 380_000


@pytest.mark.parametrize(("name", "stride"), [("pspnet", 8), ("deeplabv3plus", 16)])
def test_baselines_use_all_of_resnet_101_at_the_published_stride(name, stride):
    with torch.device("meta"):
        deepest = build_network(new_architecture(name, None, {})).encoder(torch.zeros(2, 3, 64, 64))[-1]
    assert deepest.shape[1:] == (2048, 64 // stride, 64 // stride)


def test_pspnet_pools_on_apple_gpus_as_it_does_elsewhere(monkeypatch):
    """At the default crop its maps are 40 px, which 3 and 6 do not divide."""
    network = build_network(new_architecture("pspnet", "resnet18", {})).double().eval()
    pixels = torch.rand(1, 3, 320, 104, dtype=torch.float64, requires_grad=True)

    def logits_and_gradient():
        logits = network(pixels)
        return logits, *torch.autograd.grad(logits.square().sum(), pixels)

    expected = logits_and_gradient()
    monkeypatch.setattr(torch.Tensor, "is_mps", True)
    monkeypatch.delattr(torch.nn.functional, "adaptive_avg_pool2d")
    torch.testing.assert_close(logits_and_gradient(), expected)


def test_an_unknown_encoder_is_an_input_error():
    with pytest.raises(InputError, match="resnet19"):
        build_network(new_architecture("rednet", "resnet19", {}))
