"""Running ONNX graphs on the CPU with OpenVINO."""

import platform
import threading
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.inference.runtimes.compiling import compiled_network, core, processor, suits_bfloat16
from geoseg.inference.runtimes.interface import Engine
from geoseg.models.cache import graph_path
from geoseg.models.model import Model

# Windows side by side beat threads inside one window, but each needs its own working memory.
_MAX_STREAMS, _KEPT_SHAPES = 4, 2
_WINDOWS_PER_SIDE = 1
_compiling = threading.Lock()


class CpuRuntime:
    def __init__(self, model: Model, precision: str = "auto") -> None:
        """`auto` is the first of `cpu_precisions`, unchecked."""
        chosen = cpu_precisions(model)[0] if precision == "auto" else precision
        self._model, self.engine = model, Engine("cpu", chosen, _WINDOWS_PER_SIDE)
        # Both by the shape of a window, bands included.
        self._requests: dict[tuple[int, ...], SimpleQueue[Any]] = {}
        self._streams: dict[tuple[int, ...], int] = {}

    def hardware(self) -> object:
        return processor()

    def prepare(self, window_shape: tuple[int, int], window_count: int, dates: int = 1) -> int:
        _, cores = core().get_property("CPU", "RANGE_FOR_STREAMS")
        streams: int = min(cores, max(1, window_count), _MAX_STREAMS)
        shape = dates * len(self._model.bands), *window_shape
        with _compiling:
            if self._streams.get(shape, 0) < streams:
                # Tiles of many sizes would otherwise fill the memory with networks.
                for old in list(self._streams)[:-_KEPT_SHAPES]:
                    del self._requests[old], self._streams[old]
                self._requests[shape] = self._compile(window_shape, dates, streams)
                self._streams[shape] = streams
        # One more than the network uses, to read and trace meanwhile.
        return streams + 1

    def run(self, windows: Sequence[Array]) -> Iterator[Array]:
        for window in windows:
            idle = self._requests[window.shape]
            request = idle.get()
            try:
                for date, pixels in enumerate(np.split(window, len(window) // len(self._model.bands))):
                    request.get_input_tensor(date).data[0] = pixels
                request.infer(share_outputs=True)
                yield request.get_output_tensor(0).data.reshape(-1, *self._cells(window.shape[1:]))
            finally:
                idle.put(request)

    def _cells(self, window_shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(side // self._model.stride for side in window_shape)

    def _compile(self, window_shape: tuple[int, int], dates: int, streams: int) -> SimpleQueue[Any]:
        model = self._model
        compiled = compiled_network(model, window_shape, dates, self.engine.precision, streams)
        cells = self._cells(window_shape)
        shape, expected = tuple(compiled.output(0).shape), (1, dates * model.output_channels, *cells)
        if shape[-2:] != cells or np.prod(shape) != np.prod(expected):
            raise InputError(
                f"{graph_path(model)}: its output has the shape {shape}, where {expected} is needed"
            )
        requests: SimpleQueue[Any] = SimpleQueue()
        # A spare one, so that the network goes on while a thread copies scores out.
        for _ in range(streams + 1):
            request = compiled.create_infer_request()
            # OpenVINO's bindings can deadlock if two threads are the first to make an array.
            request.get_input_tensor(0).data.fill(0)
            requests.put(request)
        return requests


def cpu_precisions(model: Model) -> list[str]:
    """Those that suit the model here, the fastest first."""
    # Nothing is known of how another tool's ONNX graph bears rounding.
    if model.weights is None:
        return ["float32"]
    # On ARM, OpenVINO's int8 lacks per-channel scales, and has given random results for MobileNets.
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    suits = {"int8": bool(model.int8) and is_x86, "bfloat16": suits_bfloat16(model), "float32": True}
    return [precision for precision, is_suited in suits.items() if is_suited]
