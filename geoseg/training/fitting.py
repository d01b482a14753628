"""Running the training loop with Lightning Fabric, in this process or across several."""

import logging
import multiprocessing
import pickle
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from torch.multiprocessing.spawn import ProcessException

from geoseg.defaults import DEVICES
from geoseg.errors import GeosegError, InputError
from geoseg.inference.runtimes.gpu import is_available, is_out_of_memory
from geoseg.training.loop import Loop, StepCallback, TrainingRun


@dataclass(frozen=True)
class Hardware:
    """`devices` of one kind on each of `nodes` machines."""

    device: str
    devices: int
    nodes: int

    @classmethod
    def of(cls, device: str, devices: int, nodes: int) -> Hardware:
        if device == "auto":
            device = next((gpu for gpu in ("cuda", "mps") if is_available(gpu)), "cpu")
        elif device != "cpu" and not (device in DEVICES and is_available(device)):
            raise InputError(f"--device {device}: torch finds no such device here. Use --device cpu.")
        most = {"cuda": torch.cuda.device_count(), "mps": 1}.get(device, max(2, multiprocessing.cpu_count()))
        if not 1 <= devices <= most:
            raise InputError(f"--devices must be from 1 to {most} on {device} here, not {devices}")
        return cls(device, devices, nodes)


def fit(network: torch.nn.Module, run: TrainingRun, hardware: Hardware, report: StepCallback) -> None:
    """Train to the recipe's last step. The results are then in the run's checkpoint."""
    parallel = hardware.devices * hardware.nodes > 1
    with _quiet(), _across_processes(report) if parallel else nullcontext(report) as reporter:
        fabric = Fabric(
            accelerator=hardware.device,
            devices=hardware.devices,
            num_nodes=hardware.nodes,
            strategy="ddp_spawn" if parallel else "auto",
            plugins=[LightningEnvironment()],
            precision=precision_on(hardware.device, run.recipe.precision),
        )
        try:
            # Sent as bytes, since each tensor sent to another process would hold a file open.
            fabric.launch(partial(_train, pickle.dumps(network), run, reporter))
        except ProcessException as error:
            raise GeosegError(f"a training process failed: {str(error).strip().splitlines()[-1]}") from error


def _train(network: bytes, run: TrainingRun, report: StepCallback, fabric: Fabric) -> None:
    with _quiet():
        Loop(fabric, pickle.loads(network), run, report).finish()
    if fabric.world_size > 1:
        # A process that exits while the group's threads are still at work can abort.
        fabric.barrier()
        torch.distributed.destroy_process_group()


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise GeosegError(
                "the GPU ran out of memory. Lower --batch-size or the recipe's crop or window."
            ) from error
        raise


def autocast(device: str, wanted: str) -> AbstractContextManager[object]:
    """The precision that the loop validates in."""
    dtype = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision_on(device, wanted))
    return torch.autocast(device, dtype) if dtype else nullcontext()


def precision_on(device: str, wanted: str) -> Any:
    """Mixed precision where the hardware has it; emulated, it is slower than float32."""
    if wanted == "auto" and device == "cuda":
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    if wanted == "auto" and device == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return "bf16-mixed"
    return "32-true"


@contextmanager
def _across_processes(report: StepCallback) -> Iterator[StepCallback]:
    """A stand-in for `report` that can be sent to other processes."""
    queue: Any = multiprocessing.get_context("spawn").SimpleQueue()

    def relay() -> None:
        while message := queue.get():
            report(message)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield queue.put
    finally:
        queue.put(None)
        thread.join()


@contextmanager
def _quiet() -> Iterator[None]:
    """Lightning's tips and warnings are about settings that geoseg's users do not have."""
    levels = {
        logger: logger.level for logger in map(logging.getLogger, ("lightning.fabric", "lightning.pytorch"))
    }
    for logger in levels:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="lightning")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
