"""Map damaged buildings in drone and satellite imagery."""

from importlib import import_module
from typing import TYPE_CHECKING

from geoseg.errors import BatchError, GeosegError, InputError, OutputError
from geoseg.version import __version__

if TYPE_CHECKING:
    from geoseg.workflows.export import export
    from geoseg.workflows.info import ModelInfo, RasterInfo, info
    from geoseg.workflows.predict import Prediction, predict
    from geoseg.workflows.progress import Progress
    from geoseg.workflows.train import Training, train
    from geoseg.workflows.vectorize import Vectorization, vectorize

# Imported on first use, so that `geoseg --help` starts at once.
_WORKFLOW_OF = {
    "ModelInfo": "info",
    "Prediction": "predict",
    "Progress": "progress",
    "RasterInfo": "info",
    "Training": "train",
    "Vectorization": "vectorize",
    "export": "export",
    "info": "info",
    "predict": "predict",
    "train": "train",
    "vectorize": "vectorize",
}

__all__ = [
    "BatchError",
    "GeosegError",
    "InputError",
    "ModelInfo",
    "OutputError",
    "Prediction",
    "Progress",
    "RasterInfo",
    "Training",
    "Vectorization",
    "__version__",
    "export",
    "info",
    "predict",
    "train",
    "vectorize",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _WORKFLOW_OF:
            raise AttributeError(f"module 'geoseg' has no attribute '{name}'")
        return getattr(import_module(f"geoseg.workflows.{_WORKFLOW_OF[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
