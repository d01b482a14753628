"""`export`: a model as one ONNX file for other tools, or as a folder that is calibrated for int8."""

import shutil
from pathlib import Path
from typing import Literal

import onnx

from geoseg import defaults
from geoseg.errors import InputError
from geoseg.io.rasters import PathLike, gdal_session
from geoseg.io.staging import check_outputs, file_ids, publish, staged, work_folder
from geoseg.models import folder as layout
from geoseg.models.cache import graph_path
from geoseg.models.deepness import to_deepness
from geoseg.models.loading import ModelOptions, Normalisation, load_model
from geoseg.models.model import Model
from geoseg.schemes import SchemeLike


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
        return _calibrated(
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
    to_deepness(proto, loaded, softmax=not logits)
    with staged([path], overwrite) as (draft,):
        draft.write_bytes(proto.SerializeToString())
    return path


def _calibrated(model: Model, data: Path, folder: Path, overwrite: bool) -> Path:
    from geoseg.labels.layouts import find_samples  # these bring torch, which is slow to import
    from geoseg.training.corpus import TrainingData, load_corpus
    from geoseg.training.quantising import add_int8
    from geoseg.training.recipes import Recipe

    if model.threshold is not None or folder.is_file() or folder.suffix.lower() == ".onnx":
        raise InputError("--calibrate takes a model with a score per class, and writes the folder -o")
    names = layout.WEIGHTS_FILE, layout.GRAPH_FILE, layout.INT8_FILE, layout.DESCRIPTION_FILE
    outputs = [folder / name for name in names]
    check_outputs(outputs, file_ids(list(model.files.values())), overwrite)
    with gdal_session(), work_folder(folder.resolve()) as scratch:
        corpus = load_corpus(
            TrainingData(data, find_samples(data)), Recipe(), model, scratch, lambda *_: None
        )
        if corpus.scheme.names != model.scheme.names:
            raise InputError(f"--calibrate {data}: its classes are not the model's")
        shutil.copyfile(model.files["weights"], scratch / layout.WEIGHTS_FILE)
        shutil.copyfile(graph_path(model), scratch / layout.GRAPH_FILE)
        layout.write_description(model, scratch)
        add_int8(scratch, corpus)
        folder.mkdir(exist_ok=True)
        publish([scratch / name for name in names], outputs, scratch)
    return folder
