"""The GPU runtime, on torch's CPU device and on CUDA where there is one."""

from unittest import mock

import numpy as np
import pytest
import torch

import geoseg
from geoseg.inference.runtimes import devices, gpu
from geoseg.inference.runtimes.cpu import CpuRuntime
from geoseg.inference.runtimes.gpu import TorchRuntime
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import load_model
from geoseg.workflows import mapping
from tests.helpers import SAMPLE, blobs, read_band

TOWN = SAMPLE / "town.tif"


def predict_with(monkeypatch, wrap=lambda network: network, precision="float32"):
    def runtime(model, *_):
        return TorchRuntime(wrap(load_network(model)), model, "cpu", precision)

    monkeypatch.setattr(mapping, "open_runtime", runtime)
    return geoseg.predict(TOWN, "torch", window=192)


def agreement(first, second):
    return (read_band(first.class_map) == read_band(second.class_map)).mean()


class SmallGpu(torch.nn.Module):
    def __init__(self, network, fits):
        super().__init__()
        self.network, self.fits = network, fits

    def forward(self, pixels, **options):
        if len(pixels) > self.fits:
            raise torch.OutOfMemoryError("out of memory")
        return self.network(pixels, **options)


@pytest.mark.parametrize(("precision", "least"), [("float32", 0.9999), ("float16", 0.998)])
def test_torch_agrees_with_the_cpu_runtime(monkeypatch, precision, least):
    expected = geoseg.predict(TOWN, window=192, device="cpu", precision="float32")
    assert agreement(predict_with(monkeypatch, precision=precision), expected) > least


def test_running_out_of_memory_lowers_the_batch_and_goes_on(monkeypatch):
    expected = geoseg.predict(TOWN, window=192, device="cpu", precision="float32")
    assert agreement(predict_with(monkeypatch, lambda network: SmallGpu(network, 3)), expected) > 0.9999


def test_a_gpu_too_small_for_one_window_says_what_to_do(monkeypatch):
    with pytest.raises(geoseg.GeosegError, match="--device cpu"):
        predict_with(monkeypatch, lambda network: SmallGpu(network, 0))


def test_a_gpu_too_full_for_the_weights_says_what_to_do(monkeypatch):
    full = mock.Mock(**{"to.side_effect": RuntimeError("MPS backend out of memory")})
    with pytest.raises(geoseg.GeosegError, match="too little free memory"):
        predict_with(monkeypatch, lambda _: full)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_agrees_with_the_cpu():
    on_gpu = geoseg.predict(TOWN, "gpu", window=192, device="cuda")
    assert on_gpu.device == "cuda"
    assert agreement(on_gpu, geoseg.predict(TOWN, window=192, device="cpu", precision="float32")) > 0.998


@pytest.mark.parametrize(
    ("usable", "pixels", "chosen"), [(True, 10**9, "cuda"), (True, 10**6, "cpu"), (False, 10**9, "cpu")]
)
def test_auto_takes_a_usable_gpu_for_a_job_that_repays_it(monkeypatch, usable, pixels, chosen):
    monkeypatch.setattr(devices, "gpu_present", lambda: "cuda")
    monkeypatch.setattr(gpu, "is_available", lambda _: usable)
    assert devices.choose_device("auto", load_model("damage-baseline"), pixels) == chosen


def test_asking_for_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(geoseg.InputError, match="--device cuda"):
        geoseg.predict(TOWN, device="cuda")


def test_a_card_too_old_for_torch_is_not_chosen(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    model = load_model("damage")
    monkeypatch.setattr(devices, "gpu_present", lambda: "cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    assert devices.choose_device("auto", model, 10**9) == "cpu"


def test_the_network_runs_alone_and_without_tf32(monkeypatch):
    seen = set()

    def watched(network):
        network.register_forward_hook(
            lambda *_: seen.add((gpu._turn.locked(), torch.backends.cudnn.allow_tf32))
        )
        return network

    predict_with(monkeypatch, watched)
    assert seen == {(True, False)}


def broken(model, precision, faults):
    network = load_network(model)

    def spoil(_network, _inputs, scores):
        if faults.get(precision) == "fails":
            raise RuntimeError("not implemented")
        return torch.randn_like(scores) if faults.get(precision) == "wrong" else scores

    network.register_forward_hook(spoil)
    runtime = TorchRuntime(network, model, "cpu", "float32")
    runtime.engine = runtime.engine._replace(device="cuda", precision=precision)
    return runtime


@pytest.mark.parametrize(
    ("faults", "chosen"),
    [
        ({}, ("cuda", "float16")),
        ({"float16": "wrong"}, ("cuda", "float32")),
        ({"float16": "fails", "float32": "wrong"}, ("cpu", mock.ANY)),
    ],
)
def test_auto_steps_down_from_an_engine_that_fails_its_check(monkeypatch, tmp_path, faults, chosen):
    monkeypatch.setenv("GEOSEG_CACHE", str(tmp_path))
    monkeypatch.setattr(devices, "choose_device", lambda *_: "cuda")
    monkeypatch.setattr(
        devices, "_on_gpu", lambda model, _, precision, rank: broken(model, precision, faults)
    )
    model, said = load_model("damage-baseline"), []
    engine = devices.open_runtime(model, "auto", report=said.append).engine
    assert (engine.device, engine.precision) == chosen
    assert len(said) == len(faults)
    if chosen[0] == "cpu":
        with pytest.raises(geoseg.GeosegError, match="Use --device cpu"):
            devices.open_runtime(model, "cuda")


def test_two_heads_give_the_same_scores_in_both_runtimes():
    model = load_model("damage")
    dates = 2 if model.takes_before else 1
    window = blobs((96, 64), 0), blobs((96, 64), 1)
    scores = []
    for runtime in CpuRuntime(model, "float32"), TorchRuntime(load_network(model), model, "cpu", "float32"):
        runtime.prepare((96, 64), 1, dates)
        scores += [each.copy() for each in runtime.run([np.concatenate(window[:dates])])]
    assert scores[0].shape == (dates * len(model.scheme.classes), 48, 32)
    assert np.allclose(*scores, atol=2e-3)
