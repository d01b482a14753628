"""ONNX graphs for models that came without one, exported once into the user's cache."""

import hashlib
import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from geoseg.errors import OutputError
from geoseg.models.model import Model
from geoseg.version import __version__

logger = logging.getLogger(__name__)


def graph_path(model: Model) -> Path:
    if model.graph:
        return model.graph
    assert model.weights is not None
    with model.weights.open("rb") as weights:
        digest = hashlib.file_digest(weights, "sha256")
    digest.update(repr((model.architecture, model.fixed_window and model.window, __version__)).encode())
    folder = Path(os.environ.get("GEOSEG_CACHE") or user_cache_path("geoseg"))
    path = folder / f"{digest.hexdigest()[:32]}.onnx"
    if not path.is_file():
        _export(model, path)
    return path


def _export(model: Model, path: Path) -> None:
    logger.info("Preparing '%s' for the CPU. This happens once.", model.name)
    from geoseg.models.graphs import export_graph
    from geoseg.models.networks import load_network

    graph = export_graph(load_network(model), model)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(graph.SerializeToString())
            draft.replace(path)
    except OSError as error:
        raise OutputError(
            f"cannot write the model cache; set GEOSEG_CACHE to another folder: {error}"
        ) from error
