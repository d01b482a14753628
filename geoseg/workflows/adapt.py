"""`adapt`: a model, its labelled source and unlabelled target imagery in, a model for the target out."""

from dataclasses import dataclass
from typing import Any

from geoseg import defaults
from geoseg.data.layouts import find_images
from geoseg.data.samples import Where, chosen
from geoseg.errors import InputError, as_path
from geoseg.rasters.sources import PathLike, RasterLike
from geoseg.training.trainer import Training, run_training
from geoseg.workflows import keywords_of
from geoseg.workflows.progress import reporter
from geoseg.workflows.train import RunOptions


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(RunOptions):
    recipe: PathLike = defaults.ADAPT_RECIPE
    method: str | None = None
    target_where: Where | None = None


@keywords_of(AdaptOptions)
def adapt(
    model: PathLike, source: RasterLike, target: RasterLike, output: PathLike, **keywords: Any
) -> Training | None:
    """Self-train `model` on `target`, whose labels are never read, and write it to the folder `output`.

    The keywords are the options of `geoseg adapt`. The result's scores are on the source.
    """
    options = AdaptOptions(**keywords)
    origin = options.raster_path(source, "--source")
    recipe, hardware = options.loaded_recipe(init=model), options.hardware()
    images = chosen(find_images(options.raster_path(target, "--target")), options.target_where)
    images = [sample for sample in images if sample.split not in ("val", "test")] or images
    # Where both lie in one data set, the target's labels are not for training.
    taken = {sample.image.resolve() for sample in images}
    samples = options.samples_in(origin)
    samples = [sample for sample in samples if not (sample.paired and sample.image.resolve() in taken)]
    if not samples:
        raise InputError(
            f"{source}: all its images are in the target. Choose the target with --target-where."
        )
    data = options.training_data(origin, samples, recipe, images)
    return run_training(
        data, as_path(output, "-o"), recipe, hardware, options.overwrite, reporter(options.progress)
    )
