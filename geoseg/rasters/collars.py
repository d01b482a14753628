"""Collars: constant fill around the picture, which the file may not mark as missing.

Fill counts only where it is joined to a long stretch of the raster's edge, so shadows and white roofs
stay. That is settled once, on coarse cells. Each read then finds the collar's exact border.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp

from geoseg.arrays import Array, Box
from geoseg.connectivity import components, neighbours
from geoseg.rasters.bands import is_tiled, sample_boxes
from geoseg.rasters.grid import CellFlags
from geoseg.rasters.sources import Dataset

_PROBES_PER_EDGE, _PROBE_PIXELS, _LEAST_RUN_PIXELS = 7, 256, 48
_LEAST_EDGE_M = 64  # longer than nearly any roof
_CELL_M, _LEAST_CELL_PIXELS, _MOST_CELLS = 4, 8, 2**22
_SCAN_SIDE = 512
_WHITES = (255, 1023, 2047, 4095, 16383, 32767, 65535)
_JPEG_ROUNDING = 2
_PHOTOGRAPH_COLOURS = 32
# JPEG blurs fill within its blocks of 16 px, by up to this share of the step from fill to picture.
_FRINGE_PIXELS, _FRINGE_SHARE, _MIXED_PIXELS = 16, 0.3, 2


@dataclass(frozen=True, eq=False)
class Collar:
    """`filled` cells hold nothing but `colour`, and `reached` ones hold some of the collar.

    Pixels within `tolerance` of the colour are fringe, up to `reach` cells further in.
    """

    colour: Array
    filled: CellFlags
    reached: CellFlags
    tolerance: float
    reach: int

    def covers(self, dataset: Dataset, bands: Sequence[int], box: Box) -> Array:
        """Over `box` of the raster or of an overview."""
        if self.filled.all_in(box, dataset.shape):
            return np.ones(box.shape, bool)
        margin = math.ceil(self.reach * self.reached.cell[1] * dataset.width / self.reached.shape[1])
        outer = box.grown(margin + _MIXED_PIXELS).overlap(Box(0, 0, *dataset.shape))
        assert outer is not None
        if not self.reached.any_in(outer, dataset.shape):
            return np.zeros(box.shape, bool)
        seeds = self.reached.over(outer, dataset.shape)
        alike = _distance(dataset.read(bands, window=outer.ranges), self.colour) <= self.tolerance
        covered = _joined_to(seeds, alike & dilated(seeds, margin), 1)
        if self.tolerance:
            covered = dilated(covered, _MIXED_PIXELS)
        return np.asarray(covered[box.within(outer)])


def find_collars(
    levels: Sequence[Dataset], bands: Sequence[int], gsd: float | None, may_be_fill: Callable[[Box], bool]
) -> tuple[Collar, ...]:
    """`levels` are the raster and its overviews. `may_be_fill` has a say on a flat run of pixels."""
    raster, gsd = levels[0], gsd or 0.5
    cell = max(_LEAST_CELL_PIXELS, _CELL_M / gsd, math.sqrt(math.prod(raster.shape) / _MOST_CELLS))
    fine_enough = [level for level in levels if cell * level.width / raster.width >= _LEAST_CELL_PIXELS]
    level = fine_enough[-1]
    least_edge_cells = min(_LEAST_EDGE_M / gsd, min(raster.shape) / 2) / cell
    cell = math.ceil(cell * level.width / raster.width)
    collars = []
    for colour in _edge_colours(raster, bands, may_be_fill):
        is_usual = _is_usual_fill(colour) and raster.colorinterp[bands[0] - 1] != ColorInterp.palette
        if is_usual or _has_photograph(level, bands, colour):
            collar = _Scan(level, bands, colour, cell).collar(least_edge_cells)
            # JPEG flattens calm water too, but that fades into the picture, in a colour of its own.
            if collar and (is_usual or not collar.tolerance):
                collars.append(collar)
    return tuple(collars)


def _edge_colours(dataset: Dataset, bands: Sequence[int], may_be_fill: Callable[[Box], bool]) -> list[Array]:
    """Those that make up long runs, at some places along the edges. Nearly all imagery has none."""

    def spans(size: int) -> list[tuple[int, int]]:
        count = min(_PROBES_PER_EDGE, math.ceil(size / _PROBE_PIXELS))
        starts = np.linspace(0, max(0, size - _PROBE_PIXELS), count).astype(int).tolist()
        return [(start, min(size, start + _PROBE_PIXELS)) for start in starts]

    height, width = dataset.shape
    probes = [Box(row, left, row + 1, right) for row in (0, height - 1) for left, right in spans(width)]
    probes += [
        Box(top, column, bottom, column + 1) for column in (0, width - 1) for top, bottom in spans(height)
    ]
    colours = {}
    for probe in sorted(probes):
        line = dataset.read(bands, window=probe.ranges).reshape(len(bands), -1)
        starts = np.flatnonzero(np.append(True, (line[:, 1:] != line[:, :-1]).any(axis=0)))
        lengths = np.diff(starts, append=line.shape[1])
        is_long = lengths >= _LEAST_RUN_PIXELS
        for start, stop in zip(starts[is_long].tolist(), (starts + lengths)[is_long].tolist(), strict=True):
            colour = line[:, start].copy()
            if probe.shape[0] == 1:
                run = probe._replace(left=probe.left + start, right=probe.left + stop)
            else:
                run = probe._replace(top=probe.top + start, bottom=probe.top + stop)
            if colour.tobytes() not in colours and may_be_fill(run):
                colours[colour.tobytes()] = colour
    return list(colours.values())


def _is_usual_fill(colour: Array) -> bool:
    """Black, white, or a value that no light gives."""
    value = float(colour[0])
    is_extreme = value <= 0 or value in _WHITES or value > _WHITES[-1]
    is_rounded = colour.dtype == np.uint8 and min(value, 255 - value) <= _JPEG_ROUNDING
    return bool((colour == colour[0]).all() and (is_extreme or is_rounded))


def _has_photograph(dataset: Dataset, bands: Sequence[int], colour: Array) -> bool:
    """Beside one, any flat colour is fill. In a drawing it is the ground."""
    for box in sample_boxes(dataset.shape):
        values = dataset.read(bands, window=box.ranges)
        is_clear = _distance(values, colour).min() > 0
        if is_clear and len(np.unique(values[0])) >= _PHOTOGRAPH_COLOURS:
            return True
    return False


class _Scan:
    """Follows a colour inwards from the edges, reading only the tiles that it gets to."""

    def __init__(self, dataset: Dataset, bands: Sequence[int], colour: Array, cell: int) -> None:
        self._dataset, self._bands, self._colour, self._cell = dataset, bands, colour, cell
        self._cells = Box(0, 0, math.ceil(dataset.height / cell), math.ceil(dataset.width / cell))
        # How far from the colour each cell's pixels get, and those of them that lie on the raster's edge.
        self._whole = np.full(self._cells.shape, np.inf, np.float32)
        self._rim = self._whole.copy()
        # Of each tile with both: its pixels that are not fill, and those of them that touch fill.
        self._picture: list[Array] = []
        self._border: list[Array] = []

    def collar(self, least_edge_cells: float) -> Collar | None:
        self._flood()
        tolerance = self._tolerance()
        on_edge = self._rim <= tolerance / 2
        reached = _joined_to(on_edge, (self._whole == 0) | on_edge, max(1, least_edge_cells))
        if not reached.any():
            return None
        cell, shape = (self._cell, self._cell), self._dataset.shape
        filled = CellFlags(reached & (self._whole == 0), cell, shape)
        reach = 1 + (math.ceil(_FRINGE_PIXELS / self._cell) if tolerance else 1)
        return Collar(self._colour, filled, CellFlags(reached, cell, shape), tolerance, reach)

    def _flood(self) -> None:
        rows = columns = max(1, _SCAN_SIDE // self._cell)
        if not is_tiled(self._dataset):
            columns = self._cells.right
            rows = max(1, rows * rows // columns)
        tiles = {(tile.top, tile.left): tile for tile in self._cells.tiles(rows, columns)}
        waiting = deque(tiles.pop(corner) for corner, tile in list(tiles.items()) if self._may_start_in(tile))
        while waiting:
            tile = waiting.popleft()
            if self._measure(tile):
                for down, across in (-rows, 0), (rows, 0), (0, -columns), (0, columns):
                    if neighbour := tiles.pop((tile.top + down, tile.left + across), None):
                        waiting.append(neighbour)

    def _pixels_of(self, tile: Box) -> Box:
        top, left, bottom, right = (edge * self._cell for edge in tile)
        return Box(top, left, min(bottom, self._dataset.height), min(right, self._dataset.width))

    def _distance_over(self, box: Box) -> Array:
        return _distance(self._dataset.read(self._bands, window=box.ranges), self._colour)

    def _may_start_in(self, tile: Box) -> bool:
        """Whether the colour lies on the raster's edge there. Strips are read whole anyway."""
        height, width = self._dataset.shape
        edges = [Box(row, 0, row + 1, width) for row in (0, height - 1)]
        edges += [Box(0, column, height, column + 1) for column in (0, width - 1)]
        lines = filter(None, map(self._pixels_of(tile).overlap, edges))
        return not is_tiled(self._dataset) or any(not self._distance_over(line).all() for line in lines)

    def _measure(self, tile: Box) -> bool:
        """Returns whether any of the tile's cells is filled."""
        box = self._pixels_of(tile)
        distance = self._distance_over(box)
        padding = [(0, -size % self._cell) for size in box.shape]
        cells = np.pad(distance, padding, "edge").reshape(
            tile.shape[0], self._cell, tile.shape[1], self._cell
        )
        whole, rim = self._whole[tile.within(self._cells)], self._rim[tile.within(self._cells)]
        whole[:] = cells.max(axis=1).max(axis=2)
        if tile.left == 0:
            rim[:, 0] = cells[:, :, 0, 0].max(axis=1)
        if tile.right == self._cells.right:
            rim[:, -1] = cells[:, :, -1, -1].max(axis=1)
        if tile.top == 0:
            rim[0] = np.minimum(rim[0], cells[0, 0].max(axis=1))
        if tile.bottom == self._cells.bottom:
            rim[-1] = np.minimum(rim[-1], cells[-1, -1].max(axis=1))
        if whole.any() and not (whole.all() and rim.all()):
            is_picture = distance > 0
            self._picture.append(distance[is_picture][::257].copy())
            self._border.append(distance[is_picture & dilated(~is_picture, 1)][::17].copy())
        return not whole.all()

    def _tolerance(self) -> float:
        """Zero unless the fill fades into the picture, as it does after lossy compression."""
        if not sum(map(len, self._border)):
            return 0
        tolerance = _FRINGE_SHARE * float(np.median(np.concatenate(self._picture)))
        has_fringe = np.median(np.concatenate(self._border)) < tolerance / 2 < math.inf
        return tolerance if has_fringe else 0


