"""Counting one strip of a pair. It is cut into runs along which classes, zones and square stay the same."""

from dataclasses import dataclass

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.data.polygons import PolygonLabels
from geoseg.evaluation.objects import Fragments, covered, find_fragments, runs_within
from geoseg.evaluation.pairs import Pair
from geoseg.rasters.grid import Grid
from geoseg.schemes import NODATA, Scheme
from geoseg.vectors.placement import outline

# Pixels that lie in the same features and the same square.
Unit = tuple[tuple[int, ...], int]


@dataclass(frozen=True)
class StripCounts:
    """`pixels` has rows of (unit, true channel, predicted channel, count), with nodata as a last class."""

    units: list[Unit]
    pixels: Array
    fragments: Fragments | None


def count_strip(
    pair: Pair, box: Box, cells: Grid, features: tuple[Array, Array], scheme: Scheme, min_pixels: float | None
) -> StripCounts:
    width, classes = box.shape[1], len(scheme.classes)
    true_codes, predicted_codes = pair.truth.read(box).ravel(), pair.predicted.read(box).ravel()
    shapes, numbers = features
    spans = {
        int(numbers[n]): covered(shapes[n : n + 1], box)
        for n in np.flatnonzero(shapely.intersects(shapes, outline(box)))
    }
    labelled = [] if pair.area is None else [covered(pair.area, box)]
    cell_rows = np.arange(box.top, box.bottom) * cells.height // pair.grid.height
    cell_columns = np.arange(box.left, box.right) * cells.width // pair.grid.width

    breaks = np.ones(len(true_codes) + 1, bool)
    np.not_equal(true_codes[1:], true_codes[:-1], out=breaks[1:-1])
    breaks[1:-1] |= predicted_codes[1:] != predicted_codes[:-1]
    breaks[:-1].reshape(box.shape)[:, np.flatnonzero(np.diff(cell_columns, prepend=-1))] = True
    for edges in *spans.values(), *labelled:
        breaks[edges] = True
    bounds = np.flatnonzero(breaks)
    starts, lengths = bounds[:-1], np.diff(bounds)

    owners = true_codes[starts]
    truth = np.frombuffer(pair.truth_merge, np.uint8)[pair.truth.channels(owners)]
    predicted = np.frombuffer(pair.predicted_merge, np.uint8)[
        pair.predicted.channels(predicted_codes[starts])
    ]
    for edges in labelled:
        outside = np.ones(len(starts), bool)
        outside[runs_within(edges, starts)] = False
        truth[outside] = NODATA
    truth, predicted = np.minimum(truth, classes), np.minimum(predicted, classes)

    rows, columns = np.divmod(starts, width)
    memberships, sets = _memberships(spans, starts)
    cell_count = cells.height * cells.width
    keys, units = _numbered(memberships * cell_count + cell_rows[rows] * cells.width + cell_columns[columns])
    kinds, kind_of_run = _numbered((units * (classes + 1) + truth) * (classes + 1) + predicted)
    counts = np.bincount(kind_of_run, lengths).astype(np.int64)
    pixels = np.column_stack([*np.unravel_index(kinds, (len(keys), classes + 1, classes + 1)), counts])

    fragments = None
    if min_pixels is not None and any(grade.damaged for grade in scheme.grades):
        positions = (rows + box.top) * pair.grid.width + columns + box.left
        on_border = (rows == 0) | (rows == box.shape[0] - 1) | (columns == 0) | (columns + lengths == width)
        runs = positions, lengths, on_border, units
        given = owners if isinstance(pair.truth, PolygonLabels) else None
        fragments = find_fragments(runs, truth, predicted, given, pair.grid.width, scheme, min_pixels)
    return StripCounts(
        [(sets[key // cell_count], key % cell_count) for key in keys.tolist()], pixels, fragments
    )


def _memberships(spans: dict[int, Array], starts: Array) -> tuple[Array, list[tuple[int, ...]]]:
    """For each run, an index into the list of sets of features."""
    memberships, sets = np.zeros(len(starts), np.int64), list[tuple[int, ...]]([()])
    for feature, edges in spans.items():
        inside = runs_within(edges, starts)
        before, positions = _numbered(memberships[inside])
        memberships[inside] = len(sets) + positions
        sets += [(*sets[index], feature) for index in before.tolist()]
    return memberships, sets


def _numbered(keys: Array) -> tuple[Array, Array]:
    """np.unique with its inverse, but without sorting where the keys are few."""
    if not len(keys) or keys.max() > 2**21:
        return np.unique(keys, return_inverse=True)
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
