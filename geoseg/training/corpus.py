"""From a user's files to checked scenes for training and validation."""

import logging
import shutil
import statistics
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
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
from geoseg.threads import FEW_THREADS, in_order
from geoseg.training.drawn_damage import undamaged_channel
from geoseg.training.holdout import hold_out
from geoseg.training.recipes import Recipe
from geoseg.vectors.files import VectorFile, optional_vector

logger = logging.getLogger(__name__)

# Takes the name of a stage, how much of it is done, and how much there is.
Show = Callable[[str, int, int], None]

_MAX_CACHE_BYTES = 32 * 2**30


@dataclass(frozen=True)
class TrainingData:
    """The samples found at `origin`, and what their files leave unsaid. `target` has no labels.

    Samples that need files of their own come as a function, which is given a folder to write them in.
    A run that `began_in_version_1` reads all its imagery first, and takes a collar for data.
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
    began_in_version_1: bool = False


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
    def groups(self) -> int:
        return 1 + max(scene.group for scene in self.scenes)

    @property
    def has_pairs(self) -> bool:
        return any(scene.before for scene in self.train)


def load_corpus(
    data: TrainingData,
    recipe: Recipe,
    initial: Model | None,
    cache: Path,
    show: Show,
    pairs: bool = False,
) -> Corpus:
    """Check every sample, and keep them resampled in the folder `cache` as far as the disk allows.

    A run with fewer patches than images checks only the labels and headers of those that it trains on,
    and reads its patches from their files.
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
    needs_all = recipe.onto_roofs or data.target or data.began_in_version_1
    is_brief = recipe.steps * recipe.batch_size < len(labelled) and not needs_all
    opener = partial(
        open_image, wanted=bands, bands=data.bands, collars=not (is_brief or data.began_in_version_1)
    )
    reopen = partial(opener, collars=True) if is_brief else None
    opening = [partial(_open_dates, sample, opener, pairs) for sample in samples]
    afters, befores = zip(*_run_all(opening, "Opening the images", show), strict=True)
    images = _with_scales(afters, samples, data.gsd)
    gsd, merge = _training_gsd(images, recipe, initial), labelled_as.merge_table(scheme)
    groups = _groups(labelled, data.target, recipe)
    scenes = []
    for sample, imagery, earlier, group in zip(samples, images, befores, groups, strict=True):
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
            before = _placed_before(earlier, imagery) if earlier else None
            scenes.append(
                Scene(sample, imagery, grid, labels, area, scheme, merge, box, group, before, reopen)
            )
    if pairs and any(sample.before for sample in labelled) and not any(scene.before for scene in scenes):
        raise InputError(f"{data.origin}: the before images do not overlap the labelled imagery")
    if is_brief:
        scenes = _run_all([scene.counted for scene in scenes], "Checking the labels", show)
    else:
        scenes = _prepare(scenes, recipe, cache, show)
    scenes = [scene for scene in scenes if scene.cells]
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
    if is_brief:
        # These are read over and over.
        validation = _prepare(validation, recipe, cache, show)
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


def _open_dates(
    sample: Sample, opener: Callable[[RasterSource], ImageFile], pairs: bool
) -> tuple[ImageFile, ImageFile | None]:
    after = opener(RasterSource(str(sample.image)))
    is_paired = pairs and sample.labels and sample.before
    return after, opener(RasterSource(str(sample.before))) if is_paired else None


def _with_scales(
    images: Sequence[ImageFile], samples: Sequence[Sample], given: float | None
) -> list[ImageFile]:
    unscaled = [index for index, imagery in enumerate(images) if imagery.grid.pixel_size_m() is None]
    if given is not None and not (unscaled and 0 < given < np.inf):
        raise InputError(
            "--gsd is the pixel size, in metres, of images that have no georeferencing. "
            "To choose the resolution to train at, give --model-gsd."
        )
    scaled = list(images)
    for index in unscaled:
        if gsd := given or samples[index].gsd:
            scaled[index] = replace(
                images[index], grid=replace(images[index].grid, stated_pixel_m=(gsd, gsd))
            )
    return scaled


def _placed_before(before: ImageFile, after: ImageFile) -> Imagery | None:
    if before.grid.crs and after.grid.crs and before.grid != after.grid:
        warped = Mosaic((before,), after.grid)
        return warped if warped.reader().touches(after.grid.box) else None
    if before.grid.box != after.grid.box:
        raise InputError(
            f"{before.source}: is not the size of {after.source}, so both need georeferencing to be compared"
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


def _prepare(scenes: Sequence[Scene], recipe: Recipe, folder: Path, show: Show) -> list[Scene]:
    budget = min(_MAX_CACHE_BYTES, shutil.disk_usage(folder).free // 2)
    totals = np.cumsum([scene.nbytes for scene in scenes])
    tasks = [
        partial(scene.prepared, folder / f"{index}.npy" if total <= budget else None, recipe.onto_roofs)
        for index, (scene, total) in enumerate(zip(scenes, totals, strict=True))
    ]
    return _run_all(tasks, "Checking the data", show)


def _run_all[Result](tasks: Sequence[Callable[[], Result]], stage: str, show: Show) -> list[Result]:
    results: list[Result] = []
    show(stage, 0, len(tasks))
    with closing(in_order(tasks, FEW_THREADS, ahead=4)) as finished:
        for result in finished:
            results.append(result)
            show(stage, len(results), len(tasks))
    return results
