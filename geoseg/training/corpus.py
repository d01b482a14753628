"""From a user's files to checked scenes for training and validation."""

import logging
import shutil
import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.io.bands import RGB
from geoseg.io.grid import Grid
from geoseg.io.imagery import Imagery, open_imagery
from geoseg.io.rasters import RasterSource
from geoseg.io.resample import grid_at
from geoseg.io.vectors import find_field, read_polygons
from geoseg.models.model import Model
from geoseg.schemes import NODATA, Scheme, load_scheme
from geoseg.training.holdout import hold_out
from geoseg.training.label_schemes import label_scheme
from geoseg.training.labels import Labels, box_around, mask_labels, polygon_labels, xbd_labels
from geoseg.training.layouts import VECTOR_SUFFIXES, Sample, find_samples
from geoseg.training.recipes import Recipe
from geoseg.training.scenes import Scene

logger = logging.getLogger(__name__)

_CLASS_FIELDS = ("class", "damage", "subtype", "label")
_MAX_CACHE_BYTES = 32 * 2**30
_POLYGON_MARGIN = 16


@dataclass(frozen=True)
class DataOptions:
    """Where the data is, and what its files leave unsaid."""

    data: Path
    labels: Path | None = None
    class_field: str | None = None
    area: Path | None = None
    gsd: float | None = None
    bands: Sequence[int] | None = None


@dataclass(frozen=True)
class Corpus:
    train: list[Scene]
    validation: list[Scene]
    scheme: Scheme
    bands: tuple[str, ...]
    gsd: float | None
    held_out: bool


def load_corpus(
    options: DataOptions,
    recipe: Recipe,
    initial: Model | None,
    cache_folder: Path,
    report: Callable[[int, int], None],
) -> Corpus:
    """Check every sample, and keep them resampled in `cache_folder` as far as the disk allows."""
    samples = find_samples(options.data, options.labels)
    polygons = _Polygons(options.class_field)
    if recipe.classes:
        labelled_as = load_scheme(recipe.classes)
    else:
        labelled_as = label_scheme(samples, initial.scheme if initial else None, polygons.classes)
    scheme = load_scheme(recipe.merge) if recipe.merge else labelled_as
    merge = np.full(NODATA + 1, NODATA, np.uint8)
    merge[: len(labelled_as.classes)] = labelled_as.channels_in(scheme)

    bands = initial.bands if initial else RGB
    if not initial and options.bands and len(options.bands) > len(RGB):
        bands = tuple(f"input {number}" for number in range(1, len(options.bands) + 1))
    images = _open_images(samples, bands, options)
    gsd = _training_gsd(images, recipe, initial)
    scenes = []
    for sample, imagery in zip(samples, images, strict=True):
        grid = imagery.grid.resized(recipe.resize, recipe.resize) if recipe.resize else imagery.grid
        grid = grid_at(grid, gsd, str(sample.image))
        area = polygons.on_grid(options.area, grid)[0] if options.area else None
        labels = _labels(sample, imagery.grid, grid, labelled_as, polygons, area)
        if min(labels.box.shape) > 0:
            scenes.append(Scene(sample, imagery, grid, labels, area, scheme, merge, labels.box))
    scenes = [scene for scene in _prepare(scenes, cache_folder, report) if scene.cells]
    if not scenes:
        within = f" within {options.area}" if options.area else ""
        raise InputError(f"{samples[0].labels}: the labels do not overlap any data in {options.data}{within}")
    if len(scenes) < len(samples):
        logger.info(
            "%d of %d images have no labels and are left out.", len(samples) - len(scenes), len(samples)
        )
    train = [scene for scene in scenes if scene.sample.split != "val"]
    validation = [scene for scene in scenes if scene.sample.split == "val"]
    if not train:
        raise InputError(f"{options.data}: holds only validation images, which are never trained on")
    if validation:
        return Corpus(train, validation, scheme, bands, gsd, held_out=False)
    return Corpus(*hold_out(train, recipe.holdout), scheme, bands, gsd, held_out=True)


