"""Exact outlines from runs of pixels. GDAL's polygoniser visits every pixel, and holds Python's lock."""

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.connectivity import WIDE, runs_of


def trace(starts: Array, lengths: Array, owners: Array) -> Array:
    """A valid polygon for each owner, counted from 0. The runs of each must be edge-connected."""
    # The ends of runs, stacked from row to row, are the polygons' upright sides.
    rows, lefts = np.divmod(starts, WIDE)
    is_right, owners = np.repeat([False, True], len(starts)), np.tile(owners, 2)
    x, y = np.concatenate([lefts, lefts + lengths]), np.tile(rows, 2)
    stacked = (2 * x + is_right) * WIDE + y
    order = np.lexsort((stacked, owners))
    firsts, heights = runs_of(stacked[order], owners[order])
    is_right, owners, x, top = (values[order[firsts]] for values in (is_right, owners, x, y))
    # Rings go down a right side and up a left one. Column 0 is where a side begins.
    ends = np.column_stack([top + heights * ~is_right, top + heights * is_right])
    # Along each row, the sides' ends pair off. Where two pixels touch at a corner, they stay joined.
    along = np.lexsort(((ends * 2 * WIDE + (2 * x + is_right)[:, None]).ravel(), np.repeat(owners, 2)))
    partners = np.empty_like(along)
    partners[along] = along.reshape(-1, 2)[:, ::-1].ravel()
    sides, ring_starts = _cycles((partners[1::2] // 2).tolist())
    points = np.column_stack([np.repeat(x[sides], 2), ends[sides].ravel()]).astype(float)
    ring_of_point = np.repeat(np.arange(len(ring_starts)), 2 * np.diff(ring_starts, append=len(sides)))
    # An owner's leftmost side comes first, and lies on its shell.
    rings = shapely.linearrings(points, indices=ring_of_point)
    return np.asarray(shapely.polygons(rings, indices=owners[sides[ring_starts]]))


def _cycles(following: list[int]) -> tuple[Array, Array]:
    """The members of a permutation, cycle by cycle, and where each cycle starts."""
    members: list[int] = []
    starts = []
    for member in range(len(following)):
        if following[member] >= 0:
            starts.append(len(members))
            while (after := following[member]) >= 0:
                members.append(member)
                following[member], member = -1, after
    return np.array(members), np.array(starts)
