"""The building pieces inside one block of class pixels."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import Affine, features
from scipy import ndimage

from geoseg.arrays import Array, Box

# Scores are summed as whole numbers, so a building's total is the same however blocks cut it.
SCORE_UNIT = 2**16


class Piece(NamedTuple):
    """Edge-connected building pixels: their outline in grid pixels, and their summed score per grade."""

    outline: shapely.Polygon
    score_sums: Array


def find_pieces(is_building: Array, box: Box, grade_scores: Callable[[Array, Array], Array]) -> list[Piece]:
    """Trace `is_building`, which covers `box`.

    `grade_scores(rows, columns)` gives the (grades, n) scores, from 0 to 1, at positions in that array.
    """
    if not is_building.any():
        return []
    labels, count = ndimage.label(is_building)
    rows, columns = np.divmod(np.flatnonzero(is_building), is_building.shape[1])
    owners = labels[rows, columns]
    scores = np.rint(grade_scores(rows, columns) * SCORE_UNIT)
    sums = np.stack([np.bincount(owners, grade, count + 1) for grade in scores], axis=1)
    # Half a pixel off, and moved back below, because rasterio warns about an identity transform.
    traced = features.shapes(labels, is_building, transform=Affine.translation(0.5, 0.5))
    shift = (box.left - 0.5, box.top - 0.5)
    pieces = []
    for geometry, label in traced:
        shell, *holes = (np.add(ring, shift) for ring in geometry["coordinates"])
        pieces.append(Piece(shapely.Polygon(shell, holes), sums[int(label)]))
    return pieces
