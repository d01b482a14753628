"""Which buildings the given files hold: each once, with an id that is the same on any scene."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely

from geoseg.arrays import Array, expand
from geoseg.buildings.grading import LATER_FIELDS
from geoseg.buildings.record import Record
from geoseg.rasters.grid import Grid
from geoseg.vectors.files import Layer, mended
from geoseg.vectors.formats import Features
from geoseg.vectors.placement import bounds_in, check_placeable, to_pixels
from geoseg.vectors.writing import free_names

# Two parts this close are a house and its outbuilding. Other features of several parts are dissolved.
_OUTBUILDING_M = 25
_SAME_BUILDING = 0.55
_ID_STEP = 10**10


def buildings_near(
    layers: list[Layer], number: int, grid: Grid, own_fields: Collection[str]
) -> Iterator[tuple[Features, Array]]:
    """Batches of layer `number`, each with its shapes in the grid's pixels. No field is in `own_fields`."""
    layer = layers[number]
    check_placeable(layer.file, layer.crs, grid)
    left, bottom, right, top = bounds_in(grid, layer.crs)
    if layer.crs and layer.crs.is_geographic and max(-left, right) > 180:
        left, right = -360, 360
    is_record = layer.file.frame is None and Record.find(Path(layer.file)) is not None
    for batch in layer.batches((left, bottom, right, top)):
        if is_record:
            batch = _without_grades(batch, own_fields)
        names = free_names(list(batch.fields), [*own_fields, *LATER_FIELDS])
        batch = replace(batch, fields=dict(zip(names, batch.fields.values(), strict=True)))
        placed = to_pixels(batch.shapes, layer.crs, grid)
        owners, parts = building_parts(placed, grid)
        rows = batch.take(owners)
        ids = rows.ids + _ID_STEP * (parts.clip(0) * len(layers) + number)
        yield Features(ids, parts_of(rows.shapes, parts), rows.fields), parts_of(placed[owners], parts)


def _without_grades(batch: Features, own_fields: Collection[str]) -> Features:
    """An earlier result's buildings keep their ids and their source's fields, and are graded anew."""
    if "building_id" not in batch.fields:
        return batch
    # A row that a person added has no id.
    ids = batch.fields["building_id"].fill_null(-1).to_numpy()
    fields = {
        name: column
        for name, column in batch.fields.items()
        if name not in (*own_fields, *LATER_FIELDS) and not name.startswith("share_")
    }
    return Features(np.where(ids < 0, batch.ids + _ID_STEP, ids), batch.shapes, fields)


def building_parts(shapes: Array, grid: Grid) -> tuple[Array, Array]:
    """For each building in shapes on `grid`: the index of its shape, and its part of it or -1 for all."""
    counts = shapely.get_num_geometries(shapes)
    pairs = np.flatnonzero(counts == 2)
    gaps = shapely.distance(shapely.get_geometry(shapes[pairs], 0), shapely.get_geometry(shapes[pairs], 1))
    counts[pairs[gaps * (grid.gsd() or 1) <= _OUTBUILDING_M]] = 1
    owners, parts = expand(np.zeros_like(counts), counts)
    return owners, np.where(counts[owners] > 1, parts, -1)


def parts_of(shapes: Array, parts: Array) -> Array:
    chosen = shapes.copy()
    chosen[parts >= 0] = shapely.get_geometry(shapes[parts >= 0], parts[parts >= 0])
    return chosen


def repeats(outlines: Array, files: Array) -> Array:
    """Which outlines are a building that an earlier one is too. `files` is the number of each one's file.

    Two sources may cut a terrace differently, so between files it is enough that most of the smaller is
    shared. Within a file, a building may stand inside the outline of a whole site.
    """
    later, earlier = shapely.STRtree(outlines).query(outlines)
    later, earlier = later[later > earlier], earlier[later > earlier]
    bounds, areas = shapely.bounds(outlines), shapely.area(outlines)
    both = np.stack([areas[later], areas[earlier]])
    needed = _SAME_BUILDING * np.where(files[later] == files[earlier], both.max(axis=0), both.min(axis=0))
    # Most neighbours are ruled out by their boxes, which is far quicker.
    sides = np.minimum(bounds[later, 2:], bounds[earlier, 2:]) - np.maximum(
        bounds[later, :2], bounds[earlier, :2]
    )
    close = np.flatnonzero(sides.prod(axis=1) > needed)
    shared = shapely.area(
        shapely.intersection(mended(outlines[later[close]]), mended(outlines[earlier[close]]))
    )
    return np.bincount(later[close], shared > needed[close], len(outlines)) > 0
