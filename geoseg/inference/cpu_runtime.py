"""Running ONNX graphs on the CPU with OpenVINO."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from queue import SimpleQueue
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.inference.quiet_openvino import ov
from geoseg.inference.upconv import fuse_upsampling
from geoseg.models.cache import graph_path
from geoseg.models.model import Model

# Windows side by side beat threads inside one window, but each needs its own working memory.
_MAX_STREAMS = 4


class CpuRuntime:
    device = "cpu"
    windows_per_side = 1

    def __init__(self, model: Model) -> None:
        self._model, self._path = model, graph_path(model)
        self._core = ov.Core()
        try:
            self._graph = self._core.read_model(self._path)
        except RuntimeError as error:
            raise InputError(f"{self._path}: cannot be loaded: {_reason(error)}") from error
        self._requests_for = lru_cache(maxsize=2)(self._compile)

    def prepare(self, window_shape: tuple[int, int], window_count: int) -> int:
        _, cores = self._core.get_property("CPU", "RANGE_FOR_STREAMS")
        streams: int = min(cores, window_count, _MAX_STREAMS)
        try:
            self._idle = self._requests_for(window_shape, streams)
        except RuntimeError as error:
            size = f"{window_shape[0]} x {window_shape[1]} px"
            raise InputError(f"{self._path}: does not run on windows of {size}: {_reason(error)}") from error
        # One more than the network uses, to read and trace meanwhile.
        return streams + 1

    def run(self, windows: Sequence[Array]) -> Iterator[Array]:
        for window in windows:
            request = self._idle.get()
            try:
                request.get_input_tensor().data[0] = window
                request.infer(share_outputs=True)
                yield request.get_output_tensor(0).data.reshape(-1, *window.shape[1:])
            finally:
                self._idle.put(request)

    def zeros(self, shape: tuple[int, ...]) -> Array:
        return np.zeros(shape, np.float32)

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
        model, graph = self._model, self._graph.clone()
        graph.reshape([1, len(model.bands), *window_shape])
        fuse_upsampling(graph)
        steps = ov.preprocess.PrePostProcessor(graph)
        steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NCHW"))
        normalise = steps.input().preprocess().convert_element_type(ov.Type.f32)
        normalise.mean([255 * value for value in model.mean]).scale([255 * value for value in model.std])
        steps.output(0).tensor().set_element_type(ov.Type.f32)
        # Left alone, OpenVINO drops to 16 bits on some processors, and results would differ between them.
        settings = {"NUM_STREAMS": streams, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
        compiled = self._core.compile_model(steps.build(), "CPU", settings)
        shape, expected = tuple(compiled.output(0).shape), (1, model.output_channels, *window_shape)
        if shape[-2:] != window_shape or np.prod(shape) != np.prod(expected):
            raise InputError(f"{self._path}: its output has the shape {shape}, where {expected} is needed")
        requests: SimpleQueue[Any] = SimpleQueue()
        # A spare one, so that the network goes on while a thread copies scores out.
        for _ in range(streams + 1):
            requests.put(compiled.create_infer_request())
        return requests


def _reason(error: RuntimeError) -> str:
    """OpenVINO's last line; those before it are its own source locations."""
    return str(error).strip().splitlines()[-1]
