"""A labelled image at the training resolution, ready to cut patches from."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.data.labels import Labels
from geoseg.data.patches import ROOF_REACH, Patch, edge_agreement, roof_shift
from geoseg.data.samples import Sample
from geoseg.rasters.collars import dilated
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import ImageFile, Imagery
from geoseg.rasters.masks import looked_up
from geoseg.rasters.mosaic import Mosaic
from geoseg.rasters.resample import fill_missing, read_resampled
from geoseg.rasters.sources import RasterSource
from geoseg.schemes import NODATA, Scheme
from geoseg.vectors.placement import burn

CELL = 64
# Background in a gap between buildings narrower than this is weighted up.
_GAP_PIXELS = 7
_MAX_SOURCE_SIDE = 4096


@dataclass(frozen=True, eq=False)
class Scene:
    """`box` is the labelled part of `grid`, and `hidden` a part of it that is held out.

    `cell_counts` has the pixels per class in each cell of the labelled part. `shift` and `before_shift`
    are the rows and columns from the labels to each image's roofs, which `read` takes out. Images whose
    collars have not been looked for come with `reopen`, which does that when they are first read.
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
    before: Imagery | None = None
    reopen: Callable[[RasterSource], ImageFile] | None = None
    shift: tuple[int, int] = (0, 0)
    before_shift: tuple[int, int] = (0, 0)
    hidden: Box | None = None
    cache: tuple[Path, Box] | None = None
    cells: tuple[Box, ...] = ()
    cell_counts: Array | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self._stored_shape)

    @property
    def _stored_shape(self) -> tuple[int, int, int]:
        bands = self.imagery.channels
        return (2 * bands + 3 if self.before else bands + 2), *self.box.shape

    @property
    def labelled_pixels(self) -> int:
        """Within `box`, to the nearest cell."""
        return int(self.trainable_counts()[[bool(cell.overlap(self.box)) for cell in self.cells]].sum())

    def trainable_counts(self) -> Array:
        """`cell_counts`, with none for the cells that are held out."""
        assert self.cell_counts is not None
        counts = self.cell_counts.astype(np.float64)
        if self.hidden:
            counts[[cell.overlap(self.hidden) == cell for cell in self.cells]] = 0
        return counts

    def read(self, box: Box) -> Patch:
        """Any box. Beyond the scene, the picture is mirrored and unlabelled."""
        if not any(self.shift + self.before_shift):
            return self._unshifted(box)
        around = box.grown(ROOF_REACH)
        wide = self._unshifted(around)

        def cut(part: Array, down: int = 0, across: int = 0) -> Array:
            moved = Box(box.top + down, box.left + across, box.bottom + down, box.right + across)
            return np.asarray(part[moved.within(around)])

        patch = Patch(cut(wide.image, *self.shift), cut(wide.mask), cut(wide.gaps))
        if wide.before is None or wide.has_before is None:
            return patch
        return replace(
            patch,
            before=cut(wide.before, *self.before_shift),
            has_before=cut(wide.has_before, *self.before_shift),
        )

    def _unshifted(self, box: Box) -> Patch:
        inside = box.overlap(self.box)
        assert inside is not None
        if self.cache:
            path, stored = self.cache
            planes = np.array(np.load(path, mmap_mode="r")[inside.within(stored)])
        else:
            planes = self._from_source(inside).stacked()
        patch = Patch.of(planes, self.imagery.channels)
        if self.hidden and (hidden := self.hidden.overlap(inside)):
            patch.mask[hidden.within(inside)] = NODATA
            patch.gaps[hidden.within(inside)] = 0
        if inside == box:
            return patch
        rows = inside.top - box.top, box.bottom - inside.bottom
        columns = inside.left - box.left, box.right - inside.right
        return replace(
            Patch.of(np.pad(planes, ((0, 0), rows, columns), "symmetric"), self.imagery.channels),
            mask=np.pad(patch.mask, (rows, columns), constant_values=NODATA),
            gaps=np.pad(patch.gaps, (rows, columns)),
        )

    def counted(self) -> Scene:
        """Read only the labels, which checks them, to count the classes. Missing imagery is not seen."""
        return self._with_counts((tile, self._mask(self.labels.read(tile), tile)) for tile in self._tiles())

    def prepared(self, cache: Path | None, onto_roofs: bool) -> Scene:
        """Read everything once, which checks it, to count the classes and to fill the `cache`."""
        stored = np.lib.format.open_memmap(cache, "w+", np.uint8, self._stored_shape) if cache else None
        agreements = np.zeros((2, 2 * ROOF_REACH + 1, 2 * ROOF_REACH + 1))

        def read(tile: Box) -> Array:
            patch = self._from_source(tile)
            if stored is not None:
                stored[tile.within(self.box)] = patch.stacked()
            for agreement, image in zip(agreements, (patch.image, patch.before), strict=True):
                if onto_roofs and image is not None:
                    agreement += edge_agreement(image, np.isin(patch.mask, self.scheme.grade_channels))
            return patch.mask

        counted = self._with_counts((tile, read(tile)) for tile in self._tiles())
        shift, before_shift = map(roof_shift, agreements)
        return replace(
            counted, shift=shift, before_shift=before_shift, cache=(cache, self.box) if cache else None
        )

    def _tiles(self) -> Iterator[Box]:
        shrink = max(1.0, self.imagery.grid.width / self.grid.width)
        side = CELL * max(1, min(32, int(_MAX_SOURCE_SIDE / shrink / CELL)))
        return self.box.tiles(side, side)

    def _with_counts(self, masks: Iterable[tuple[Box, Array]]) -> Scene:
        cells: list[Box] = []
        counts = []
        for tile, mask in masks:
            found = _pixels_per_cell(mask, len(self.scheme.classes))
            is_labelled = np.asarray(found.any(axis=1))
            cells += compress(tile.tiles(CELL, CELL), is_labelled)
            counts.append(found[is_labelled])
        return replace(self, cells=tuple(cells), cell_counts=np.concatenate(counts))

    def _mask(self, codes: Array, box: Box) -> Array:
        mask = looked_up(self.labels.channels(codes), self.merge)
        if self.area is not None:
            mask[burn(self.area, box) == 0] = NODATA
        return mask

    def _from_source(self, box: Box) -> Patch:
        after, before = self._with_collars
        image, has_data = self._pixels(after, box)
        codes = self.labels.read(box)
        mask = self._mask(codes, box)
        mask[~has_data] = NODATA
        gaps = self._gaps(mask, self.labels.touching(box, codes))
        return Patch(image, mask, gaps, *(self._pixels(before, box) if before else ()))

    @cached_property
    def _with_collars(self) -> tuple[Imagery, Imagery | None]:
        if self.reopen is None:
            return self.imagery, self.before
        before = self.reopen(self.before.members[0].source) if self.before else None
        if before and isinstance(self.before, Mosaic):
            return self.reopen(self.imagery.source), Mosaic((before,), self.before.grid)
        return self.reopen(self.imagery.source), before

    def _pixels(self, imagery: Imagery, box: Box) -> tuple[Array, Array]:
        """The pixels, and where they hold data."""
        with closing(imagery.reader()) as reader:
            pixels, coverage = read_resampled(reader, self.grid, box)
        if coverage is None:
            return pixels, np.ones(box.shape, bool)
        return fill_missing(pixels, coverage > 0) if coverage.any() else pixels, coverage >= 0.5

    def _gaps(self, channels: Array, touching: Array | None) -> Array:
        building = np.zeros(channels.shape, bool)
        if self.scheme.background is None:
            return building
        for channel in self.scheme.grade_channels:
            building |= channels == channel
        closed = ~dilated(~dilated(building, _GAP_PIXELS // 2), _GAP_PIXELS // 2)
        gaps: Array = closed & (channels == self.scheme.background)
        return gaps if touching is None else gaps | (touching & building)


def _pixels_per_cell(mask: Array, classes: int) -> Array:
    """A row for each cell, with a column for each class. Labels come in long runs, so those are counted."""
    is_start = np.ones(mask.shape, bool)
    is_start[:, 1:] = mask[:, 1:] != mask[:, :-1]
    is_start[:, ::CELL] = True
    starts = np.flatnonzero(is_start)
    rows, columns = np.divmod(starts, mask.shape[1])
    shape = math.ceil(mask.shape[0] / CELL), math.ceil(mask.shape[1] / CELL), classes + 1
    slots = np.ravel_multi_index(
        (rows // CELL, columns // CELL, mask[rows, columns].clip(max=classes)), shape
    )
    counts = np.bincount(slots, np.diff(starts, append=mask.size), math.prod(shape))
    return counts.reshape(-1, classes + 1)[:, :classes].astype(np.uint16)
