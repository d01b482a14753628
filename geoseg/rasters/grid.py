"""A raster's pixel grid, and its true size on the ground."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.sources import GDAL_ERRORS, Dataset

MAX_PIXELS, MAX_SIDE = 10**12, 4_000_000
NOWHERE = Box(0, 0, 0, 0)
SAME_PLACE_PIXELS = 0.02
_NEAR_PIXELS = 256
_EARTH_CENTRED = "EPSG:4978"


@dataclass(frozen=True)
class Grid:
    """`stated_pixel_m` is a pixel's (width, height) in metres where that does not come from the CRS."""

    height: int
    width: int
    transform: Affine
    crs: CRS | None
    stated_pixel_m: tuple[float, float] | None = None

    @classmethod
    def of(cls, dataset: Dataset, gsd: float | None = None, crs: CRS | None = None) -> Grid:
        """`gsd` and `crs` take the place of the dataset's own."""
        crs = None if dataset.transform.is_identity else crs or dataset.crs or _crs_beside(dataset)
        return cls(dataset.height, dataset.width, dataset.transform, crs, (gsd, gsd) if gsd else None)

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    @property
    def is_on_earth(self) -> bool:
        """False with no CRS, and with a local one, to which nothing can be reprojected."""
        return bool(self.crs and (self.crs.is_geographic or self.crs.is_projected))

    def resized(self, height: int, width: int) -> Grid:
        """The same extent in another number of pixels."""
        x_scale, y_scale = self.width / width, self.height / height
        stated = self.stated_pixel_m and (self.stated_pixel_m[0] * x_scale, self.stated_pixel_m[1] * y_scale)
        a, b, c, d, e, f = self.transform[:6]
        transform = Affine(a * x_scale, b * y_scale, c, d * x_scale, e * y_scale, f)
        return replace(self, height=height, width=width, transform=transform, stated_pixel_m=stated)

    def part(self, box: Box) -> Grid:
        """The same pixels over another extent."""
        a, b, _, d, e, _ = self.transform[:6]
        x, y = self.to_crs_coordinates(np.array([[box.left, box.top]]))[0].tolist()
        return replace(self, height=box.shape[0], width=box.shape[1], transform=Affine(a, b, x, d, e, y))

    def to_crs_coordinates(self, points: Array) -> Array:
        """Map (n, 2) points from (column, row) to (x, y)."""
        return _apply(self.transform, points)

    def to_pixel_coordinates(self, points: Array) -> Array:
        return _apply(~self.transform, points)

    def pixel_size_m(self) -> tuple[float, float] | None:
        """Ground width and height of the central pixel, or None where the scale is unknown."""
        if self.crs is None and self.stated_pixel_m is None:
            return None
        try:
            sides = self._ground_sides(np.array([[self.width / 2, self.height / 2]]))
        except GDAL_ERRORS:
            return None
        width, height = (float(np.linalg.norm(side)) for side in sides)
        return (width, height) if 0 < width * height < math.inf else None

    def gsd(self) -> float | None:
        """The pixel size as one figure, for people to read."""
        size = self.pixel_size_m()
        return float(f"{math.sqrt(size[0] * size[1]):.4g}") if size else None

    def pixel_areas_m2(self, points: Array) -> Array:
        """Ground area of a pixel at each (column, row); it varies across a scene in most CRSs."""
        areas: Array = np.linalg.norm(np.cross(*self._ground_sides(points)), axis=1)
        return areas

    def ground_measures(self, points: Array, moves: Array) -> tuple[Array, Array]:
        """A pixel's area at each point, and its move of (columns, rows) as metres east and north."""
        if not len(points) or self.pixel_size_m() is None:
            return np.full(len(points), np.nan), np.full(moves.shape, np.nan)
        # A pixel barely changes within a few hundred of them.
        places, positions = np.unique((points // _NEAR_PIXELS) @ (1, 1j), return_inverse=True)
        places = (np.column_stack([places.real, places.imag]) + 0.5) * _NEAR_PIXELS
        steps = self.compass(places.clip(0, (self.width, self.height)))[positions]
        return np.abs(np.linalg.det(steps)), np.einsum("nij,nj->ni", steps, moves)

    def compass(self, points: Array) -> Array:
        """At each point, the matrix from (columns, rows) to metres east and north."""
        sides = np.stack(self._ground_sides(points), axis=2)
        if self.stated_pixel_m:
            return np.asarray(sides[:, :2] * [[1], [-1]])
        if not self.is_on_earth:
            return sides[:, :2]
        longitude, latitude = np.radians(
            warp.transform(self.crs, "EPSG:4326", *self.to_crs_coordinates(points).T)
        )
        east = [-np.sin(longitude), np.cos(longitude), 0 * longitude]
        north = [
            -np.sin(latitude) * np.cos(longitude),
            -np.sin(latitude) * np.sin(longitude),
            np.cos(latitude),
        ]
        return np.asarray(np.transpose([east, north], (2, 0, 1)) @ sides)

    def _ground_sides(self, points: Array) -> tuple[Array, Array]:
        """The two sides of a pixel at each point, as 3-D vectors in metres."""
        if self.stated_pixel_m:
            across, down = np.diag([*self.stated_pixel_m, 0])[:2]
            return np.tile(across, (len(points), 1)), np.tile(down, (len(points), 1))
        assert self.crs is not None
        corners = np.concatenate([points + step for step in ((0, 0), (1, 0), (0, 1))])
        x, y = self.to_crs_coordinates(corners).T
        if self.is_on_earth:
            # Earth-centred coordinates have no seam at the antimeridian or the poles.
            ground = np.array(warp.transform(self.crs, _EARTH_CENTRED, x, y, np.zeros_like(x)))
        else:
            ground = np.array([x, y, np.zeros_like(x)]) * self.crs.units_factor[1]
        origin, right, below = np.split(ground.T, 3)
        return right - origin, below - origin


@dataclass(frozen=True, eq=False)
class CellFlags:
    """A flag for each cell of `cell` pixels, in a raster of `shape` pixels.

    Its methods take a box of that raster or of an overview, with the `shape` of whichever it is.
    """

    flags: Array
    cell: tuple[int, int]
    shape: tuple[int, int]

    def over(self, box: Box, shape: tuple[int, int]) -> Array:
        """Each pixel's flag."""
        rows, columns = self._cell_of(np.arange(box.top, box.bottom), np.arange(box.left, box.right), shape)
        return np.asarray(self.flags[rows[0] : rows[-1] + 1, columns][rows - rows[0]])

    def any_in(self, box: Box, shape: tuple[int, int]) -> bool:
        return bool(self._under(box, shape).any())

    def all_in(self, box: Box, shape: tuple[int, int]) -> bool:
        return bool(self._under(box, shape).all())

    def _under(self, box: Box, shape: tuple[int, int]) -> Array:
        top, left = self._cell_of(box.top, box.left, shape)
        bottom, right = self._cell_of(box.bottom - 1, box.right - 1, shape)
        return self.flags[top : bottom + 1, left : right + 1]

    def _cell_of(self, row: Any, column: Any, shape: tuple[int, int]) -> tuple[Any, Any]:
        return (
            (2 * row + 1) * self.shape[0] // (2 * shape[0] * self.cell[0]),
            (2 * column + 1) * self.shape[1] // (2 * shape[1] * self.cell[1]),
        )


def _crs_beside(dataset: Dataset) -> CRS | None:
    """A world file's CRS usually comes in a .prj file, which GDAL does not look for."""
    if not dataset.files:
        return None
    name = dataset.files[0].rpartition(".")[0] + ".prj"
    if name.startswith("/vsi"):
        with suppress(ValueError):
            return CRS.from_user_input(name)
    if not Path(name).is_file():
        return None
    try:
        return CRS.from_wkt(Path(name).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{name}: is not a CRS in WKT: {error}") from error


def _apply(transform: Affine, points: Array) -> Array:
    a, b, c, d, e, f = transform[:6]
    x, y = points.T
    return np.stack([a * x + b * y + c, d * x + e * y + f], axis=1)


def usable_grid(dataset: Dataset, name: str, gsd: float | None, crs: str | None = None) -> Grid:
    """The dataset's grid, refusing one that results could not be placed on."""
    if gsd is not None and not 0 < gsd < math.inf:
        raise InputError(f"--gsd must be a positive number of metres per pixel, not {gsd}")
    if dataset.transform.is_identity and (dataset.gcps[0] or dataset.rpcs):
        raise InputError(
            f"{name}: is placed only by ground control points or RPCs. Warp it onto a map grid first, "
            "with gdalwarp or QGIS's Raster > Projections > Warp."
        )
    if crs is not None and dataset.transform.is_identity:
        raise InputError(f"{name}: has no coordinates for --crs to apply to. Georeference it, or give --gsd.")
    try:
        given = None if crs is None else CRS.from_user_input(crs)
    except ValueError as error:
        raise InputError(f"--crs {crs}: is not a CRS. Give one such as EPSG:32633.") from error
    return within_limits(Grid.of(dataset, gsd, given), name)


def require_place_on_earth(grid: Grid, name: str, purpose: str) -> None:
    """`purpose` completes "... so it cannot", as in "join a mosaic"."""
    if not grid.is_on_earth:
        reason = "has only a local CRS" if grid.crs else "has no CRS"
        raise InputError(f"{name}: {reason}, so it cannot {purpose}. Give --crs, such as --crs EPSG:32633.")


def within_limits(grid: Grid, name: str) -> Grid:
    if grid.height * grid.width > MAX_PIXELS or max(grid.height, grid.width) > MAX_SIDE:
        raise InputError(
            f"{name}: {grid.width:,} x {grid.height:,} px is over the limit of {MAX_PIXELS // 10**9:,} "
            f"gigapixels, or of {MAX_SIDE:,} px a side"
        )
    return grid


def require_pixel_size(grid: Grid, name: str) -> tuple[float, float]:
    if size := grid.pixel_size_m():
        return size
    reason = "it has no CRS" if grid.crs is None else "its coordinates do not fit its CRS"
    remedy = "Give --gsd, in metres per pixel" + ("." if grid.transform.is_identity else ", or --crs.")
    raise InputError(f"{name}: its scale is unknown, as {reason}. {remedy}")


def corners_on(grid: Grid, box: Box, other: Grid, per_edge: int = 1) -> Array:
    """The corners of `box` of `grid`, as (column, row) of `other`. NaN where its CRS does not reach.

    Edges bend in another CRS, which more points `per_edge` follow.
    """
    corners = np.array(
        [(box.left, box.top), (box.right, box.top), (box.right, box.bottom), (box.left, box.bottom)]
    )
    ring = np.linspace(corners, np.roll(corners, -1, axis=0), per_edge, endpoint=False, axis=1).reshape(-1, 2)
    return points_on(grid, ring, other)


def points_on(grid: Grid, points: Array, other: Grid) -> Array:
    """From (column, row) of `grid` to those of `other`. Nearly whole numbers become whole."""
    places = grid.to_crs_coordinates(points)
    if grid.crs != other.crs:
        try:
            places = np.array(warp.transform(grid.crs, other.crs, *places.T)).T
        except GDAL_ERRORS:
            return np.full(points.shape, np.nan)
    with np.errstate(invalid="ignore"):
        found = other.to_pixel_coordinates(places)
        return np.where(np.abs(found - found.round()) < SAME_PLACE_PIXELS, found.round(), found)


def extent_on(grid: Grid, other: Grid, margin: int = 0) -> Box:
    """The box of `other` that `grid` reaches into, or NOWHERE."""
    return box_around(corners_on(grid, grid.box, other, per_edge=8), other.box, margin)


def pixels_across(grid: Grid, other: Grid) -> float:
    """How many pixels of `other` the central pixel of `grid` spans, along its shorter side."""
    step = 100
    centre, right, below = points_on(
        grid, np.add([(0, 0), (step, 0), (0, step)], (grid.width / 2, grid.height / 2)), other
    )
    return min(math.dist(centre, right), math.dist(centre, below)) / step


def box_around(points: Array, within: Box, margin: int = 0) -> Box:
    """The part of `within` in the points' bounds, or NOWHERE."""
    if not len(points) or not np.isfinite(points).all():
        return NOWHERE
    left, top = np.floor(points.min(axis=0)) - margin
    right, bottom = np.ceil(points.max(axis=0)) + margin
    return Box(int(top), int(left), int(bottom), int(right)).overlap(within) or NOWHERE
