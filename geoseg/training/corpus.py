"""From a user's files to checked scenes for training and validation."""

import logging
import shutil
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from geoseg.data.classes import label_scheme
from geoseg.data.labels import open_labels
from geoseg.data.polygons import PolygonFiles, PolygonLabels
from geoseg.data.samples import Sample, column_key, values_of
from geoseg.data.scenes import Scene
from geoseg.errors import InputError
from geoseg.models.model import Model
from geoseg.rasters.bands import RGB
from geoseg.rasters.grid import NOWHERE, box_around
from geoseg.rasters.imagery import ImageFile, open_image
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import PathLike, RasterSource
from geoseg.schemes import Scheme, load_scheme
from geoseg.training.holdout import hold_out
from geoseg.training.recipes import Recipe
from geoseg.vectors.files import VectorFile, optional_vector

logger = logging.getLogger(__name__)

_MAX_CACHE_BYTES = 32 * 2**30


@dataclass(frozen=True)
class TrainingData:
    """The samples found at `origin`, and what their files leave unsaid. `target` has no labels."""

    origin: Path
    samples: Sequence[Sample]
    target: Sequence[Sample] = ()
    class_field: str | None = None
    labels: PathLike | None = None
    area: PathLike | None = None
    gsd: float | None = None
    bands: Sequence[int] | None = None


@dataclass(frozen=True)
class Corpus:
    train: list[Scene]
    validation: list[Scene]
    target: list[Scene]
    scheme: Scheme
    bands: tuple[str, ...]
    gsd: float | None
    held_out: bool

    @property
    def scenes(self) -> list[Scene]:
        return self.train + self.validation + self.target


def load_corpus(
    data: TrainingData, recipe: Recipe, initial: Model | None, cache: Path, report: Callable[[int, int], None]
) -> Corpus:
    """Check every sample, and keep them resampled in the folder `cache` as far as the disk allows."""
    labelled = [sample for sample in data.samples if sample.split != "test"]
    if all(sample.split == "val" for sample in labelled):
        raise InputError(f"{data.origin}: holds only validation images, which are never trained on")
    files = PolygonFiles(
        VectorFile.of(data.labels or "", "labels"),
        data.class_field,
        optional_vector(data.area, "area"),
        reviewed_only=True,
    )
    if recipe.classes:
        labelled_as = load_scheme(recipe.classes)
    else:
        labelled_as = label_scheme(labelled, initial.scheme if initial else None, files)
    scheme = load_scheme(recipe.merge) if recipe.merge else labelled_as
    bands = initial.bands if initial else RGB
    if not initial and data.bands and len(data.bands) > len(RGB):
        bands = tuple(f"input {number}" for number in range(1, len(data.bands) + 1))
    samples = [*labelled, *data.target]
    images = _open_images(samples, bands, data)
    gsd, merge = _training_gsd(images, recipe, initial), labelled_as.merge_table(scheme)
    groups = _groups(labelled, data.target, recipe)
    scenes = []
    for sample, imagery, group in zip(samples, images, groups, strict=True):
        grid = imagery.grid.resized(recipe.resize, recipe.resize) if recipe.resize else imagery.grid
        grid = grid_at(grid, gsd, str(sample.image))
        labels = open_labels(sample, imagery.grid, grid, labelled_as, files)
        # Without an area, polygons count within their own bounds: nobody labels a whole orthomosaic.
        box, area = labels.box, None
        if data.area and sample.labels:
            area = files.area_on(grid)
        elif sample.labels and isinstance(labels, PolygonLabels) and not sample.is_xbd:
            area = files.reviewed_ground(sample.labels, grid)
        if area is not None:
            box = box_around(
                shapely.get_coordinates(area), grid.box if isinstance(labels, PolygonLabels) else box
            )
        if box != NOWHERE:
            scenes.append(Scene(sample, imagery, grid, labels, area, scheme, merge, box, group))
    scenes = [scene for scene in _prepare(scenes, cache, report) if scene.cells]
    target = [scene for scene in scenes if not scene.sample.labels]
    validation = [scene for scene in scenes if scene.sample.labels and scene.sample.split == "val"]
    train = [scene for scene in scenes if scene.sample.labels and scene.sample.split != "val"]
    if not train:
        within = f" within {data.area}" if data.area else ""
        raise InputError(f"{labelled[0].labels}: the labels do not overlap any data in {data.origin}{within}")
    if data.target and not target:
        raise InputError(f"{data.target[0].image}: the target imagery holds no data")
    if len(scenes) < len(samples):
        logger.info(
            "%d of %d images have no labels or no data, and are left out.",
            len(samples) - len(scenes),
            len(samples),
        )
    held_out = not validation
    if held_out:
        train, validation = hold_out(train, recipe.holdout, every_group=recipe.keep == "worst-group")
    return Corpus(train, validation, target, scheme, bands, gsd, held_out)


def _groups(labelled: Sequence[Sample], target: Sequence[Sample], recipe: Recipe) -> list[int]:
    """Each sample's group number. Target imagery needs groups only for thresholds of their own."""
    if not recipe.uses_groups:
        return [0] * (len(labelled) + len(target))
    grouped = recipe.group_thresholds or all(
        column_key(recipe.group_by) in sample.attributes for sample in target
    )
    names = values_of([*labelled, *target] if grouped else labelled, recipe.group_by)
    numbers = np.unique(names, return_inverse=True)[1].tolist()
    return list(numbers if grouped else numbers + [0] * len(target))


def _open_images(samples: Sequence[Sample], bands: Sequence[str], data: TrainingData) -> list[ImageFile]:
    images = [open_image(RasterSource(str(sample.image)), bands, data.bands) for sample in samples]
    unscaled = [index for index, imagery in enumerate(images) if imagery.grid.pixel_size_m() is None]
    if data.gsd is not None and not (unscaled and 0 < data.gsd < np.inf):
        raise InputError(
            "--gsd is the pixel size, in metres, of images that have no georeferencing. "
            "To choose the resolution to train at, give --model-gsd."
        )
    for index in unscaled:
        if gsd := data.gsd or samples[index].gsd:
            images[index] = replace(
                images[index], grid=replace(images[index].grid, stated_pixel_m=(gsd, gsd))
            )
    return images


def _training_gsd(images: Sequence[ImageFile], recipe: Recipe, initial: Model | None) -> float | None:
    if recipe.resize or recipe.model_gsd == "native":
        return None
    if recipe.model_gsd:
        return float(recipe.model_gsd)
    if initial:
        return initial.gsd
    known = [gsd for imagery in images if (gsd := imagery.grid.gsd())]
    return float(f"{statistics.median_low(known):.2g}") if known else None


def _prepare(scenes: Sequence[Scene], folder: Path, report: Callable[[int, int], None]) -> list[Scene]:
    budget = min(_MAX_CACHE_BYTES, shutil.disk_usage(folder).free // 2)
    totals = np.cumsum([scene.nbytes for scene in scenes])
    caches = [folder / f"{index}.npy" if total <= budget else None for index, total in enumerate(totals)]
    prepared = []
    pool = ThreadPoolExecutor(4)
    try:
        for scene in pool.map(Scene.prepared, scenes, caches):
            prepared.append(scene)
            report(len(prepared), len(scenes))
    finally:
        pool.shutdown(cancel_futures=True)
    return prepared
