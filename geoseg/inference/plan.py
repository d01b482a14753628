"""Where the windows and blocks of a scene lie.

Windows lie on one grid for the whole scene. Along an axis, each has a *span* where its scores count,
and neighbouring spans share a ramp over which one fades into the other. A block is a rectangle of
windows. It decides the pixels from its own first ramp up to the next block's, so the only scores it
lacks are the trailing ramps of the blocks above it and to its left.

Scores are for *cells* of `stride` pixels each way, so windows, spans and ramps are whole cells.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress, pairwise, product

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.models.model import WINDOW_STEP, Model
from geoseg.rasters.grid import Grid

Index = tuple[int, int]
START = (-1, -1)  # before every block
# Larger blocks cut fewer buildings and repeat less work, but a scene needs enough of them to share out.
_FEWEST_BLOCKS, _MOST_WINDOWS_PER_SIDE, _MOST_SCORES = 32, 4, 6 * 2**20


@dataclass(frozen=True)
class Axis:
    """The windows along one axis. Window i starts at `starts[i]`, and its ramp up at `cuts[i]`."""

    window: int
    ramp: int
    starts: tuple[int, ...]
    cuts: tuple[int, ...]
    stride: int

    @classmethod
    def plan(cls, size: int, window: int, ramp: int, fixed_window: bool, stride: int = 1) -> Axis:
        count = max(1, math.ceil((size - ramp) / (window - ramp)))
        if not fixed_window:
            # The smallest windows that still cover the axis waste the least work.
            window = math.ceil((size + (count - 1) * ramp) / count / WINDOW_STEP) * WINDOW_STEP
        last = math.ceil((size - window) / stride)
        starts = [index * last // max(1, count - 1) * stride for index in range(count)]
        cuts = [(early + window + late - ramp) // (2 * stride) * stride for early, late in pairwise(starts)]
        return cls(window, ramp, tuple(starts), (0, *cuts, size), stride)

    def reads(self, index: int) -> tuple[int, int]:
        return self.starts[index], min(self.starts[index] + self.window, self.cuts[-1])

    def span(self, index: int) -> tuple[int, int]:
        return self.cuts[index], min(self.cuts[index + 1] + self.ramp, self.cuts[-1])

    def ramps(self, index: int) -> list[tuple[slice, Array]]:
        """The cells of the span that fade, with their weights. In each cell, all windows' sum to one."""
        cells = self.ramp // self.stride
        rising = ((np.arange(cells) + 0.5) / max(1, cells)).astype(np.float32)
        ends = (slice(cells), rising), (slice(-cells, None), 1 - rising)
        return list(compress(ends, (index > 0, index < len(self.starts) - 1))) if self.ramp else []


@dataclass(frozen=True)
class Block:
    """`cells` are the pixels of the block's own cells, and `extent` adds those that interpolation needs."""

    index: Index
    windows: tuple[Index, ...]
    cells: Box
    extent: Box


