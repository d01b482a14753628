"""Turning a model's ONNX graph into a network for this processor, at one window size."""

import hashlib
import io
import os
from contextlib import suppress
from functools import cache
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load_file

from geoseg.errors import InputError
from geoseg.inference.runtimes.int8 import quantise
from geoseg.inference.runtimes.quiet_openvino import ops, ov
from geoseg.inference.runtimes.upconv import fuse_upsampling
from geoseg.models.cache import cache_folder, graph_path, store
from geoseg.models.model import GRAPH_INPUTS, GRAPH_OUTPUTS, Model
from geoseg.version import __version__

_KEPT_NETWORKS = 8


@cache
def core() -> Any:
    return ov.Core()


def _instruction_cap() -> str | None:
    """OpenVINO obeys this limit on the processor's instructions, but still offers bfloat16 and then fails."""
    return os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA")


def processor() -> object:
    """All that decides which code OpenVINO runs here."""
    facts = [core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    return ov.__version__, facts, _instruction_cap()


def suits_bfloat16(model: Model) -> bool:
    """ENet unpools to where a maximum was, and rounding would make ties."""
    is_enet = model.architecture is not None and model.architecture.name == "enet"
    return (
        not is_enet
        and not _instruction_cap()
        and "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    )


def read_graph(model: Model, window_shape: tuple[int, int], dates: int = 1) -> Any:
    """With an input and an output for each date: the after image's, then those that compare the two."""
    path = graph_path(model)
    try:
        graph = core().read_model(path)
        shape = ov.PartialShape([1, len(model.bands), *window_shape])
        graph.reshape(dict.fromkeys(range(len(graph.inputs) if model.takes_before else 1), shape))
        if model.takes_before:
            results = [graph.output(name).get_node() for name in GRAPH_OUTPUTS[:dates]]
            graph = ov.Model(results, [graph.input(name).get_node() for name in GRAPH_INPUTS[:dates]])
    except RuntimeError as error:
        raise _unusable(model, window_shape, error) from error
    return graph


def compiled_network(
    model: Model, window_shape: tuple[int, int], dates: int, precision: str, streams: int
) -> Any:
    """From uint8 pixels to float32 scores. Compiling takes longer than a tile does, so results are cached."""
    floats = "bf16" if precision != "float32" and suits_bfloat16(model) else "f32"
    settings = {"NUM_STREAMS": streams, "INFERENCE_PRECISION_HINT": floats, "ENABLE_CPU_PINNING": False}
    # OpenVINO's CACHE_DIR needs the graph read and rewritten first, and takes half as long again for that.
    build = __version__, processor(), settings
    use = model.digest, model.mean, model.std, model.stride, window_shape, dates, precision
    path = cache_folder() / f"{hashlib.sha256(repr((build, use)).encode()).hexdigest()[:32]}.network"
    with suppress(OSError, RuntimeError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            path.touch()
            return core().import_model(io.BytesIO(stored[32:]), "CPU", settings)
    try:
        network = core().compile_model(_prepared(model, window_shape, dates, precision), "CPU", settings)
    except RuntimeError as error:
        raise _unusable(model, window_shape, error) from error
    # The cache only saves time, so a read-only home is no fault.
    with suppress(OSError, RuntimeError):
        stored = network.export_model().getvalue()
        store(path, hashlib.sha256(stored).digest() + stored)
        for old in sorted(path.parent.glob("*.network"), key=lambda file: -file.stat().st_mtime)[
            _KEPT_NETWORKS:
        ]:
            old.unlink()
    return network


def _prepared(model: Model, window_shape: tuple[int, int], dates: int, precision: str) -> Any:
    graph = read_graph(model, window_shape, dates)
    if precision == "int8":
        assert model.int8 is not None
        try:
            quantise(graph, load_file(model.int8))
        except (SafetensorError, ValueError) as error:
            raise InputError(f"{model.int8}: is damaged or does not fit its graph: {error}") from error
    else:
        fuse_upsampling(graph)
    scores = [result.input_value(0) for result in graph.get_results()]
    if model.stride > 1:
        # Enlarging them would take a quarter of the network's time, and matters only along edges.
        scores = [enlarged.get_node().input_value(0) for enlarged in scores]
    graph = ov.Model([ops.result(ops.concat(scores, 1) if dates > 1 else scores[0])], graph.get_parameters())
    steps = ov.preprocess.PrePostProcessor(graph)
    for date in range(dates):
        steps.input(date).tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NCHW"))
        normalise = steps.input(date).preprocess().convert_element_type(ov.Type.f32)
        normalise.mean([255 * value for value in model.mean]).scale([255 * value for value in model.std])
    steps.output(0).tensor().set_element_type(ov.Type.f32)
    return steps.build()


def _unusable(model: Model, window_shape: tuple[int, int], error: RuntimeError) -> InputError:
    # The lines before OpenVINO's last are its own source locations.
    reason, (rows, columns) = str(error).strip().splitlines()[-1], window_shape
    return InputError(f"{graph_path(model)}: cannot be loaded for windows of {rows} x {columns} px: {reason}")
