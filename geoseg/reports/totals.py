"""The figures of a record: counts, estimated totals, and where the damage is worst."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from rasterio import warp

from geoseg.arrays import Array
from geoseg.buildings.record import NO_BUILDING, UNASSESSED, Buildings, Record
from geoseg.review.estimates import MIN_SAMPLE, Estimates, Reviews, damaged_flags
from geoseg.schemes import NOT_ASSESSED
from geoseg.vectors.placement import wrapped
from geoseg.zones.counts import ZoneCounts

# By the width of the survey.
_CLUSTER_SIDES_M = {350: 60, 1500: 120, 20_000: 300, np.inf: 600}
_CLUSTERS, _FEWEST_IN_CLUSTER = 4, 3


@dataclass(frozen=True)
class ReviewSample:
    """The `size` reviews that were made in the order of the queue. An estimate takes at least `needed`."""

    size: int
    skipped: int
    cannot_tell: int
    needed: int
    more_to_halve: int | None


@dataclass(frozen=True)
class Overall:
    """`counts` are by grade. Footprints with `no_imagery` are in none of them."""

    counts: dict[str, int]
    no_imagery: int
    damaged: int | None
    reviewed: int
    sample: ReviewSample
    estimates: dict[str, dict[str, Any]] | None
    accuracy: dict[str, Any] | None

    @classmethod
    def of(cls, counter: BuildingCounter) -> Overall:
        whole, buildings, reviews = counter.everywhere(), counter.buildings, counter.reviews
        sample = ReviewSample(
            size=int((reviews.reached & buildings.reviewed).sum()),
            skipped=int((reviews.reached & ~buildings.reviewed).sum()),
            cannot_tell=int((buildings.reviewed & (buildings.grades == UNASSESSED)).sum()),
            needed=MIN_SAMPLE,
            more_to_halve=reviews.more_to_halve(),
        )
        reviewed = int(buildings.reviewed.sum())
        return cls(
            whole.counts, whole.no_imagery, whole.damaged, reviewed, sample, whole.estimates, whole.accuracy
        )


@dataclass(frozen=True)
class DamageCluster:
    """A square of `side_m` around a pixel of the record's grid. The degrees are of its damage's middle."""

    longitude: float | None
    latitude: float | None
    pixel: tuple[float, float]
    side_m: float
    damaged: int
    buildings: int
    zone: str | None


@dataclass(frozen=True)
class Totals(Overall):
    """With footprints, `unmatched` counts the detected buildings that match none."""

    unmatched: dict[str, int] | None
    zones: dict[str, ZoneCounts]
    groups: dict[str, ZoneCounts]
    clusters: list[DamageCluster]


@dataclass(frozen=True)
class BuildingCounter:
    """Counts and estimates for one layer's buildings."""

    record: Record
    buildings: Buildings

    @cached_property
    def reviews(self) -> Reviews:
        return Reviews.of(self.record.scheme, self.buildings)

    def everywhere(self) -> ZoneCounts:
        (whole,) = self.by_area(np.arange(len(self.buildings)), np.zeros(len(self.buildings), int), 1)
        return whole

    def by_area(self, members: Array, areas: Array, count: int) -> list[ZoneCounts]:
        """For `count` areas, which may overlap. Building `members[i]` lies in `areas[i]`."""
        scheme, buildings = self.record.scheme, self.buildings
        names = [grade.name for grade in scheme.grades]
        unassessed = buildings.grades == UNASSESSED
        columns = np.where(unassessed, len(names) + ~buildings.has_imagery, buildings.grades)
        counted = buildings.grades[members] != NO_BUILDING
        table = np.zeros((count, len(names) + 2), int)
        np.add.at(table, (areas[counted], columns[members[counted]]), 1)
        if self.record.has_footprints or unassessed.any():
            names.append(NOT_ASSESSED)
        counts = [
            ZoneCounts.of(dict(zip(names, row, strict=False)), row[-1], scheme) for row in table.tolist()
        ]
        estimates = self.reviews.by_area(areas, members, count) if count else None
        return list(map(_with_estimates, counts, estimates, strict=True)) if estimates else counts


def count_unmatched(record: Record, unmatched: Buildings) -> dict[str, int] | None:
    if not record.has_footprints:
        return None
    whole = BuildingCounter(record, unmatched).everywhere()
    return {grade: count for grade, count in whole.counts.items() if count or grade != NOT_ASSESSED}


def worst_clusters(record: Record, buildings: Buildings, centres: Array, zones: Array) -> list[DamageCluster]:
    """The squares, apart from each other, that hold the most damaged buildings. `zones` names each one's."""
    grid, pixel_m = record.grid, record.grid.gsd()
    standing = np.isfinite(centres[:, 0]) & (buildings.grades >= 0)
    damaged = np.flatnonzero(standing & damaged_flags(record.scheme)[buildings.grades])
    if not pixel_m or not damaged.size:
        return []
    extent_m = np.ptp(centres[standing], axis=0).max() * pixel_m
    side_m = next(side for widest, side in _CLUSTER_SIDES_M.items() if extent_m < widest)
    cell = side_m / 3 / pixel_m
    # A square is three cells a side, around any cell that has damage in or beside it.
    cells, counts = np.unique((centres[damaged] // cell) @ (1, 1j), return_counts=True)
    steps = np.array([across + 1j * down for across in (-1, 0, 1) for down in (-1, 0, 1)])
    squares, owners = np.unique(cells[:, None] + steps, return_inverse=True)
    scores = np.bincount(owners.ravel(), np.repeat(counts, len(steps)))
    clusters: list[DamageCluster] = []
    while len(clusters) < _CLUSTERS and scores.max() >= _FEWEST_IN_CLUSTER:
        best = squares[scores.argmax()]
        middle = (np.array([best.real, best.imag]) + 0.5) * cell
        inside = standing & (np.abs(centres - middle) < 1.5 * cell).all(axis=1)
        hit = damaged[inside[damaged]]
        longitude = latitude = None
        if grid.is_on_earth:
            place = warp.transform(
                grid.crs, "EPSG:4326", *grid.to_crs_coordinates(centres[hit].mean(axis=0)[None]).T
            )
            longitude, latitude = wrapped(np.ravel(place)).round(5).tolist()
        zone = Counter(zones[hit]).most_common(1)[0][0]
        column, row = middle.round(1).tolist()
        clusters.append(
            DamageCluster(longitude, latitude, (column, row), side_m, len(hit), int(inside.sum()), zone)
        )
        scores[np.maximum(abs(squares.real - best.real), abs(squares.imag - best.imag)) < 3] = 0
    return clusters


def _with_estimates(counts: ZoneCounts, found: Estimates) -> ZoneCounts:
    accuracy = asdict(found.accuracy) if found.accuracy else None
    return replace(counts, sampled=found.sampled, estimates=found.totals(), accuracy=accuracy)
