"""A layer of detected buildings, written as they are finished."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.buildings.detection.outlines import tidy
from geoseg.buildings.grading import Calibration, field_types, grade
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.schemes import Scheme
from geoseg.vectors.writing import write_polygons

# Finer detail than this is noise on a roof's edge, however small the pixels are.
_MIN_TOLERANCE_M = 0.25


def check_min_area(min_area: float) -> None:
    if not 0 <= min_area < math.inf:
        raise InputError(f"--min-area must be 0 or more square metres, not {min_area}")


@contextmanager
def write_detected(
    path: Path, layer: str, grid: Grid, min_area: float, calibration: Calibration | None, scheme: Scheme
) -> Iterator[Callable[[Array, Array], None]]:
    """Yield a function that takes outlines traced on `grid`, and their mean scores.

    Without a scale, `min_area` counts pixels.
    """
    pixel_m = grid.pixel_size_m()
    tolerance = max(1.0, _MIN_TOLERANCE_M / max(pixel_m)) if pixel_m else 1.0
    fields = field_types(scheme)
    numbers = count(1)

    def add(outlines: Array, scores: Array) -> None:
        bounds = shapely.bounds(outlines)
        pixel_areas = (
            grid.pixel_areas_m2((bounds[:, :2] + bounds[:, 2:]) / 2) if pixel_m else np.ones(len(outlines))
        )
        outlines = tidy(outlines, min_area / pixel_areas, tolerance)
        areas = shapely.area(outlines) * pixel_areas
        kept = areas >= min_area
        outlines, grades = outlines[kept], grade(scores[kept], scheme, calibration)
        ids = list(islice(numbers, len(outlines)))
        columns = {
            "building_id": ids,
            "area_m2": areas[kept].round(2).tolist() if pixel_m else [None] * len(ids),
        }
        columns |= grades.columns()
        rows = (
            dict(zip(fields, row, strict=True))
            for row in zip(*(columns[name] for name in fields), strict=True)
        )
        write(
            zip(
                shapely.orient_polygons(shapely.transform(outlines, grid.to_crs_coordinates)),
                rows,
                strict=True,
            )
        )

    with write_polygons(path, layer, grid.crs, fields) as write:
        yield add
