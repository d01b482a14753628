"""`doctor`: what is installed, and where models will run."""

import platform
import sys
from dataclasses import dataclass
from importlib import metadata

import rasterio

from geoseg import defaults
from geoseg.errors import GeosegError
from geoseg.inference.runtimes.devices import gpu_present, open_runtime
from geoseg.models.loading import load_model
from geoseg.version import __version__

_PACKAGES = ("torch", "openvino", "rasterio", "geopandas", "pyogrio", "shapely", "torchgeo", "lightning")


@dataclass(frozen=True)
class Diagnosis:
    """`device` and `precision` are those of a large job. `gpu` names the GPU, or why none is used."""

    versions: dict[str, str]
    python: str
    system: str
    device: str
    precision: str | None
    gpu: str
    problems: list[str]


def doctor() -> Diagnosis:
    """Check this installation, by running the default model on the best engine that gives right answers."""
    versions, problems = {"geoseg": __version__, "Python": platform.python_version()}, []
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            problems.append(f"{package} is not installed. Install geoseg again.")
    versions["GDAL"] = rasterio.__gdal_version__
    try:
        rasterio.crs.CRS.from_epsg(32633)
    except ValueError as error:
        problems.append(f"PROJ's database cannot be used. Unset PROJ_DATA and PROJ_LIB. ({error})")
    device, precision = "cpu", None
    try:
        model = load_model(defaults.MODEL)
        engine = open_runtime(model, "auto", report=problems.append).engine
        device, precision = engine.device, engine.precision
    except (GeosegError, ImportError) as error:
        problems.append(f"The default model does not run: {error}")
    return Diagnosis(versions, sys.executable, platform.platform(), device, precision, _gpu(), problems)


def _gpu() -> str:
    candidate = gpu_present()
    if candidate is None:
        return "None: no NVIDIA driver with a working GPU was found, and this is no Apple silicon Mac."
    try:
        import torch

        from geoseg.inference.runtimes.gpu import is_available
    except (ImportError, OSError) as error:
        return f"Not used, as torch does not load: {error}"
    if is_available(candidate):
        return torch.cuda.get_device_name() if candidate == "cuda" else "Apple silicon"
    if candidate == "mps":
        return f"Not used, as torch {torch.__version__} finds no Metal support in this macOS."
    if torch.version.cuda is None:
        return "Not used, as this torch was built without CUDA. Install a CUDA build from pytorch.org."
    return f"Not used, as the driver or this card is too old for torch with CUDA {torch.version.cuda}."
