"""Reading imagery at another ground resolution.

GDAL's resampling is not used because it weights colours by whatever is tagged as alpha, and
treats nodata band by band.
"""

import math
from typing import Any

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid, require_pixel_size
from geoseg.rasters.imagery import ImageryReader, Level

MAX_COARSENESS = 4
# Imagery this close to the model's resolution is read as it is, since resampling would only blur it.
NATIVE_TOLERANCE = 0.07
# A source pixel that straddles two target pixels blurs them, so an overview must be this much finer.
_OVERVIEW_HEADROOM = 1.5
_CHUNK_PIXELS, _MOST_CHUNK_PIXELS, _TILE_ROWS = 2**21, 2**24, 512


def grid_at(grid: Grid, gsd: float | None, name: str) -> Grid:
    """The same extent in pixels of a model's ground resolution, or as it is if the model has none."""
    if gsd is None:
        return grid
    width_m, height_m = require_pixel_size(grid, name)
    if max(width_m, height_m) > MAX_COARSENESS * gsd:
        raise InputError(
            f"{name}: at {max(width_m, height_m):,.2f} m per pixel it is too coarse for the model, "
            f"which works at {gsd:g} m and accepts up to {MAX_COARSENESS * gsd:g} m. "
            "If the file's scale is wrong, give the true one with --gsd."
        )
    y_scale, x_scale = height_m / gsd, width_m / gsd
    if max(abs(y_scale - 1), abs(x_scale - 1)) <= NATIVE_TOLERANCE:
        return grid
    return grid.resized(max(1, round(grid.height * y_scale)), max(1, round(grid.width * x_scale)))


def read_resampled(reader: ImageryReader, grid: Grid, box: Box) -> tuple[Array, Array | None]:
    """Read `box` of `grid`, which covers the imagery's extent in another number of pixels.

    Returns uint8 pixels and the share of each that has data, or None if all are complete.
    Finer imagery is area-averaged and coarser imagery interpolated, from valid pixels only.
    """
    if grid.box == reader.imagery.grid.box:
        return reader.read(box)
    level = _level_for(reader.imagery.levels, grid)
    top, row_weights = _weights(box.top, box.bottom, grid.height, level.height)
    left, column_weights = _weights(box.left, box.right, grid.width, level.width)
    source = Box(top, left, top + row_weights.shape[1], left + column_weights.shape[1])

    sums = np.zeros((reader.imagery.channels + 1, box.shape[0], source.shape[1]), np.float32)
    complete = True
    for chunk in _chunks(source):
        pixels, valid = reader.read(chunk, level.overview)
        weights = row_weights[:, chunk.top - top : chunk.bottom - top]
        reached = slice(weights.indices.min(), weights.indices.max() + 1)
        weights = weights[reached]
        if valid is None:
            sums[-1, reached] += weights.sum(axis=1)[:, None]
            planes = [*pixels]
        else:
            complete = False
            planes = [*(pixels * valid), valid] if valid.any() else []
        for total, plane in zip(sums, planes, strict=False):
            total[reached] += weights @ plane.astype(np.float32)

    resampled = np.stack([(column_weights @ total.T).T for total in (sums[:-1] if complete else sums)])
    if complete:
        return _rounded(resampled), None
    coverage = resampled[-1]
    return _rounded(resampled[:-1] / np.maximum(coverage, 1e-6)), coverage


def fill_missing(pixels: Array, valid: Array) -> Array:
    """Give missing pixels the window's mean colour, so that their edge looks like no roof's."""
    if valid.all():
        return pixels
    kept = pixels * valid
    mean = (kept.reshape(len(kept), -1).sum(axis=1) / np.count_nonzero(valid)).round().astype(np.uint8)
    return np.asarray(kept + mean[:, None, None] * ~valid)


def _chunks(box: Box) -> list[Box]:
    """Strips that end where a file's tiles do, so that none is decoded twice."""
    width = box.shape[1]
    rows = min(
        _TILE_ROWS * max(1, _CHUNK_PIXELS // (_TILE_ROWS * width)), max(1, _MOST_CHUNK_PIXELS // width)
    )
    strips = box._replace(top=box.top - box.top % rows).tiles(rows, width)
    return [strip._replace(top=max(strip.top, box.top)) for strip in strips]


def _rounded(values: Array) -> Array:
    return (values + 0.5).clip(0, 255).astype(np.uint8, order="C")


def _level_for(levels: tuple[Level, ...], grid: Grid) -> Level:
    fine_enough = [
        level
        for level in levels
        if min(level.height / grid.height, level.width / grid.width) >= _OVERVIEW_HEADROOM
    ]
    return min(fine_enough, key=lambda level: level.width, default=levels[0])


def _weights(start: int, stop: int, target_size: int, source_size: int) -> tuple[int, Any]:
    """The first source pixel needed, and the sparse (target, source) weights from there on."""
    from scipy.sparse import csc_array  # slow to import, and unused at the model's own resolution

    scale = source_size / target_size
    edges = np.arange(start, stop)[:, None] * scale
    if scale >= 1:
        taps = np.floor(edges) + np.arange(math.ceil(scale) + 1)
        weights = (np.minimum(taps + 1, edges + scale) - np.maximum(taps, edges)).clip(0) / scale
    else:
        centres = edges + scale / 2 - 0.5
        taps = np.floor(centres) + np.arange(-1, 3)
        weights = _cubic(np.abs(taps - centres))
    taps = taps.clip(0, source_size - 1).astype(np.int32)
    first = int(taps.min())
    targets = np.repeat(np.arange(stop - start, dtype=np.int32), taps.shape[1])
    return first, csc_array((weights.ravel().astype(np.float32), (targets, taps.ravel() - first)))


def _cubic(distance: Array) -> Array:
    """Keys' cubic convolution kernel, for distances up to 2."""
    near = (1.5 * distance - 2.5) * distance**2 + 1
    far = ((-0.5 * distance + 2.5) * distance - 4) * distance + 2
    return np.where(distance <= 1, near, far)
