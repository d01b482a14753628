"""Squaring outlines to each building's own two directions.

Every edge is taken as part of a wall along one of the directions. A wall lies where its edges do on
average, and the walls' crossings are the corners. All rings are worked on at once, for speed.
"""

import numpy as np
import shapely

from geoseg.arrays import Array, expand

# How well the edges must agree on two directions: nearly 1 for a large rectangle, and 0 for a circle.
_MIN_AGREEMENT, _MIN_AGREEMENT_RUBBLE = 0.125, 0.25
_MIN_IOU = 0.8
# In units of the outlines' detail.
_MIN_WALL, _CHORD_STEPS = 4.0, 7


def squared(outlines: Array, traced: Array, is_rubble: Array, detail: float) -> Array:
    """Each polygon with right angles and the same area, or as it was if that does not fit it.

    `outlines` are the `traced` ones, simplified to within `detail`.
    """
    # Simplifying tilts a wall whose corners are rounded, so the direction comes from the pixels.
    directions, agreement = _directions(traced, detail)
    needed = np.where(is_rubble, _MIN_AGREEMENT_RUBBLE, _MIN_AGREEMENT)
    tried = np.flatnonzero((agreement >= needed) & _has_four_walls(outlines, directions))
    if not tried.size:
        return outlines
    drawn = _right_angled(outlines[tried], directions[tried], _MIN_WALL * detail)
    is_valid = shapely.is_valid(drawn)
    tried, drawn = tried[is_valid], drawn[is_valid]
    areas = shapely.area(outlines[tried])
    drawn = _scaled(drawn, np.sqrt(areas / shapely.area(drawn)))
    shared = shapely.area(shapely.intersection(drawn, outlines[tried]))
    fits = shared >= _MIN_IOU * (2 * areas - shared)
    results = outlines.copy()
    results[tried[fits]] = drawn[fits]
    return results


def _edges(outlines: Array) -> tuple[Array, Array, Array, Array]:
    """Each edge's start and end as x + yj, its ring and its polygon."""
    rings, owner_of_ring = shapely.get_rings(outlines, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    firsts = np.flatnonzero(ring_of_point[:-1] == ring_of_point[1:])
    corners = points[:, 0] + 1j * points[:, 1]
    return corners[firsts], corners[firsts + 1], ring_of_point[firsts], owner_of_ring[ring_of_point[firsts]]


def _directions(traced: Array, step: float) -> tuple[Array, Array]:
    """Each polygon's direction as a unit x + yj, and how well short chords along its rings agree on it."""
    starts, ends, rings, owners = _edges(traced)
    counts = np.maximum(np.rint(np.abs(ends - starts) / step), 1).astype(int)
    edges, steps = expand(np.zeros_like(counts), counts)
    points, owners = starts[edges] + steps * ((ends - starts) / counts)[edges], owners[edges]
    chords = points[_along(rings[edges], _CHORD_STEPS)] - points
    lengths = np.abs(chords).clip(1e-9)
    # In the fourth power, a quarter turn makes no difference.
    votes = np.square(np.square(chords / lengths)) * lengths
    total = np.bincount(owners, votes.real) + 1j * np.bincount(owners, votes.imag)
    return np.exp(0.25j * np.angle(total)), np.abs(total) / np.bincount(owners, lengths)


def _is_upright(sides: Array) -> Array:
    return np.asarray(np.abs(sides.imag) > np.abs(sides.real))


def _has_four_walls(outlines: Array, directions: Array) -> Array:
    starts, ends, rings, owners = _edges(outlines)
    is_upright = _is_upright((ends - starts) / directions[owners])
    turns = np.bincount(rings, is_upright != is_upright[_along(rings, -1)])
    return np.asarray(np.bincount(owners, turns[rings] < 4, len(outlines)) == 0)


def _right_angled(outlines: Array, directions: Array, min_wall: float) -> Array:
    starts, ends, rings, owners = _edges(outlines)
    sides, middles = (ends - starts) / directions[owners], (ends + starts) / 2 / directions[owners]
    is_upright, previous = _is_upright(sides), _along(rings, -1)
    while True:
        begins = is_upright != is_upright[previous]
        ring_of_wall, walls = rings[begins], np.cumsum(begins) - 1
        # A ring may start in the middle of its last wall.
        last_walls = np.searchsorted(ring_of_wall, rings, "right") - 1
        walls = np.where((walls < 0) | (ring_of_wall[walls] != rings), last_walls, walls)
        extents = np.abs(np.where(is_upright, sides.imag, sides.real))
        places = np.where(is_upright, middles.real, middles.imag)
        offsets = np.bincount(walls, extents * places) / np.bincount(walls, extents)
        following = offsets[_along(ring_of_wall, 1)]
        is_jog = _shortest(np.abs(following - offsets[_along(ring_of_wall, -1)]), ring_of_wall, min_wall)
        if not is_jog.any():
            break
        is_upright ^= is_jog[walls]  # which makes one wall of it and its two neighbours
    corners = np.where(is_upright[begins], offsets + 1j * following, following + 1j * offsets)
    corners *= directions[owners[begins]]
    drawn = shapely.linearrings(corners.real, corners.imag, indices=ring_of_wall)
    return np.asarray(shapely.polygons(drawn, indices=owners[np.unique(rings, return_index=True)[1]]))


def _shortest(lengths: Array, rings: Array, limit: float) -> Array:
    """The walls under `limit` that can all go at once, and leave four in each ring."""
    ranks = np.argsort(np.argsort(lengths, kind="stable"))
    others = np.minimum.reduce([ranks[_along(rings, step)] for step in (-3, -2, -1, 1, 2, 3)])
    return np.asarray((lengths < limit) & (ranks < others) & (np.bincount(rings)[rings] > 4))


def _along(rings: Array, step: int) -> Array:
    """For items in order of their rings: the index of the one `step` further round."""
    sizes = np.bincount(rings)
    firsts = (np.cumsum(sizes) - sizes)[rings]
    return np.asarray(firsts + (np.arange(len(rings)) - firsts + step) % sizes[rings])


def _scaled(outlines: Array, factors: Array) -> Array:
    points, owners = shapely.get_coordinates(outlines, return_index=True)
    centres = shapely.get_coordinates(shapely.centroid(outlines))[owners]
    return np.asarray(shapely.set_coordinates(outlines, centres + (points - centres) * factors[owners, None]))
