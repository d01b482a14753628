"""The ground that each class covers in each zone."""

import os
from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.rasters.grid import Grid
from geoseg.rasters.masks import MaskLabels, mask_labels
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import Scheme
from geoseg.threads import in_order
from geoseg.vectors.placement import outline, polygon_runs
from geoseg.zones.zoning import Zoning

_EQUAL_AREA = "EPSG:6933"
_STRIP_ROWS, _STRIP_COLUMNS = 512, 8192


class Cover(NamedTuple):
    """`covered_share` is how much of the zone has imagery."""

    covered_share: float | None
    class_areas_m2: dict[str, float] | None


def zone_cover(class_map: RasterSource, grid: Grid, scheme: Scheme, zones: Zoning) -> dict[str, Cover]:
    if grid.pixel_size_m() is None:
        return dict.fromkeys(zones.zones, Cover(None, None))
    classes = mask_labels(class_map, grid, grid, scheme)
    shapes = np.array([shapely.union_all(parts) for parts in zones.zones_on(grid).values()])
    tree = shapely.STRtree(shapes)

    def measure(strip: Box) -> tuple[Array, Array]:
        near = tree.query(outline(strip), "intersects")
        return near, _class_areas(classes, strip, shapes[near], len(scheme.classes))

    areas = np.zeros((len(shapes), len(scheme.classes)))
    tasks = (partial(measure, strip) for strip in grid.box.tiles(_STRIP_ROWS, _STRIP_COLUMNS))
    for near, found in in_order(tasks, min(4, os.cpu_count() or 1)):
        areas[near] += found
    covers = {}
    for (zone, features), own in zip(zones.zones.items(), areas, strict=True):
        share: float | None = 0.0
        if own.any():
            parts = zones.frame.geometry.iloc[features]
            whole = parts.to_crs(_EQUAL_AREA).make_valid().union_all().area if parts.crs else None
            share = round(min(1.0, float(own.sum() / whole)), 4) if whole else None
        covers[zone] = Cover(share, dict(zip(scheme.names, own.round(1).tolist(), strict=True)))
    return covers


def _class_areas(classes: MaskLabels, strip: Box, shapes: Array, class_count: int) -> Array:
    """The square metres (shapes, classes) within `strip`."""
    areas = np.zeros((len(shapes), class_count))
    if not len(shapes):
        return areas
    codes = classes.read(strip).ravel()
    changes = np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(codes)]])
    channels = classes.channels(codes[changes[:-1]])
    runs = polygon_runs(shapes, strip)
    starts = (runs.rows - strip.top) * strip.shape[1] + runs.lefts - strip.left
    stops = starts + runs.rights - runs.lefts
    # A pixel's size on the ground changes across a scene in most CRSs.
    middles = np.column_stack([(runs.lefts + runs.rights) / 2, runs.rows])
    pixel_areas, _ = classes.grid.ground_measures(middles, np.zeros_like(middles))
    for channel in np.unique(channels[channels < class_count]):
        so_far = np.append(0, np.cumsum(np.diff(changes) * (channels == channel)))
        pixels = np.interp(stops, changes, so_far) - np.interp(starts, changes, so_far)
        areas[:, channel] = np.bincount(runs.owners, pixels * pixel_areas, len(shapes))
    return areas
