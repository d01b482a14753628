"""Joining pieces that block borders cut apart."""

from collections.abc import Sequence

import numpy as np
import shapely

from geoseg.arrays import Box
from geoseg.buildings.detection.pieces import Piece, can_be_split, split_joined
from geoseg.buildings.detection.splitting import Splitter

_SHARES_AN_EDGE = "****1****"
_BATCH = 200


class PieceJoiner:
    """Takes the cut pieces of blocks in reading order, and holds only those of one row of blocks."""

    def __init__(self, scene: Box, splitter: Splitter | None = None) -> None:
        self._scene, self._splitter = scene, splitter
        self._cut: list[Piece] = []

    def add(self, block: Box, pieces: Sequence[Piece]) -> list[Piece]:
        """At the end of a row of blocks, returns the buildings that no later block can extend."""
        self._cut += pieces
        if block.right < self._scene.right or not self._cut:
            return []
        joined, finished, self._cut = _join(self._cut), list[Piece](), []
        for piece in joined:
            goes_on = piece.outline.bounds[3] == block.bottom < self._scene.bottom
            (self._cut if goes_on else finished).append(piece)
        # In batches, since a wide scene's row has millions of such pixels.
        batches = (finished[start : start + _BATCH] for start in range(0, len(finished), _BATCH))
        return [part for batch in batches for part in split_joined(batch, self._splitter)]

    def top(self, still_to_split: bool = False) -> float:
        """The first row of the pieces that it holds, or only of those that are `still_to_split`."""
        held = [piece for piece in self._cut if piece.pixels is not None or not still_to_split]
        return float(min((piece.outline.bounds[1] for piece in held), default=np.inf))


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
