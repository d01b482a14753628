"""Bringing a block's classes from the model's grid back to the input's."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.inference.stitching import Stitched
from geoseg.schemes import MAX_CLASSES

_STRIP_PIXELS = 2**21
_MIXED = MAX_CLASSES


class _Taps(NamedTuple):
    """For each input pixel along an axis: the model pixels on either side, and the second's weight."""

    before: Array
    after: Array
    weight: Array


def input_box(box: Box, model: Box, source: Box) -> Box:
    """The input pixels that a block decides: those whose last model pixel lies in its `box`."""

    def first_pixel(start: int, model_size: int, size: int) -> int:
        if start in (0, model_size):
            return size if start else 0
        return ((2 * start - 1) * size - model_size) // (2 * model_size) + 1

    return Box(*map(first_pixel, box, model.shape * 2, source.shape * 2))


def class_strips(stitched: Stitched, box: Box, model: Box, source: Box) -> Iterator[tuple[Box, Array]]:
    """The best channel of each input pixel of a block, in strips, by bilinear interpolation of scores.

    Where the four model pixels around a pixel agree, so does any blend of their scores. Scores are
    therefore interpolated only along class edges.
    """
    if model == source:
        yield box, stitched.winners[box.within(stitched.box)]
        return
    target = input_box(box, model, source)
    padded = np.pad(stitched.winners, ((0, 1), (0, 1)), mode="edge")
    corner = padded[:-1, :-1]
    agree = (corner == padded[1:, :-1]) & (corner == padded[:-1, 1:]) & (corner == padded[1:, 1:])
    cells = np.where(agree, corner, np.uint8(_MIXED))
    columns = _taps(target.left, target.right, model.right, source.right, stitched.box.left)
    for strip in target.tiles(max(1, _STRIP_PIXELS // target.shape[1]), target.shape[1]):
        rows = _taps(strip.top, strip.bottom, model.bottom, source.bottom, stitched.box.top)
        first, last = rows.before[0], rows.before[-1]
        channels = cells[first : last + 1].take(columns.before, axis=1).take(rows.before - first, axis=0)
        y, x = np.divmod(np.flatnonzero(channels == _MIXED), strip.shape[1])
        if y.size:
            channels[y, x] = _interpolate(
                stitched, _Taps(*(t[y] for t in rows)), _Taps(*(t[x] for t in columns))
            )
        yield strip, channels


def _taps(start: int, stop: int, model_size: int, size: int, origin: int) -> _Taps:
    # Whole numbers, so that this agrees exactly with `input_box`.
    before, remainder = np.divmod((2 * np.arange(start, stop) + 1) * model_size - size, 2 * size)
    before, after = (
        np.clip(index, 0, model_size - 1) - origin for index in (before, before + (remainder > 0))
    )
    return _Taps(before, after, (remainder / (2 * size)).astype(np.float32))


def _interpolate(stitched: Stitched, rows: _Taps, columns: _Taps) -> Array:
    def along(row: Array) -> Array:
        left, right = stitched.scores_at(row, columns.before), stitched.scores_at(row, columns.after)
        blend: Array = left + (right - left) * columns.weight
        return blend

    upper, lower = along(rows.before), along(rows.after)
    winners: Array = (upper + (lower - upper) * rows.weight).argmax(axis=0)
    return winners
