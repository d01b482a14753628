"""The grades' scores over a whole scene, about a metre apart, kept on disk to grade footprints by."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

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
    """Stored scores (grades, rows, columns) over `box` of the cells. NODATA is unseen."""

    box: Box
    values: Array


@dataclass(frozen=True)
class ScoreRaster:
    """Every `step`th pixel of `scene`, counted from its first."""

    path: Path
    scene: Grid
    grades: int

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

    def sample(self, box: Box, valid: Array, grade_scores: Callable[[Any], Array]) -> Cells:
        """`grade_scores(index)` gives the scores (grades, rows, columns) that an index cuts from `box`."""
        cells, part = box.sampled(self.step)
        stored = (np.sqrt(grade_scores(part).clip(0, 1)) * _TOP + 0.5).astype(np.uint8)
        return Cells(cells, np.where(valid[part], stored, np.uint8(NODATA)))

    @contextmanager
    def writing(self) -> Iterator[Callable[[Cells], None]]:
        layout = {"tiled": True, "compress": "zstd", "zstd_level": 1, "sparse_ok": True, "bigtiff": "yes"}
        layout |= {"interleave": "band", "photometric": "minisblack", "nodata": NODATA}
        height, width = self.box.shape
        with rasterio.open(
            self.path, "w", "GTiff", width, height, self.grades, dtype="uint8", **layout
        ) as file:
            yield (
                lambda cells: file.write(cells.values, window=cells.box.ranges) if cells.values.size else None
            )

    def read(self, box: Box) -> Array:
        """Any box. Beyond the scene, it is unseen."""
        values = np.full((self.grades, *box.shape), NODATA, np.uint8)
        if inside := box.overlap(self.box):
            with rasterio.open(self.path, sharing=False) as file:
                values[inside.within(box)] = file.read(window=inside.ranges)
        return values
