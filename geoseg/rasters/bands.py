"""Which bands of a raster hold the picture, and which pixels hold data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.sources import Dataset
from geoseg.rasters.sparse import StoredBlocks

RGB = ("red", "green", "blue")
_SAMPLE_SIDE = 768
_PATCH = 48


def choose_bands(
    dataset: Dataset, name: str, wanted: Sequence[str], given: Sequence[int] | None
) -> list[int]:
    """Band numbers for a model's inputs, from `given` or else from the colour tags."""
    if given is not None:
        if len(given) not in (1, len(wanted)):
            raise InputError(f"--bands names {len(given)} bands, but the model takes {len(wanted)}")
        if not all(1 <= band <= dataset.count for band in given):
            raise InputError(f"{name}: --bands must be from 1 to {dataset.count}, its number of bands")
        return list(given)
    tagged = {tag.name: band for band, tag in enumerate(dataset.colorinterp, 1)}
    described = {text.lower(): band for band, text in enumerate(dataset.descriptions, 1) if text}
    # Descriptions come first: GDAL tags any three 8-bit bands as RGB, whatever they hold.
    for labels in described, tagged:
        if all(colour in labels for colour in wanted):
            return [labels[colour] for colour in wanted]
    picture = [band for band, tag in enumerate(dataset.colorinterp, 1) if tag != ColorInterp.alpha]
    if len(picture) == len(wanted) or (len(picture) == 1 and tuple(wanted) == RGB):
        return picture
    if dataset.count == len(wanted) > len(RGB):
        return list(dataset.indexes)
    raise InputError(
        f"{name}: it does not say which of its {dataset.count} bands are {', '.join(wanted)}. "
        "Give --bands, such as --bands 3,2,1."
    )


def sample_boxes(dataset: Dataset) -> list[Box]:
    """Patches spread evenly over a raster, so that a huge one is judged without reading it all."""

    def spans(size: int) -> list[tuple[int, int]]:
        if size <= 2 * _SAMPLE_SIDE:
            return [(0, size)]
        starts = np.linspace(0, size - _PATCH, _SAMPLE_SIDE // _PATCH).astype(int).tolist()
        return [(start, start + _PATCH) for start in starts]

    rows, columns = spans(dataset.height), spans(dataset.width)
    return [Box(top, left, bottom, right) for top, bottom in rows for left, right in columns]


def sample_overview(dataset: Dataset) -> int | None:
    """The coarsest overview that is still large enough to sample."""
    side = max(dataset.shape)
    levels = [level for level, factor in enumerate(dataset.overviews(1)) if side / factor >= _SAMPLE_SIDE / 2]
    return max(levels, default=None)


def has_mask_band(dataset: Dataset) -> bool:
    return bool(dataset.mask_flag_enums[0] == [MaskFlags.per_dataset])


@dataclass(frozen=True)
class Validity:
    """The ways a raster marks missing pixels. Any of them makes a pixel missing."""

    nodata: float | None
    may_be_nan: bool
    alpha_band: int | None
    mask_band: bool
    other_bands: tuple[int, ...]
    blocks: StoredBlocks | None

    @classmethod
    def of(cls, dataset: Dataset, sample: Dataset, bands: Sequence[int], nodata: float | None) -> "Validity":
        tagged = [band for band, tag in enumerate(dataset.colorinterp, 1) if tag == ColorInterp.alpha]
        alpha = next((band for band in tagged if band not in bands and _is_opacity(sample, band)), None)
        dtype = np.dtype(dataset.dtypes[bands[0] - 1])
        if nodata is None or not _can_hold(dtype, nodata):
            nodata = dataset.nodatavals[bands[0] - 1]
        others = tuple(band for band in dataset.indexes if band not in (*bands, alpha))
        nodata = None if nodata is None or not _can_hold(dtype, nodata) else nodata
        return cls(nodata, dtype.kind == "f", alpha, has_mask_band(dataset), others, StoredBlocks.of(dataset))

    @property
    def needs_values(self) -> bool:
        return self.nodata is not None or self.may_be_nan

    @property
    def is_complete(self) -> bool:
        return not (self.needs_values or self.alpha_band or self.mask_band or self.blocks)

    def read(self, dataset: Dataset, box: Box, values: Array | None) -> Array | None:
        """True where `box` has data, or None if it all does. `values` is needed if `needs_values`."""
        masks = []
        if values is not None and self.needs_values:
            # One band at the nodata value is a shadow or a white roof, not a hole.
            masks.append(self._any_present(values))
            if self.nodata is not None and self.other_bands and not masks[0].all():
                masks[0] |= self._any_present(dataset.read(self.other_bands, window=box.ranges))
        if self.blocks:
            masks.append(self.blocks.valid(box, dataset.shape))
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


def _can_hold(dtype: np.dtype[Any], value: float) -> bool:
    if dtype.kind == "f":
        return math.isfinite(value)
    return float(value).is_integer() and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max


def _is_opacity(sample: Dataset, band: int) -> bool:
    """Tell real alpha, which is mostly clear or opaque, from near-infrared tagged as alpha."""
    values = np.concatenate([sample.read(band, window=box.ranges).ravel() for box in sample_boxes(sample)])
    shown = values[values > 0]
    return not shown.size or bool(np.mean(shown >= 0.95 * shown.max()) > 0.5)
