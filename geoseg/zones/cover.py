"""The ground that each class covers in each zone."""

from functools import partial
from typing import NamedTuple

import numpy as np
import shapely

from geoseg.arrays import Array, Box
from geoseg.rasters.grid import Grid
from geoseg.rasters.masks import ClassRaster, open_mask
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import Scheme
from geoseg.threads import FEW_THREADS, in_order
from geoseg.vectors.placement import outline, polygon_runs, reprojected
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
    classes = open_mask(class_map, grid, grid, scheme)
    shapes = np.array(
        [parts[0] if len(parts) == 1 else shapely.union_all(parts) for parts in zones.zones_on(grid).values()]
    )
    tree = shapely.STRtree(shapes)

    def measure(strip: Box) -> tuple[Array, Array]:
        near = tree.query(outline(strip), "intersects")
        return near, _class_areas(classes, strip, shapes[near], len(scheme.classes))

    areas = np.zeros((len(shapes), len(scheme.classes)))
    tasks = (partial(measure, strip) for strip in grid.box.tiles(_STRIP_ROWS, _STRIP_COLUMNS))
    for near, found in in_order(tasks, FEW_THREADS):
        areas[near] += found
    wholes = np.full(len(shapes), np.nan)
    seen = np.flatnonzero(areas.any(axis=1))
    if zones.frame.crs:
        outlines = np.array(list(zones.shapes.values()))[seen]
        wholes[seen] = shapely.area(reprojected(outlines, zones.frame.crs, _EQUAL_AREA))
    shares = np.where(areas.any(axis=1), (areas.sum(axis=1) / wholes).clip(max=1).round(4), 0)
    return {
        zone: Cover(None if np.isnan(share) else share, dict(zip(scheme.names, own, strict=True)))
        for zone, share, own in zip(zones.zones, shares.tolist(), areas.round(1).tolist(), strict=True)
    }


def _class_areas(classes: ClassRaster, strip: Box, shapes: Array, class_count: int) -> Array:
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