def _distance(values: Array, colour: Array) -> Array:
    """Each pixel's greatest difference from `colour` in any band."""
    colour = colour[:, None, None]
    if values.dtype.kind == "u":
        return np.asarray((np.maximum(values, colour) - np.minimum(values, colour)).max(axis=0))
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(np.nan_to_num(np.abs(values.astype(np.float32) - colour).max(axis=0)))


# These two stand in for scipy.ndimage, which takes longer to import than a tile takes to map.
def _joined_to(seeds: Array, flags: Array, least: float) -> Array:
    """The connected parts of `flags` that hold at `least` this many `seeds`."""
    if not flags.any():
        return flags
    padded, counted = (np.pad(plane, ((0, 0), (0, 1))).ravel() for plane in (flags, seeds & flags))
    edges = np.flatnonzero(np.diff(padded, prepend=False))
    starts, stops = edges[::2], edges[1::2]
    parts = components(len(starts), *neighbours(starts, stops, flags.shape[1] + 1))
    is_kept = np.zeros(len(edges) + 1, bool)
    is_kept[1::2] = (np.bincount(parts, np.add.reduceat(counted, starts, dtype=np.int32)) >= least)[parts]
    return np.repeat(is_kept, np.diff(edges, prepend=0, append=len(padded))).reshape(len(flags), -1)[:, :-1]


def dilated(flags: Array, pixels: int) -> Array:
    grown = flags.copy()
    for plane in grown, grown.T:
        reach = 0
        while step := min(reach + 1, pixels - reach):
            plane[step:] |= plane[:-step]
            plane[:-step] |= plane[step:]
            reach += step
    return grown
