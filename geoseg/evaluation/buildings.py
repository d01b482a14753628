"""Errors per building: the polygons that users get, against the true ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.buildings.findings import find_buildings
from geoseg.rasters.grid import Grid
from geoseg.schemes import Scheme
from geoseg.zones.membership import centres_of, lie_within

COLUMNS = ("damaged", "missed", "flagged", "flagged_wrongly", "no_imagery", "flagged_unchecked")


@dataclass(frozen=True)
class Outlines:
    """Buildings in a grid's pixels, as polygons or points, with their channels and their `centres`."""

    shapes: Array
    channels: Array
    centres: Array

    @classmethod
    def of(cls, shapes: Array, channels: Array) -> "Outlines":
        return cls(shapes, channels, centres_of(shapes))

    @classmethod
    def traced(cls, read: Callable[[Box], Array], grid: Grid, scheme: Scheme, min_area: float) -> "Outlines":
        """As `vectorize` finds them in the channels that `read` gives."""
        shapes, grades = [np.empty(0, object)], [np.empty(0, int)]
        # Squaring changes no count, and takes time.
        for found in find_buildings(read, grid, scheme, min_area=min_area, square=False):
            shapes.append(found.outlines)
            grades.append(found.grades)
        return cls.of(np.concatenate(shapes), np.array(scheme.grade_channels)[np.concatenate(grades)])

    @property
    def are_points(self) -> bool:
        return bool(len(self.shapes) and shapely.get_dimensions(self.shapes[0]) == 0)

    def take(self, chosen: Array) -> "Outlines":
        return Outlines(self.shapes[chosen], self.channels[chosen], self.centres[chosen])

    def merged(self, table: bytes, scheme: Scheme) -> "Outlines":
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
