"""A graph rewrite that makes U-Net decoders cheaper without changing what they compute.

Doubling a map by repeating its pixels and then convolving it 3x3 equals one 4x4 transposed
convolution of the small map. That takes 4/9 of the multiplications, and the doubled map is never stored.
"""

from typing import Any

import numpy as np

from geoseg.arrays import Array
from geoseg.inference.runtimes.quiet_openvino import ops, ov

# Which of the 3 original taps each of the 4 new taps sums, along one axis.
_TAPS = np.array([[0, 0, 1], [0, 1, 1], [1, 1, 0], [1, 0, 0]], np.float32)
_PLAIN_3X3 = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
_REPEATS_PIXELS = {("asymmetric", "floor"), ("half_pixel", "round_prefer_floor")}


def fuse_upsampling(graph: Any) -> int:
    """Rewrite every such pair in a graph of fixed size. Returns how many there were."""
    fused = 0
    for node in graph.get_ordered_ops():
        if node.get_type_name() != "Convolution" or not _PLAIN_3X3.items() <= node.get_attributes().items():
            continue
        source, weights = node.input_value(0), constant_of(node.input_value(1).get_node())
        joins_channels = source.get_node().get_type_name() == "Concat" and source.get_node().get_axis() == 1
        doubled, *skips = source.get_node().input_values() if joins_channels else [source]
        if weights is None or weights.shape[2:] != (3, 3) or not _repeats_pixels(doubled.get_node()):
            continue
        split = doubled.get_shape()[1]
        kernel = np.ascontiguousarray((_TAPS @ weights[:, :split] @ _TAPS.T).swapaxes(0, 1))
        small = doubled.get_node().input_value(0)
        result = ops.convolution_backprop_data(small, kernel, [2, 2], pads_begin=[1, 1], pads_end=[1, 1])
        if skips:
            skip_kernel = np.ascontiguousarray(weights[:, split:])
            result = ops.add(ops.convolution(ops.concat(skips, 1), skip_kernel, **_PLAIN_3X3), result)
        ov.utils.replace_node(node, result)
        fused += 1
    return fused


def constant_of(node: Any) -> Array | None:
    """Float32 weights in their stored shape, or None if they are computed."""
    if node.get_element_type() != ov.Type.f32:
        return None
    while node.get_type_name() in ("Convert", "Reshape"):
        node = node.input_value(0).get_node()
    return np.asarray(node.get_data(), np.float32) if node.get_type_name() == "Constant" else None


def _repeats_pixels(node: Any) -> bool:
    if node.get_type_name() != "Interpolate":
        return False
    settings = node.get_attributes()
    rounding = settings.get("coordinate_transformation_mode"), settings.get("nearest_mode")
    before, after = node.get_input_partial_shape(0), node.get_output_partial_shape(0)
    if (
        settings["mode"] != "nearest"
        or rounding not in _REPEATS_PIXELS
        or before.is_dynamic
        or after.is_dynamic
    ):
        return False
    batch, channels, rows, columns = before.to_shape()
    return list(after.to_shape()) == [batch, channels, 2 * rows, 2 * columns]