@dataclass(frozen=True, eq=False)
class Plan:
    """`wanted` has a flag for each window, or is None if all are."""

    rows: Axis
    columns: Axis
    windows_per_side: int = 1
    wanted: Array | None = None

    @classmethod
    def of(cls, grid: Grid, model: Model) -> Plan:
        sides = zip(grid.box.shape, model.window, strict=True)
        rows, columns = (
            Axis.plan(size, side, 2 * model.margin, model.fixed_window, model.stride) for size, side in sides
        )
        return cls(rows, columns)

    def in_blocks(self, channels: int, least_side: int) -> Plan:
        """With blocks that suit the scene and the model, of at least so many windows each way."""
        scores = channels * math.prod(self.window_shape) // self.stride**2
        windows = min(self.window_count // _FEWEST_BLOCKS, _MOST_SCORES // scores, _MOST_WINDOWS_PER_SIDE**2)
        return replace(self, windows_per_side=max(least_side, math.isqrt(windows)))

    @property
    def scene(self) -> Box:
        return Box(0, 0, self.rows.cuts[-1], self.columns.cuts[-1])

    @property
    def stride(self) -> int:
        return self.rows.stride

    @property
    def window_shape(self) -> tuple[int, int]:
        return self.rows.window, self.columns.window

    @property
    def window_counts(self) -> tuple[int, int]:
        return len(self.rows.starts), len(self.columns.starts)

    @property
    def window_count(self) -> int:
        return math.prod(self.window_counts) if self.wanted is None else int(self.wanted.sum())

    def reads(self, window: Index) -> Box:
        """The pixels that a window sees. At the scene's end, they may not fill it."""
        return _box(self.rows.reads(window[0]), self.columns.reads(window[1]))

    def span(self, window: Index) -> Box:
        return _box(self.rows.span(window[0]), self.columns.span(window[1]))

    def blocks(self, after: Index = START) -> Iterator[Block]:
        """In reading order, `after` an index: those that a wanted window reaches, and each row's last."""
        reached = np.ones(self.window_counts, bool) if self.wanted is None else self.wanted.copy()
        reached[1:] |= reached[:-1]
        reached[:, 1:] |= reached[:, :-1]
        reached[:, -1] = True
        for row, start in enumerate(range(0, len(reached), self.windows_per_side)):
            columns = np.flatnonzero(reached[start : start + self.windows_per_side].any(axis=0))
            for column in dict.fromkeys((columns // self.windows_per_side).tolist()):
                if (row, column) > after:
                    yield self.block((row, column))

    def neighbours(self, block: Block, step: int) -> list[Block]:
        """The blocks that `block` takes scores from (`step` -1), or gives scores to (`step` 1)."""
        (row, column), (rows, columns) = block.index, self._block_counts
        indexes = (row + step, column + step), (row + step, column), (row, column + step)
        others = [self.block((r, c)) for r, c in indexes if 0 <= r < rows and 0 <= c < columns]
        pairs = ((other, block) if step < 0 else (block, other) for other in others)
        return list(compress(others, (self.windows_reaching(*pair) for pair in pairs)))

    def windows_reaching(self, earlier: Block, later: Block) -> list[Index]:
        return [window for window in earlier.windows if self.span(window).overlap(later.extent)]

    @property
    def _block_counts(self) -> list[int]:
        return [math.ceil(len(axis.starts) / self.windows_per_side) for axis in (self.rows, self.columns)]

    def block(self, index: Index) -> Block:
        side = self.windows_per_side
        rows = range(len(self.rows.starts))[index[0] * side : (index[0] + 1) * side]
        columns = range(len(self.columns.starts))[index[1] * side : (index[1] + 1) * side]
        row_cuts, column_cuts = self.rows.cuts, self.columns.cuts
        box = Box(
            row_cuts[rows.start], column_cuts[columns.start], row_cuts[rows.stop], column_cuts[columns.stop]
        )
        windows = (window for window in product(rows, columns) if self.wanted is None or self.wanted[window])
        return Block(index, tuple(windows), box, self.with_cells_before(box))

    def with_cells_before(self, box: Box) -> Box:
        return box._replace(top=max(0, box.top - self.stride), left=max(0, box.left - self.stride))

    def decided(self, block: Block, target: Box | None = None) -> Box:
        """The pixels whose last cell is the block's, of the scene or of a `target` with the same extent."""

        def first_pixel(edge: int, scene_size: int, size: int) -> int:
            if edge in (0, scene_size):
                return size if edge else 0
            return ((2 * edge - self.stride) * size - scene_size) // (2 * scene_size) + 1

        return Box(
            *map(
                first_pixel, block.cells, self.scene.shape * 2, (target or self.scene).shape * 2, strict=True
            )
        )


def _box(rows: tuple[int, int], columns: tuple[int, int]) -> Box:
    return Box(rows[0], columns[0], rows[1], columns[1])
