"""Choosing where a model runs."""

import ctypes
import logging
import math
import platform
import sys
from collections.abc import Callable

from geoseg.defaults import DEVICES, PRECISIONS
from geoseg.errors import GeosegError, InputError
from geoseg.inference.runtimes.interface import Runtime
from geoseg.models.model import Model

logger = logging.getLogger(__name__)

# A CPU finishes this many model pixels in about the time that importing torch takes.
_GPU_WORTHY_PIXELS = 16_000_000


def check_device(device: str, precision: str, model: Model) -> None:
    if precision not in PRECISIONS:
        raise InputError(f"--precision must be one of {', '.join(PRECISIONS)}, not {precision}")
    if device not in DEVICES:
        raise InputError(f"--device must be one of {', '.join(DEVICES)}, not {device}")
    if device in ("cuda", "mps") and model.weights is None:
        raise InputError(f"--device {device}: an ONNX file runs on the CPU only")


def choose_device(device: str, model: Model, pixels: float) -> str:
    """Resolve `auto` for a job of `pixels` at the model's resolution."""
    if device != "auto":
        return device
    if model.weights is None or (model.graph and pixels < _GPU_WORTHY_PIXELS):
        return "cpu"
    candidate = gpu_present()
    if candidate is None:
        return "cpu"
    from geoseg.inference.runtimes.gpu import is_available

    if is_available(candidate):
        return candidate
    logger.info("There is a GPU, but the installed torch cannot use it. Running on the CPU.")
    return "cpu"


def open_runtime(
    model: Model,
    device: str,
    precision: str = "auto",
    pixels: float = math.inf,
    rank: int = 0,
    report: Callable[[str], None] = logger.warning,
) -> Runtime:
    """The fastest of those asked for that gives the right scores. It `report`s any that it passes over.

    `pixels` is the job's size. Processes that share a computer take its GPUs in the order of their `rank`.
    """
    # OpenVINO is slow to import.
    from geoseg.inference.runtimes.cpu import CpuRuntime, cpu_precisions
    from geoseg.inference.runtimes.reference import fault_of

    chosen = choose_device(device, model, pixels)
    engines = [] if chosen == "cpu" else [(chosen, "float16"), (chosen, "float32")]
    if device in ("auto", "cpu"):
        engines += [("cpu", numbers) for numbers in cpu_precisions(model)]
    for where, numbers in engines:
        if precision in ("auto", numbers):
            runtime = CpuRuntime(model, numbers) if where == "cpu" else _on_gpu(model, where, numbers, rank)
            fault = None if (where, numbers) == ("cpu", "float32") else fault_of(runtime, model)
            if not fault:
                return runtime
            report(f"The model '{model.name}' {fault} in {numbers} on {where}, so that is not used.")
    raise GeosegError(f"--device {device}: the model '{model.name}' does not work there. Use --device cpu.")


def _on_gpu(model: Model, device: str, precision: str, rank: int) -> Runtime:
    import torch

    from geoseg.inference.runtimes.gpu import TorchRuntime, is_available
    from geoseg.models.architectures.registry import load_network

    if not is_available(device):
        raise InputError(f"--device {device}: torch finds no such device that it can use. Use --device cpu.")
    if device == "cuda":
        device = f"cuda:{rank % torch.cuda.device_count()}"
    return TorchRuntime(load_network(model), model, device, precision)


def gpu_present() -> str | None:
    """Ask the system, not torch, which takes seconds to import."""
    if platform.system() == "Darwin":
        return "mps" if platform.machine() == "arm64" else None
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return "cuda" if driver.cuInit(0) == 0 else None
