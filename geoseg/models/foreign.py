"""Models saved by other tools, which leave things unsaid."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from geoseg.errors import InputError
from geoseg.models.folder import WEIGHTS_FILE, read_json
from geoseg.models.model import Architecture
from geoseg.schemes import Scheme, scheme_from_names

if TYPE_CHECKING:
    import onnx

SMP_CONFIG_FILE = "config.json"
_KEEPS_VALUES = {"Cast", "Identity", "Reshape", "Resize", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


@dataclass(frozen=True)
class ForeignModel:
    """What a file says about itself. None means that it does not say."""

    name: str
    input_channels: int
    output_channels: int | None
    scheme: Scheme | None = None
    gsd: float | None = None
    normalisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    window: tuple[int, int] | None = None
    window_is_fixed: bool = False
    overlap_share: float = 0.0
    threshold: float | None = None
    outputs_probabilities: bool = False
    architecture: Architecture | None = None
    weights: Path | None = None
    graph: Path | None = None


def read_smp_folder(folder: Path) -> ForeignModel:
    """A folder written by segmentation-models-pytorch's `save_pretrained`."""
    path = folder / SMP_CONFIG_FILE
    options = read_json(path)
    if "_model_class" not in options:
        raise InputError(f"{path}: has no _model_class, so segmentation-models-pytorch did not save it")
    if not (folder / WEIGHTS_FILE).is_file():
        raise InputError(f"{folder}: {WEIGHTS_FILE} is missing; pickled weights are never loaded")
    architecture = Architecture(str(options.pop("_model_class")).lower(), options)
    inputs, outputs = options.get("in_channels", 3), options.get("classes", 1)
    if not all(type(count) is int and 0 < count <= 1024 for count in (inputs, outputs)):
        raise InputError(f"{path}: in_channels and classes must be whole numbers from 1 to 1024")
    name = folder.resolve().name
    return ForeignModel(name, inputs, outputs, architecture=architecture, weights=folder / WEIGHTS_FILE)


def read_onnx_file(path: Path) -> ForeignModel:
    """An ONNX segmenter, with the metadata of the Deepness QGIS plugin where it has any."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        proto = onnx.load(path, load_external_data=False)
    except (OSError, DecodeError) as error:
        raise InputError(f"{path}: cannot be read as an ONNX model: {error}") from error
    for tensor in proto.graph.initializer:
        for place in (entry.value for entry in tensor.external_data if entry.key == "location"):
            if not (path.parent / place).resolve().is_relative_to(path.parent.resolve()):
                raise InputError(f"{path}: its weights point to a file outside its folder")
    stored = {tensor.name for tensor in proto.graph.initializer}
    inputs = [_shape(value) for value in proto.graph.input if value.name not in stored]
    if len(inputs) != 1 or len(inputs[0]) != 4 or not proto.graph.output or not 0 < inputs[0][1] < 32:
        raise InputError(f"{path}: a segmenter has one input of shape (batch, bands, rows, columns)")
    _, bands, rows, columns = inputs[0]
    output = _shape(proto.graph.output[0])
    last_operation = _last_operation(proto.graph)
    if last_operation == "ArgMax":
        raise InputError(f"{path}: it outputs class numbers; export it again with a score per class")
    try:
        said = _deepness_metadata({entry.key: entry.value for entry in proto.metadata_props}, path)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path}: its Deepness metadata is damaged: {error!r}") from error
    if rows and columns:
        said |= {"window": (rows, columns), "window_is_fixed": True}
    return ForeignModel(
        name=path.stem,
        input_channels=bands,
        output_channels=1 if len(output) == 3 else (output[1] or None) if len(output) == 4 else None,
        outputs_probabilities=last_operation in ("Softmax", "Sigmoid", "Div"),
        graph=path,
        **said,
    )


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    """Sizes, with 0 for a free one."""
    return [max(dimension.dim_value, 0) for dimension in value.type.tensor_type.shape.dim]


def _last_operation(graph: onnx.GraphProto) -> str | None:
    makers = {name: node for node in graph.node for name in node.output}
    node = makers.pop(graph.output[0].name, None)
    while node is not None and node.op_type in _KEEPS_VALUES:
        node = makers.pop(node.input[0], None)
    return None if node is None else str(node.op_type)


def _deepness_metadata(texts: dict[str, str], path: Path) -> dict[str, Any]:
    def value(key: str) -> Any:
        return json.loads(texts.get(key, "null"))

    kind = texts.get("model_type", "").strip('"')
    if kind not in ("", "Segmentor"):
        raise InputError(f"{path}: is a {kind} model; geoseg runs segmenters")
    overlap = float(value("tiles_overlap") or 0)
    if not 0 <= overlap < 100:
        raise ValueError(f"tiles_overlap is {overlap}, and not a percentage")
    said: dict[str, Any] = {"overlap_share": overlap / 100}
    if scheme := value("geoseg_scheme"):
        said["scheme"] = Scheme.from_dict(scheme, str(path))
    elif by_channel := value("class_names"):
        if not isinstance(by_channel, list):
            by_channel = [name for _, name in sorted(by_channel.items(), key=lambda entry: int(entry[0]))]
        names = list(map(str, by_channel))
        said["scheme"] = scheme_from_names(names if len(names) > 1 else ["background", *names], str(path))
    if centimetres := value("resolution"):
        said["gsd"] = float(centimetres) / 100
    if side := value("tile_size"):
        said["window"] = (int(side), int(side))
    if threshold := value("seg_thresh"):
        said["threshold"] = float(threshold)
    mean, std = value("standardization_mean"), value("standardization_std")
    # Deepness feeds 0..1 unless told otherwise, so a file made for it has said this much.
    if kind or mean or std:
        said["normalisation"] = tuple(map(float, mean or [0])), tuple(map(float, std or [1]))
    return said
