"""The building pieces inside one block of class pixels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import Affine, features
from scipy import ndimage

from geoseg.arrays import Array, Box
from geoseg.buildings.splitting import MAX_SPLIT_PIXELS, SURE, Splitter

# Scores are summed as whole numbers, so a building's total is the same however blocks cut it.
SCORE_UNIT = 2**16


class Piece(NamedTuple):
    """Edge-connected building pixels: their outline in grid pixels, and their summed score per grade.

    A piece that the block's border cuts cannot be split yet, so it keeps its `pixels`: a column each,
    of its row, its column and its scores.
    """

    outline: shapely.Polygon
    score_sums: Array
    pixels: Array | None = None


def find_pieces(
    is_building: Array,
    box: Box,
    grade_scores: Callable[[Array, Array], Array],
    splitter: Splitter | None = None,
) -> list[Piece]:
    """Trace `is_building`, which covers `box`.

    `grade_scores(rows, columns)` gives the (grades, n) scores, from 0 to 1, at positions in that array.
    """
    if not is_building.any():
        return []
    rows, columns = np.divmod(np.flatnonzero(is_building), is_building.shape[1])
    scores = np.rint(grade_scores(rows, columns) * SCORE_UNIT).astype(np.int32)
    return _pieces(
        is_building, box, np.vstack([rows + box.top, columns + box.left, scores], dtype=np.int32), splitter
    )


def split_joined(piece: Piece, splitter: Splitter | None) -> list[Piece]:
    """The parts of a building that is now whole."""
    if piece.pixels is None:
        return [piece]
    left, top, right, bottom = map(int, piece.outline.bounds)
    box = Box(top - 1, left - 1, bottom + 1, right + 1)
    is_building = np.zeros(box.shape, bool)
    is_building[piece.pixels[0] - box.top, piece.pixels[1] - box.left] = True
    return _pieces(is_building, box, piece.pixels, splitter, piece._replace(pixels=None))


def can_be_split(outline: shapely.Polygon) -> bool:
    left, top, right, bottom = outline.bounds
    return bool((right - left) * (bottom - top) <= MAX_SPLIT_PIXELS)


def _pieces(
    is_building: Array, box: Box, pixels: Array, splitter: Splitter | None, unsplit: Piece | None = None
) -> list[Piece]:
    places, scores = (pixels[0] - box.top, pixels[1] - box.left), pixels[2:]
    labels, count = ndimage.label(is_building)
    cut = set()
    if splitter:
        cut = set(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]).tolist())
        sure = np.zeros(box.shape, bool)
        sure[places] = scores.sum(axis=0) >= SURE * SCORE_UNIT
        count = splitter.split(labels, count, sure, ~np.isin(np.arange(count + 1), list(cut)))
    if unsplit and count == 1:
        return [unsplit]
    owners = labels[places]
    sums = np.stack([np.bincount(owners, grade, count + 1) for grade in scores], axis=1)
    on_cut = np.flatnonzero(np.isin(owners, list(cut), kind="table")) if cut else owners[:0]
    # Half a pixel off, and moved back below, because rasterio warns about an identity transform.
    traced = features.shapes(labels, is_building, transform=Affine.translation(0.5, 0.5))
    shift, cut_owners = (box.left - 0.5, box.top - 0.5), owners[on_cut]
    pieces = []
    for geometry, label in traced:
        shell, *holes = (np.add(ring, shift) for ring in geometry["coordinates"])
        outline = shapely.Polygon(shell, holes)
        kept = pixels[:, on_cut[cut_owners == label]] if label in cut and can_be_split(outline) else None
        pieces.append(Piece(outline, sums[int(label)], kept))
    return pieces
