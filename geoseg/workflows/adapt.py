"""`adapt`: a model, its labelled source and unlabelled target imagery in, a model for the target out."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from geoseg import defaults
from geoseg.data.layouts import find_images, find_samples
from geoseg.data.samples import Where, chosen
from geoseg.errors import InputError
from geoseg.rasters.sources import PathLike, optional_path
from geoseg.training.corpus import TrainingData
from geoseg.training.fitting import Hardware
from geoseg.training.recipes import load_recipe
from geoseg.training.trainer import Training, run_training
from geoseg.workflows.progress import ProgressCallback, reporter


def adapt(
    model: PathLike,
    source: PathLike,
    target: PathLike,
    output: PathLike,
    *,
    method: str | None = None,
    recipe: PathLike = defaults.ADAPT_RECIPE,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    classes: PathLike | None = None,
    merge: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    where: Where | None = None,
    target_where: Where | None = None,
    labels: PathLike | None = None,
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
    """Self-train `model` on `target`, whose labels are never read, and write it to the folder `output`.

    The keywords are the options of `geoseg adapt`. The result's scores are on the source.
    """
    budget = {"method": method, "steps": steps, "batch_size": batch_size, "seed": seed}
    loaded = load_recipe(recipe, settings or {}, budget, {"init": model, "classes": classes, "merge": merge})
    hardware = Hardware.of(device, devices, nodes)
    images = chosen(find_images(Path(target)), target_where)
    images = [sample for sample in images if sample.split not in ("val", "test")] or images
    # Where both lie in one data set, the target's labels are not for training.
    taken = {sample.image.resolve() for sample in images}
    samples = chosen(find_samples(Path(source), optional_path(labels)), where)
    samples = [sample for sample in samples if not (sample.paired and sample.image.resolve() in taken)]
    if not samples:
        raise InputError(
            f"{source}: all its images are in the target. Choose the target with --target-where."
        )
    data = TrainingData(Path(source), samples, images, class_field, labels, area, gsd, bands)
    return run_training(data, Path(output), loaded, hardware, overwrite, reporter(progress))
