"""`export --calibrate`: a copy of a model as a folder, with int8 if that passes its check."""

import shutil
from pathlib import Path

from geoseg.data.layouts import find_samples
from geoseg.errors import InputError
from geoseg.models import folder as layout
from geoseg.models.cache import graph_path
from geoseg.models.model import Model
from geoseg.rasters.sources import gdal_session
from geoseg.staging import check_outputs, file_ids, publish, work_folder
from geoseg.training.corpus import TrainingData, load_corpus
from geoseg.training.quantising import add_int8
from geoseg.training.recipes import Recipe


def write_calibrated(model: Model, data: Path, folder: Path, overwrite: bool) -> Path:
    if model.threshold is not None or folder.is_file() or folder.suffix.lower() == ".onnx":
        raise InputError("--calibrate takes a model with a score per class, and writes the folder -o")
    names = layout.WEIGHTS_FILE, layout.GRAPH_FILE, layout.INT8_FILE, layout.DESCRIPTION_FILE
    outputs = [folder / name for name in names]
    check_outputs(outputs, file_ids(list(model.files.values())), overwrite)
    with gdal_session(), work_folder(folder.resolve()) as scratch:
        corpus = load_corpus(
            TrainingData(data, find_samples(data)),
            Recipe(),
            model,
            scratch,
            lambda *_: None,
            model.takes_before,
        )
        if corpus.scheme.names != model.scheme.names:
            raise InputError(f"--calibrate {data}: its classes are not the model's")
        shutil.copyfile(model.files["weights"], scratch / layout.WEIGHTS_FILE)
        shutil.copyfile(graph_path(model), scratch / layout.GRAPH_FILE)
        layout.write_description(model, scratch)
        add_int8(scratch, corpus, lambda *_: None)
        folder.mkdir(exist_ok=True)
        publish([scratch / name for name in names], outputs, scratch, optional=[layout.INT8_FILE])
    return folder
