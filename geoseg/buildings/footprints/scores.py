"""The scores and the ground over a whole scene, about a metre apart, kept on disk to grade footprints by."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio

from geoseg.arrays import Array, Box
from geoseg.rasters.grid import Grid
from geoseg.schemes import NODATA

_CELL_M = 1.0
_TOP = NODATA - 1
# Stored as square roots, which keeps the small scores that rubble gets apart from zero.
SCORES = np.append((np.arange(NODATA) / _TOP) ** 2, 0).astype(np.float32)


class Cells(NamedTuple):
    """Planes over `box` of the cells: the stored scores, and last the ground. NODATA is unseen."""

    box: Box
    values: Array

    @classmethod
    def of(cls, box: Box, scores: Sequence[Array], ground: Array, valid: Array) -> Cells:
        stored = [
            (np.sqrt(np.clip(row, 0, 1, dtype=np.float32)) * _TOP + 0.5).astype(np.uint8) for row in scores
        ]
        values = np.where(valid, [*stored, ground], np.uint8(NODATA))
        return cls(box, values.reshape(len(values), *box.shape))


@dataclass(frozen=True)
class ScoreRaster:
    """Every `step`th pixel of `scene`, counted from its first. With `compares`, two more scores are kept."""

    path: Path
    scene: Grid
    grades: int
    compares: bool

    @property
    def planes(self) -> int:
        return self.grades + (3 if self.compares else 1)

    @cached_property
    def step(self) -> int:
        return max(1, int(_CELL_M / max(self.scene.pixel_size_m() or (_CELL_M,))))

    @property
    def box(self) -> Box:
        return self.cells_in(self.scene.box)

    def cells_in(self, box: Box) -> Box:
        return box.sampled(self.step)[0]

    def to_cells(self, points: Array) -> Array:
        """From the scene's pixels, so that a cell's centre is that of the pixel it was taken from."""
        return np.asarray((points - 0.5) / self.step + 0.5)

    def samples_in(self, box: Box) -> tuple[Box, Array, Array]:
        """The cells in `box`, and the row and the column within it that each is taken from."""
        cells = self.cells_in(box)
        rows = np.arange(cells.top, cells.bottom) * self.step - box.top
        columns = np.arange(cells.left, cells.right) * self.step - box.left
        return cells, rows.repeat(len(columns)), np.tile(columns, len(rows))

    @contextmanager
    def writing(self) -> Iterator[Callable[[Cells], None]]:
        layout = {"tiled": True, "compress": "zstd", "zstd_level": 1, "sparse_ok": True, "bigtiff": "yes"}
        layout |= {"interleave": "band", "photometric": "minisblack", "nodata": NODATA}
        height, width = self.box.shape
        with rasterio.open(
            self.path, "w", "GTiff", width, height, self.planes, dtype="uint8", **layout
        ) as file:
            yield (
                lambda cells: file.write(cells.values, window=cells.box.ranges) if cells.values.size else None
            )

    def read(self, box: Box) -> Array:
        """Any box. Beyond the scene, it is unseen."""
        values = np.full((self.planes, *box.shape), NODATA, np.uint8)
        if inside := box.overlap(self.box):
            with rasterio.open(self.path, sharing=False) as file:
                values[inside.within(box)] = file.read(window=inside.ranges)
        return values
