"""The pictures of a damage report."""

import base64
import io
import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import numpy as np
import shapely
from PIL import Image, ImageDraw

from geoseg.arrays import Array, Box
from geoseg.rasters.grid import Grid
from geoseg.rasters.imagery import Imagery, ImageryReader
from geoseg.rasters.resample import read_resampled
from geoseg.reports.pages import svg_path
from geoseg.threads import in_order

_CHIP_M, _MAX_CHIP_M = 40, 120
# The pixels that an overview may decode: as many as the model saw, within these bounds.
_OVERVIEW_PIXELS, _TILE = (50_000_000, 250_000_000), 2048
_MOST_DOTS = 20_000


@dataclass(frozen=True)
class Chip:
    picture: str
    size: tuple[int, int]
    path: str


def data_url(picture: Image.Image) -> str:
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def as_picture(pixels: Array) -> Image.Image:
    return Image.fromarray(
        np.ascontiguousarray(pixels[[0, 1, 2] if len(pixels) > 2 else [0, 0, 0]].transpose(1, 2, 0))
    )


def overview(imagery: Imagery, grid: Grid, shape: tuple[int, int]) -> Image.Image | None:
    """The whole scene at `shape`, white where it has no data. None if reading it would take too long."""
    level = min(
        (level for level in imagery.levels if level.width >= shape[1]),
        key=lambda level: level.width,
        default=imagery.levels[0],
    )
    step = max(1, level.width // shape[1])
    whole, side = Box(0, 0, level.height, level.width), step * max(1, _TILE // step)
    with closing(imagery.reader()) as reader:
        tiles = [
            tile for tile in whole.tiles(side, side) if level.overview is not None or reader.touches(tile)
        ]
        if sum(math.prod(tile.shape) for tile in tiles) > np.clip(
            math.prod(grid.box.shape), *_OVERVIEW_PIXELS
        ):
            return None
        shrunk = np.full((imagery.channels, *whole.sampled(step)[0].shape), 255, np.uint8)

        def draw(tile: Box) -> None:
            (pixels, valid), (box, part) = reader.read(tile, level.overview), tile.sampled(step)
            np.copyto(shrunk[box.within(whole)], pixels[part], where=True if valid is None else valid[part])

        list(in_order((partial(draw, tile) for tile in tiles), min(4, os.cpu_count() or 1)))
    return as_picture(shrunk).resize(shape[::-1], Image.Resampling.BILINEAR)


def with_dots(backdrop: Array, dots: Array, colours: Sequence[str]) -> Image.Image:
    """A dot for each building, the worse on top. `colours` start with that of dots of value 1."""
    picture = as_picture(backdrop // 4 * 3 + 63)
    rows, columns = np.nonzero(dots)
    radius = (
        0
        if len(rows) > _MOST_DOTS
        else float(np.clip(max(dots.shape) / math.sqrt(len(rows) + 1) / 9, 1, max(dots.shape) / 160))
    )
    pen, order = ImageDraw.Draw(picture), np.argsort(dots[rows, columns], kind="stable")
    for y, x in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if radius:
            pen.circle((x, y), radius, colours[dots[y, x] - 1], "#ffffff" if radius > 3 else None)
        else:
            pen.point((x, y), colours[dots[y, x] - 1])
    return picture


def with_classes(backdrop: Array, channels: Array, colours: Sequence[tuple[int, ...]]) -> Image.Image:
    palette = np.array([*colours, (255, 255, 255)], np.uint8)
    return Image.blend(as_picture(backdrop), Image.fromarray(palette[channels.clip(max=len(colours))]), 0.65)


def chip(building: shapely.Geometry, reader: ImageryReader, grid: Grid) -> Chip:
    """The ground around a building, at up to twice the detail that the model saw."""
    zoom = 2 if reader.imagery.grid.width >= 2 * grid.width else 1
    fine, outline = (
        grid.resized(zoom * grid.height, zoom * grid.width),
        shapely.transform(building, lambda points: zoom * points),
    )
    left, top, right, bottom = outline.bounds
    pixel_m = fine.gsd() or 0.5
    side = min(
        600, round(np.clip(1.5 * max(right - left, bottom - top), _CHIP_M / pixel_m, _MAX_CHIP_M / pixel_m))
    )
    top, left = (
        int(max(0, min(centre - side / 2, size - side)))
        for centre, size in (((top + bottom) / 2, fine.height), ((left + right) / 2, fine.width))
    )
    box = Box(top, left, min(top + side, fine.height), min(left + side, fine.width))
    picture = as_picture(read_resampled(reader, fine, box)[0])
    return Chip(
        data_url(picture),
        picture.size,
        svg_path(shapely.transform(outline, lambda points: points - (left, top))),
    )
