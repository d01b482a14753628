"""Which runs of pixels belong together. A pixel's position is its row times a width, plus its column."""

import numpy as np

from geoseg.arrays import Array, expand

# The width where none is given: more than any grid has.
WIDE = 2**26


def neighbours(starts: Array, stops: Array, width: int) -> tuple[Array, Array]:
    """The pairs of runs that share an edge. Runs are in order, and each lies in one row."""
    beside = np.flatnonzero((stops[:-1] == starts[1:]) & (starts[1:] % width > 0))
    below, above = expand(
        np.searchsorted(stops, starts - width, "right"), np.searchsorted(starts, stops - width)
    )
    return np.concatenate([beside, above]), np.concatenate([beside + 1, below])


def components(count: int, first: Array, second: Array) -> Array:
    """A number for each of `count` things, shared by those that the pairs link.

    SciPy's connected_components is no quicker at any block size, and takes 0.17 s to import.
    """
    roots = np.arange(count)
    while (apart := (first := roots[first]) != (second := roots[second])).any():
        first, second = first[apart], second[apart]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
    return np.asarray((np.cumsum(roots == np.arange(count)) - 1)[roots])


def runs_of(positions: Array, owners: Array | None = None) -> tuple[Array, Array]:
    """Where each run begins among sorted positions, and its length. A run has one owner."""
    begins = np.ones(len(positions) + 1, bool)
    begins[1:-1] = np.diff(positions) != 1
    if owners is not None:
        begins[1:-1] |= owners[1:] != owners[:-1]
    edges = np.flatnonzero(begins)
    return edges[:-1], np.diff(edges)


def patches(positions: Array) -> Array:
    """For each of the sorted positions, the number of its edge-connected patch."""
    firsts, lengths = runs_of(positions)
    starts = positions[firsts]
    return np.repeat(components(len(starts), *neighbours(starts, starts + lengths, WIDE)), lengths)
