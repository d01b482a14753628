"""Imagery from before the event, registered onto the imagery from after it.

Colours and roofs change between the dates, but most edges stay: roads, fields, the buildings that
stand. So the dates are matched by the direction of their edges, in places all over the scene, and the
matches are added up. What has changed, or lies under cloud, agrees on no shift and drops out.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from affine import Affine

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.grid import NOWHERE, Grid, extent_on, points_on, require_place_on_earth
from geoseg.rasters.imagery import ImageFile, Imagery, ImageryReader
from geoseg.rasters.mosaic import Mosaic, stretched_alike
from geoseg.rasters.resample import read_resampled

logger = logging.getLogger(__name__)

# Columns and rows of the grid that buildings are found on.
Shift = tuple[float, float]

_MOST_SHIFT_M = 24
_CELL_M, _PLACE_CELLS = 1.0, 256
_PLACES, _TRIES_PER_PLACE = 12, 8
# How many standard deviations of the other shifts' matches the best one must stand out by.
_LEAST_PROMINENCE = 5
_PEAK_CELLS = 5
# Files whose shifts differ by less are moved alike, so that no gap opens between them.
_SAME_SHIFT_M = 3


@dataclass(frozen=True)
class Registration:
    """`shifts` are what each file is moved by. `shift_m` is the move east and north that fits them best."""

    shifts: tuple[Shift, ...] = ()
    shift_m: tuple[float, float] | None = None


def before_images_on(after: Imagery, images: Sequence[ImageFile]) -> tuple[ImageFile, ...]:
    """Those that reach into `after`, which they must be able to be placed on."""
    after_ids = set(map(_file_id, after.members))
    for image in images:
        if _file_id(image) in after_ids:
            raise InputError(f"{image.source}: is given as both the before and the after image")
    placed = [_placed(image, after, len(images)) for image in images]
    overlapping = [image for image in placed if extent_on(image.grid, after.grid) != NOWHERE]
    if not overlapping:
        raise _no_overlap(after, images)
    return stretched_alike(overlapping)


def moved_onto(after: Imagery, grid: Grid, images: Sequence[ImageFile], shifts: Sequence[Shift]) -> Mosaic:
    """The `images` as one, on the extent of `after`. Each is moved by its shift, in pixels of `grid`."""
    moved = []
    for image, shift in zip(images, shifts, strict=True):
        top, left, bottom, right = extent_on(image.grid, grid)
        middle = np.array([(left + right) / 2, (top + bottom) / 2])
        start, end = image.grid.to_crs_coordinates(
            points_on(grid, np.array([middle, middle + shift]), image.grid)
        )
        a, b, c, d, e, f = image.grid.transform[:6]
        transform = Affine(a, b, c + float(end[0] - start[0]), d, e, f + float(end[1] - start[1]))
        moved.append(replace(image, grid=replace(image.grid, transform=transform)))
    return Mosaic(tuple(moved), after.grid)


def register(after: Imagery, grid: Grid, images: Sequence[ImageFile], least_m: float = 0) -> Registration:
    """A file that shows no shift of its own takes that of all together. None is moved by under `least_m`."""
    matcher = _Matcher(grid)
    places = max(1, _PLACES // len(images))
    with closing(after.reader()) as reader:
        found = [matcher.matches(reader, Mosaic((image,), after.grid), places) for image in images]
    if all(matches.have_no_common_ground for matches in found):
        raise _no_overlap(after, images)
    common = matcher.best_shift(np.sum([matches.by_shift for matches in found], axis=0))
    if common is None:
        logger.warning("%s has too little in common with its before image to register the two.", after.source)
    shifts = []
    for matches in found:
        own = matcher.best_shift(matches.by_shift)
        stands_apart = own and (not common or math.dist(own, common) * matcher.pixel_m > _SAME_SHIFT_M)
        shift = own if stands_apart else common
        shifts.append(shift if shift and math.hypot(*shift) * matcher.pixel_m >= least_m else (0.0, 0.0))
    return Registration(tuple(shifts), common and _in_metres(common, grid))


def _file_id(image: ImageFile) -> object:
    """It holds through links."""
    if not image.files:
        return image.source
    status = image.files[0].stat()
    return status.st_dev, status.st_ino


def _placed(image: ImageFile, after: Imagery, count: int) -> ImageFile:
    """Two pictures with no coordinates are taken to show the same ground."""
    if image.grid.transform.is_identity and after.grid.transform.is_identity:
        height, width = image.grid.box.shape
        if count > 1 or not math.isclose(height / width, after.grid.height / after.grid.width, rel_tol=0.01):
            raise InputError(
                f"{image.source}: is not georeferenced, so it must be the only before image, and show "
                f"the same ground as {after.source}"
            )
        return replace(image, grid=after.grid.resized(height, width))
    if (
        image.grid.crs != after.grid.crs
        or image.grid.transform.is_identity
        or after.grid.transform.is_identity
    ):
        require_place_on_earth(image.grid, str(image.source), "be compared with another image")
        require_place_on_earth(after.grid, str(after.source), "be compared with another image")
    return image


def _no_overlap(after: Imagery, images: Sequence[ImageFile]) -> InputError:
    before = images[0].source if len(images) == 1 else f"any of the {len(images)} before images"
    return InputError(f"{after.source}: does not overlap {before}. --before must show the same ground.")


def _in_metres(shift: Shift, grid: Grid) -> tuple[float, float] | None:
    _, moves = grid.ground_measures(np.array([(grid.width / 2, grid.height / 2)]), np.array([shift]))
    east, north = moves[0].round(2).tolist()
    return None if math.isnan(east) else (east, north)


class _Matches(NamedTuple):
    """How well the edges agree, for each shift in cells: rows, then columns."""

    by_shift: Array
    have_no_common_ground: bool


class _Matcher:
    def __init__(self, grid: Grid) -> None:
        self._grid, self.pixel_m = grid, grid.gsd() or 0.5
        self._cell = max(1, round(_CELL_M / self.pixel_m))
        # Shifts beyond the limit only show how well chance matches.
        self._limit = max(2, math.ceil(_MOST_SHIFT_M / self.pixel_m / self._cell))
        self._reach = self._limit + 8

    def matches(self, after: ImageryReader, before: Mosaic, wanted: int) -> _Matches:
        """Added up over the `wanted` number of places, or over more if those show no shift."""
        side = _PLACE_CELLS * self._cell
        overlap = extent_on(before.members[0].grid, self._grid)
        count = math.ceil(overlap.shape[0] / side) * math.ceil(overlap.shape[1] / side)
        total, used = np.zeros((2 * self._reach + 1,) * 2), 0
        with closing(before.reader()) as reader:
            for box in islice(_scattered(overlap, side), wanted * _TRIES_PER_PLACE):
                new, new_coverage = read_resampled(after, self._grid, box)
                old, old_coverage = read_resampled(reader, self._grid, box)
                shared = np.ones(box.shape, bool)
                for coverage in new_coverage, old_coverage:
                    shared &= True if coverage is None else coverage > 0.99
                if shared.any():
                    total += self._correlation(self._edges(new, shared), self._edges(old, shared))
                    used += 1
                if used >= wanted and self.best_shift(total):
                    break
        return _Matches(total, not used and count <= wanted * _TRIES_PER_PLACE)

    def best_shift(self, matches: Array) -> Shift | None:
        offsets = np.indices(matches.shape) - self._reach
        within = np.where(np.hypot(*offsets) <= self._limit, matches, -np.inf)
        row, column = np.unravel_index(within.argmax(), matches.shape)
        others = matches[np.hypot(*(offsets - offsets[:, row, column, None, None])) > _PEAK_CELLS]
        if not matches[row, column] - others.mean() > _LEAST_PROMINENCE * others.std():
            return None

        def summit(index: np.intp, three: Array) -> float:
            """Of the parabola through three values around `index`."""
            bend = min(three[0] - 2 * three[1] + three[2], -1e-9)
            return float(index - self._reach + np.clip((three[0] - three[2]) / (2 * bend), -0.5, 0.5))

        across = summit(column, matches[row, column - 1 : column + 2])
        down = summit(row, matches[row - 1 : row + 2, column])
        # Whole pixels, which spares imagery on the same grid a blur.
        return float(round(across * self._cell)), float(round(down * self._cell))

    def _edges(self, pixels: Array, valid: Array) -> Array:
        """A complex number for each cell. Its angle is twice the edge's, so that light and dark may swap."""
        rows, columns = (size // self._cell for size in valid.shape)
        if min(rows, columns) < 3:
            return np.zeros((1, 1), np.complex64)
        grey = np.where(valid, pixels.sum(axis=0, dtype=np.float32), np.nan)
        steps = range(self._cell)
        cells = sum(grey[y :: self._cell, x :: self._cell][:rows, :columns] for y in steps for x in steps)
        down, across = np.gradient(cells)
        slopes = np.nan_to_num(across + 1j * down)
        strengths = np.abs(slopes) ** 2
        if not strengths.any():
            return np.asarray(slopes)
        # Strong edges all count alike, and faint ones less.
        edges = slopes**2 / (strengths + np.median(strengths[strengths > 0]))
        return np.asarray(np.where(strengths > 0, edges - edges[strengths > 0].mean(), 0))

    def _correlation(self, new: Array, old: Array) -> Array:
        size = [-(-(side + 2 * self._reach + 1) // 32) * 32 for side in new.shape]
        matches = np.fft.ifft2(np.fft.fft2(new, size) * np.fft.fft2(old, size).conj()).real
        near = np.arange(-self._reach, self._reach + 1)
        return np.asarray(matches[np.ix_(near, near)])


def _scattered(box: Box, side: int) -> Iterator[Box]:
    """Its tiles of at most `side`, in a seeded random order."""
    counts = [math.ceil(size / side) for size in box.shape]
    rows = np.linspace(box.top, box.bottom, counts[0] + 1).astype(int).tolist()
    columns = np.linspace(box.left, box.right, counts[1] + 1).astype(int).tolist()
    total = math.prod(counts)
    drawn = min(total, _PLACES * _TRIES_PER_PLACE)
    for index in np.random.default_rng(0).choice(total, drawn, replace=False):
        row, column = divmod(index, counts[1])
        yield Box(rows[row], columns[column], rows[row + 1], columns[column + 1])
