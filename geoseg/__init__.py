"""Map damaged buildings in drone and satellite imagery."""

from importlib import import_module
from typing import TYPE_CHECKING

from geoseg.errors import BatchError, GeosegError, InputError, OutputError
from geoseg.version import __version__

if TYPE_CHECKING:
    from geoseg.evaluation.audit import Audit
    from geoseg.evaluation.scores import Scores
    from geoseg.vectors.files import VectorFile
    from geoseg.workflows.adapt import adapt
    from geoseg.workflows.doctor import Diagnosis, doctor
    from geoseg.workflows.evaluate import Evaluation, evaluate
    from geoseg.workflows.export import export, load_network
    from geoseg.workflows.info import ModelInfo, RasterInfo, RecordInfo, info
    from geoseg.workflows.predict import Prediction, predict
    from geoseg.workflows.progress import Progress
    from geoseg.workflows.regrade import Regraded, regrade
    from geoseg.workflows.report import Report, report
    from geoseg.workflows.train import Training, train
    from geoseg.workflows.transfer import transfer
    from geoseg.workflows.vectorize import Vectorization, vectorize
    from geoseg.zones.counts import ZoneCounts

# Imported on first use, so that `geoseg --help` starts at once.
_NAMES_IN = {
    "evaluation.audit": ["Audit"],
    "evaluation.scores": ["Scores"],
    "vectors.files": ["VectorFile"],
    "zones.counts": ["ZoneCounts"],
    "workflows.adapt": ["adapt"],
    "workflows.doctor": ["Diagnosis", "doctor"],
    "workflows.evaluate": ["Evaluation", "evaluate"],
    "workflows.export": ["export", "load_network"],
    "workflows.info": ["ModelInfo", "RasterInfo", "RecordInfo", "info"],
    "workflows.predict": ["Prediction", "predict"],
    "workflows.progress": ["Progress"],
    "workflows.regrade": ["Regraded", "regrade"],
    "workflows.report": ["Report", "report"],
    "workflows.train": ["Training", "train"],
    "workflows.transfer": ["transfer"],
    "workflows.vectorize": ["Vectorization", "vectorize"],
}

__all__ = [
    "Audit",
    "BatchError",
    "Diagnosis",
    "Evaluation",
    "GeosegError",
    "InputError",
    "ModelInfo",
    "OutputError",
    "Prediction",
    "Progress",
    "RasterInfo",
    "RecordInfo",
    "Regraded",
    "Report",
    "Scores",
    "Training",
    "VectorFile",
    "Vectorization",
    "ZoneCounts",
    "__version__",
    "adapt",
    "doctor",
    "evaluate",
    "export",
    "info",
    "load_network",
    "predict",
    "regrade",
    "report",
    "train",
    "transfer",
    "vectorize",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_IN.items():
            if name in names:
                return getattr(import_module(f"geoseg.{module}"), name)
        raise AttributeError(f"module 'geoseg' has no attribute '{name}'")

    def __dir__() -> list[str]:
        return __all__
