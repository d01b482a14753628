"""The `buildings` layer: graded polygons, written as they are finished."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import shapely

from geoseg.arrays import Box
from geoseg.buildings.joining import PieceJoiner
from geoseg.buildings.outlines import tidy
from geoseg.buildings.pieces import SCORE_UNIT, Piece
from geoseg.errors import InputError
from geoseg.io.grid import Grid
from geoseg.io.vectors import Feature, write_polygons
from geoseg.schemes import Scheme

# Finer detail than this is noise on a roof's edge, however small the pixels are.
_MIN_TOLERANCE_M = 0.25


def check_min_area(min_area: float) -> None:
    if not 0 <= min_area < math.inf:
        raise InputError(f"--min-area must be 0 or more square metres, not {min_area}")


def share_fields(scheme: Scheme) -> list[str]:
    """One field name per grade, made distinct by class id where names alone would clash."""
    names = ["share_" + re.sub(r"\W+", "_", grade.name.lower()).strip("_") for grade in scheme.grades]
    if len(set(names)) == len(names):
        return names
    return [f"{name}_{grade.id}" for name, grade in zip(names, scheme.grades, strict=True)]


class BuildingLayer:
    """Takes each block's pieces in reading order, and counts the buildings it writes."""

    def __init__(
        self,
        write: Callable[[Iterable[Feature]], None],
        grid: Grid,
        scheme: Scheme,
        min_area: float,
        has_scores: bool,
    ) -> None:
        self._write, self._grid, self._min_area, self._has_scores = write, grid, min_area, has_scores
        self._grades, self._share_fields = scheme.grades, share_fields(scheme)
        self._joiner = PieceJoiner(grid.box)
        self._pixel_m = grid.pixel_size_m()
        self.counts = {grade.name: 0 for grade in scheme.grades}

    def add(self, block: Box, pieces: Sequence[Piece]) -> None:
        if buildings := self._joiner.add(block, pieces):
            self._write(self._features(buildings))

    def _features(self, buildings: Sequence[Piece]) -> Iterator[Feature]:
        outlines = np.array([building.outline for building in buildings], dtype=object)
        pixel_counts = shapely.area(outlines)
        if self._pixel_m:
            bounds = shapely.bounds(outlines)
            pixel_areas = self._grid.pixel_areas_m2((bounds[:, :2] + bounds[:, 2:]) / 2)
            tolerance = max(1.0, _MIN_TOLERANCE_M / max(self._pixel_m))
        else:
            pixel_areas, tolerance = np.ones(len(outlines)), 1.0
        outlines = tidy(outlines, self._min_area / pixel_areas, tolerance)
        areas = shapely.area(outlines) * pixel_areas
        placed = shapely.orient_polygons(shapely.transform(outlines, self._grid.to_crs_coordinates))
        for index in np.flatnonzero(areas >= self._min_area).tolist():
            scores = buildings[index].score_sums / (SCORE_UNIT * pixel_counts[index])
            # A tie goes to the worse grade.
            grade = self._grades[len(scores) - 1 - int(scores[::-1].argmax())]
            self.counts[grade.name] += 1
            properties = {
                "building_id": sum(self.counts.values()),
                "damage": grade.name,
                "damaged": grade.damaged,
                "confidence": round(float(scores.max()), 4) if self._has_scores else None,
                "area_m2": round(float(areas[index]), 2) if self._pixel_m else None,
            }
            shares = (scores / scores.sum()).round(4).tolist()
            yield placed[index], properties | dict(zip(self._share_fields, shares, strict=True))


@contextmanager
def write_buildings(
    path: Path, grid: Grid, scheme: Scheme, min_area: float, has_scores: bool
) -> Iterator[BuildingLayer]:
    """Open the layer for pieces traced on `grid`. Without a scale, `min_area` counts pixels."""
    fields = {"building_id": "int", "damage": "str", "damaged": "bool"}
    fields |= dict.fromkeys(["confidence", "area_m2", *share_fields(scheme)], "float")
    with write_polygons(path, "buildings", grid.crs, fields) as write:
        yield BuildingLayer(write, grid, scheme, min_area, has_scores)
