"""Running ONNX graphs on the CPU with OpenVINO."""

import threading
from collections.abc import Iterator, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.inference.runtimes.compiling import compiled_network, core, suits_bfloat16
from geoseg.inference.runtimes.interface import Engine
from geoseg.models.cache import graph_path
from geoseg.models.model import Model

# Windows side by side beat threads inside one window, but each needs its own working memory.
_MAX_STREAMS, _KEPT_SHAPES = 4, 2
_WINDOWS_PER_SIDE = 1
_compiling = threading.Lock()


class CpuRuntime:
    def __init__(self, model: Model, precision: str = "auto") -> None:
        self._model, self.engine = model, Engine("cpu", _precision(model, precision), _WINDOWS_PER_SIDE)
        self._requests: dict[tuple[int, ...], SimpleQueue[Any]] = {}
        self._streams: dict[tuple[int, int], int] = {}

    def prepare(self, window_shape: tuple[int, int], window_count: int) -> int:
        _, cores = core().get_property("CPU", "RANGE_FOR_STREAMS")
        streams: int = min(cores, max(1, window_count), _MAX_STREAMS)
        with _compiling:
            if self._streams.get(window_shape, 0) < streams:
                # Tiles of many sizes would otherwise fill the memory with networks.
                for shape in list(self._streams)[:-_KEPT_SHAPES]:
                    del self._requests[shape], self._streams[shape]
                self._requests[window_shape] = self._compile(window_shape, streams)
                self._streams[window_shape] = streams
                # OpenVINO's bindings can deadlock if two threads are the first to make an array.
                list(self.run([np.zeros((len(self._model.bands), *window_shape), np.uint8)]))
        # One more than the network uses, to read and trace meanwhile.
        return streams + 1

    def run(self, windows: Sequence[Array]) -> Iterator[Array]:
        for window in windows:
            idle = self._requests[window.shape[1:]]
            request = idle.get()
            try:
                request.get_input_tensor().data[0] = window
                request.infer(share_outputs=True)
                yield request.get_output_tensor(0).data.reshape(-1, *window.shape[1:])
            finally:
                idle.put(request)

    def empty(self, shape: tuple[int, ...]) -> Array:
        return np.empty(shape, np.float32)

    def to_device(self, array: Array) -> Array:
        return array

    def to_host(self, array: Array) -> Array:
        return array

    def argmax(self, scores: Array) -> tuple[Array, bool]:
        # Several times faster than np.argmax, which would transpose the scores first.
        best, winners = scores[0].copy(), np.zeros(scores.shape[1:], np.uint8)
        for channel in range(1, len(scores)):
            np.maximum(winners, (scores[channel] > best) * np.uint8(channel), out=winners)
            np.maximum(best, scores[channel], out=best)
        return winners, bool(np.isfinite(best).all())

    def _compile(self, window_shape: tuple[int, int], streams: int) -> SimpleQueue[Any]:
        model = self._model
        compiled = compiled_network(model, window_shape, self.engine.precision, streams)
        shape, expected = tuple(compiled.output(0).shape), (1, model.output_channels, *window_shape)
        if shape[-2:] != window_shape or np.prod(shape) != np.prod(expected):
            raise InputError(
                f"{graph_path(model)}: its output has the shape {shape}, where {expected} is needed"
            )
        requests: SimpleQueue[Any] = SimpleQueue()
        # A spare one, so that the network goes on while a thread copies scores out.
        for _ in range(streams + 1):
            requests.put(compiled.create_infer_request())
        return requests


def _precision(model: Model, wanted: str) -> str:
    """Nothing is known of how another tool's ONNX graph bears rounding, so it stays in float32."""
    if wanted == "float32" or model.weights is None:
        return "float32"
    return "int8" if model.int8 else "bfloat16" if suits_bfloat16(model) else "float32"
