"""The user's cache, and ONNX graphs exported into it for models that came without one."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from geoseg.errors import OutputError
from geoseg.models.model import Model
from geoseg.version import __version__

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("GEOSEG_CACHE") or user_cache_path("geoseg"))


def store(path: Path, content: bytes) -> None:
    """Whole or not at all, since other runs may be reading."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(content)
        draft.replace(path)


def graph_path(model: Model) -> Path:
    if model.graph:
        return model.graph
    path = cache_folder() / f"{model.digest}-{__version__}.onnx"
    if not path.is_file():
        _export(model, path)
    return path


def _export(model: Model, path: Path) -> None:
    logger.info("Preparing '%s' for the CPU. This happens once.", model.name)
    from geoseg.models.architectures.registry import load_network
    from geoseg.models.saving import export_graph

    graph = export_graph(load_network(model), model)
    try:
        store(path, graph.SerializeToString())
    except OSError as error:
        raise OutputError(
            f"cannot write the model cache; set GEOSEG_CACHE to another folder: {error}"
        ) from error
