"""The self-contained ONNX form that the Deepness QGIS plugin and GeoDeep read."""

import json

import numpy as np
import onnx
import onnxscript.optimizer
from onnx import TensorProto, helper, numpy_helper

from geoseg.models.model import Model


def to_deepness(proto: onnx.ModelProto, model: Model, softmax: bool) -> None:
    """Turn a graph from `export_graph` into one that takes fixed-size windows scaled to 0..1."""
    assert model.gsd is not None
    graph, side = proto.graph, model.window[0]
    for name, values in ("geoseg.mean", model.mean), ("geoseg.std", model.std):
        graph.initializer.append(
            numpy_helper.from_array(np.array(values, np.float32)[None, :, None, None], name)
        )
    graph.node.insert(0, helper.make_node("Sub", ["image", "geoseg.mean"], ["geoseg.centred"]))
    graph.node.insert(1, helper.make_node("Div", ["geoseg.centred", "geoseg.std"], [graph.input[0].name]))
    output = graph.output[0].name
    if model.threshold is not None:
        # GeoDeep takes each pixel's highest channel, so the background gets one too: the threshold.
        graph.initializer.append(
            numpy_helper.from_array(np.array(model.threshold, np.float32), "geoseg.threshold")
        )
        graph.initializer.append(numpy_helper.from_array(np.array([0, 1, 0, 0, 0, 0, 0, 0]), "geoseg.pads"))
        graph.node.append(
            helper.make_node("Pad", [output, "geoseg.pads", "geoseg.threshold"], [output := "both"])
        )
    if softmax:
        graph.node.append(helper.make_node("Softmax", [output], [output := "probabilities"], axis=1))
    for value, name, channels in (
        (graph.input[0], "image", len(model.bands)),
        (graph.output[0], output, len(model.scheme.classes)),
    ):
        value.CopyFrom(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", channels, side, side])
        )
    # Folds batch norm and the half-precision weights, which not every runtime does for itself.
    proto.CopyFrom(onnxscript.optimizer.optimize(proto))
    metadata = {
        "model_type": "Segmentor",
        "class_names": dict(enumerate(model.scheme.names)),
        "resolution": round(model.gsd * 100, 6),
        "tile_size": side,
        "tiles_overlap": round(200 * model.margin / side),
        "seg_thresh": 0,
        "seg_small_segment": 0,
        "geoseg_scheme": model.scheme.to_dict(),
        "licence": model.card.licence,
    }
    helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
