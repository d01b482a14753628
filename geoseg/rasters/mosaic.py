"""Several rasters read as one."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from rasterio import warp
from rasterio.enums import Resampling

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.grid import (
    NOWHERE,
    Grid,
    box_around,
    corners_on,
    require_pixel_size,
    require_place_on_earth,
    within_limits,
)
from geoseg.rasters.imagery import ImageFile, ImageFileReader, Level
from geoseg.rasters.sources import RasterSource

_SAME_PLACE_PIXELS = 0.02
_ANYWHERE = Box(-(2**40), -(2**40), 2**40, 2**40)


@dataclass(frozen=True, eq=False)
class Mosaic:
    """The finest member's pixels, extended over all. Where members overlap, the first with data wins."""

    members: tuple[ImageFile, ...]
    grid: Grid
    source = RasterSource("mosaic")

    @classmethod
    def of(cls, members: Sequence[ImageFile]) -> "Mosaic":
        for member in members:
            require_place_on_earth(member.grid, str(member.source), "join a mosaic")
            require_pixel_size(member.grid, str(member.source))
        finest = min((member.grid for member in members), key=lambda grid: float(f"{grid.gsd():.2g}"))
        corners = np.concatenate([corners_on(member.grid, member.grid.box, finest) for member in members])
        box = box_around(_snapped(corners), _ANYWHERE)
        if box == NOWHERE:
            raise InputError("--mosaic: the rasters lie too far apart to share a CRS")
        # One stretch for all, or the same ground would look different in each.
        if stretches := [member.stretch for member in members if member.stretch]:
            common = min(low for low, _ in stretches), max(high for _, high in stretches)
            members = [replace(member, stretch=common if member.stretch else None) for member in members]
        return cls(tuple(members), within_limits(finest.part(box), "--mosaic"))

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(path for member in self.members for path in member.files)

    @property
    def levels(self) -> tuple[Level, ...]:
        return (Level(None, *self.grid.box.shape),)

    @property
    def channels(self) -> int:
        return self.members[0].channels

    @property
    def stretch(self) -> tuple[float, float] | None:
        return next((member.stretch for member in self.members if member.stretch), None)

    @cached_property
    def extents(self) -> list[Box]:
        corners = (corners_on(member.grid, member.grid.box, self.grid) for member in self.members)
        return [box_around(_snapped(points), self.grid.box) for points in corners]

    def reader(self) -> "MosaicReader":
        return MosaicReader(self)

    def identity(self) -> object:
        return [member.identity() for member in self.members]


@dataclass(frozen=True)
class MosaicReader:
    """It keeps no file open, since there may be thousands."""

    imagery: Mosaic

    def touches(self, box: Box) -> bool:
        return any(box.overlap(extent) for extent in self.imagery.extents)

    def read(self, box: Box, overview: int | None = None) -> tuple[Array, Array | None]:
        pixels, filled = np.zeros((self.imagery.channels, *box.shape), np.uint8), np.zeros(box.shape, bool)
        for member, extent in zip(self.imagery.members, self.imagery.extents, strict=True):
            if (part := box.overlap(extent)) and not filled[part.within(box)].all():
                values, valid = _read_onto(member, self.imagery.grid.part(part))
                np.copyto(pixels[part.within(box)], values, where=valid & ~filled[part.within(box)])
                filled[part.within(box)] |= valid
        return pixels, None if filled.all() else filled

    def read_valid(self, box: Box) -> Array | None:
        return self.read(box)[1]

    def close(self) -> None:
        pass


def _snapped(points: Array) -> Array:
    return np.where(np.abs(points - points.round()) < _SAME_PLACE_PIXELS, points.round(), points)


def _read_onto(member: ImageFile, target: Grid) -> tuple[Array, Array]:
    corners = _snapped(corners_on(target, target.box, member.grid))
    exact = box_around(corners, member.grid.box)
    aligned = np.array_equal(
        corners, np.add(corners_on(target, target.box, target).round(), (exact.left, exact.top))
    )
    box = exact if aligned else box_around(corners, member.grid.box, margin=2)
    if box == NOWHERE:
        return np.zeros((member.channels, *target.box.shape), np.uint8), np.zeros(target.box.shape, bool)
    with closing(ImageFileReader(member)) as reader:
        pixels, valid = reader.read(box)
    valid = np.ones(box.shape, bool) if valid is None else valid
    if aligned:
        return pixels, valid
    # Weighted by validity, so that missing pixels do not darken their neighbours.
    planes, warped = (
        np.concatenate([pixels * valid, valid[None]], dtype=np.float32),
        np.zeros((member.channels + 1, *target.box.shape), np.float32),
    )
    source = member.grid.part(box)
    places = {
        "src_transform": source.transform,
        "src_crs": source.crs,
        "dst_transform": target.transform,
        "dst_crs": target.crs,
    }
    warp.reproject(planes, warped, resampling=Resampling.bilinear, **places)
    return (warped[:-1] / warped[-1].clip(1e-6) + 0.5).clip(0, 255).astype(np.uint8), warped[-1] >= 0.5
