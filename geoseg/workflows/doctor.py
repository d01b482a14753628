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

_PACKAGES = ("torch", "openvino", "rasterio", "geopandas", "fiona", "shapely", "torchgeo", "lightning")


@dataclass(frozen=True)
class Diagnosis:
    """`device` is what `--device auto` takes for a large job, and `gpu` names the GPU or why none is used."""

    versions: dict[str, str]
    python: str
    system: str
    device: str
    gpu: str
    problems: list[str]


def doctor() -> Diagnosis:
    """Check this installation, by loading the default model and asking torch for a GPU."""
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
    try:
        model = load_model(defaults.MODEL)
        open_runtime(model, "cpu").prepare(model.window, 1)
    except (GeosegError, ImportError) as error:
        problems.append(f"The default model does not run: {error}")
    return Diagnosis(versions, sys.executable, platform.platform(), *_device(), problems)


def _device() -> tuple[str, str]:
    candidate = gpu_present()
    if candidate is None:
        return "cpu", "None: no NVIDIA driver with a working GPU was found, and this is no Apple silicon Mac."
    try:
        import torch

        from geoseg.inference.runtimes.gpu import is_available
    except (ImportError, OSError) as error:
        return "cpu", f"Not used, as torch does not load: {error}"
    if is_available(candidate):
        return candidate, torch.cuda.get_device_name() if candidate == "cuda" else "Apple silicon"
    if candidate == "mps":
        return "cpu", f"Not used, as torch {torch.__version__} finds no Metal support in this macOS."
    if torch.version.cuda is None:
        return "cpu", "Not used, as this torch was built without CUDA. Install a CUDA build from pytorch.org."
    return "cpu", f"Not used, as the NVIDIA driver does not run CUDA {torch.version.cuda}. Update the driver."
