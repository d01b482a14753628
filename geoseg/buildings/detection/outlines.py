"""Turning pixel staircases into clean outlines."""

import numpy as np
import shapely

from geoseg.arrays import Array

_MAX_AREA_CHANGE = 0.05


def tidy(outlines: Array, min_areas: Array, tolerance: float) -> Array:
    """Fill holes smaller than `min_areas` and simplify. Everything is in pixels."""
    outlines = outlines.copy()
    for index in np.flatnonzero(shapely.get_num_interior_rings(outlines)):
        polygon = outlines[index]
        holes = [ring for ring in polygon.interiors if shapely.Polygon(ring).area >= min_areas[index]]
        outlines[index] = shapely.Polygon(polygon.exterior, holes)
    # One canonical form, without the vertices that block borders left, simplifies in one way.
    exact: Array = shapely.normalize(
        shapely.simplify(shapely.normalize(outlines), 0, preserve_topology=False)
    )
    tidied, pending = exact.copy(), np.arange(len(exact))
    # Small buildings get a smaller tolerance, since the full one would cut too much off them.
    for share in 1, 0.75, 0.5:
        # Ten times as fast as keeping the topology, which is checked here instead.
        simple = shapely.simplify(exact[pending], tolerance * share, preserve_topology=False)
        holes = shapely.get_num_interior_rings(np.stack([simple, exact[pending]]))
        is_alike = (shapely.get_type_id(simple) == shapely.GeometryType.POLYGON) & (holes[0] == holes[1])
        area_change = np.abs(shapely.area(simple) / shapely.area(exact[pending]) - 1)
        fits = is_alike & shapely.is_valid(simple) & (area_change <= _MAX_AREA_CHANGE)
        tidied[pending[fits]] = simple[fits]
        pending = pending[~fits]
    return tidied
