"""From pixel staircases to the outlines that are delivered: simple, squared, and apart from each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.buildings.detection.squaring import squared
from geoseg.rasters.grid import Grid
from geoseg.vectors.placement import outline
from geoseg.zones.membership import centres_of

_MAX_AREA_CHANGE = 0.05
# Finer detail than this is noise on a roof's edge, however small the pixels are.
_MIN_TOLERANCE_M = 0.25
# In tolerances: the gap left between neighbours, and how far one may grow to make up for what they took.
_GAP, _GROWTHS = 0.02, (0.0, 0.5, 1.5)
_MITRE = 2
_OUTWARDS = np.array([-1, -1, 1, 1])
# In tolerances, further than any delivered outline lies from its pixels.
_REACH = 50


@dataclass(frozen=True)
class Outliner:
    """Draws each building by itself. Without a scale, areas count pixels and not square metres."""

    grid: Grid
    min_area: float
    square: bool

    @cached_property
    def _pixel_m(self) -> tuple[float, float] | None:
        return self.grid.pixel_size_m()

    @property
    def tolerance(self) -> float:
        return max(1.0, _MIN_TOLERANCE_M / max(self._pixel_m)) if self._pixel_m else 1.0

    def pixel_areas(self, traced: Array) -> Array:
        return self.grid.pixel_areas_m2(centres_of(traced)) if self._pixel_m else np.ones(len(traced))

    def draw(self, traced: Array, is_rubble: Array, pixel_areas: Array) -> tuple[Array, Array]:
        """The outlines that are large enough, and which of the traced ones they are."""
        traced, min_pixels = _canonical(traced), self.min_area / pixel_areas
        shapes = tidy(traced, min_pixels, self.tolerance)
        kept = np.flatnonzero(shapely.area(shapes) >= min_pixels)
        if self.square and len(kept):
            return self._squared(shapes[kept], traced[kept], is_rubble[kept], min_pixels[kept]), kept
        return shapes[kept], kept

    def _squared(self, shapes: Array, traced: Array, is_rubble: Array, min_pixels: Array) -> Array:
        # Angles are right on the ground, where a pixel may not be square.
        stretch = np.array([1, self._pixel_m[1] / self._pixel_m[0] if self._pixel_m else 1])
        simple, exact = shapely.transform([shapes, traced], lambda points: points * stretch)
        drawn = squared(simple, exact, is_rubble, self.tolerance)
        is_changed = ~shapely.equals_exact(drawn, simple)
        drawn = shapely.transform(drawn, lambda points: points / stretch)
        scene = outline(self.grid.box)
        is_beyond = is_changed & ~shapely.contains(scene, drawn)
        drawn[is_beyond] = [_largest_part(shape & scene) for shape in drawn[is_beyond]]
        return np.where(is_changed & (shapely.area(drawn) >= min_pixels), drawn, shapes)


class Spacer:
    """Takes squared outlines in their order. Each gives way to those before it."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._earlier = np.empty(0, object)

    def apart(self, shapes: Array, min_pixels: Array, later_top: float) -> Array:
        """No building that is still to come reaches above the row `later_top`."""
        first, every = len(self._earlier), np.concatenate([self._earlier, shapes])
        # Both of two neighbours may grow, and a corner grows furthest.
        reach = 2 * _MITRE * max(_GROWTHS) * self._tolerance
        surroundings = shapely.box(*(shapely.bounds(shapes) + _OUTWARDS * reach).T)
        own, others = shapely.STRtree(every).query(surroundings)
        pairs = np.flatnonzero(others < first + own)
        pairs = pairs[np.lexsort((others[pairs], own[pairs]))]
        own, others = own[pairs], others[pairs]
        overlapping = set(own[shapely.intersects(shapes[own], every[others])].tolist())
        changed: set[int] = set()
        crowded, starts = np.unique(own, return_index=True)
        for index, near in zip(crowded.tolist(), np.split(others, starts[1:]), strict=False):
            if index in overlapping or not changed.isdisjoint(near.tolist()):
                every[first + index] = self._clear_of(shapes[index], every[near], min_pixels[index])
                changed.add(first + index)
        self._earlier = every[shapely.bounds(every)[:, 3] > later_top - _REACH * self._tolerance]
        return every[first:]

    def _clear_of(self, shape: shapely.Polygon, neighbours: Array, min_pixels: float) -> shapely.Polygon:
        if not shapely.intersects(shape, neighbours).any():
            return shape
        taken = shapely.union_all(shapely.buffer(neighbours, _GAP * self._tolerance, join_style="mitre"))
        for growth in _GROWTHS:
            grown = shape.buffer(growth * self._tolerance, join_style="mitre", mitre_limit=_MITRE)
            left = _largest_part(grown - taken)
            if left.area >= min_pixels and left.area:
                break
        return shape if left.is_empty else left


def _largest_part(shape: shapely.Geometry) -> shapely.Polygon:
    return max(shapely.get_parts(shape), key=shapely.area, default=shapely.Polygon())


def _canonical(traced: Array) -> Array:
    """One canonical form, without the vertices that block borders left, is drawn in one way."""
    return np.asarray(
        shapely.normalize(shapely.simplify(shapely.normalize(traced), 0, preserve_topology=False))
    )


def tidy(outlines: Array, min_areas: Array, tolerance: float) -> Array:
    """Fill holes smaller than `min_areas` and simplify. Everything is in pixels."""
    exact = outlines.copy()
    for index in np.flatnonzero(shapely.get_num_interior_rings(outlines)):
        polygon = outlines[index]
        holes = [ring for ring in polygon.interiors if shapely.Polygon(ring).area >= min_areas[index]]
        exact[index] = shapely.Polygon(polygon.exterior, holes)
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
