"""The GPU runtime, on torch's CPU device and on CUDA where there is one."""

import pytest
import torch

import geoseg
from geoseg.inference.runtimes import devices
from geoseg.inference.runtimes.gpu import TorchRuntime
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import load_model
from geoseg.workflows import predict as workflow
from tests.helpers import SAMPLE, read_band

TOWN = SAMPLE / "town.tif"


def predict_with(monkeypatch, wrap=lambda network: network, half=False):
    def runtime(model, *_):
        return TorchRuntime(wrap(load_network(model)), model, "cpu", half)

    monkeypatch.setattr(workflow, "open_runtime", runtime)
    return geoseg.predict(TOWN, "torch", window=192)


def agreement(first, second):
    return (read_band(first.class_map) == read_band(second.class_map)).mean()


class SmallGpu(torch.nn.Module):
    def __init__(self, network, fits):
        super().__init__()
        self.network, self.fits = network, fits

    def forward(self, pixels):
        if len(pixels) > self.fits:
            raise torch.OutOfMemoryError("out of memory")
        return self.network(pixels)


@pytest.mark.parametrize(("half", "least"), [(False, 0.9999), (True, 0.998)])
def test_torch_agrees_with_the_cpu_runtime(monkeypatch, half, least):
    expected = geoseg.predict(TOWN, window=192, device="cpu", precision="float32")
    assert agreement(predict_with(monkeypatch, half=half), expected) > least


def test_running_out_of_memory_lowers_the_batch_and_goes_on(monkeypatch):
    expected = geoseg.predict(TOWN, window=192, device="cpu", precision="float32")
    assert agreement(predict_with(monkeypatch, lambda network: SmallGpu(network, 3)), expected) > 0.9999


def test_a_gpu_too_small_for_one_window_says_what_to_do(monkeypatch):
    with pytest.raises(geoseg.GeosegError, match="--device cpu"):
        predict_with(monkeypatch, lambda network: SmallGpu(network, 0))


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
    monkeypatch.setattr(torch.cuda, "is_available", lambda: usable)
    assert devices.choose_device("auto", load_model("damage-baseline"), pixels) == chosen


def test_asking_for_a_missing_gpu_is_an_error(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(geoseg.InputError, match="--device cuda"):
        geoseg.predict(TOWN, device="cuda")
