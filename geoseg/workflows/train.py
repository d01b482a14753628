"""`train`: labelled imagery in, a model folder out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from torchgeo.datasets import GeoDataset

from geoseg import defaults
from geoseg.data.datasets import copied_samples
from geoseg.data.layouts import find_samples
from geoseg.data.samples import Where, chosen
from geoseg.errors import InputError
from geoseg.rasters.sources import PathLike, optional_path
from geoseg.training.corpus import TrainingData
from geoseg.training.fitting import Hardware
from geoseg.training.recipes import load_recipe
from geoseg.training.trainer import Training, run_training
from geoseg.workflows.progress import ProgressCallback, reporter

__all__ = ["Training", "train"]


def train(
    data: PathLike | GeoDataset,
    output: PathLike,
    *,
    recipe: PathLike = defaults.RECIPE,
    arch: str | None = None,
    encoder: str | None = None,
    init: PathLike | None = None,
    pretrained: bool | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    classes: PathLike | None = None,
    merge: PathLike | None = None,
    model_gsd: float | Literal["native"] | None = None,
    settings: Mapping[str, Any] | None = None,
    where: Where | None = None,
    labels: PathLike | None = None,
    before: PathLike | None = None,
    class_field: str | None = None,
    area: PathLike | None = None,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    device: str = "auto",
    devices: int = 1,
    nodes: int = 1,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Training | None:
    """Train a model on `data` and write it to the folder `output`, resuming an interrupted run.

    `data` is a folder, a raster, or a TorchGeo data set whose samples have an `image` and a `mask`.
    The keywords are the options of `geoseg train`; `settings` holds any other recipe keys.
    Across several `nodes`, only the first writes the model, and the others return None.
    """
    network = {"arch": arch, "encoder": encoder, "init": init, "pretrained": pretrained}
    budget = {"steps": steps, "batch_size": batch_size, "seed": seed}
    meaning = {"classes": classes, "merge": merge, "model_gsd": model_gsd}
    loaded = load_recipe(recipe, settings or {}, network, budget, meaning)
    hardware = Hardware.of(device, devices, nodes)
    if isinstance(data, GeoDataset):
        if labels or before or where:
            raise InputError(
                "a TorchGeo data set brings its own labels, and takes no labels, before or where"
            )
        source = TrainingData(Path(type(data).__name__), partial(copied_samples, data))
    else:
        samples = chosen(find_samples(Path(data), optional_path(labels)), where)
        if before:
            samples = [replace(sample, before=Path(before)) for sample in samples]
        source = TrainingData(
            Path(data), samples, class_field=class_field, labels=labels, needs_pairs=bool(before)
        )
    source = replace(source, area=area, gsd=gsd, bands=bands)
    return run_training(source, Path(output), loaded, hardware, overwrite, reporter(progress))
