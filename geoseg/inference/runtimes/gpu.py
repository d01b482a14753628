"""Running networks on a GPU with torch."""

import logging
import os
import platform
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from geoseg.arrays import Array
from geoseg.errors import GeosegError
from geoseg.inference.runtimes.interface import Engine
from geoseg.models.architectures.layers import normalise
from geoseg.models.model import Model

logger = logging.getLogger(__name__)

_WINDOWS_PER_SIDE, _WINDOWS_THAT_REPAY_TUNING = 3, 20_000
# Torch aborts if two threads drive an Apple GPU, so nothing touches a device without this.
_turn = threading.Lock()


def is_available(device: str) -> bool:
    """Whether torch can compute there. It also finds cards that are too old for it."""
    if not (torch.cuda.is_available() if device == "cuda" else torch.backends.mps.is_available()):
        return False
    try:
        with _turn:
            return bool((torch.ones(1, device=device) + 1).item() == 2)
    except RuntimeError:
        return False


def is_out_of_memory(error: RuntimeError) -> bool:
    """Apple GPUs, cuDNN and cuBLAS raise a plain RuntimeError."""
    said = any(words in str(error) for words in ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED"))
    return said or isinstance(error, torch.OutOfMemoryError)


class TorchRuntime:
    """Batches, channels-last. Scores leave the device at once, so only the network needs its memory."""

    def __init__(self, network: torch.nn.Module, model: Model, device: str, precision: str) -> None:
        self._model, self._device = model, torch.device(device)
        self._dtype = torch.float16 if precision == "float16" else torch.float32
        self._is_tuned = False
        self.engine = Engine(self._device.type, precision, _WINDOWS_PER_SIDE)
        self.batch_size = _WINDOWS_PER_SIDE**2
        self._network = network

    def hardware(self) -> object:
        if self._device.type == "cuda":
            return torch.__version__, torch.cuda.get_device_name(self._device)
        return torch.__version__, platform.platform()

    def prepare(self, window_shape: tuple[int, int], window_count: int, dates: int = 1) -> int:
        try:
            with _turn:
                self._network.to(self._device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise GeosegError(
                    "the GPU has too little free memory for the model. Use --device cpu."
                ) from error
            raise
        # Trying cuDNN's algorithms takes seconds for each size of batch.
        self._is_tuned = window_count >= _WINDOWS_THAT_REPAY_TUNING
        # Decoding, stitching and tracing run on these beside the device.
        return min(8, max(3, os.cpu_count() or 1))

    def run(self, windows: Sequence[Array]) -> Iterator[Array]:
        done = 0
        while done < len(windows):
            batch = torch.from_numpy(np.stack(windows[done : done + self.batch_size]))
            with _turn:
                scores = self._try_batch(batch)
            done += len(scores)
            yield from (each.float().numpy() for each in scores)

    def _try_batch(self, windows: torch.Tensor) -> Sequence[torch.Tensor]:
        """The windows' scores, or none after lowering the batch size."""
        try:
            # Left to itself, cuDNN rounds float32 to TF32.
            cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=self._is_tuned, allow_tf32=False)
            with torch.no_grad(), cudnn:
                dates = (windows.to(self._device) / 255).split(len(self._model.bands), dim=1)
                inputs = [normalise(pixels, self._model).to(self._dtype) for pixels in dates]
                output = self._network(*inputs, **{"in_cells": True} if self._model.stride > 1 else {})
                scores: torch.Tensor = torch.cat(output, dim=1) if len(dates) > 1 else output
                return scores.contiguous().cpu().unbind()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        if len(windows) == 1:
            raise GeosegError(
                "the GPU has too little memory for one window. Lower --window, or use --device cpu."
            )
        self.batch_size = len(windows) // 2
        logger.info("The GPU ran out of memory. Going on with batches of %d.", self.batch_size)
        return []
