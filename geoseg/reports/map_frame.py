"""The frame of a report's maps: what it shows, its scale, its coordinate grid, and room for labels."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import warp

from geoseg.arrays import Array, Box
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import GDAL_ERRORS
from geoseg.reports.pages import svg_line
from geoseg.vectors.placement import wrapped

WIDTH = 800
# Height over width. The tallest leaves room for the totals on the same sheet of Letter paper.
_FLATTEST, _TALLEST = 0.75, 1.0
_WIDEST_DEGREES = 30
_LETTER_WIDTH, _LINE_HEIGHT = 10.6, 20


class GridLine(NamedTuple):
    """A meridian or a parallel. `at` is where it meets the frame's bottom or left side, if it does."""

    path: str
    label: str
    is_meridian: bool
    at: float | None


@dataclass(frozen=True)
class Frame:
    """`view` is the part of `grid` that is drawn, WIDTH units wide. It may reach beyond the grid.

    A grid whose pixels show the ground mirrored, as those of a south-up raster do, is drawn flipped.
    """

    grid: Grid
    view: Box

    @classmethod
    def around(cls, grid: Grid, box: Box) -> Frame:
        height, width = box.shape
        down = math.ceil(max(0, width * _FLATTEST - height) / 2)
        across = math.ceil(max(0, height / _TALLEST - width) / 2)
        return cls(grid, Box(box.top - down, box.left - across, box.bottom + down, box.right + across))

    @property
    def zoom(self) -> float:
        return WIDTH / self.view.shape[1]

    @property
    def size(self) -> tuple[int, int]:
        return WIDTH, round(self.view.shape[0] * self.zoom)

    @property
    def outline(self) -> shapely.Polygon:
        return shapely.box(0, 0, *self.size)

    def place(self, pixels: Array) -> Array:
        """From the grid's (column, row) to the drawing's (x, y)."""
        return unmirrored_points(self.place_as_stored(pixels), self.grid, self.size)

    def place_as_stored(self, pixels: Array) -> Array:
        """The same, before any flip."""
        return np.asarray((pixels - (self.view.left, self.view.top)) * self.zoom)

    def scale_bar(self, longest: float) -> tuple[float, str] | None:
        """The length in the drawing, and the label, of a round distance."""
        if not (pixel_m := self.grid.pixel_size_m()):
            return None
        metres = _round_step(longest / self.zoom * pixel_m[0])
        return round(metres / pixel_m[0] * self.zoom, 1), distance_in_words(metres)

    def north(self) -> float | None:
        """Degrees clockwise from the top of the drawing."""
        if not self.grid.is_on_earth:
            return None
        middle = self._corners().mean(axis=0, keepdims=True)
        up = 1 if _mirrored_axis(self.grid) == 0 else -1
        _, ((east, north),) = self.grid.ground_measures(middle, np.array([[0, up]]))
        return None if np.isnan(east) else round(-math.degrees(math.atan2(east, north)), 1)

    def corners_in_degrees(self) -> Array | None:
        """Longitudes go on past 180 where the frame does. None unless it shows a small part of the Earth."""
        if not self.grid.is_on_earth:
            return None
        points = self.grid.to_crs_coordinates(self._corners())
        try:
            east, north = warp.transform(self.grid.crs, "EPSG:4326", *points.T)
        except GDAL_ERRORS:
            return None
        corners = np.column_stack([np.unwrap(east, period=360), north])
        spans = np.ptp(corners, axis=0)
        return corners if ((spans > 0) & (spans < _WIDEST_DEGREES)).all() else None

    def grid_lines(self) -> list[GridLine]:
        if (corners := self.corners_in_degrees()) is None:
            return []
        lines, (low, high) = [], (corners.min(axis=0), corners.max(axis=0))
        width, height = self.size
        sides = shapely.linestrings([[(0, height), (width, height)], [(0, 0), (0, height)]])
        for axis, (positive, negative) in enumerate([("E", "W"), ("N", "S")]):
            step = _round_step((high[axis] - low[axis]) / 2.2)
            digits = max(0, -math.floor(math.log10(step) + 1e-9))
            for value in np.arange(math.ceil(low[axis] / step), high[axis] / step) * step:
                points = np.linspace(low - (high - low) / 20, high + (high - low) / 20, 9).clip(
                    (-720, -90), (720, 90)
                )
                points[:, axis] = value
                line = shapely.linestrings(self._from_degrees(points))
                meetings = shapely.get_coordinates(line & sides[axis])[:, axis].round(1).tolist()
                at = next((at for at in meetings if 40 < at < self.size[axis] - 40), None)
                turned = wrapped(value)
                label = f"{abs(turned):.{digits}f}°{positive if turned >= 0 else negative}"
                lines.append(GridLine(svg_line(line & self.outline), label, axis == 0, at))
        return lines

    def _corners(self) -> Array:
        top, left, bottom, right = self.view
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])

    def _from_degrees(self, points: Array) -> Array:
        placed = np.column_stack(warp.transform("EPSG:4326", self.grid.crs, *points.T))
        return self.place(self.grid.to_pixel_coordinates(placed))


class Label(NamedTuple):
    lines: tuple[str, ...]
    x: float
    y: float


@dataclass
class Labels:
    """Texts inside a frame, none of which touches another. One that finds no room is left out."""

    frame: Frame
    placed: list[Label] = field(default_factory=list)
    _taken: list[shapely.Polygon] = field(default_factory=list)

    def add(self, lines: tuple[str, ...], x: float, y: float) -> bool:
        """At (x, y), or as near above or below it as there is room."""
        half_width = (
            max(sum(2 if ord(letter) > 0x2E7F else 1 for letter in line) for line in lines)
            * _LETTER_WIDTH
            / 2
            + 4
        )
        half_height, (width, height) = len(lines) * _LINE_HEIGHT / 2 + 1, self.frame.size
        x = min(max(x, half_width), width - half_width)
        for nudge in 0, -1, 1, -2, 2:
            middle = min(max(y + nudge * _LINE_HEIGHT, half_height), height - half_height)
            box = shapely.box(x - half_width, middle - half_height, x + half_width, middle + half_height)
            if not shapely.intersects(box, self._taken).any():
                self._taken.append(box)
                self.placed.append(Label(lines, round(x), round(middle - half_height + 0.8 * _LINE_HEIGHT)))
                return True
        return False


def unmirrored(picture: Array, grid: Grid) -> Array:
    """A picture of some of the grid's rows and columns, as the ground looks from above."""
    axis = _mirrored_axis(grid)
    return picture if axis is None else np.flip(picture, axis)


def unmirrored_points(points: Array, grid: Grid, size: tuple[int, int]) -> Array:
    """Where (x, y) in a picture of this width and height lie once it is `unmirrored`."""
    axis = _mirrored_axis(grid)
    return points if axis is None else np.where([axis == 1, axis == 0], np.subtract(size, points), points)


def _mirrored_axis(grid: Grid) -> int | None:
    """0 if the rows must be reversed, and 1 if the columns must."""
    if grid.crs is None or grid.transform.determinant < 0:
        return None
    return 1 if grid.transform.a < 0 else 0


def distance_in_words(metres: float) -> str:
    return f"{metres / 1000:.3g} km" if metres >= 1000 else f"{metres:.3g} m"


def _round_step(most: float) -> float:
    power = 10.0 ** math.floor(math.log10(most))
    return max(step * power for step in (1, 2, 5) if step * power <= most * 1.000001)
