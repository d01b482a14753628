"""Running networks on a GPU with torch."""

import logging
import os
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

_WINDOWS_PER_SIDE, _WINDOWS_THAT_REPAY_TUNING = 4, 20_000


def is_available(device: str) -> bool:
    return torch.cuda.is_available() if device == "cuda" else torch.backends.mps.is_available()


class TorchRuntime:
    """Batches in half precision and channels-last. Scores stay on the device, in float32."""

    def __init__(self, network: torch.nn.Module, model: Model, device: str, half: bool = True) -> None:
        self._device = torch.device(device)
        self.engine = Engine(self._device.type, "float16" if half else "float32", _WINDOWS_PER_SIDE)
        self.batch_size, self._dtype = _WINDOWS_PER_SIDE**2, torch.float16 if half else torch.float32
        self._network = network.to(device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._model = model
        self._turn = threading.Lock()

    def prepare(self, window_shape: tuple[int, int], window_count: int) -> int:
        # Trying cuDNN's algorithms takes seconds for each size of batch.
        torch.backends.cudnn.benchmark = window_count >= _WINDOWS_THAT_REPAY_TUNING
        # Decoding, tracing and coding run on these beside the device. Each holds a block of scores there.
        return min(8, max(3, os.cpu_count() or 1))

    def run(self, windows: Sequence[Array]) -> Iterator[torch.Tensor]:
        done = 0
        while done < len(windows):
            batch = self._stacked(windows[done : done + self.batch_size])
            with self._turn:
                scores = self._try_batch(batch)
            done += len(scores)
            yield from scores

    def _stacked(self, windows: Sequence[Array]) -> torch.Tensor:
        """In pinned memory, from which the device copies while it computes."""
        pinned = self._device.type == "cuda"
        batch = torch.empty((len(windows), *windows[0].shape), dtype=torch.uint8, pin_memory=pinned)
        np.stack(windows, out=batch.numpy())
        return batch

    def _try_batch(self, windows: torch.Tensor) -> Sequence[torch.Tensor]:
        """The windows' scores, or none after lowering the batch size."""
        try:
            with torch.no_grad():
                pixels = normalise(
                    windows.to(self._device, non_blocking=self._device.type == "cuda") / 255, self._model
                )
                scores: torch.Tensor = self._network(pixels.to(self._dtype))
                return scores.unbind()
        except RuntimeError as error:
            # On Apple GPUs it is a plain RuntimeError.
            if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                raise
        if len(windows) == 1:
            raise GeosegError(
                "the GPU has too little memory for one window. Lower --window, or use --device cpu."
            )
        self.batch_size = len(windows) // 2
        logger.info("The GPU ran out of memory. Going on with batches of %d.", self.batch_size)
        return []

    def empty(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.empty(shape, device=self._device)

    def to_device(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    def to_host(self, array: torch.Tensor) -> Array:
        return array.cpu().numpy()

    def argmax(self, scores: torch.Tensor) -> tuple[Array, bool]:
        best, winners = scores.max(dim=0)
        return self.to_host(winners.to(torch.uint8)), bool(best.isfinite().all())
