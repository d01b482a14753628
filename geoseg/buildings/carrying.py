"""Carrying the reviews of an earlier record into a new one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.buildings.record import (
    BUILDING_LAYERS,
    Record,
    grade_meanings,
    grade_names,
    is_edited,
    settle_grades,
)
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.schemes import Scheme, class_key
from geoseg.vectors.geopackage import GeoPackage, open_geopackage, quoted, shapes_from
from geoseg.vectors.placement import reprojected, to_pixels

# Of the smaller outline. Another model draws the same building a little differently.
_SHARED_AREA = 0.5


@dataclass(frozen=True)
class _Reviews:
    """The reviewed rows of one layer. `outlines` are in the new record's pixels."""

    shapes: Array
    crs: Any
    outlines: Array
    values: list[dict[str, Any]]
    sql_types: dict[str, str]


def check_reviews_fit(earlier: Record, scheme: Scheme) -> None:
    """Refuse, before the long work, to replace reviews that the new classes could not hold."""
    for layer in BUILDING_LAYERS:
        buildings = earlier.buildings(layer)
        for grade in np.unique(buildings.grades[buildings.edited]).tolist():
            name = grade_names(earlier.scheme)[grade]
            if class_key(name) not in grade_meanings(scheme) or not scheme.grades:
                raise InputError(
                    f"{earlier.path}: has buildings reviewed as '{name}', which is not one of the new "
                    "classes, so those reviews would be lost. Choose another -o."
                )


def carry_reviews(earlier: Record, record: Record, keep_all: bool) -> int:
    """Give each review to the new building in the same place, and say how many were carried.

    With `keep_all`, a reviewed building that the new record lacks is added to it as it was.
    """
    carried = 0
    for layer in BUILDING_LAYERS:
        reviews = _read_reviews(earlier, layer, record.grid, record.scheme)
        if reviews is None:
            continue
        homes = [home for home in dict.fromkeys(["buildings", layer]) if home in record.layers]
        left = set(range(len(reviews.values)))
        with open_geopackage(record.path, editing=True) as package:
            for home in homes:
                settle_grades(package, home, record.scheme)
                left -= _give(reviews, left, record, package, home)
            if keep_all and left:
                _add(reviews, sorted(left), package, homes[-1])
                left.clear()
        carried += len(reviews.values) - len(left)
    return carried


def _read_reviews(earlier: Record, layer: str, grid: Grid, scheme: Scheme) -> _Reviews | None:
    if layer not in earlier.layers:
        return None
    with open_geopackage(earlier.path) as package:
        sql_types, crs = package.fields(layer), package.crs(layer)
        columns = [package.geometry(layer), *map(quoted, sql_types)]
        rows = [
            row
            for batch in package.batches(layer, columns, is_edited(package, layer, earlier.scheme))
            for row in zip(*batch, strict=True)
        ]
    meanings, names = grade_meanings(earlier.scheme), grade_names(earlier.scheme)
    blobs, values = [], []
    for blob, *cells in rows:
        row = dict(zip(sql_types, cells, strict=True))
        row["damage"] = names[meanings[class_key(row["damage"] or "")]]
        if class_key(row["damage"]) in grade_meanings(scheme):
            blobs.append(blob)
            values.append(row)
    if not values:
        return None
    shapes = shapely.force_2d(shapes_from(blobs))
    return _Reviews(shapes, crs, shapely.make_valid(to_pixels(shapes, crs, grid)), values, sql_types)


def _give(reviews: _Reviews, wanted: set[int], record: Record, package: GeoPackage, layer: str) -> set[int]:
    """Update the rows that match. Each takes one review: that with its id, or else the closest in shape."""
    buildings, tree = record.buildings_in(package, layer), shapely.STRtree(reviews.outlines)
    candidates, start = [], 0
    for outlines in record.outlines_in(package, layer):
        new, old = tree.query(outlines)
        ours, theirs = shapely.make_valid(outlines[new]), reviews.outlines[old]
        shared, areas = shapely.area(shapely.intersection(ours, theirs)), shapely.area([ours, theirs])
        for pair in np.flatnonzero(shared > _SHARED_AREA * areas.min(axis=0)).tolist():
            row, review = start + new[pair], int(old[pair])
            has_id = record.has_footprints and reviews.values[review]["building_id"] == buildings.ids[row]
            candidates.append((has_id, shared[pair] / areas[:, pair].max(), review, row))
        start += len(outlines)
    # Fields that the new layer lacks may be the reviewer's notes.
    own = {name.lower() for name in package.fields(layer)}
    notes = {name: kind for name, kind in reviews.sql_types.items() if name.lower() not in own}
    package.add_fields(layer, notes)
    given, taken = set(), set(np.flatnonzero(buildings.edited).tolist())
    for *_, review, row in sorted(candidates, reverse=True):
        if review in wanted and review not in given and row not in taken:
            given.add(review)
            taken.add(row)
            columns = {name: [reviews.values[review][name]] for name in ("damage", "reviewed", *notes)}
            package.update(layer, [int(buildings.rows[row])], columns)
    return given


def _add(reviews: _Reviews, wanted: list[int], package: GeoPackage, layer: str) -> None:
    shapes = reprojected(reviews.shapes[wanted], reviews.crs, package.crs(layer))
    (last_id,) = package.database.execute(f"SELECT coalesce(max(building_id), 0) FROM {layer}").fetchone()
    for number, (shape, review) in enumerate(zip(shapes, wanted, strict=True), last_id + 1):
        # The new model has said nothing about it, and it was not drawn for the new sample.
        anew = {"building_id": number, "model_damage": None, "regraded_damage": None, "review_order": None}
        row = reviews.values[review] | anew
        package.insert(layer, np.array([shape]), {name: [value] for name, value in row.items()})
