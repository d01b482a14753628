"""Runs of pixels along rows, given by flat positions. Class maps have far fewer runs than pixels."""

import numpy as np

from geoseg.arrays import Array, Box, expand
from geoseg.io.placement import polygon_runs


def covered(shapes: Array, box: Box) -> Array:
    """The (start, stop) of each run of `box` whose pixel centres lie in the shapes."""
    _, rows, lefts, rights = polygon_runs(shapes, box).moved(-box.top, -box.left)
    return np.column_stack([rows * box.shape[1] + lefts, rows * box.shape[1] + rights])


def runs_within(spans: Array, starts: Array) -> Array:
    """The indexes of the runs that start within `spans`."""
    first, last = np.searchsorted(starts, spans).T
    return expand(first, last)[1]


def sum_by(weights: Array, *keys: Array) -> Array:
    """Rows of each distinct combination of keys, followed by its total weight."""
    if not len(weights):
        return np.empty((0, len(keys) + 1), np.int64)
    order = np.lexsort(keys[::-1])
    rows = np.stack([key[order] for key in keys], axis=1).astype(np.int64)
    firsts = np.flatnonzero(np.r_[True, (rows[1:] != rows[:-1]).any(axis=1)])
    return np.column_stack([rows[firsts], np.add.reduceat(weights[order], firsts)])
