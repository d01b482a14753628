"""`train`: labelled imagery in, a model folder out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from torchgeo.datasets import GeoDataset

from geoseg import defaults
from geoseg.data.datasets import copied_samples
from geoseg.data.layouts import find_samples
from geoseg.data.samples import Sample, Where, chosen
from geoseg.errors import InputError, as_path
from geoseg.rasters.sources import PathLike, optional_path
from geoseg.training.corpus import TrainingData
from geoseg.training.fitting import Hardware
from geoseg.training.recipes import Recipe, load_recipe
from geoseg.training.trainer import Training, run_training
from geoseg.workflows import keywords_of
from geoseg.workflows.progress import ProgressCallback, reporter

__all__ = ["RunOptions", "TrainOptions", "Training", "train"]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What every command that trains takes. An option named after a recipe key wins over the recipe."""

    recipe: PathLike = defaults.RECIPE
    steps: int | None = None
    batch_size: int | None = None
    seed: int | None = None
    classes: PathLike | None = None
    merge: PathLike | None = None
    settings: Mapping[str, Any] | None = None
    where: Where | None = None
    labels: PathLike | None = None
    class_field: str | None = None
    area: PathLike | None = None
    gsd: float | None = None
    bands: Sequence[int] | None = None
    device: str = "auto"
    devices: int = 1
    nodes: int = 1
    overwrite: bool = False
    progress: ProgressCallback | None = None

    def loaded_recipe(self, **keys: Any) -> Recipe:
        own = {key: value for key, value in vars(self).items() if key in Recipe.__dataclass_fields__}
        return load_recipe(self.recipe, self.settings or {}, own, keys)

    def hardware(self) -> Hardware:
        return Hardware.of(self.device, self.devices, self.nodes)

    def samples_in(self, data: Path) -> list[Sample]:
        return chosen(find_samples(data, optional_path(self.labels)), self.where)

    def training_data(
        self, origin: Path, samples: Sequence[Sample], target: Sequence[Sample] = ()
    ) -> TrainingData:
        return TrainingData(
            origin, samples, target, self.class_field, self.labels, self.area, self.gsd, self.bands
        )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(RunOptions):
    arch: str | None = None
    encoder: str | None = None
    init: PathLike | None = None
    pretrained: bool | None = None
    model_gsd: float | Literal["native"] | None = None
    before: PathLike | None = None


@keywords_of(TrainOptions)
def train(data: PathLike | GeoDataset, output: PathLike, **keywords: Any) -> Training | None:
    """Train a model on `data` and write it to the folder `output`, resuming an interrupted run.

    `data` is a folder, a raster, or a TorchGeo data set whose samples have an `image` and a `mask`.
    The keywords are the options of `geoseg train`; `settings` holds any other recipe keys.
    Across several `nodes`, only the first writes the model, and the others return None.
    """
    options = TrainOptions(**keywords)
    recipe, hardware = options.loaded_recipe(), options.hardware()
    source = _from_data_set(data, options) if isinstance(data, GeoDataset) else _from_files(data, options)
    return run_training(
        source, as_path(output, "-o"), recipe, hardware, options.overwrite, reporter(options.progress)
    )


def _from_files(data: PathLike, options: TrainOptions) -> TrainingData:
    origin = as_path(data, "the data")
    samples = options.samples_in(origin)
    if options.before is not None:
        samples = [replace(sample, before=as_path(options.before, "--before")) for sample in samples]
    return replace(options.training_data(origin, samples), needs_pairs=options.before is not None)


def _from_data_set(dataset: GeoDataset, options: TrainOptions) -> TrainingData:
    if any(option is not None for option in (options.labels, options.before, options.where)):
        raise InputError("a TorchGeo data set brings its own labels, and takes no labels, before or where")
    data = options.training_data(Path(type(dataset).__name__), ())
    return replace(data, samples=partial(copied_samples, dataset))
