"""Which pixels of a raster hold data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from geoseg.arrays import Array, Box
from geoseg.rasters.bands import sample_boxes, sample_level
from geoseg.rasters.collars import Collar, find_collars
from geoseg.rasters.grid import CellFlags
from geoseg.rasters.sources import Dataset

_SAMPLED_BLOCKS = 500


@dataclass(frozen=True)
class Validity:
    """The ways in which pixels of `bands` can be missing. Any of them makes a pixel missing."""

    bands: tuple[int, ...]
    other_bands: tuple[int, ...]
    nodata: float | None
    may_be_nan: bool
    alpha_band: int | None
    mask_band: bool
    stored_blocks: CellFlags | None
    collars: tuple[Collar, ...] = ()

    @classmethod
    def of(
        cls,
        levels: Sequence[Dataset],
        bands: Sequence[int],
        nodata: float | None,
        gsd: float | None,
        collars: bool,
    ) -> Validity:
        """`levels` are the raster and its overviews."""
        dataset, sample = levels[0], sample_level(levels)
        tagged = [band for band, tag in enumerate(dataset.colorinterp, 1) if tag == ColorInterp.alpha]
        alpha = next((band for band in tagged if band not in bands and _is_opacity(sample, band)), None)
        dtype = np.dtype(dataset.dtypes[bands[0] - 1])
        values = nodata, dataset.nodatavals[bands[0] - 1]
        marked = cls(
            bands=tuple(bands),
            other_bands=tuple(band for band in dataset.indexes if band not in (*bands, alpha)),
            nodata=next((value for value in values if value is not None and _can_hold(dtype, value)), None),
            may_be_nan=dtype.kind == "f",
            alpha_band=alpha,
            mask_band=has_mask_band(dataset),
            stored_blocks=_stored_blocks(dataset),
        )

        def may_be_fill(run: Box) -> bool:
            """Not if a mask covers it already, or another band sees into it. A nodata value misses fringe."""
            valid = marked.read(dataset, run, None)
            others = (dataset.read(band, window=run.ranges) for band in marked.other_bands)
            return (valid is None or bool(valid.any())) and all(len(np.unique(band)) == 1 for band in others)

        return replace(marked, collars=find_collars(levels, bands, gsd, may_be_fill)) if collars else marked

    @property
    def needs_values(self) -> bool:
        return self.nodata is not None or self.may_be_nan

    @property
    def is_complete(self) -> bool:
        return not (
            self.needs_values or self.alpha_band or self.mask_band or self.stored_blocks or self.collars
        )

    def touches(self, box: Box, shape: tuple[int, int]) -> bool:
        """False if `box` of the level of this `shape` is known to be empty without reading it."""
        if self.stored_blocks and not self.stored_blocks.any_in(box, shape):
            return False
        return not any(collar.filled.all_in(box, shape) for collar in self.collars)

    def read(self, dataset: Dataset, box: Box, values: Array | None) -> Array | None:
        """True where `box` has data, or None if it all does. `values` is needed if `needs_values`."""
        masks = [~collar.covers(dataset, self.bands, box) for collar in self.collars]
        if values is not None and self.needs_values:
            # One band at the nodata value is a shadow or a white roof, not a hole.
            present = self._any_present(values)
            if self.nodata is not None and self.other_bands and not present.all():
                present |= self._any_present(dataset.read(self.other_bands, window=box.ranges))
            masks.append(present)
        if self.stored_blocks:
            masks.append(self.stored_blocks.over(box, dataset.shape))
        if self.alpha_band:
            masks.append(dataset.read(self.alpha_band, window=box.ranges) > 0)
        if self.mask_band:
            masks.append(dataset.read_masks(1, window=box.ranges) > 0)
        valid: Array | None = reduce(np.logical_and, masks) if masks else None
        return None if valid is None or valid.all() else valid

    def _any_present(self, values: Array) -> Array:
        present = (
            np.isfinite(values)
            if self.nodata is None
            else values != np.array(self.nodata).astype(values.dtype)
        )
        if self.nodata is not None and self.may_be_nan:
            present &= np.isfinite(values)
        return np.asarray(present.any(axis=0))


def has_mask_band(dataset: Dataset) -> bool:
    return bool(dataset.mask_flag_enums[0] == [MaskFlags.per_dataset])


def _can_hold(dtype: np.dtype[Any], value: float) -> bool:
    if dtype.kind == "f":
        return math.isfinite(value)
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _is_opacity(sample: Dataset, band: int) -> bool:
    """Tell real alpha, which is mostly clear or opaque, from near-infrared tagged as alpha."""
    values = np.concatenate(
        [sample.read(band, window=box.ranges).ravel() for box in sample_boxes(sample.shape)]
    )
    shown = values[values > 0]
    return not shown.size or bool(np.mean(shown >= 0.95 * shown.max()) > 0.5)


def _stored_blocks(dataset: Dataset) -> CellFlags | None:
    """None unless it is a sparse GeoTIFF. A sample tells, since asking about every block takes a while."""
    if dataset.driver != "GTiff":
        return None
    block = dataset.block_shapes[0]
    rows, columns = (-(-size // side) for size, side in zip(dataset.shape, block, strict=True))
    bands = (1,) if dataset.profile.get("interleave") == "pixel" else dataset.indexes

    def is_stored(number: int) -> bool:
        tag = f"BLOCK_OFFSET_{number % columns}_{number // columns}"
        return any(dataset.get_tag_item(tag, "TIFF", bidx=band) for band in bands)

    count = rows * columns
    if all(map(is_stored, np.linspace(0, count - 1, min(count, _SAMPLED_BLOCKS)).astype(int).tolist())):
        return None
    stored = np.fromiter(map(is_stored, range(count)), bool, count)
    return CellFlags(stored.reshape(rows, columns), block, dataset.shape)
