"""Reading imagery at another ground resolution, or on another grid.

GDAL does not change the resolution, because it weights colours by whatever is tagged as alpha, and
treats nodata band by band.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from rasterio import warp
from rasterio.enums import Resampling

from geoseg.arrays import Array, Box, expand
from geoseg.errors import InputError
from geoseg.rasters.grid import (
    NOWHERE,
    SAME_PLACE_PIXELS,
    Grid,
    box_around,
    corners_on,
    extent_on,
    pixels_across,
    require_pixel_size,
)
from geoseg.rasters.imagery import ImageFileReader, ImageryReader, Level
from geoseg.rasters.strips import STRIP_PIXELS

MAX_COARSENESS = 4
# Imagery this close to the model's resolution is read as it is, since resampling would only blur it.
NATIVE_TOLERANCE = 0.07
# A source pixel that straddles two target pixels blurs them, so an overview must be this much finer.
_OVERVIEW_HEADROOM = 1.5
_CHUNK_PIXELS, _MOST_CHUNK_PIXELS, _TILE_ROWS = 2**21, 2**24, 512
_COMPLETE_BUT, _MOVED_ONLY = 1e-3, 1e-4
_ANY_CRS = "EPSG:3857"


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
    """Read `box` of `grid`, which covers the imagery's extent in any number of pixels.

    Returns uint8 pixels and the share of each that has data, or None if all are complete.
    Finer imagery is area-averaged and coarser imagery interpolated, from valid pixels only.
    """
    if isinstance(reader, ImageFileReader):
        return _read_scaled(reader, grid.box.shape, box)
    pixels, covered = (
        np.zeros((reader.imagery.channels, *box.shape), np.uint8),
        np.zeros(box.shape, np.float32),
    )
    for member in reader.members_on(grid.part(box)):
        part = extent_on(member.imagery.grid, grid).overlap(box)
        if part is None:
            continue
        room = 1 - covered[part.within(box)]
        if not (room > _COMPLETE_BUT).any():
            continue
        values, coverage = _read_placed(member, grid.part(part))
        share = room if coverage is None else np.minimum(room, coverage, dtype=np.float32).clip(0)
        canvas = pixels[part.within(box)]
        np.copyto(canvas, values, where=room == 1)
        # Where two files share a pixel, each counts for the part that it covers.
        seam = (room < 1) & (share > 0)
        weight = share[seam] / (share[seam] + 1 - room[seam])
        canvas[:, seam] = _rounded(values[:, seam] * weight + canvas[:, seam] * (1 - weight))
        covered[part.within(box)] += share
    return pixels, None if covered.min() >= 1 - _COMPLETE_BUT else covered


def valid_on(reader: ImageFileReader, target: Grid) -> Array | bool:
    """Where a file has data on `target`. On its own pixels, that may need no decoding."""
    box = _same_pixels(target, reader.imagery.grid)
    coverage = reader.read_valid(box) if box else _read_placed(reader, target)[1]
    return True if coverage is None else coverage >= 0.5


def fill_missing(pixels: Array, valid: Array) -> Array:
    """Mirror the picture into its missing parts. Any flat fill would sway how a network sees the rest."""
    if valid.all():
        return pixels
    # Across the border rather than along it, which would smear its few pixels.
    if np.count_nonzero(valid[1:] != valid[:-1]) > np.count_nonzero(valid[:, 1:] != valid[:, :-1]):
        return np.ascontiguousarray(_mirror_rows(pixels.swapaxes(1, 2), valid.T).swapaxes(1, 2))
    return _mirror_rows(pixels, valid)


def _mirror_rows(pixels: Array, valid: Array) -> Array:
    has_data = np.asarray(valid.any(axis=1))
    filled, rows = pixels.copy(), np.flatnonzero(has_data)
    row, column, source = _mirrored(valid[rows])
    starts = rows[row] * valid.shape[1]
    column += starts
    source += starts
    for plane in filled.reshape(len(pixels), -1):
        plane[column] = plane.take(source)
    _, empty, source = _mirrored(has_data[None])
    filled[:, empty] = filled[:, source]
    return filled


def _mirrored(valid: Array) -> tuple[Array, Array, Array]:
    """Each missing pixel's row and column, and the column to show there: to and fro in the nearest run."""
    size = valid.shape[1]
    rows, edges = np.divmod(np.flatnonzero(np.diff(valid, axis=1, prepend=False, append=False)), size + 1)
    rows, starts, stops = rows[::2], edges[::2], edges[1::2]
    # Two runs in a row share the gap between them.
    middles = np.where(rows[:-1] == rows[1:], (stops[:-1] + starts[1:] + 1) // 2, 0)
    firsts, lasts = np.append(0, middles), np.append(np.where(middles, middles, size), size)
    runs, columns = expand(np.concatenate([firsts, stops]), np.concatenate([starts, lasts]))
    rows, starts, lengths = (np.tile(values, 2)[runs] for values in (rows, starts, stops - starts))
    phase = (columns - starts) % (2 * lengths)
    return rows, columns, starts + np.minimum(phase, 2 * lengths - 1 - phase)


class _Axis(NamedTuple):
    """Target pixels `start` to `stop`, of which number i begins at source pixel `origin + i * scale`."""

    start: int
    stop: int
    scale: float
    origin: float = 0

    def shrunk(self, factor: float) -> _Axis:
        return self._replace(scale=self.scale * factor, origin=self.origin * factor)

    def inside(self, size: int) -> Array:
        """The share of each target pixel that lies on a source of this size."""
        edges = (self.origin + np.arange(self.start, self.stop + 1) * self.scale).clip(0, size)
        return np.asarray(np.diff(edges) / self.scale, np.float32)


def _read_scaled(reader: ImageFileReader, shape: tuple[int, int], box: Box) -> tuple[Array, Array | None]:
    """`box` of the file's own extent, in `shape` pixels."""
    own = reader.imagery.grid.box.shape
    if shape == own:
        return reader.read(box)
    level = _level_for(reader.imagery.levels, min(own[0] / shape[0], own[1] / shape[1]))

    def read(part: Box) -> tuple[Array, Array | None]:
        rows = _Axis(part.top, part.bottom, level.height / shape[0])
        return _read_weighted(reader, level, rows, _Axis(part.left, part.right, level.width / shape[1]))

    def full_rows(top: int) -> Array:
        """With the coverage as a last plane, in 255ths."""
        part = Box(top, 0, min(top + height, shape[0]), shape[1])
        pixels, coverage = read(part)
        shares = np.ones(part.shape) if coverage is None else coverage
        return np.concatenate([pixels, _rounded(255 * shares)[None]])

    if level.overview is not None or not reader.has_wide_strips:
        return read(box)
    height = max(1, STRIP_PIXELS * shape[0] // math.prod(own))
    planes = reader.rows.cut(shape, full_rows, height, box)
    return planes[:-1], None if planes[-1].min() == 255 else planes[-1] / np.float32(255)


def _read_placed(reader: ImageFileReader, target: Grid) -> tuple[Array, Array | None]:
    """All of `target`, which may lie anywhere, in any CRS."""
    own, (height, width) = reader.imagery.grid, target.box.shape
    if box := _same_pixels(target, own):
        return reader.read(box)
    corners = corners_on(target, target.box, own)
    (left, top), (right, bottom) = corners[0], corners[2]
    upright = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    is_upright = left < right and top < bottom and np.allclose(corners, upright, 0, SAME_PLACE_PIXELS)
    if reader.has_wide_strips or not is_upright:
        return _read_warped(reader, target)
    rows, columns = (
        _Axis(0, height, (bottom - top) / height, top),
        _Axis(0, width, (right - left) / width, left),
    )
    level = _level_for(reader.imagery.levels, min(rows.scale, columns.scale))
    pixels, coverage = _read_weighted(
        reader, level, rows.shrunk(level.shape[0] / own.height), columns.shrunk(level.shape[1] / own.width)
    )
    inside = rows.inside(own.height)[:, None] * columns.inside(own.width)
    return pixels, inside if coverage is None else inside * coverage


def _same_pixels(target: Grid, own: Grid) -> Box | None:
    """The box of `own` that `target` is, if it is one."""
    corners = corners_on(target, target.box, own)
    box = box_around(corners, own.box)
    return (
        box if box.shape == target.box.shape and np.array_equal(corners, corners_on(own, box, own)) else None
    )


def _read_warped(reader: ImageFileReader, target: Grid) -> tuple[Array, Array | None]:
    own = reader.imagery.grid
    # GDAL is only left to interpolate, between pixels of about the same size.
    fineness = pixels_across(target, own)
    if fineness >= 2:
        own = own.resized(*(math.ceil(size / int(fineness)) for size in own.box.shape))
    box = extent_on(target, own, margin=4)
    if box == NOWHERE:
        return np.zeros((reader.imagery.channels, *target.box.shape), np.uint8), np.zeros(
            target.box.shape, bool
        )
    pixels, coverage = _read_scaled(reader, own.box.shape, box)
    valid = np.ones(box.shape, bool) if coverage is None else coverage >= 0.5
    if valid.any():
        pixels = fill_missing(pixels, valid)
    source = own.part(box)

    def warped(planes: Array, resampling: Resampling) -> Array:
        result = np.zeros((len(planes), *target.box.shape), np.uint8)
        # Two rasters with no CRS share their coordinates.
        places = {"src_crs": source.crs or _ANY_CRS, "dst_crs": target.crs or _ANY_CRS}
        places |= {"src_transform": source.transform, "dst_transform": target.transform}
        warp.reproject(planes, result, resampling=resampling, **places)
        return result

    return warped(pixels, Resampling.cubic), warped(valid[None].view(np.uint8), Resampling.nearest)[0] > 0


def _read_weighted(
    reader: ImageFileReader, level: Level, rows: _Axis, columns: _Axis
) -> tuple[Array, Array | None]:
    top, row_weights = _weights(rows, level.shape[0])
    left, column_weights = _weights(columns, level.shape[1])
    source = Box(top, left, top + row_weights.shape[1], left + column_weights.shape[1])

    sums = np.zeros((reader.imagery.channels + 1, row_weights.shape[0], source.shape[1]), np.float32)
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


def _level_for(levels: tuple[Level, ...], scale: float) -> Level:
    """For a target whose pixels are `scale` of the raster's across."""
    height, width = levels[0].shape
    fine_enough = [
        level
        for level in levels
        if scale * min(level.shape[0] / height, level.shape[1] / width) >= _OVERVIEW_HEADROOM
    ]
    return min(fine_enough, key=lambda level: level.shape, default=levels[0])


def _weights(axis: _Axis, source_size: int) -> tuple[int, Any]:
    """The first source pixel needed, and the sparse (target, source) weights from there on."""
    from scipy.sparse import csc_array  # slow to import, and unused at the model's own resolution

    start, stop, scale = axis.start, axis.stop, axis.scale
    edges = np.arange(start, stop)[:, None] * scale + axis.origin
    # Averaging would blur pixels that are only moved.
    if scale > 1 + _MOVED_ONLY:
        taps = np.floor(edges) + np.arange(math.ceil(scale) + 1)
        weights = (np.minimum(taps + 1, edges + scale) - np.maximum(taps, edges)).clip(0) / scale
        # A pixel that sticks out past the source is the average of the rest.
        beyond = np.where((taps < 0) | (taps >= source_size), weights, 0)
        weights = (weights - beyond) / (1 - beyond.sum(axis=1, keepdims=True)).clip(1e-6)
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
