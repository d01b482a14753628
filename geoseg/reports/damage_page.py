"""A record as one offline HTML page."""

import datetime
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.buildings.grading import CHECK_BELOW
from geoseg.buildings.record import NO_BUILDING, UNASSESSED, grade_names
from geoseg.rasters.imagery import Imagery
from geoseg.reports import pictures, styles
from geoseg.reports.counting import Counted
from geoseg.reports.damage_maps import DamageMaps, worst_first
from geoseg.reports.pages import write_page
from geoseg.reports.totals import DamageCluster, Totals
from geoseg.review.estimates import damaged_flags
from geoseg.schemes import NOT_ASSESSED, meaning_of

_LISTED_ZONES, _ZONES_WITH_ACCURACY, _LEAST_CERTAIN = 35, 12, 4
_CHIP_M, _MAX_CHIP_M, _MOST_OUTLINES = 40, 120, 400


@dataclass(frozen=True)
class _Example:
    building_id: int
    grade: str
    confidence: float
    chip: pictures.Chip


@dataclass(frozen=True)
class _Photographer:
    counted: Counted
    after: Imagery
    before: Imagery | None

    def cluster(self, cluster: DamageCluster) -> pictures.Chip:
        grid, middle = self.counted.record.grid, np.array(cluster.pixel)
        record, buildings, centres = self.counted.record, self.counted.buildings, self.counted.centres
        pixel_m = grid.gsd() or 1
        inside = np.abs(centres - middle).max(axis=1) <= cluster.side_m / pixel_m / 2 + 1
        hit = centres[inside & damaged_flags(record.scheme)[buildings.grades]]
        middle = (hit.min(axis=0) + hit.max(axis=0)) / 2
        side = np.ptp(hit, axis=0).max() + _CHIP_M / pixel_m
        distances = np.abs(centres - middle).max(axis=1)
        near = np.flatnonzero((distances < side) & (buildings.grades != NO_BUILDING))
        nearest = np.sort(near[np.argsort(distances[near])[:_MOST_OUTLINES]])
        return pictures.chip(self.after, self.before, grid, middle, side, self._outlines(nearest))

    def example(self, index: int) -> _Example:
        buildings, grid = self.counted.buildings, self.counted.record.grid
        outlines = self._outlines(np.array([index]))
        corners, pixel_m = shapely.bounds(outlines[0][0]).reshape(2, 2), grid.gsd() or 0.5
        side = np.clip(1.5 * np.ptp(corners, axis=0).max(), _CHIP_M / pixel_m, _MAX_CHIP_M / pixel_m)
        chip = pictures.chip(self.after, self.before, grid, corners.mean(axis=0), side, outlines)
        grade = grade_names(self.counted.record.scheme)[buildings.grades[index]]
        return _Example(int(buildings.ids[index]), grade, float(buildings.confidence[index]), chip)

    def typical(self) -> dict[str, _Example]:
        """Of each grade, a building that a person has confirmed, or else the model's surest."""
        buildings = self.counted.buildings
        order = np.lexsort((-np.nan_to_num(buildings.confidence), ~buildings.reviewed))
        order = order[self._can_be_shown[order]]
        _, firsts = np.unique(buildings.grades[order], return_index=True)
        return {example.grade: example for example in map(self.example, order[firsts].tolist())}

    def least_certain(self) -> list[_Example]:
        buildings = self.counted.buildings
        graded = self._can_be_shown & ~buildings.edited & (buildings.grades != UNASSESSED)
        rated = np.flatnonzero(graded & ~np.isnan(buildings.confidence))
        order = np.argsort(buildings.confidence[rated], kind="stable")
        return list(map(self.example, rated[order[:_LEAST_CERTAIN]].tolist()))

    @property
    def _can_be_shown(self) -> Array:
        buildings, placed = self.counted.buildings, np.isfinite(self.counted.centres[:, 0])
        return np.asarray(placed & buildings.has_imagery & (buildings.grades != NO_BUILDING))

    def _outlines(self, indexes: Array) -> list[tuple[shapely.Geometry, str]]:
        record, buildings = self.counted.record, self.counted.buildings
        shapes = [
            shape
            for batch in record.outlines(rows=buildings.rows[indexes].tolist(), on_roofs=True)
            for shape in batch
        ]
        colours = list(styles.grade_colours(record.scheme).values())
        return [
            (shape, colours[grade]) for shape, grade in zip(shapes, buildings.grades[indexes], strict=True)
        ]


def write_damage_page(path: Path, counted: Counted, after: Imagery | None, before: Imagery | None) -> None:
    record, totals, scheme = counted.record, counted.totals, counted.record.scheme
    maps, zones = DamageMaps(counted, after), worst_first(totals.zones)
    photographer = _Photographer(counted, after, before) if after else None
    corners = maps.frame.corners_in_degrees()
    write_page(
        path,
        "damage.html",
        name=record.path.name if record.layers else record.files.class_map.name,
        about=record.description,
        has_footprints=record.has_footprints,
        produced=datetime.date.today().isoformat(),
        totals=totals,
        assessed=sum(totals.counts.values()) - totals.counts.get(NOT_ASSESSED, 0),
        colours=styles.grade_colours(scheme),
        meanings={grade: meaning_of(grade) for grade in totals.counts},
        damaged_grades=[grade.name for grade in scheme.grades if grade.damaged],
        other_classes=[
            entry.name
            for n, entry in enumerate(scheme.classes)
            if not entry.building and n != scheme.background
        ],
        maps=maps,
        building_map=maps.of_buildings(),
        zone_map=maps.of_zones()
        if zones and totals.damaged is not None and any(totals.counts.values())
        else None,
        grid_lines=maps.frame.grid_lines(),
        place=None if corners is None else corners.mean(axis=0).tolist(),
        zones={zone: totals.zones[zone] for zone in zones[:_LISTED_ZONES]},
        zones_seen=len(zones),
        cluster_chips=list(map(photographer.cluster, totals.clusters)) if photographer else [],
        typical=photographer.typical() if photographer else {},
        least_certain=photographer.least_certain() if photographer else [],
        accuracy_rows=_accuracy_rows(totals, zones),
        check_below=CHECK_BELOW,
    )


def _accuracy_rows(totals: Totals, zones: list[str]) -> list[tuple[str, int, dict[str, Any] | None]]:
    """Each area's name, reviews and accuracy: the whole, the groups, then the worst zones with reviews."""
    reviewed = [(zone, totals.zones[zone]) for zone in zones if totals.zones[zone].accuracy]
    areas = [*totals.groups.items(), *reviewed[:_ZONES_WITH_ACCURACY]]
    rows = [(name, area.sampled, area.accuracy) for name, area in areas if area.accuracy]
    return [("Everywhere", totals.sample.size, totals.accuracy), *rows]