def _open_images(samples: Sequence[Sample], bands: Sequence[str], options: DataOptions) -> list[Imagery]:
    images = [open_imagery(RasterSource(str(sample.image)), bands, options.bands) for sample in samples]
    unscaled = [index for index, imagery in enumerate(images) if imagery.grid.pixel_size_m() is None]
    if options.gsd is not None and not (unscaled and 0 < options.gsd < np.inf):
        raise InputError(
            "--gsd is the pixel size, in metres, of images that have no georeferencing. "
            "To choose the resolution to train at, give --model-gsd."
        )
    for index in unscaled:
        if gsd := options.gsd or samples[index].gsd:
            images[index] = replace(
                images[index], grid=replace(images[index].grid, stated_pixel_m=(gsd, gsd))
            )
    return images


def _training_gsd(images: Sequence[Imagery], recipe: Recipe, initial: Model | None) -> float | None:
    if recipe.resize or recipe.model_gsd == "native":
        return None
    if recipe.model_gsd:
        return float(recipe.model_gsd)
    if initial:
        return initial.gsd
    known = [gsd for imagery in images if (gsd := imagery.grid.gsd())]
    return float(f"{statistics.median_low(known):.2g}") if known else None


class _Polygons:
    """Vector files, each read once however many images they label."""

    def __init__(self, class_field: str | None) -> None:
        self._class_field, self._read = class_field, cache(read_polygons)
        self._in_crs = cache(lambda path, wkt: self._read(path).to_crs(wkt))

    def classes(self, path: Path) -> list[Any]:
        frame = self._read(path)
        usual = [name for name in _CLASS_FIELDS if name in map(str.lower, frame.columns)]
        if not self._class_field and len(usual) != 1:
            fields = ", ".join(name for name in frame.columns if name != "geometry") or "none"
            raise InputError(
                f"{path}: say which field holds the class with --class-field. Its fields are: {fields}"
            )
        values = frame[find_field(frame.columns, self._class_field or usual[0], path)]
        return list(values.astype(object).where(values.notna(), ""))

    def on_grid(self, path: Path, grid: Grid) -> tuple[Array, Array]:
        """The polygons that reach into `grid`, in its pixels, and their positions in the file."""
        frame = self._read(path)
        if grid.crs and frame.crs is None:
            raise InputError(
                f"{path}: has no CRS, so it cannot be placed on the imagery. Assign one and save it."
            )
        if grid.crs:
            frame = self._in_crs(path, grid.crs.to_wkt())
        extent = shapely.transform(shapely.box(0, 0, grid.width, grid.height), grid.to_crs_coordinates)
        found = np.sort(frame.sindex.query(extent, predicate="intersects"))
        return shapely.transform(frame.geometry.to_numpy()[found], grid.to_pixel_coordinates), found


def _labels(
    sample: Sample, image: Grid, grid: Grid, scheme: Scheme, polygons: _Polygons, area: Array | None
) -> Labels:
    reach = grid.box if area is None else box_around(shapely.get_coordinates(area), grid)
    if sample.is_xbd:
        return replace(xbd_labels(sample.labels, image, grid, scheme), box=reach)
    if sample.labels.suffix.lower() not in VECTOR_SUFFIXES:
        mask = mask_labels(sample.labels, image, grid, scheme, sample.paired, sample.touching)
        return replace(mask, box=mask.box.overlap(reach) or Box(0, 0, 0, 0))
    shapes, found = polygons.on_grid(sample.labels, grid)
    classes = polygons.classes(sample.labels)
    if sample.paired and classes and not len(found):
        raise InputError(f"{sample.labels}: the labels do not overlap {sample.image}")
    if area is None and not sample.paired:
        # Nobody labels a whole orthomosaic, and the buildings beyond the labels are not background.
        reach = box_around(shapely.get_coordinates(shapes), grid, _POLYGON_MARGIN)
    return polygon_labels(shapes, [classes[index] for index in found], scheme, reach, sample.labels)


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
