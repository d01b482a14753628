"""A model for other programs: as one ONNX file, a folder that is calibrated for int8, or a torch module."""

# Users inspect these signatures, which name types that are slow to import.
from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal

import onnx

from geoseg import defaults
from geoseg.errors import InputError
from geoseg.models.cache import graph_path
from geoseg.models.deepness import to_deepness
from geoseg.models.loading import ModelOptions, Normalisation, load_model
from geoseg.models.model import GRAPH_INPUTS, GRAPH_OUTPUTS
from geoseg.rasters.sources import PathLike
from geoseg.schemes import SchemeLike
from geoseg.staging import check_outputs, drafting, file_ids

if TYPE_CHECKING:
    import torch


def export(
    model: PathLike = defaults.MODEL,
    output: PathLike | None = None,
    *,
    logits: bool = False,
    calibrate: PathLike | None = None,
    overwrite: bool = False,
    classes: SchemeLike | None = None,
    model_gsd: float | Literal["native"] | None = None,
    normalise: Normalisation | None = None,
    window: int | None = None,
) -> Path:
    """Write the ONNX file that Deepness and GeoDeep read. `output` defaults to `NAME.onnx`.

    With the data set `calibrate`, write a model folder instead, with int8 if that passes its check.
    The keywords are the options of `geoseg export`.
    """
    loaded = load_model(model, ModelOptions(classes, model_gsd, normalise, window))
    if loaded.weights is None:
        raise InputError(f"{model}: is an ONNX file already")
    if calibrate is not None:
        from geoseg.workflows.calibrate import write_calibrated  # brings torch, which is slow to import

        return write_calibrated(
            loaded, Path(calibrate), Path(output or f"{Path(loaded.name).name}-int8"), overwrite
        )
    if loaded.gsd is None:
        raise InputError(f"{model}: has no ground resolution, and Deepness needs one. Give --model-gsd.")
    path = Path(f"{Path(loaded.name).name}.onnx" if output is None else output)
    if path.suffix.lower() != ".onnx":
        raise InputError(f"-o {path}: must name an .onnx file")
    graph = graph_path(loaded)
    check_outputs([path], file_ids([graph]), overwrite)
    proto = onnx.load(graph)
    if loaded.takes_before:  # the other tools give it one image
        proto = onnx.utils.Extractor(proto).extract_model([GRAPH_INPUTS[0]], [GRAPH_OUTPUTS[0]])
    to_deepness(proto, loaded, softmax=not logits)
    with drafting(path, [path], overwrite) as drafts:
        (drafts / path.name).write_bytes(proto.SerializeToString())
    return path


def load_network(model: PathLike = defaults.MODEL) -> torch.nn.Module:
    """The network of a bundled model or a model folder, in float32 and in evaluation mode.

    It takes pixels that are normalised as `info` says, and gives a logit for each class.
    """
    from geoseg.models.architectures import registry  # brings torch, which is slow to import

    loaded = load_model(model)
    if loaded.weights is None:
        raise InputError(f"{model}: is an ONNX file, which holds no torch module")
    return registry.load_network(loaded)
