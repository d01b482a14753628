"""Putting boxes and polygons onto a pixel grid."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio import Affine, features, warp
from rasterio.crs import CRS

from geoseg.arrays import Array, Box, expand
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid, corners_on
from geoseg.vectors.files import VectorFile, without_collections

_EQUATOR_M = 2 * np.pi * 6378137
# Puts a centre that lies exactly on a border into one polygon, not both.
_NUDGE = 1e-9
# An edge this long strays about a centimetre from its true course.
_LONGEST_EDGE_M = 500
_FAR_M = 200_000


def check_placeable(file: VectorFile, crs: CRS | None, grid: Grid) -> None:
    """Polygons and a raster that both have no CRS share the image's own coordinates."""
    if grid.crs and crs is None:
        raise file.lacks_crs()
    if crs and grid.crs is None:
        raise InputError(f"{file}: cannot be placed on a raster that has no CRS")
    if crs and crs != grid.crs and not (grid.is_on_earth and (crs.is_geographic or crs.is_projected)):
        raise InputError(
            f"{file}: cannot be placed on the raster, as one of them has a local CRS. "
            f"Give the real one with --crs or --{file.option}-crs."
        )


def polygons_on(frame: Any, grid: Grid, file: VectorFile) -> tuple[Array, Array]:
    """The shapes of a GeoDataFrame that reach into `grid`, in its pixels, and their positions in it."""
    crs = CRS.from_wkt(frame.crs.to_wkt()) if frame.crs else None
    if grid.crs:
        check_placeable(file, crs, grid)
    left, bottom, right, top = bounds_in(grid, crs)
    turns = np.array([-360, 0, 360] if crs and crs.is_geographic else [0])
    near = shapely.box(left + turns, bottom, right + turns, top)
    found = np.unique(frame.sindex.query(near)[1])
    shapes = frame.geometry.to_numpy()[found]
    if crs and grid.crs and crs != grid.crs:
        # The far side of the Earth would be projected as nonsense.
        around = shapely.union_all(shapely.buffer(near, _in_units(_FAR_M, crs), join_style="mitre"))
        beyond = ~shapely.contains(around, shapes) & ~_spans_antimeridian(shapes, crs)
        shapes[beyond] = without_collections(shapely.intersection(shapes[beyond], around))
    shapes = to_pixels(shapes, crs, grid)
    reaches = shapely.intersects(shapes, outline(grid.box))
    return shapes[reaches], found[reaches]


def bounds_in(grid: Grid, crs: CRS | None) -> tuple[float, ...]:
    """Left, bottom, right and top. Across the antimeridian, right is over 180 degrees."""
    bounds = shapely.multipoints(grid.to_crs_coordinates(corners_on(grid, grid.box, grid))).bounds
    left, bottom, right, top = (
        warp.transform_bounds(grid.crs, crs, *bounds) if grid.crs and crs != grid.crs else bounds
    )
    return left, bottom, right + 360 * (right < left), top


def to_pixels(shapes: Array, crs: CRS | None, grid: Grid) -> Array:
    (left, _, right, _), turn = bounds_in(grid, grid.crs), _turn_of(grid.crs)

    def place(points: Array) -> Array:
        if max(-left, right) > turn / 2:  # the raster goes on past the antimeridian
            points[:, 0] -= turn * np.round((points[:, 0] - (left + right) / 2) / turn)
        return grid.to_pixel_coordinates(points)

    return np.asarray(shapely.transform(reprojected(shapes, crs, grid.crs), place))


def reprojected(shapes: Array, origin: Any, target: Any) -> Array:
    """The one reprojection. A straight edge bends in another CRS, so long ones get more vertices first."""
    if not origin or not target or origin == target:
        return shapes
    crs, bounds = CRS.from_user_input(origin), shapely.bounds(shapes)
    step = _in_units(_LONGEST_EDGE_M, crs)
    is_large = np.hypot(*(bounds[:, 2:] - bounds[:, :2]).T) > step
    shapes, is_large = shapes.copy(), is_large & ~_spans_antimeridian(shapes, crs)
    shapes[is_large] = shapely.segmentize(shapes[is_large], step)
    transformer = _transformer(str(origin), str(target))
    return np.asarray(shapely.transform(shapes, transformer.transform, interleaved=False))


def wrapped(degrees: Any) -> Any:
    """The same longitudes, from -180 up to 180."""
    return (degrees + 180) % 360 - 180


def _in_units(metres: float, crs: CRS) -> float:
    return metres * 360 / _EQUATOR_M if crs.is_geographic else metres / float(crs.units_factor[1])


def _spans_antimeridian(shapes: Array, crs: CRS) -> Array:
    """Whether each is drawn from just under 180 degrees to just over -180, and means the short way."""
    left, _, right, _ = shapely.bounds(shapes).T
    return np.asarray(crs.is_geographic & (right - left > 359) & (right - left < 360))


def _turn_of(crs: CRS | None) -> float:
    """The way round the Earth, in a CRS whose x repeats."""
    if crs and crs.is_geographic:
        return 360
    return _EQUATOR_M if crs and 'PROJECTION["Mercator' in crs.to_wkt() else np.inf


@lru_cache
def _transformer(origin: str, target: str) -> Any:
    from pyproj import Transformer  # many times quicker than rasterio on many points, but slow to import

    return Transformer.from_crs(origin, target, always_xy=True)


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


class Runs(NamedTuple):
    """Pixels in a row from a left column up to a right one, in order of the shape that owns them."""

    owners: Array
    rows: Array
    lefts: Array
    rights: Array

    def moved(self, down: Any, right: Any) -> Runs:
        return Runs(self.owners, self.rows + down, self.lefts + right, self.rights + right)


def polygon_runs(shapes: Array, box: Box) -> Runs:
    """The pixels of `box` whose centre each shape holds. Unlike in `burn`, shapes may share pixels."""
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    starts = np.flatnonzero(ring_of_point[:-1] == ring_of_point[1:])
    # Always downwards, so that two shapes agree exactly on an edge that they share.
    upwards = points[starts, 1] > points[starts + 1, 1]
    (x0, y0), (x1, y1) = points[starts + upwards].T, points[starts + ~upwards].T
    edges, rows = expand(*(np.ceil(y - 0.5).clip(box.top, box.bottom).astype(np.int64) for y in (y0, y1)))
    crossings = x0[edges] + (rows + 0.5 - y0[edges]) * (x1 - x0)[edges] / (y1 - y0)[edges]
    columns = np.floor(crossings + 0.5).clip(box.left, box.right).astype(np.int64)
    owners = shape_of_part[part_of_ring[ring_of_point[starts]]][edges]
    order = np.argsort(
        (owners * box.shape[0] + rows - box.top) * (box.shape[1] + 1) + columns - box.left, kind="stable"
    )
    entering, leaving = order[::2], order[1::2]
    kept = columns[entering] < columns[leaving]
    return Runs(owners[entering][kept], rows[entering][kept], columns[entering][kept], columns[leaving][kept])
