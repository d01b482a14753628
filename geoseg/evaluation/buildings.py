"""Errors per building: the polygons that users get, against the true ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geoseg.arrays import Array, Box, expand
from geoseg.buildings.findings import find_buildings
from geoseg.connectivity import components, neighbours
from geoseg.rasters.grid import Grid
from geoseg.schemes import NODATA, Scheme
from geoseg.vectors.placement import outline, polygon_runs
from geoseg.zones.membership import centres_of, lie_within

COLUMNS = ("damaged", "missed", "flagged", "flagged_wrongly", "no_imagery", "flagged_unchecked")


@dataclass(frozen=True)
class Outlines:
    """Buildings in a grid's pixels, as polygons or points, with their channels and their `centres`."""

    shapes: Array
    channels: Array
    centres: Array

    @classmethod
    def of(cls, shapes: Array, channels: Array) -> Outlines:
        return cls(shapes, channels, centres_of(shapes))

    @property
    def are_points(self) -> bool:
        return bool(len(self.shapes) and shapely.get_dimensions(self.shapes[0]) == 0)

    def take(self, chosen: Array) -> Outlines:
        return Outlines(self.shapes[chosen], self.channels[chosen], self.centres[chosen])

    def merged(self, table: bytes, scheme: Scheme) -> Outlines:
        """Those that the merge `table` makes buildings of `scheme`."""
        channels = np.frombuffer(table, np.uint8)[self.channels]
        return replace(self, channels=channels).take(np.isin(channels, scheme.grade_channels))

    def damaged(self, scheme: Scheme) -> Array:
        return np.array([bool(entry.damaged) for entry in scheme.classes])[self.channels]

    def at_least(self, area_m2: float, grid: Grid) -> Array:
        """Which are large enough. Without a scale, the area is in pixels."""
        pixels = area_m2 / math.prod(grid.pixel_size_m() or [1])
        return np.asarray((shapely.area(self.shapes) >= pixels) | self.are_points)

    def ground(self) -> Array:
        """The polygons, or for points their pixels."""
        if not self.are_points:
            return self.shapes
        corners = np.floor(self.centres)
        return np.asarray(shapely.box(*corners.T, *(corners + 1).T))


def traced(
    read: Callable[[Box], Array],
    channels_of: Callable[[Array], Array],
    grid: Grid,
    scheme: Scheme,
    min_area: float,
    flagged: Array,
) -> Outlines:
    """The buildings that `vectorize` finds in a raster's codes, but for most of those that add to no count.

    Most patches have no damage and lie under nothing `flagged`, and tracing is most of an audit's time.
    """
    tree = shapely.STRtree(flagged)

    def read_channels(box: Box) -> Array:
        codes, (height, width) = read(box).ravel(), box.shape
        begins = np.r_[True, codes[1:] != codes[:-1]]
        begins[::width] = True
        bounds = np.r_[np.flatnonzero(begins), len(codes)]
        channels = channels_of(codes[bounds[:-1]])
        matters = np.isin(channels, [n for n, entry in enumerate(scheme.classes) if entry.damaged])
        starts, stops = spans_in(flagged[tree.query(outline(box))], box)[1].T
        matters[expand(np.searchsorted(bounds, starts, "right") - 1, np.searchsorted(bounds, stops))[1]] = (
            True
        )
        built = np.flatnonzero(np.isin(channels, scheme.grade_channels))
        starts, stops = bounds[built], bounds[built + 1]
        # A patch at the border may have its damage in the next block.
        is_cut = (starts % width == 0) | (stops % width == 0) | np.isin(starts // width, (0, height - 1))
        patches = components(len(built), *neighbours(starts, stops, width))
        channels[built[np.bincount(patches, matters[built] | is_cut)[patches] == 0]] = NODATA
        return np.repeat(channels, np.diff(bounds)).reshape(box.shape)

    shapes, grades = [np.empty(0, object)], [np.empty(0, int)]
    # Squaring changes no count.
    for found in find_buildings(read_channels, grid, scheme, min_area=min_area, square=False):
        shapes.append(found.outlines)
        grades.append(found.grades)
    return Outlines.of(np.concatenate(shapes), np.array(scheme.grade_channels)[np.concatenate(grades)])


def spans_in(shapes: Array, box: Box) -> tuple[Array, Array]:
    """The shape and the (start, stop) of each stretch of `box` whose pixel centres lie in one."""
    owners, rows, lefts, rights = polygon_runs(shapes, box).moved(-box.top, -box.left)
    return owners, np.column_stack([rows * box.shape[1] + lefts, rows * box.shape[1] + rights])


def building_errors(
    true: Outlines,
    flagged: Outlines,
    *,
    counted: Array,
    imaged: Array,
    labelled: Array,
    area: Array | None,
    scheme: Scheme,
) -> tuple[Array, Array]:
    """The centres of the buildings that add to any of the COLUMNS, and what each adds.

    The true buildings may be `counted` and `imaged`, and the flagged ones may lie on `labelled` ground.
    """
    of_truth, of_flagged = _matches(true.shapes, flagged.shapes)
    is_flagged = np.bincount(of_truth, minlength=len(true.shapes)) > 0
    is_real = np.bincount(of_flagged, minlength=len(flagged.shapes)) > 0
    if true.are_points:
        labelled = is_real
    if area is not None:
        counted = counted & lie_within(true.centres, area)
        labelled = (labelled | true.are_points) & lie_within(flagged.centres, area)
    damaged, seen = true.damaged(scheme), imaged | is_flagged
    true_rows = _rows(
        damaged=counted & damaged & seen,
        missed=counted & damaged & seen & ~is_flagged,
        flagged_wrongly=counted & ~damaged & is_flagged,
        no_imagery=counted & damaged & ~seen,
    )
    flagged_rows = _rows(flagged=labelled, flagged_wrongly=labelled & ~is_real, flagged_unchecked=~labelled)
    rows, centres = np.vstack([true_rows, flagged_rows]), np.vstack([true.centres, flagged.centres])
    adds = rows.any(axis=1)
    return centres[adds], rows[adds]


def _rows(**columns: Array) -> Array:
    nothing = np.zeros_like(next(iter(columns.values())))
    return np.column_stack([columns.get(name, nothing) for name in COLUMNS])


def _matches(true: Array, flagged: Array) -> tuple[Array, Array]:
    """The pairs that share half of the smaller. A point matches the building that holds it."""
    of_flagged, of_truth = shapely.STRtree(true).query(flagged, "intersects")
    pairs = true[of_truth], flagged[of_flagged]
    enough = 2 * shapely.area(shapely.intersection(*pairs)) >= shapely.area(pairs).min(axis=0)
    return of_truth[enough], of_flagged[enough]
