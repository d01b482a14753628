"""A graph rewrite that runs convolutions in 8-bit integers, from the ranges that their inputs take.

Each input channel gets a scale of its own, which is folded into the weights (Xiao et al. 2023,
SmoothQuant). The mean error from rounding the weights is added back (Nagel et al. 2019).
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.inference.runtimes.quiet_openvino import ops, ov
from geoseg.inference.runtimes.upconv import constant_of

# By tensor name: rows of each channel's lowest, mean and highest value.
Ranges = Mapping[str, Array]

# Without VNNI, two products are summed in 16 bits, which 8-bit weights would saturate.
_TOP_WEIGHT, _TOP_DEPTHWISE_WEIGHT = 63, 127


def measure_ranges(graph: Any, batches: Iterable[Array | tuple[Array, ...]]) -> dict[str, Array]:
    """Run normalised windows through a graph of fixed size. For two dates, each batch is a tuple."""
    inputs = {node.input_value(0).get_any_name(): node.input_value(0) for node, _ in _convolutions(graph)}
    probe = ov.Model([ops.result(tensor) for tensor in inputs.values()], graph.get_parameters())
    request = (
        ov.Core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    )
    seen: dict[str, list[Array]] = {name: [] for name in inputs}
    for batch in batches:
        for name, maps in zip(inputs, request.infer(batch, share_outputs=True).to_tuple(), strict=True):
            seen[name].append(
                np.stack([reduce(maps, axis=(0, 2, 3)) for reduce in (np.min, np.mean, np.max)])
            )
    return {
        name: np.stack([np.min(rows, 0)[0], np.mean(rows, 0)[1], np.max(rows, 0)[2]])
        for name, rows in seen.items()
    }


def quantise(graph: Any, ranges: Ranges) -> int:
    """Rewrite the convolutions of a graph of fixed size. Returns how many there were."""
    known = [
        (node, weights, ranges[name])
        for node, weights in _convolutions(graph)
        for name in sorted(node.input_value(0).get_names() & ranges.keys())[:1]
    ]
    for node, weights, (low, mean, high) in known:
        _rewrite(node, weights, np.minimum(low, 0), mean, np.maximum(high, 1e-3 * high.max() + 1e-6))
    graph.validate_nodes_and_infer_types()
    return len(known)


def _convolutions(graph: Any) -> list[tuple[Any, Array]]:
    """With their weights. The first two after each input cost little and are sensitive, so they are left."""
    found = []
    # The inputs that each node depends on, and how many convolutions each set of them has had.
    origins: dict[Any, frozenset[Any]] = {}
    counts: Counter[frozenset[Any]] = Counter()
    for node in graph.get_ordered_ops():
        earlier = [origins[value.get_node()] for value in node.input_values()]
        origin = frozenset([node]) if node.get_type_name() == "Parameter" else frozenset().union(*earlier)
        origins[node] = origin
        if (weights := _weights_to_round(node)) is not None:
            counts[origin] += 1
            if counts[origin] > 2 or len(origin) > 1:
                found.append((node, weights))
    return found


def _weights_to_round(node: Any) -> Array | None:
    """Of a dense or depthwise convolution, unless it is of a single pixel."""
    if node.get_type_name() not in ("Convolution", "GroupConvolution") or not node.input_value(0).get_names():
        return None
    weights, shape = constant_of(node.input_value(1).get_node()), node.get_output_partial_shape(0)
    if weights is None or not shape.is_static or len(shape) != 4 or shape.to_shape()[2] == 1:
        return None
    is_dense = node.get_type_name() == "Convolution"
    return weights if is_dense or weights.shape[1] == 1 == weights.shape[-3] else None


def _rewrite(node: Any, weights: Array, low: Array, mean: Array, high: Array) -> None:
    is_dense, is_pointwise = node.get_type_name() == "Convolution", weights.shape[-2:] == (1, 1)
    shape, weights = node.get_input_shape(1), weights.reshape(len(weights), weights.shape[1], -1)
    # Where no padding needs an exact zero, a range may start anywhere.
    is_signed = low.min() < 0 and not (is_pointwise and not any(node.get_attributes()["pads_begin"]))
    span = 2 * np.maximum(high, -low) if is_signed else high - low
    if is_dense:
        sizes = np.abs(weights).max(axis=2)
        steps = np.sqrt(span / (sizes / sizes.max(axis=1, keepdims=True).clip(1e-12)).max(axis=0).clip(1e-3))
        steps *= (span / steps).max() / 254
    else:
        steps = span / 254
    zeros = np.zeros_like(low) if is_signed else np.round(low / steps) * steps
    per_input = (None, slice(None), None) if is_dense else (slice(None), None, None)
    scaled = weights * steps[per_input]
    units = np.abs(scaled).max(axis=(1, 2), keepdims=True).clip(1e-12) / (
        _TOP_WEIGHT if is_dense else _TOP_DEPTHWISE_WEIGHT
    )
    whole = np.round(scaled / units)
    bias = (weights * mean[per_input] - whole * units * ((mean - zeros) / steps)[per_input]).sum(axis=(1, 2))

    first = -128 if is_signed else 0
    limits = [
        (zeros + level * steps).astype(np.float32)[None, :, None, None] for level in (first, first + 255)
    ]
    rounded = ops.fake_quantize(node.input_value(0), *limits, np.float32(first), np.float32(first + 255), 256)
    stored = ops.convert(ops.constant(whole.astype(np.int8).reshape(shape)), np.float32)
    kernel = ops.multiply(stored, units.astype(np.float32).reshape(-1, *[1] * (len(shape) - 1)))
    consumers = node.output(0).get_target_inputs()
    node.set_arguments([rounded.output(0), kernel.output(0)])
    corrected = ops.add(node, bias.astype(np.float32)[None, :, None, None])
    for consumer in consumers:
        consumer.replace_source_output(corrected.output(0))
