"""Counting one strip of a pair. It is cut into runs along which classes, zones and square stay the same."""

from dataclasses import dataclass

import numpy as np
import shapely

from geoseg.arrays import Array, Box, expand
from geoseg.evaluation.buildings import spans_in
from geoseg.evaluation.pairs import Side
from geoseg.rasters.grid import Grid
from geoseg.schemes import NODATA
from geoseg.vectors.placement import outline

# Pixels that lie in the same features and the same square.
Unit = tuple[tuple[int, ...], int]


@dataclass(frozen=True)
class StripCounts:
    """`pixels` has rows of (unit, true channel, predicted channel, count), with nodata as a last class.

    `unseen` has the indexes of damaged buildings and their pixels with no prediction, and `unlabelled`
    those of flagged buildings and their pixels with no truth.
    """

    units: list[Unit]
    pixels: Array
    unseen: tuple[Array, Array]
    unlabelled: tuple[Array, Array]


@dataclass(frozen=True, kw_only=True)
class StripCounter:
    """`features` has the zones' shapes and numbers, and the pixels of `cells` are the squares."""

    grid: Grid
    cells: Grid
    classes: int
    truth: Side
    predicted: Side
    area: Array | None
    features: tuple[Array, Array]
    damaged: shapely.STRtree
    flagged: shapely.STRtree

    def count(self, box: Box) -> StripCounts:
        true_codes, predicted_codes = (side.pixels.read(box).ravel() for side in (self.truth, self.predicted))
        shapes, numbers = self.features
        spans = {
            int(numbers[n]): spans_in(shapes[n : n + 1], box)[1]
            for n in np.flatnonzero(shapely.intersects(shapes, outline(box)))
        }
        labelled = [] if self.area is None else [spans_in(self.area, box)[1]]
        top_cells = cells_at(box.top, np.arange(box.left, box.right), self.grid, self.cells)

        breaks = np.ones(len(true_codes) + 1, bool)
        np.not_equal(true_codes[1:], true_codes[:-1], out=breaks[1:-1])
        breaks[1:-1] |= predicted_codes[1:] != predicted_codes[:-1]
        breaks[:-1].reshape(box.shape)[:, np.flatnonzero(np.diff(top_cells, prepend=-1))] = True
        for edges in *spans.values(), *labelled:
            breaks[edges] = True
        bounds = np.flatnonzero(breaks)
        starts = bounds[:-1]

        truth = self.truth.channels(true_codes[starts])
        predicted = self.predicted.channels(predicted_codes[starts])
        for edges in labelled:
            outside = np.ones(len(starts), bool)
            outside[_runs_within(edges, starts)] = False
            truth[outside] = NODATA
        units, unit_of_run = self._units(box, starts, spans)
        side = self.classes + 1
        confused = np.minimum(truth, self.classes).astype(int) * side + np.minimum(predicted, self.classes)
        kinds, kind_of_run = _numbered(unit_of_run * side**2 + confused)
        counts = np.bincount(kind_of_run, np.diff(bounds)).astype(np.int64)
        return StripCounts(
            units=units,
            pixels=np.column_stack([*np.unravel_index(kinds, (len(units), side, side)), counts]),
            unseen=_pixels_under(self.damaged, box, bounds, predicted == NODATA),
            unlabelled=_pixels_under(self.flagged, box, bounds, truth == NODATA),
        )

    def _units(self, box: Box, starts: Array, spans: dict[int, Array]) -> tuple[list[Unit], Array]:
        """The units of a strip, and each run's index among them."""
        memberships, sets = np.zeros(len(starts), np.int64), list[tuple[int, ...]]([()])
        for feature, edges in spans.items():
            inside = _runs_within(edges, starts)
            before, positions = _numbered(memberships[inside])
            memberships[inside] = len(sets) + positions
            sets += [(*sets[index], feature) for index in before.tolist()]
        rows, columns = np.divmod(starts, box.shape[1])
        cell_count = self.cells.height * self.cells.width
        cells = cells_at(rows + box.top, columns + box.left, self.grid, self.cells)
        keys, indexes = _numbered(memberships * cell_count + cells)
        return [(sets[key // cell_count], key % cell_count) for key in keys.tolist()], indexes


def cells_at(rows: Array | int, columns: Array, grid: Grid, cells: Grid) -> Array:
    """The number of the square that holds each pixel."""
    return np.asarray(rows * cells.height // grid.height * cells.width + columns * cells.width // grid.width)


def _runs_within(spans: Array, starts: Array) -> Array:
    """The indexes of the runs that start within `spans`."""
    first, last = np.searchsorted(starts, spans).T
    return expand(first, last)[1]


def _pixels_under(shapes: shapely.STRtree, box: Box, bounds: Array, chosen: Array) -> tuple[Array, Array]:
    """Shapes' indexes, and how many pixels of the `chosen` runs each covers."""
    if not chosen.any():
        return np.empty(0, int), np.empty(0)
    near = shapes.query(outline(box))
    owners, spans = spans_in(shapes.geometries[near], box)
    before_start, before_stop = np.interp(spans.T, bounds, np.r_[0, np.cumsum(np.diff(bounds) * chosen)])
    return near, np.bincount(owners, before_stop - before_start, minlength=len(near))


def _numbered(keys: Array) -> tuple[Array, Array]:
    """np.unique with its inverse, but without sorting where the keys are few."""
    if not len(keys) or keys.max() > 2**21:
        return np.unique(keys, return_inverse=True)
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
