"""The building pieces inside one block of class pixels."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.detection.splitting import MAX_SPLIT_PIXELS, Splitter
from geoseg.buildings.detection.tracing import trace
from geoseg.connectivity import WIDE, patches, runs_of

# Measures are summed as whole numbers, so a building's total is the same however blocks cut it.
SCORE_UNIT = 2**15


class Piece(NamedTuple):
    """Edge-connected building pixels: their outline in grid pixels, and the sum of each measure.

    A piece that the block's border cuts cannot be split yet, so it keeps its `pixels`.
    """

    outline: shapely.Polygon
    sums: Array
    pixels: Array | None = None


def pixel_table(positions: Array, measures: Array) -> Array:
    """A row for each pixel, with its `position` and its `measures` (pixels, n) in SCORE_UNITs."""
    pixels = np.empty(len(positions), [("position", np.int64), ("measures", np.uint16, measures.shape[1:])])
    pixels["position"], pixels["measures"] = positions, measures
    return pixels


def find_pieces(
    is_building: Array,
    box: Box,
    measures: Callable[[Array, Array], Sequence[Array]],
    splitter: Splitter | None = None,
) -> list[Piece]:
    """Trace `is_building`, which covers `box`.

    `measures(rows, columns)` gives rows of values from 0 to 1 at positions in that array.
    """
    if not is_building.any():
        return []
    rows, columns = np.divmod(np.flatnonzero(is_building), is_building.shape[1])
    values = np.stack(measures(rows, columns), dtype=np.float32, casting="unsafe")
    values *= SCORE_UNIT
    return _pieces((rows + box.top) * WIDE + columns + box.left, values.astype(np.uint16), splitter, box)


def split_joined(pieces: Sequence[Piece], splitter: Splitter | None) -> list[Piece]:
    """The parts of buildings that are now whole."""
    kept = [piece.pixels for piece in pieces if piece.pixels is not None]
    parts = []
    if kept:
        pixels = np.concatenate(kept)
        pixels = pixels.take(np.argsort(pixels["position"], kind="stable"))
        parts = _pieces(pixels["position"].copy(), pixels["measures"].T.copy(), splitter, None)
    return [piece for piece in pieces if piece.pixels is None] + parts


def can_be_split(bounds: Array) -> Array:
    left, top, right, bottom = bounds.T
    return np.asarray((right - left) * (bottom - top) <= MAX_SPLIT_PIXELS)


def reaches_border(bounds: Array, block: Box) -> Array:
    return np.asarray((bounds == (block.left, block.top, block.right, block.bottom)).any(axis=1))


def _pieces(positions: Array, measures: Array, splitter: Splitter | None, block: Box | None) -> list[Piece]:
    """Pixels are in reading order, each with a column of `measures`. The border of `block` cuts pieces."""
    owners = patches(positions)
    waits = np.zeros(len(positions), bool)
    if splitter:
        bounds = _bounds(positions, owners)
        small, cut = can_be_split(bounds), np.zeros(len(bounds), bool)
        if block:
            cut = reaches_border(bounds, block)
        waits = (small & cut)[owners]
        owners = splitter.split(positions, owners, small & ~cut)
    firsts, lengths = runs_of(positions, owners)
    outlines = trace(positions[firsts], lengths, owners[firsts])
    run_sums = np.add.reduceat(measures, firsts, axis=1, dtype=np.int64)
    sums = np.column_stack([np.bincount(owners[firsts], row) for row in run_sums])
    waiting = np.flatnonzero(waits)
    waiting = waiting[np.argsort(owners[waiting], kind="stable")]
    edges = np.searchsorted(owners[waiting], np.arange(len(outlines) + 1)).tolist()
    pixels = pixel_table(positions[waiting], measures.take(waiting, axis=1).T)
    kept = [pixels[start:stop].copy() if stop > start else None for start, stop in pairwise(edges)]
    return list(map(Piece, outlines, sums, kept, strict=True))


def _bounds(positions: Array, owners: Array) -> Array:
    """Left, top, right and bottom of each owner."""
    firsts, lengths = runs_of(positions)
    rows, lefts = np.divmod(positions[firsts], WIDE)
    bounds = np.full((4, owners.max() + 1), WIDE)
    for side, edges in zip(bounds, (lefts, rows, -lefts - lengths, -rows - 1), strict=True):
        np.minimum.at(side, owners[firsts], edges)
    return np.abs(bounds.T)
