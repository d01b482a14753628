"""Writing a network as a model folder. Importing this imports torch."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from safetensors.torch import save

from geoseg.errors import InputError
from geoseg.models.folder import GRAPH_FILE, WEIGHTS_FILE, write_description
from geoseg.models.model import GRAPH_INPUTS, GRAPH_OUTPUTS, Model

_HALF = ".half"


def save_model(
    network: torch.nn.Module, model: Model, folder: Path, half: bool = False, like: Model | None = None
) -> bool:
    """Write the folder's three files. `half` rounds the weights to float16, which halves its size.

    Exporting is slow, so the graph of `like` is given the new weights if it fits. Returns whether it did.
    """
    network = copy.deepcopy(network).to("cpu", torch.float16 if half else torch.float32).eval()
    folder.mkdir(parents=True, exist_ok=True)
    weights = {name: tensor.contiguous() for name, tensor in network.state_dict().items()}
    (folder / WEIGHTS_FILE).write_bytes(save(weights))
    reused = _refilled_graph(network.float(), model, like) if like else None
    (folder / GRAPH_FILE).write_bytes((reused or export_graph(network.float(), model)).SerializeToString())
    write_description(model, folder)
    return reused is not None


def _refilled_graph(network: torch.nn.Module, model: Model, like: Model) -> onnx.ModelProto | None:
    """None if `like` is another network, or its graph is damaged or has merged any weight into others."""
    if (
        like.graph is None
        or like.architecture != model.architecture
        or like.fixed_window != model.fixed_window
    ):
        return None
    if model.fixed_window and like.window != model.window:
        return None
    try:
        proto = onnx.load(like.graph, load_external_data=False)
    except OSError, DecodeError:
        return None
    graph = proto.graph
    stored = {tensor.name.removesuffix(_HALF): tensor for tensor in graph.initializer}
    weights = {name: tensor for name, tensor in network.state_dict().items() if tensor.is_floating_point()}
    if not weights.keys() <= stored.keys():
        return None
    for name, tensor in weights.items():
        stored[name].CopyFrom(numpy_helper.from_array(tensor.numpy(), name))
    for cast in [node for node in graph.node if node.output[0] in weights]:
        graph.node.remove(cast)
    _store_compactly(graph)
    return proto


def export_graph(network: torch.nn.Module, model: Model) -> onnx.ModelProto:
    """A float32 graph from normalised pixels to logits, of free size unless the window is fixed.

    With two heads, the trunk appears once for each date, and its weights are stored once.
    """
    dates = model.dates
    examples = tuple(torch.zeros(2, len(model.bands), *model.window) for _ in range(dates))
    try:
        with torch.no_grad():
            network.eval()(*examples)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise InputError(
            f"the model '{model.name}' does not run on {model.window[0]} px windows; give --window ({error})"
        ) from error
    free = torch.export.Dim.DYNAMIC
    with _quiet():
        # The exporter's own optimiser would fold batch norm into the weights; see `_store_compactly`.
        program = torch.onnx.export(
            network,
            examples,
            input_names=GRAPH_INPUTS[:dates],
            output_names=GRAPH_OUTPUTS[:dates],
            dynamic_shapes=[{0: free} if model.fixed_window else {0: free, 2: free, 3: free}] * dates,
            opset_version=18,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        onnxscript.optimizer.inline(program.model)
        onnxscript.optimizer.fold_constants(program.model)
        onnxscript.optimizer.remove_unused_nodes(program.model)
    proto = program.model_proto
    graph = proto.graph
    # These hold stack traces, with the paths of the computer that exported the graph.
    for part in graph, *graph.node, *graph.input, *graph.output, *graph.initializer:
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    _store_compactly(graph)
    return proto


def _store_compactly(graph: onnx.GraphProto) -> None:
    """Keep weights as float16 where that loses nothing. Runtimes widen them again on loading."""
    casts = []
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.ndim > 1 and np.abs(values).max(initial=0) < 6e4:
            name, halved = tensor.name, values.astype(np.float16)
            if np.array_equal(halved, values):
                tensor.CopyFrom(numpy_helper.from_array(halved, name + _HALF))
                casts.append(helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))
    for cast in casts:
        graph.node.insert(0, cast)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals, which users can do nothing about."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
