"""Keeping ground apart for validation when the data has no validation split."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import shapely
from rasterio import warp

from geoseg.arrays import Array, Box
from geoseg.connectivity import components
from geoseg.data.samples import Sample
from geoseg.data.scenes import Scene
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid, box_around, corners_on

_ENOUGH_PLACES = 8
_PHASE = re.compile(r"[_-](pre|post)([_-]disaster)?$", re.IGNORECASE)


def hold_out(scenes: Sequence[Scene], share: float, every_group: bool) -> tuple[list[Scene], list[Scene]]:
    """Training and validation scenes with no ground in common.

    With many places, whole places are held out. With few, a strip of each is.
    """
    places = _places(scenes)
    train: list[Scene] = []
    validation: list[Scene] = []
    if len(places) >= _ENOUGH_PLACES:
        # By name and not by seed, so that runs on the same data can be compared.
        places.sort(key=lambda place: hashlib.sha256(place[0].sample.image.stem.encode()).digest())
        for place in places:
            wanted = len(validation) < share * len(scenes)
            fits = len(validation) + len(place) <= max(2 * share * len(scenes), 2)
            trained, validated = ({scene.group for scene in side} for side in (train, validation))
            lacking = every_group and place[0].group in trained - validated
            (validation if (wanted and fits) or lacking else train).extend(place)
    if not validation:
        train = []
        for place in places:
            strip = _strip(place[0], share)
            for scene in place:
                part = _same_ground(strip, place[0], scene)
                train.append(replace(scene, hidden=part))
                validation += [replace(scene, box=part)] if part else []
    if not validation:
        raise InputError("the labelled area is too small to keep a part for validation; label a larger one")
    return train, validation


def _places(scenes: Sequence[Scene]) -> list[list[Scene]]:
    places = defaultdict(list)
    numbers = linked_places([scene.sample for scene in scenes], [(scene.grid, scene.box) for scene in scenes])
    for scene, place in zip(scenes, numbers, strict=True):
        places[place].append(scene)
    return list(places.values())


def place_name(sample: Sample) -> str:
    return _PHASE.sub("", sample.image.stem)


def linked_places(samples: Sequence[Sample], extents: Sequence[tuple[Grid, Box]]) -> list[int]:
    """A number shared by samples that overlap on the ground, or whose names differ only by pre and post."""
    footprints = np.array([_footprint(*extent) for extent in extents], dtype=object)
    first, second = shapely.STRtree(footprints).query(footprints, predicate="intersects")
    shared = shapely.area(shapely.intersection(footprints[first], footprints[second]))
    overlapping = shared > 0.002 * shapely.area(footprints[first])
    links = list(zip(first[overlapping], second[overlapping], strict=True))
    by_name: dict[object, int] = {}
    for index, sample in enumerate(samples):
        links.append((by_name.setdefault((sample.image.parent, place_name(sample)), index), index))
    return list(components(len(samples), *np.array(links).T).tolist())


def _footprint(grid: Grid, box: Box) -> shapely.Polygon | None:
    if not (grid.crs and (grid.crs.is_geographic or grid.crs.is_projected)):
        return None
    x, y = grid.to_crs_coordinates(corners_on(grid, box, grid)).T
    longitudes, latitudes = warp.transform(grid.crs, "EPSG:4326", x, y)
    return shapely.Polygon(zip(np.unwrap(longitudes, period=360), latitudes, strict=True))


def _strip(scene: Scene, share: float) -> Box | None:
    """The strip along one side that comes nearest to holding `share` of every class."""
    assert scene.cell_counts is not None
    totals, box, options = scene.cell_counts.sum(axis=0), scene.box, []
    for first, last in ("left", "right"), ("top", "bottom"):
        cuts, lines = np.unique([getattr(cell, first) for cell in scene.cells], return_inverse=True)
        before = np.column_stack(
            [np.bincount(lines, counts).cumsum() for counts in scene.cell_counts.T[totals > 0]]
        )
        for cut, shares in zip(cuts[1:].tolist(), before / totals[totals > 0], strict=False):
            options += [(box._replace(**{first: cut}), 1 - shares), (box._replace(**{last: cut}), shares)]

    def cost(option: tuple[Box, Array]) -> tuple[int, float]:
        held = option[1].clip(1e-3, 1 - 1e-3)
        # Above all, training must keep most of every class.
        return int((held > 0.5).sum()), float(np.abs(np.log(held / (1 - held) * (1 - share) / share)).sum())

    return min(options, key=cost)[0] if options else None


def _same_ground(strip: Box | None, origin: Scene, scene: Scene) -> Box | None:
    if strip is None or scene is origin or not (origin.grid.crs and scene.grid.crs):
        return strip and strip.overlap(scene.box)
    return box_around(corners_on(origin.grid, strip, scene.grid).round(3), scene.grid.box).overlap(scene.box)
