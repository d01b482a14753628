"""The one rule for which zones, or which area of interest, a building lies in: where its centre does."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import shapely

from geoseg.arrays import Array

# Moves a centre that lies exactly on a border into one of the zones.
_NUDGE = (1.3e-6, 1.7e-6)


def centres_of(outlines: Array) -> Array:
    """The (column, row) of the middle of each bounding box. Outlines are in a grid's pixels."""
    bounds = shapely.bounds(outlines)
    return np.asarray((bounds[:, :2] + bounds[:, 2:]) / 2 + _NUDGE)


def holders(centres: Array, shapes: Array) -> tuple[Array, Array]:
    """Each pair of a centre and a shape that holds it, as their two indexes."""
    shapely.prepare(shapes)
    points, parts = shapely.STRtree(shapes).query(shapely.points(centres))
    inside = shapely.contains_xy(shapes[parts], centres[points])
    return points[inside], parts[inside]


def lie_within(centres: Array, shapes: Array) -> Array:
    return np.bincount(holders(centres, shapes)[0], minlength=len(centres)) > 0


@dataclass(frozen=True)
class Membership:
    """`buildings[i]` lies in `zones[i]`, both as indexes. `smallest` is each building's own zone, or -1."""

    buildings: Array
    zones: Array
    smallest: Array

    @classmethod
    def of(cls, centres: Array, zones: Mapping[str, Array]) -> Membership:
        """`zones` has each zone's parts, in the same pixels as the centres."""
        parts = np.array([part for own in zones.values() for part in own], dtype=object)
        zone_of_part = np.repeat(np.arange(len(zones)), [len(own) for own in zones.values()])
        buildings, found = holders(centres, parts)
        largest_first = np.argsort(-shapely.area(parts)[found], kind="stable")
        smallest = np.full(len(centres), -1)
        smallest[buildings[largest_first]] = zone_of_part[found[largest_first]]
        pairs = np.unique(buildings * len(zones) + zone_of_part[found])
        return cls(*np.divmod(pairs, max(1, len(zones))), smallest)
