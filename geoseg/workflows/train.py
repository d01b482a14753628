"""`train`: labelled imagery in, a model folder out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal

from rasterio._io import DatasetReaderBase
from torchgeo.datasets import GeoDataset

from geoseg import defaults
from geoseg.data.datasets import copied_samples
from geoseg.data.layouts import find_samples
from geoseg.data.samples import Sample, Where, chosen
from geoseg.errors import InputError, as_path
from geoseg.rasters.sources import PathLike, RasterLike, RasterSource
from geoseg.training.corpus import TrainingData
from geoseg.training.fitting import Hardware
from geoseg.training.recipes import Recipe, load_recipe
from geoseg.training.trainer import Training, run_training
from geoseg.vectors.files import VectorFile, VectorLike, optional_vector
from geoseg.workflows import keywords_of
from geoseg.workflows.mapping import MapOptions
from geoseg.workflows.progress import ProgressCallback, reporter
from geoseg.workflows.sample_maps import with_outlines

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
    labels: VectorLike | RasterLike | None = None
    footprints: VectorLike | None = None
    class_field: str | None = None
    area: VectorLike | None = None
    gsd: float | None = None
    bands: Sequence[int] | None = None
    device: str = "auto"
    devices: int = 1
    nodes: int = 1
    overwrite: bool = False
    progress: ProgressCallback | None = None
    # The copy of an open dataset lasts only as long as its source is kept.
    _sources: list[RasterSource] = field(default_factory=list, init=False, repr=False)

    def raster_path(self, raster: RasterLike, role: str) -> Path:
        self._sources.append(RasterSource.of(raster, role))
        return Path(self._sources[-1].location)

    @cached_property
    def labels_file(self) -> VectorFile | None:
        if isinstance(self.labels, DatasetReaderBase):
            return VectorFile.of(self.raster_path(self.labels, "--labels"), "labels")
        return optional_vector(self.labels, "labels")

    def loaded_recipe(self, **keys: Any) -> Recipe:
        own = {key: value for key, value in vars(self).items() if key in Recipe.__dataclass_fields__}
        return load_recipe(self.recipe, self.settings or {}, own, keys)

    def hardware(self) -> Hardware:
        return Hardware.of(self.device, self.devices, self.nodes)

    def samples_in(self, data: Path) -> list[Sample]:
        return chosen(find_samples(data, self.labels_file), self.where)

    def training_data(
        self, origin: Path, samples: Sequence[Sample], recipe: Recipe, target: Sequence[Sample] = ()
    ) -> TrainingData:
        def outlined(scratch: Path) -> list[Sample]:
            finding = MapOptions(model=recipe.init or defaults.MODEL, bands=self.bands, device=self.device)
            scaled = [replace(sample, gsd=self.gsd or sample.gsd) for sample in samples]
            return with_outlines(
                scaled, self.labels_file, self.footprints, scratch / "buildings", finding, self.progress
            )

        return TrainingData(
            origin=origin,
            samples=outlined,
            target=target,
            class_field=self.class_field,
            labels=self.labels_file,
            area=optional_vector(self.area, "area"),
            gsd=self.gsd,
            bands=self.bands,
        )


@dataclass(frozen=True, kw_only=True)
class TrainOptions(RunOptions):
    arch: str | None = None
    encoder: str | None = None
    init: PathLike | None = None
    pretrained: bool | None = None
    model_gsd: float | Literal["native"] | None = None
    before: RasterLike | None = None

    def samples_in(self, data: Path) -> list[Sample]:
        samples = super().samples_in(data)
        if self.before is None:
            return samples
        before = self.raster_path(self.before, "--before")
        return [replace(sample, before=before) for sample in samples]


@keywords_of(TrainOptions)
def train(data: RasterLike | GeoDataset, output: PathLike, **keywords: Any) -> Training | None:
    """Train a model on `data` and write it to the folder `output`, resuming an interrupted run.

    `data` is a folder, a raster, or a TorchGeo data set whose samples have an `image` and a `mask`.
    The keywords are the options of `geoseg train`; `settings` holds any other recipe keys.
    Across several `nodes`, only the first writes the model, and the others return None.
    """
    options = TrainOptions(**keywords)
    recipe, hardware = options.loaded_recipe(), options.hardware()
    if isinstance(data, GeoDataset):
        source = _from_data_set(data, recipe, options)
    else:
        origin = options.raster_path(data, "the data")
        source = options.training_data(origin, options.samples_in(origin), recipe)
        source = replace(source, needs_pairs=options.before is not None)
    return run_training(
        source, as_path(output, "-o"), recipe, hardware, options.overwrite, reporter(options.progress)
    )


def _from_data_set(dataset: GeoDataset, recipe: Recipe, options: TrainOptions) -> TrainingData:
    if any(option is not None for option in (options.labels, options.before, options.where)):
        raise InputError("a TorchGeo data set brings its own labels, and takes no labels, before or where")
    data = options.training_data(Path(type(dataset).__name__), (), recipe)
    return replace(data, samples=partial(copied_samples, dataset))
