"""Joining pieces that block borders cut apart."""

from collections.abc import Sequence

import numpy as np
import shapely

from geoseg.arrays import Box
from geoseg.buildings.detection.pieces import Piece, can_be_split, reaches_border, split_joined
from geoseg.buildings.detection.splitting import Splitter

_SHARES_AN_EDGE = "****1****"
_BATCH = 200


class PieceJoiner:
    """Takes blocks in reading order and gives back whole buildings, holding only one row of blocks.

    Buildings come out ordered by their lowest row, so their order is the same for any block size.
    """

    def __init__(self, scene: Box, splitter: Splitter | None = None) -> None:
        self._scene, self._splitter = scene, splitter
        self._whole: list[Piece] = []
        self._cut: list[Piece] = []
        # No building that is still to be given back reaches above this row.
        self.later_top = 0.0

    def add(self, block: Box, pieces: Sequence[Piece]) -> list[Piece]:
        """Add a block's pieces. Returns the buildings that no later block can extend or precede."""
        if pieces:
            bounds = shapely.bounds([piece.outline for piece in pieces])
            for piece, is_cut in zip(pieces, reaches_border(bounds, block), strict=True):
                (self._cut if is_cut else self._whole).append(piece)
        if block.right < self._scene.right or not (self._cut or self._whole):
            return []
        joined, finished, self._cut = _join(self._cut), list[Piece](), []
        for piece in joined:
            goes_on = piece.outline.bounds[3] == block.bottom < self._scene.bottom
            (self._cut if goes_on else finished).append(piece)
        # In batches, since a wide scene's row has millions of such pixels.
        for start in range(0, len(finished), _BATCH):
            self._whole += split_joined(finished[start : start + _BATCH], self._splitter)
        # A part of a building that is still to be split may end above those that are finished.
        limit = min(
            (piece.outline.bounds[1] for piece in self._cut if piece.pixels is not None), default=np.inf
        )
        ordered, ends = _in_order(self._whole)
        ready = int(np.searchsorted(ends, limit, "right"))
        self._whole = ordered[ready:]
        tops = shapely.bounds([piece.outline for piece in (*self._cut, *self._whole)]).reshape(-1, 4)[:, 1]
        self.later_top = tops.min(initial=block.bottom)
        return ordered[:ready]


def _in_order(pieces: Sequence[Piece]) -> tuple[list[Piece], list[float]]:
    """By the lowest row and where that starts, with those rows."""
    points, owners = shapely.get_coordinates([piece.outline for piece in pieces], return_index=True)
    last = np.lexsort((-points[:, 0], points[:, 1], owners))[np.diff(owners, append=-1) != 0]
    order = np.lexsort(points[last].T)
    return [pieces[index] for index in order.tolist()], points[last, 1][order].tolist()


def _join(pieces: Sequence[Piece]) -> list[Piece]:
    outlines = np.array([piece.outline for piece in pieces], dtype=object)
    pairs = shapely.STRtree(outlines).query(outlines)
    pairs = pairs[:, pairs[0] < pairs[1]]
    groups = {index: [index] for index in range(len(pieces))}
    for first, second in pairs.T[shapely.relate_pattern(*outlines[pairs], _SHARES_AN_EDGE)].tolist():
        if groups[first] is not groups[second]:
            merged = groups[first] + groups[second]
            groups.update(dict.fromkeys(merged, merged))
    return [
        _merged([pieces[member] for member in members])
        for index, members in groups.items()
        if index == members[0]
    ]


def _merged(pieces: Sequence[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    outline = shapely.union_all([piece.outline for piece in pieces])
    pixels = [piece.pixels for piece in pieces if piece.pixels is not None]
    kept = (
        np.concatenate(pixels)
        if len(pixels) == len(pieces) and can_be_split(shapely.bounds(outline))
        else None
    )
    return Piece(outline, np.sum([piece.sums for piece in pieces], axis=0), kept)
