"""From a block's cells to pixels, those of the model's grid or of the input's, by bilinear interpolation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.inference.stitching import Stitched, best_channels
from geoseg.schemes import MAX_CLASSES

_STRIP_PIXELS = 2**20
_MIXED = MAX_CLASSES


class _Taps(NamedTuple):
    """For each pixel along an axis: the cells on either side, and the second's weight."""

    before: Array
    after: Array
    weight: Array

    def at(self, pixels: Array) -> _Taps:
        return _Taps(*(values[pixels] for values in self))


def class_strips(stitched: Stitched, box: Box, scene: Box, target: Box) -> Iterator[tuple[Box, Array]]:
    """The best channel of each pixel in `box` of `target`, which is the model's `scene` in any pixels.

    Where the four cells around a pixel agree, so does any blend of their scores. Scores are therefore
    interpolated only along class edges.
    """
    if scene == target and stitched.model.stride == 1:
        yield box, stitched.winners[box.within(stitched.box)]
        return
    padded = np.pad(stitched.winners, ((0, 1), (0, 1)), mode="edge")
    corner = padded[:-1, :-1]
    agree = (corner == padded[1:, :-1]) & (corner == padded[:-1, 1:]) & (corner == padded[1:, 1:])
    cells = np.where(agree, corner, np.uint8(_MIXED))
    for strip in box.tiles(max(1, _STRIP_PIXELS // box.shape[1]), box.shape[1]):
        rows, columns = _taps(stitched, strip, scene, target)
        first, last = rows.before[0], rows.before[-1]
        channels = cells[first : last + 1].take(columns.before, axis=1).take(rows.before - first, axis=0)
        mixed = np.flatnonzero(channels == _MIXED)
        y, x = np.divmod(mixed, strip.shape[1])
        channels.ravel()[mixed], _ = best_channels(_interpolated(stitched, rows.at(y), columns.at(x)))
        yield strip, channels


def pixel_scores(stitched: Stitched, box: Box, scene: Box) -> Array:
    """The scores (channels, rows, columns) of every pixel in `box` of the model's `scene`."""
    rows, columns = _taps(stitched, box, scene, scene)
    return _interpolated(stitched, _Taps(*(values[:, None] for values in rows)), columns)


def _taps(stitched: Stitched, box: Box, scene: Box, target: Box) -> tuple[_Taps, _Taps]:
    stride = stitched.model.stride

    def along(start: int, stop: int, scene_size: int, size: int, origin: int) -> _Taps:
        # Whole numbers, so that this agrees exactly with `Plan.decided`.
        unit = 2 * stride * size
        before, remainder = np.divmod((2 * np.arange(start, stop) + 1) * scene_size - unit // 2, unit)
        before, after = (
            index.clip(0, (scene_size - 1) // stride) - origin // stride
            for index in (before, before + (remainder > 0))
        )
        return _Taps(before, after, (remainder / unit).astype(np.float32))

    return (
        along(box.top, box.bottom, scene.bottom, target.bottom, stitched.box.top),
        along(box.left, box.right, scene.right, target.right, stitched.box.left),
    )


def _interpolated(stitched: Stitched, rows: _Taps, columns: _Taps) -> Array:
    def blend(first: Array, second: Array, weight: Array) -> Array:
        second -= first
        second *= weight
        first += second
        return first

    upper, lower = (
        blend(stitched.scores_at(row, columns.before), stitched.scores_at(row, columns.after), columns.weight)
        for row in (rows.before, rows.after)
    )
    return blend(upper, lower, rows.weight)
