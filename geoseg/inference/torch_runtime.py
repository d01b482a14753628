"""Running networks on a GPU with torch."""

import logging
import threading
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from geoseg.arrays import Array
from geoseg.errors import GeosegError
from geoseg.models.layers import normalise
from geoseg.models.model import Model

logger = logging.getLogger(__name__)


def is_available(device: str) -> bool:
    return torch.cuda.is_available() if device == "cuda" else torch.backends.mps.is_available()


class TorchRuntime:
    """Batches in half precision and channels-last. Scores stay on the device, in float32."""

    windows_per_side = 4

    def __init__(self, network: torch.nn.Module, model: Model, device: str, half: bool = True) -> None:
        self.device, self.batch_size = device, self.windows_per_side**2
        self._dtype = torch.float16 if half else torch.float32
        self._network = network.to(device, self._dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._model = model
        self._turn = threading.Lock()

    def prepare(self, window_shape: tuple[int, int], window_count: int) -> int:
        return 4

    def run(self, windows: Sequence[Array]) -> Iterator[torch.Tensor]:
        done = 0
        while done < len(windows):
            with self._turn:
                scores = self._try_batch(windows[done : done + self.batch_size])
            done += len(scores)
            yield from (window.float() for window in scores)

    def _try_batch(self, windows: Sequence[Array]) -> Sequence[torch.Tensor]:
        """The windows' scores, or none after lowering the batch size."""
        try:
            with torch.no_grad():
                pixels = normalise(self.to_device(np.stack(windows)) / 255, self._model)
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

    def zeros(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.zeros(shape, device=self.device)

    def to_device(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def to_host(self, array: torch.Tensor) -> Array:
        return array.cpu().numpy()

    def argmax(self, scores: torch.Tensor) -> tuple[Array, bool]:
        best, winners = scores.max(dim=0)
        return self.to_host(winners.to(torch.uint8)), bool(best.isfinite().all())
