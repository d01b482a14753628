"""The pictures of a damage report: the ground under its maps, and close views of buildings."""

import base64
import io
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from geoseg.arrays import Array, Box
from geoseg.rasters.grid import NOWHERE, Grid
from geoseg.rasters.imagery import ImageFile, Imagery
from geoseg.rasters.resample import read_resampled
from geoseg.rasters.sources import RasterSource
from geoseg.rasters.thumbnail import Thumbnail, thumbnail_step
from geoseg.reports.map_frame import Frame, unmirrored, unmirrored_points
from geoseg.reports.pages import svg_path
from geoseg.schemes import NODATA
from geoseg.threads import FEW_THREADS, in_order
from geoseg.vectors.geopackage import open_geopackage

# The pixels that a backdrop may decode: as many as the model saw, within these bounds.
_BACKDROP_PIXELS, _TILE = (50_000_000, 250_000_000), 2048
_SEARCH_SIDE, _LARGEST_CHIP = 1000, 800
_BACKDROP_TABLE = "gpkgext_geoseg_backdrops"
_HATCH = (255, 255, 255), (190, 190, 190)


def data_url(picture: Image.Image, is_photo: bool) -> str:
    encoded = io.BytesIO()
    if is_photo:
        picture.save(encoded, "JPEG", quality=85)
    else:
        picture.save(encoded, "PNG", compress_level=3)
    return (
        f"data:image/{'jpeg' if is_photo else 'png'};base64,{base64.b64encode(encoded.getvalue()).decode()}"
    )


