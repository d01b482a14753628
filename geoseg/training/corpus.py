"""From a user's files to checked scenes for training and validation."""

import logging
import shutil
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

import numpy as np
import shapely

from geoseg.data.labels import label_scheme, open_labels
from geoseg.data.polygons import PolygonFiles, PolygonLabels
from geoseg.data.samples import Sample, column_key, values_of
from geoseg.data.scenes import Scene
from geoseg.errors import InputError
from geoseg.models.model import Model
from geoseg.rasters.bands import RGB
from geoseg.rasters.grid import NOWHERE, box_around
from geoseg.rasters.imagery import ImageFile, Imagery, open_image
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import grid_at
from geoseg.rasters.sources import PathLike, RasterSource
from geoseg.schemes import Scheme, load_scheme
from geoseg.training.drawn_damage import undamaged_channel
from geoseg.training.holdout import hold_out
from geoseg.training.recipes import Recipe
from geoseg.vectors.files import VectorFile, optional_vector

logger = logging.getLogger(__name__)

_MAX_CACHE_BYTES = 32 * 2**30


@dataclass(frozen=True)
class TrainingData:
    """The samples found at `origin`, and what their files leave unsaid. `target` has no labels.

    Samples that need files of their own come as a function, which is given a folder to write them in.
    """

    origin: Path
    samples: Sequence[Sample] | Callable[[Path], Sequence[Sample]]
    target: Sequence[Sample] = ()
    class_field: str | None = None
    labels: PathLike | None = None
    area: PathLike | None = None
    gsd: float | None = None
    bands: Sequence[int] | None = None
    needs_pairs: bool = False
    trims_collars: bool = True


@dataclass(frozen=True)
class Corpus:
    train: list[Scene]
    validation: list[Scene]
    target: list[Scene]
    scheme: Scheme
    bands: tuple[str, ...]
    band_numbers: tuple[int, ...] | None
    gsd: float | None
    held_out: bool

    @property
    def scenes(self) -> list[Scene]:
        return self.train + self.validation + self.target

    @property
    def has_pairs(self) -> bool:
        return any(scene.before for scene in self.train)


def load_corpus(
    data: TrainingData,
    recipe: Recipe,
    initial: Model | None,
    cache: Path,
    report: Callable[[int, int], None],
    pairs: bool = False,
) -> Corpus:
    """Check every sample, and keep them resampled in the folder `cache` as far as the disk allows.

    With `pairs`, the scenes of a scheme of damage grades come with their before images.
    """
    labelled = _trainable(data.samples(cache) if callable(data.samples) else data.samples, data.origin)
    data = replace(data, bands=data.bands or (initial.band_numbers if initial else None))
    files = PolygonFiles(
        VectorFile.of(data.labels or "", "labels"),
        data.class_field,
        optional_vector(data.area, "area"),
    )
    if recipe.classes:
        labelled_as = load_scheme(recipe.classes)
    else:
        labelled_as = label_scheme(labelled, initial.scheme if initial else None, files)
    scheme = load_scheme(recipe.merge) if recipe.merge else labelled_as
    bands = initial.bands if initial else RGB
    if not initial and data.bands and len(data.bands) > len(RGB):
        bands = tuple(f"input {number}" for number in range(1, len(data.bands) + 1))
    pairs = pairs and undamaged_channel(scheme) is not None
    if pairs:
        labelled = _after_images(labelled)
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
        if data.area and sample.labels and (area := files.area_on(grid)) is not None:
            box = box_around(
                shapely.get_coordinates(area), grid.box if isinstance(labels, PolygonLabels) else box
            )
        if box != NOWHERE:
            before = _open_before(sample, imagery, bands, data) if pairs and sample.labels else None
            scenes.append(Scene(sample, imagery, grid, labels, area, scheme, merge, box, group, before))
    if pairs and any(sample.before for sample in labelled) and not any(scene.before for scene in scenes):
        raise InputError(f"{data.origin}: the before images do not overlap the labelled imagery")
    scenes = [scene for scene in _prepare(scenes, recipe, cache, report) if scene.cells]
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
    # Scores are against the labels as they were drawn.
    validation = [replace(scene, shift=(0, 0), before_shift=(0, 0)) for scene in validation]
    band_numbers = tuple(data.bands) if data.bands else None
    return Corpus(train, validation, target, scheme, bands, band_numbers, gsd, held_out)


def _trainable(samples: Sequence[Sample], origin: Path) -> list[Sample]:
    kept = [sample for sample in samples if sample.split != "test"]
    if all(sample.split == "val" for sample in kept):
        raise InputError(f"{origin}: holds only validation or test images, which are never trained on")
    if len(kept) < len(samples):
        logger.info("%d test images are not used.", len(samples) - len(kept))
    return kept


def _after_images(samples: Sequence[Sample]) -> list[Sample]:
    """Without the before images that are samples too, since each is seen beside its after image."""
    befores = {sample.before.resolve() for sample in samples if sample.before}
    if kept := [sample for sample in samples if sample.image.resolve() not in befores]:
        return kept
    raise InputError(f"{samples[0].image}: is its own before image")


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
    if not data.trims_collars:
        images = [replace(image, validity=replace(image.validity, collars=())) for image in images]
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


def _open_before(
    sample: Sample, after: ImageFile, bands: Sequence[str], data: TrainingData
) -> Imagery | None:
    if sample.before is None:
        return None
    before = open_image(RasterSource(str(sample.before)), bands, data.bands)
    if before.grid.crs and after.grid.crs and before.grid != after.grid:
        warped = Mosaic((before,), after.grid)
        return warped if warped.reader().touches(after.grid.box) else None
    if before.grid.box != after.grid.box:
        raise InputError(
            f"{sample.before}: is not the size of {sample.image}, so both need georeferencing to be compared"
        )
    return before


def _training_gsd(images: Sequence[ImageFile], recipe: Recipe, initial: Model | None) -> float | None:
    if recipe.resize or recipe.model_gsd == "native":
        return None
    if recipe.model_gsd:
        return float(recipe.model_gsd)
    if initial:
        return initial.gsd
    known = [gsd for imagery in images if (gsd := imagery.grid.gsd())]
    return float(f"{statistics.median_low(known):.2g}") if known else None


def _prepare(
    scenes: Sequence[Scene], recipe: Recipe, folder: Path, report: Callable[[int, int], None]
) -> list[Scene]:
    budget = min(_MAX_CACHE_BYTES, shutil.disk_usage(folder).free // 2)
    totals = np.cumsum([scene.nbytes for scene in scenes])
    caches = [folder / f"{index}.npy" if total <= budget else None for index, total in enumerate(totals)]
    prepared = []
    pool = ThreadPoolExecutor(4)
    try:
        for scene in pool.map(Scene.prepared, scenes, caches, repeat(recipe.onto_roofs)):
            prepared.append(scene)
            report(len(prepared), len(scenes))
    finally:
        pool.shutdown(cancel_futures=True)
    return prepared
