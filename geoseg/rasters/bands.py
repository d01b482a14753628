"""Which bands of a raster hold the picture, and where to sample it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from geoseg.arrays import Box
from geoseg.errors import InputError
from geoseg.rasters.sources import Dataset

RGB = ("red", "green", "blue")
SAMPLE_SIDE, SAMPLES_PER_SIDE = 96, 16
_LEAST_SAMPLE_SIDE = 1024


def choose_bands(
    dataset: Dataset, name: str, wanted: Sequence[str], given: Sequence[int] | None
) -> list[int]:
    """Band numbers for a model's inputs, from `given` or else from the colour tags."""
    if given is not None:
        if len(given) not in (1, len(wanted)):
            raise InputError(f"--bands names {len(given)} bands, but the model takes {len(wanted)}")
        if not all(1 <= band <= dataset.count for band in given):
            raise InputError(
                f"{name}: has no bands {','.join(map(str, given))}. Give --bands, from 1 to {dataset.count}."
            )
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


def layout_of(dataset: Dataset) -> tuple[str, ...]:
    """The same for rasters of one product, whose bands hold the same things."""
    return *dataset.dtypes, *(tag.name for tag in dataset.colorinterp), *map(str, dataset.descriptions)


def is_tiled(dataset: Dataset) -> bool:
    return bool(dataset.block_shapes[0][1] < dataset.width)


def sample_level(levels: Sequence[Any]) -> Any:
    """Of a raster and its overviews, the coarsest that is still large enough to sample."""
    return [levels[0], *(level for level in levels if max(level.shape) >= _LEAST_SAMPLE_SIDE)][-1]


def sample_boxes(shape: tuple[int, int], per_side: int = SAMPLES_PER_SIDE) -> list[Box]:
    """Squares spread evenly over a raster, so that a huge one is judged without reading it all."""

    def spans(size: int) -> list[tuple[int, int]]:
        count = min(per_side, math.ceil(size / SAMPLE_SIDE))
        centres = (np.arange(count) + 0.5) * size / count
        starts = (centres - SAMPLE_SIDE / 2).clip(0, max(0, size - SAMPLE_SIDE)).astype(int).tolist()
        return [(start, min(size, start + SAMPLE_SIDE)) for start in starts]

    rows, columns = map(spans, shape)
    return [Box(top, left, bottom, right) for top, bottom in rows for left, right in columns]