def mapped_box(class_map: RasterSource, grid: Grid) -> Box:
    """The part of `grid` around all that was analysed."""
    step = math.ceil(max(grid.box.shape) / _SEARCH_SIDE)
    with class_map.opened() as dataset:
        seen = dataset.read(1, out_shape=grid.box.sampled(step)[0].shape) != NODATA
    rows, columns = (np.flatnonzero(seen.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return NOWHERE
    return (
        Box(rows[0] * step, columns[0] * step, (rows[-1] + 1) * step, (columns[-1] + 1) * step).overlap(
            grid.box
        )
        or NOWHERE
    )


def class_ids(class_map: RasterSource, frame: Frame) -> Array:
    """A class id for each unit of the drawing, before any flip. NODATA is not analysed."""
    ids, drawn = np.full(frame.size[::-1], NODATA, np.uint8), _drawn_box(frame)
    with class_map.opened() as dataset:
        window = _source_box(frame, dataset.shape).ranges
        ids[drawn.top : drawn.bottom, drawn.left : drawn.right] = dataset.read(
            1, window=window, out_shape=drawn.shape
        )
    return ids


def kept_backdrop(record: Path, imagery: Imagery, frame: Frame) -> Array | None:
    """`backdrop`, by way of the record, so that later reports need not read a whole scene for it."""
    view = repr(tuple(frame.view))
    with open_geopackage(record, editing=True) as package:
        package.database.execute(f"CREATE TABLE IF NOT EXISTS {_BACKDROP_TABLE} (view TEXT, jpeg BLOB)")
        kept = package.database.execute(
            f"SELECT jpeg FROM {_BACKDROP_TABLE} WHERE view = ?", [view]
        ).fetchone()
    if kept:
        return np.asarray(Image.open(io.BytesIO(kept[0])))
    if (photo := backdrop(imagery, frame)) is None:
        return None
    Image.fromarray(photo).save(jpeg := io.BytesIO(), "JPEG", quality=92)
    with open_geopackage(record, editing=True) as package:
        package.database.execute(f"INSERT INTO {_BACKDROP_TABLE} VALUES (?, ?)", [view, jpeg.getvalue()])
    return np.asarray(Image.open(jpeg))


def backdrop(imagery: Imagery, frame: Frame) -> Array | None:
    """The imagery as (rows, columns, RGB) of the drawing, before any flip. None if too slow to read."""
    drawn = _drawn_box(frame)
    fine_enough = [
        level for level in imagery.levels if _source_box(frame, level.shape).shape[1] >= drawn.shape[1]
    ]
    level = min(fine_enough, key=lambda level: level.width, default=imagery.levels[0])
    source, whole = _source_box(frame, level.shape), Box(0, 0, *level.shape)
    extent = whole if max(source.shape) > max(whole.shape) / 2 else source
    thumbnail = Thumbnail(extent, thumbnail_step(extent), imagery.channels)
    if isinstance(imagery, ImageFile) and level.overview is None and extent == whole:
        thumbnail = imagery.thumbnail or thumbnail
    with closing(imagery.reader()) as reader:

        def unread(box: Box, side: int) -> list[Box]:
            aligned = box._replace(top=box.top - box.top % side, left=box.left - box.left % side)
            parts = filter(None, (tile.overlap(box) for tile in aligned.tiles(side, side)))
            may_have_data = (part for part in parts if level.overview is not None or reader.touches(part))
            return [part for part in may_have_data if not thumbnail.has(part)]

        tiles = [part for tile in unread(source, _TILE) for part in unread(tile, _TILE // 4)]
        if sum(math.prod(tile.shape) for tile in tiles) > np.clip(
            math.prod(frame.grid.box.shape), *_BACKDROP_PIXELS
        ):
            return None
        reads = in_order((partial(reader.read, tile, level.overview) for tile in tiles), FEW_THREADS)
        for tile, (pixels, valid) in zip(tiles, reads, strict=True):
            thumbnail.note(tile, pixels, valid)
    sampled = thumbnail.pixels[source.sampled(thumbnail.step)[0].within(thumbnail.box)]
    picture = Image.new("RGB", frame.size, "white")
    picture.paste(
        _as_picture(sampled).resize(drawn.shape[::-1], Image.Resampling.BILINEAR), (drawn.left, drawn.top)
    )
    return np.asarray(picture)


def hatched(ground: Array, analysed: Array) -> Image.Image:
    """`ground` as a picture, with stripes where it was not analysed."""
    picture = Image.fromarray(ground)
    if not analysed.all():
        height, width = analysed.shape
        stripes = np.add.outer(np.arange(height, dtype=np.int16), np.arange(width, dtype=np.int16)) % 10 == 0
        picture.paste(_HATCH[0], mask=Image.fromarray(~analysed))
        picture.paste(_HATCH[1], mask=Image.fromarray(stripes & ~analysed))
    return picture


@dataclass(frozen=True)
class Chip:
    """The same ground after the event and, if there is such an image, before. `outlines` have colours."""

    after: str
    before: str | None
    size: tuple[int, int]
    outlines: list[tuple[str, str]]


def chip(
    after: Imagery,
    before: Imagery | None,
    grid: Grid,
    middle: Array,
    side: float,
    outlines: Sequence[tuple[shapely.Geometry, str]],
) -> Chip:
    """A square of `side` pixels of `grid`, at up to twice the detail that the model saw."""
    zoom = (
        2
        if after.grid.width >= 2 * grid.width and 2 * side <= _LARGEST_CHIP
        else min(1, _LARGEST_CHIP / side)
    )
    shown = grid.resized(*(max(1, round(zoom * length)) for length in grid.box.shape))
    length = round(zoom * side)
    left, top = (
        (zoom * middle - length / 2)
        .clip(0, np.subtract((shown.width, shown.height), length).clip(0))
        .astype(int)
        .tolist()
    )
    box = Box(top, left, min(top + length, shown.height), min(left + length, shown.width))

    def photo(imagery: Imagery) -> str:
        with closing(imagery.reader()) as reader:
            pixels, coverage = read_resampled(reader, shown, box)
        ground = np.asarray(_as_picture(pixels))
        has_data = np.ones(box.shape, bool) if coverage is None else coverage >= 0.5
        return data_url(hatched(unmirrored(ground, grid), unmirrored(has_data, grid)), True)

    def place(points: Array) -> Array:
        return unmirrored_points(zoom * points - (left, top), grid, box.shape[::-1])

    paths = [(svg_path(shapely.transform(shape, place)), colour) for shape, colour in outlines]
    return Chip(photo(after), photo(before) if before else None, box.shape[::-1], paths)


def _as_picture(pixels: Array) -> Image.Image:
    return Image.merge("RGB", [Image.fromarray(pixels[band if len(pixels) > 2 else 0]) for band in range(3)])


def _drawn_box(frame: Frame) -> Box:
    """The part of the drawing that lies on the grid."""
    top, left, bottom, right = frame.view.overlap(frame.grid.box) or frame.grid.box
    (left, top), (right, bottom) = (
        frame.place_as_stored(np.array([(left, top), (right, bottom)])).astype(int).tolist()
    )
    return Box(top, left, max(bottom, top + 1), max(right, left + 1))


def _source_box(frame: Frame, shape: tuple[int, int]) -> Box:
    """What the drawing shows of a raster that has the grid's extent in `shape` pixels."""
    inside = frame.view.overlap(frame.grid.box) or frame.grid.box
    top, left, bottom, right = (np.multiply(inside, shape * 2) / (frame.grid.box.shape * 2)).tolist()
    return Box(int(top), int(left), math.ceil(bottom), math.ceil(right))
