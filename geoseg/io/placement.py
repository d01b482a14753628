"""Putting boxes and polygons onto a pixel grid."""

from pathlib import Path
from typing import Any

import numpy as np
import shapely
from rasterio import Affine, features, warp

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.io.grid import Grid
from geoseg.io.rasters import GDAL_ERRORS

NOWHERE = Box(0, 0, 0, 0)
# Puts a centre that lies exactly on a border into one polygon, not both.
_NUDGE = 1e-9


def corners_on(grid: Grid, box: Box, other: Grid) -> Array:
    """The corners of `box` of `grid`, as (column, row) of `other`. NaN where its CRS does not reach."""
    corners = np.array(
        [(box.left, box.top), (box.right, box.top), (box.right, box.bottom), (box.left, box.bottom)]
    )
    points = grid.to_crs_coordinates(corners)
    if grid.crs != other.crs:
        try:
            points = np.array(warp.transform(grid.crs, other.crs, *points.T)).T
        except GDAL_ERRORS:
            return np.full(corners.shape, np.nan)
    return other.to_pixel_coordinates(points)


def box_around(points: Array, within: Box, margin: int = 0) -> Box:
    """The part of `within` in the points' bounds, or NOWHERE."""
    if not len(points) or not np.isfinite(points).all():
        return NOWHERE
    left, top = np.floor(points.min(axis=0)) - margin
    right, bottom = np.ceil(points.max(axis=0)) + margin
    return Box(int(top), int(left), int(bottom), int(right)).overlap(within) or NOWHERE


def polygons_on(frame: Any, grid: Grid, source: Path) -> tuple[Array, Array]:
    """The polygons of a GeoDataFrame that reach into `grid`, in its pixels, and their positions in it."""
    if grid.crs and frame.crs is None:
        raise InputError(
            f"{source}: has no CRS, so it cannot be placed on the raster. Assign one and save it."
        )
    corners = grid.to_crs_coordinates(corners_on(grid, grid.box, grid))
    left, bottom, right, top = shapely.multipoints(corners).bounds
    if grid.crs:
        # Only what is near is projected: the far side of the Earth would come out as nonsense.
        left, bottom, right, top = warp.transform_bounds(
            grid.crs, frame.crs.to_wkt(), left, bottom, right, top
        )
    spans = [(left, right)] if left <= right else [(left, 180), (-180, right)]
    found = np.unique(frame.sindex.query([shapely.box(west, bottom, east, top) for west, east in spans])[1])
    near = frame.geometry.iloc[found]
    shapes = shapely.transform(
        (near.to_crs(grid.crs.to_wkt()) if grid.crs else near).to_numpy(), grid.to_pixel_coordinates
    )
    reaches = shapely.intersects(shapes, outline(grid.box))
    return shapes[reaches], found[reaches]


def outline(box: Box) -> shapely.Polygon:
    return shapely.box(box.left, box.top, box.right, box.bottom)


def burn(shapes: Array, box: Box) -> Array:
    """For each pixel of `box`, 1 + the index of the last shape over its centre, or 0."""
    dtype = "uint8" if len(shapes) < 255 else "int32"
    near = np.flatnonzero(shapely.intersects(shapes, outline(box)))
    if not near.size:
        return np.zeros(box.shape, dtype)
    # Flipped, because rasterio warns about an identity transform.
    flipped = Affine(1, 0, box.left, 0, -1, box.bottom + _NUDGE)
    numbered = [(shapes[index], index + 1) for index in near]
    burnt: Array = features.rasterize(numbered, box.shape, transform=flipped, dtype=dtype)
    return burnt[::-1]
