"""Joining pieces that block borders cut apart."""

from collections.abc import Sequence

import numpy as np
import shapely

from geoseg.arrays import Box
from geoseg.buildings.pieces import Piece

_SHARES_AN_EDGE = "****1****"


class PieceJoiner:
    """Takes blocks in reading order and gives back whole buildings, holding only one row of blocks.

    Buildings come out ordered by their lowest row, so their order is the same for any block size.
    """

    def __init__(self, scene: Box) -> None:
        self._scene = scene
        self._whole: list[Piece] = []
        self._cut: list[Piece] = []

    def add(self, block: Box, pieces: Sequence[Piece]) -> list[Piece]:
        """Add a block's pieces. Returns the buildings that no later block can extend."""
        borders = (block.left, block.top, block.right, block.bottom)
        for piece in pieces:
            on_border = any(
                side == border for side, border in zip(piece.outline.bounds, borders, strict=True)
            )
            (self._cut if on_border else self._whole).append(piece)
        if block.right < self._scene.right:
            return []
        finished, joined = self._whole, _join(self._cut)
        self._whole, self._cut = [], []
        for piece in joined:
            may_continue = piece.outline.bounds[3] == block.bottom < self._scene.bottom
            (self._cut if may_continue else finished).append(piece)
        return sorted(finished, key=_last_row_start)


def _last_row_start(piece: Piece) -> tuple[float, float]:
    x, y = shapely.get_coordinates(piece.outline).T
    return y.max(), x[y == y.max()].min()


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
        Piece(shapely.union_all(outlines[members]), np.sum([pieces[m].score_sums for m in members], axis=0))
        for index, members in groups.items()
        if index == members[0]
    ]
