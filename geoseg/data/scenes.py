"""A labelled image at the training resolution, ready to cut patches from."""

from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from geoseg.arrays import Array, Box
from geoseg.data.labels import Labels
from geoseg.data.samples import Sample
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import ImageFile, ImageFileReader
from geoseg.rasters.resample import fill_missing, read_resampled
from geoseg.schemes import NODATA, Scheme
from geoseg.vectors.placement import burn

CELL = 64
# Background in a gap between buildings narrower than this is weighted up.
_GAP_PIXELS = 7
_MAX_SOURCE_SIDE = 4096


@dataclass(frozen=True, eq=False)
class Scene:
    """`box` is the labelled part of `grid`, and `hidden` a part of it that is held out.

    Pixels come as planes of uint8: the bands, then the channel of each pixel's class in `scheme`
    (NODATA where unknown), then a flag for the gaps between buildings. `cell_counts` has the pixels
    per class in each cell of the labelled part.
    """

    sample: Sample
    imagery: ImageFile
    grid: Grid
    labels: Labels
    area: Array | None
    scheme: Scheme
    merge: bytes
    box: Box
    group: int
    hidden: Box | None = None
    cache: tuple[Path, Box] | None = None
    cells: tuple[Box, ...] = ()
    cell_counts: Array | None = None

    @property
    def nbytes(self) -> int:
        return (self.imagery.channels + 2) * self.box.shape[0] * self.box.shape[1]

    def trainable_counts(self) -> Array:
        """`cell_counts`, with none for the cells that are held out."""
        assert self.cell_counts is not None
        counts = self.cell_counts.astype(np.float64)
        if self.hidden:
            counts[[cell.overlap(self.hidden) == cell for cell in self.cells]] = 0
        return counts

    def read(self, box: Box) -> Array:
        """The planes of any box. Beyond the scene, the picture is mirrored and unlabelled."""
        inside = box.overlap(self.box)
        assert inside is not None
        if self.cache:
            path, stored = self.cache
            planes = np.array(np.load(path, mmap_mode="r")[inside.within(stored)])
        else:
            with closing(ImageFileReader(self.imagery)) as reader:
                planes = self._from_source(reader, inside)
        if self.hidden and (hidden := self.hidden.overlap(inside)):
            planes[-2][hidden.within(inside)], planes[-1][hidden.within(inside)] = NODATA, 0
        if inside == box:
            return planes
        rows = (inside.top - box.top, box.bottom - inside.bottom)
        padded = np.pad(
            planes, ((0, 0), rows, (inside.left - box.left, box.right - inside.right)), "symmetric"
        )
        padded[-2], padded[-1] = NODATA, 0
        padded[-2:][inside.within(box)] = planes[-2:]
        return padded

    def prepared(self, cache: Path | None) -> "Scene":
        """Read everything once, which checks it, to count the classes and to fill the `cache`."""
        shape = (self.imagery.channels + 2, *self.box.shape)
        stored = np.lib.format.open_memmap(cache, "w+", np.uint8, shape) if cache else None
        shrink = max(1.0, self.imagery.grid.width / self.grid.width)
        side = CELL * max(1, min(32, int(_MAX_SOURCE_SIDE / shrink / CELL)))
        classes, cells, counts = len(self.scheme.classes), [], []
        with closing(ImageFileReader(self.imagery)) as reader:
            for tile in self.box.tiles(side, side):
                planes = self._from_source(reader, tile)
                if stored is not None:
                    stored[tile.within(self.box)] = planes
                for cell in tile.tiles(CELL, CELL):
                    found = np.bincount(planes[-2][cell.within(tile)].ravel(), minlength=classes)[:classes]
                    if found.any():
                        cells.append(cell)
                        counts.append(found.astype(np.uint16))
        return replace(
            self,
            cache=(cache, self.box) if cache else None,
            cells=tuple(cells),
            cell_counts=np.array(counts).reshape(-1, classes),
        )

    def _from_source(self, reader: ImageFileReader, box: Box) -> Array:
        pixels, coverage = read_resampled(reader, self.grid, box)
        codes = self.labels.read(box)
        channels = np.frombuffer(self.merge, np.uint8)[self.labels.channels(codes)]
        touching = self.labels.touching(box, codes)
        if self.area is not None:
            channels[burn(self.area, box) == 0] = NODATA
        if coverage is not None:
            channels[coverage < 0.5] = NODATA
            pixels = fill_missing(pixels, coverage > 0) if (coverage > 0).any() else pixels
        return np.concatenate([pixels, channels[None], self._gaps(channels, touching)[None]])

    def _gaps(self, channels: Array, touching: Array | None) -> Array:
        building = np.zeros(channels.shape, bool)
        if self.scheme.background is None:
            return building
        for channel in self.scheme.grade_channels:
            building |= channels == channel
        closed = ndimage.minimum_filter(ndimage.maximum_filter(building, _GAP_PIXELS), _GAP_PIXELS)
        gaps: Array = closed & (channels == self.scheme.background)
        return gaps if touching is None else gaps | (touching & building)
