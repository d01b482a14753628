"""Running counts of a layer's buildings: per grade, per zone, and those that a report shows."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.affinity import translate

from geoseg.arrays import Array, Box
from geoseg.buildings.grading import Grades
from geoseg.schemes import NOT_ASSESSED, Scheme

EXAMPLES = 8
_OVERVIEW_SIDE = 1100
# Moves a centre that lies exactly on a border into one of the zones.
_NUDGE = (1.3e-6, 1.7e-6)


class Example(NamedTuple):
    rank: tuple[float, ...]
    building_id: int
    grade: int
    confidence: float
    outline: Any


def overview_step(scene: Box) -> int:
    """How many of the scene's pixels make the side of one in a report's overview."""
    return math.ceil(max(scene.shape) / _OVERVIEW_SIDE)


class Census:
    """`zones` are shapes in the scene's pixels.

    `dots` has 2 + the worst grade in each overview pixel, or 1 if its buildings were not assessed.
    """

    def __init__(self, scheme: Scheme, scene: Box, zones: Mapping[str, Array] | None, given: bool) -> None:
        self.scheme, self._step = scheme, overview_step(scene)
        self._names = [grade.name for grade in scheme.grades] + [NOT_ASSESSED] * given
        self.field_types = {} if zones is None else {"zone": "str"}
        self._zones = list(zones or {})
        self._parts = np.array([part for parts in (zones or {}).values() for part in parts], dtype=object)
        self._zone_of_part = np.repeat(
            np.arange(len(self._zones)), [len(parts) for parts in (zones or {}).values()]
        )
        shapely.prepare(self._parts)
        self._tree = shapely.STRtree(self._parts)
        self._counts = np.zeros((len(self._zones) + 1, len(self._names)), np.int64)
        self.dots = np.zeros([math.ceil(side / self._step) for side in scene.shape], np.uint8)
        self.worst_hit: list[Example] = []
        self.least_certain: list[Example] = []

    @property
    def total(self) -> int:
        return int(self._counts[-1].sum())

    @property
    def counts(self) -> dict[str, int]:
        return dict(zip(self._names, self._counts[-1].tolist(), strict=True))

    @property
    def zone_counts(self) -> dict[str, dict[str, int]]:
        rows = zip(self._zones, self._counts.tolist(), strict=False)
        return {zone: dict(zip(self._names, counts, strict=True)) for zone, counts in rows}

    def add(
        self, outlines: Array, ids: Sequence[int], grades: Grades, shifts: Array | None = None
    ) -> dict[str, list[Any]]:
        """Count buildings, given in the scene's pixels. Returns the columns of `field_types`."""
        bounds = shapely.bounds(outlines)
        centres = (bounds[:, :2] + bounds[:, 2:]) / 2 + _NUDGE
        np.add.at(self._counts[-1], grades.indexes, 1)
        columns, rows = (centres // self._step).clip(0, np.subtract(self.dots.shape[::-1], 1)).astype(int).T
        np.maximum.at(self.dots, (rows, columns), (grades.indexes + 2).astype(np.uint8))
        self._keep_examples(outlines, ids, grades, np.zeros_like(centres) if shifts is None else shifts)
        return {"zone": self._place(centres, grades)} if self.field_types else {}

    def _place(self, centres: Array, grades: Grades) -> list[str | None]:
        """Count each building in the zones that hold its centre, and name the smallest of them."""
        buildings, parts = self._tree.query(shapely.points(centres))
        inside = shapely.contains_xy(self._parts[parts], centres[buildings])
        buildings, parts = buildings[inside], parts[inside]
        once, zones = np.unique([buildings, self._zone_of_part[parts]], axis=1)
        np.add.at(self._counts, (zones, grades.indexes[once]), 1)
        names: list[str | None] = [None] * len(centres)
        for index in np.argsort(-shapely.area(self._parts)[parts], kind="stable").tolist():
            names[buildings[index]] = self._zones[self._zone_of_part[parts[index]]]
        return names

    def _keep_examples(self, outlines: Array, ids: Sequence[int], grades: Grades, shifts: Array) -> None:
        damaged = np.array([bool(grade.damaged) for grade in self.scheme.grades] + [False])[grades.indexes]
        scored = ~np.isnan(grades.confidence)

        def best(earlier: list[Example], wanted: Array, *keys: Array) -> list[Example]:
            order = np.lexsort(keys[::-1])
            found = [
                Example(
                    tuple(key[n] for key in keys),
                    ids[n],
                    grades.indexes[n],
                    grades.confidence[n],
                    translate(outlines[n], *shifts[n]),
                )
                for n in order[wanted[order]][:EXAMPLES].tolist()
            ]
            return heapq.nsmallest(EXAMPLES, earlier + found, key=lambda example: example.rank)

        self.worst_hit = best(self.worst_hit, scored & damaged, -grades.indexes, -grades.confidence)
        self.least_certain = best(self.least_certain, scored, grades.confidence)
