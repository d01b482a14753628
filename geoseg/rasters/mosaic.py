"""Several rasters read as one."""

import math
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.bands import SAMPLES_PER_SIDE
from geoseg.rasters.grid import (
    NOWHERE,
    Grid,
    box_around,
    corners_on,
    extent_on,
    pixels_across,
    require_pixel_size,
    require_place_on_earth,
    within_limits,
)
from geoseg.rasters.imagery import ImageFile, ImageFileReader, Level
from geoseg.rasters.resample import read_resampled, valid_on
from geoseg.rasters.sources import RasterSource
from geoseg.rasters.stretch import Stretch, ground_stretch

_ANYWHERE = Box(-(2**40), -(2**40), 2**40, 2**40)
_OPEN_MEMBERS, _SAMPLED_MEMBERS = 12, 400


@dataclass(frozen=True, eq=False)
class Mosaic:
    """The members' pixels on `grid`. Where members overlap, the first with data wins."""

    members: tuple[ImageFile, ...]
    grid: Grid
    source = RasterSource("mosaic")

    @classmethod
    def of(cls, members: Sequence[ImageFile]) -> Mosaic:
        """On the finest member's pixels, extended over all."""
        for member in members:
            require_place_on_earth(member.grid, str(member.source), "join a mosaic")
            require_pixel_size(member.grid, str(member.source))
        finest = min((member.grid for member in members), key=lambda grid: float(f"{grid.gsd():.2g}"))
        corners = np.concatenate([corners_on(member.grid, member.grid.box, finest) for member in members])
        box = box_around(corners, _ANYWHERE)
        if box == NOWHERE:
            raise InputError("--mosaic: the rasters lie too far apart to share a CRS")
        return cls(stretched_alike(members), within_limits(finest.part(box), "--mosaic"))

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        """Each is half as fine as one of the largest member's overviews, which it is then read from."""
        largest = max(self.members, key=lambda member: math.prod(member.grid.box.shape))
        levels = [Level(None, *self.grid.box.shape)]
        for level in largest.levels[1:]:
            shrink = 2 * pixels_across(largest.grid, self.grid) * largest.grid.width / level.width
            levels.append(Level(level.overview, *(math.ceil(size / shrink) for size in self.grid.box.shape)))
        return tuple(levels)

    @property
    def channels(self) -> int:
        return self.members[0].channels

    @property
    def stretch(self) -> Stretch | None:
        return next((member.stretch for member in self.members if member.stretch), None)

    @cached_property
    def extents(self) -> Array:
        """A row for each member: its box of the grid."""
        return np.array([extent_on(member.grid, self.grid) for member in self.members])

    def reader(self) -> MosaicReader:
        return MosaicReader(self)


def stretched_alike(images: Sequence[ImageFile]) -> tuple[ImageFile, ...]:
    """Those of one kind get one stretch, or the same ground would look different in each."""

    def kind(image: ImageFile) -> tuple[str, int] | None:
        return (image.dtype, len(image.bands)) if image.stretch else None

    stretches = {}
    for key in {kind(image) for image in images} - {None}:
        alike = [image for image in images if kind(image) == key]
        stretches[key] = alike[0].stretch if len(alike) == 1 else _common_stretch(alike)
    return tuple(replace(image, stretch=stretches.get(kind(image), image.stretch)) for image in images)


def _common_stretch(images: Sequence[ImageFile]) -> Stretch:
    images = images[:: math.ceil(len(images) / _SAMPLED_MEMBERS)]
    sizes = np.array([math.prod(image.grid.box.shape) for image in images])
    per_side = np.ceil(SAMPLES_PER_SIDE * np.sqrt(sizes / sizes.sum())).astype(int).tolist()
    return ground_stretch(
        sample for image, count in zip(images, per_side, strict=True) for sample in image.samples(count)
    )


class MosaicReader:
    """It keeps only the last few files open, since there may be thousands."""

    def __init__(self, imagery: Mosaic) -> None:
        self.imagery = imagery
        self._open: dict[ImageFile, ImageFileReader] = {}
        self._turn = threading.Lock()

    def touches(self, box: Box) -> bool:
        return bool(self._members_in(box))

    def members_on(self, target: Grid) -> Iterator[ImageFileReader]:
        return map(self._reader_of, self._members_in(extent_on(target, self.imagery.grid)))

    def read(self, box: Box, overview: int | None = None) -> tuple[Array, Array | None]:
        level = next(level for level in self.imagery.levels if level.overview == overview)
        pixels, coverage = read_resampled(self, self.imagery.grid.resized(*level.shape), box)
        return pixels, None if coverage is None else coverage >= 0.5

    def read_valid(self, box: Box) -> Array | None:
        valid = np.zeros(box.shape, bool)
        for reader in map(self._reader_of, self._members_in(box)):
            part = extent_on(reader.imagery.grid, self.imagery.grid).overlap(box)
            assert part is not None
            if not valid[part.within(box)].all():
                valid[part.within(box)] |= valid_on(reader, self.imagery.grid.part(part))
        return None if valid.all() else valid

    def close(self) -> None:
        with self._turn:
            while self._open:
                self._open.popitem()[1].close()

    def _members_in(self, box: Box) -> list[ImageFile]:
        top, left, bottom, right = self.imagery.extents.T
        overlaps = (top < box.bottom) & (bottom > box.top) & (left < box.right) & (right > box.left)
        return [self.imagery.members[index] for index in np.flatnonzero(overlaps)]

    def _reader_of(self, member: ImageFile) -> ImageFileReader:
        with self._turn:
            reader = self._open.pop(member) if member in self._open else member.reader()
            self._open[member] = reader
            if len(self._open) > _OPEN_MEMBERS:
                self._open.pop(next(iter(self._open))).close()
        return reader
