"""Labels on an image's training grid, from masks or polygons, as positions in a scheme."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import shapely
from rasterio import Affine, features, warp
from rasterio.enums import ColorInterp
from rasterio.vrt import WarpedVRT
from scipy import ndimage

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.io.grid import Grid
from geoseg.io.rasters import Dataset, RasterSource
from geoseg.schemes import NODATA, Scheme, class_key

# Colours are told from class ids by this bit above their 24.
COLOUR_BIT = 1 << 24
_UNKNOWN = NODATA - 1


class Labels(Protocol):
    """`box` is the part of the grid that the labels reach."""

    @property
    def box(self) -> Box: ...

    def read(self, box: Box) -> tuple[Array, Array | None]:
        """Channels (NODATA where unlabelled), and where two buildings touch, if that is known."""


def colour_code(colour: str) -> int:
    return COLOUR_BIT | int(colour[1:], 16)


def mask_codes(values: Array) -> Array:
    """One number per pixel of a mask's bands: its value, or its colour with COLOUR_BIT."""
    if len(values) < 3:
        return np.asarray(np.nan_to_num(values[0], nan=NODATA))
    red, green, blue = values[:3].astype(np.int32)
    return np.asarray(COLOUR_BIT | red << 16 | green << 8 | blue)


def describe_code(code: float) -> str:
    return f"the colour #{int(code) - COLOUR_BIT:06x}" if code >= COLOUR_BIT else f"the value {code:g}"


def _read_nearest(dataset: Dataset, grid: Grid, box: Box) -> Array:
    """`box` of `grid` from a raster of the same extent."""
    rows = ((np.arange(box.top, box.bottom) + 0.5) * dataset.height / grid.height).astype(int)
    columns = ((np.arange(box.left, box.right) + 0.5) * dataset.width / grid.width).astype(int)
    values: Array = dataset.read(window=((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1)))
    return values if values.shape[1:] == box.shape else values[:, rows - rows[0]][:, :, columns - columns[0]]


@dataclass(frozen=True)
class MaskLabels:
    """A raster of class ids or colours. Unless `warped`, it has the image's own extent."""

    path: Path
    grid: Grid
    scheme: Scheme
    box: Box
    warped: bool = False
    touching: Path | None = None

    def read(self, box: Box) -> tuple[Array, Array | None]:
        source = RasterSource(str(self.path))
        with source.reading(), source.open() as dataset, ExitStack() as stack:
            palette = dataset.colormap(1) if dataset.colorinterp[0] == ColorInterp.palette else {}
            nodata, has_alpha = dataset.nodata, dataset.colorinterp[-1] == ColorInterp.alpha
            if self.warped:
                onto = {
                    "crs": self.grid.crs,
                    "transform": self.grid.transform,
                    "src_nodata": None,
                    "nodata": None,
                }
                size = {"height": self.grid.height, "width": self.grid.width}
                dataset = stack.enter_context(WarpedVRT(dataset, add_alpha=not has_alpha, **onto, **size))
            values = _read_nearest(dataset, self.grid, box)
        codes = mask_codes(values)
        if has_alpha or self.warped:
            codes = np.where(values[-1] > 0, codes, NODATA)
        touching = None
        if self.touching:
            source = RasterSource(str(self.touching))
            with source.reading(), source.open() as dataset:
                touching = _read_nearest(dataset, self.grid, box)[0] > 0
        return self._channels(codes, nodata, palette), touching

    def _channels(self, codes: Array, nodata: float | None, palette: dict[int, tuple[int, ...]]) -> Array:
        meanings: dict[float, int] = {} if nodata is None else {nodata: NODATA}
        for value in (NODATA, *self.scheme.ignore):
            meanings[colour_code(value) if isinstance(value, str) else value] = NODATA
        # Class ids saved as a grey colour picture. A class's id also wins over a stray nodata tag.
        for channel, entry in enumerate(self.scheme.classes):
            meanings[entry.id] = channel
        greys = {
            COLOUR_BIT | int(value) * 0x010101: channel
            for value, channel in meanings.items()
            if 0 <= value < 256
        }
        colours = {colour_code(entry.colour): channel for channel, entry in enumerate(self.scheme.classes)}
        meanings = greys | meanings | colours
        # An editor numbers a palette as it likes, so a scheme's colour says more than its index.
        for index, (red, green, blue, *_) in palette.items():
            meanings[index] = colours.get(
                COLOUR_BIT | red << 16 | green << 8 | blue, meanings.get(index, _UNKNOWN)
            )
        present, positions = (
            (np.arange(256), codes) if codes.dtype == np.uint8 else np.unique(codes, return_inverse=True)
        )
        channels = np.array([meanings.get(code, _UNKNOWN) for code in present.tolist()], np.uint8)[positions]
        if (channels == _UNKNOWN).any():
            raise InputError(
                f"{self.path}: holds {describe_code(codes[channels == _UNKNOWN][0])}, which is no class "
                f"of the scheme '{self.scheme.name}'. Give the right one with --classes."
            )
        return channels


def mask_labels(
    path: Path, image: Grid, grid: Grid, scheme: Scheme, paired: bool, touching: Path | None
) -> MaskLabels:
    """Check that a mask belongs to the image whose own grid is `image`."""
    with RasterSource(str(path)).opened() as dataset:
        mask = Grid.of(dataset)
    if mask.crs is None or image.crs is None:
        if mask.box != image.box:
            sizes = f"{mask.width} x {mask.height} px, and its image is {image.width} x {image.height} px"
            raise InputError(f"{path}: is {sizes}")
        return MaskLabels(path, grid, scheme, grid.box, touching=touching)
    corners = corners_on(mask, mask.box, image)
    slack = max(1.0, image.width / mask.width)
    if np.abs(corners - corners_on(image, image.box, image)).max() <= slack:
        return MaskLabels(path, grid, scheme, grid.box, touching=touching)
    if paired:
        raise InputError(
            f"{path}: its extent differs from its image's. For labels on another grid, use --labels."
        )
    return MaskLabels(path, grid, scheme, box_around(corners_on(mask, mask.box, grid), grid), warped=True)


def corners_on(grid: Grid, box: Box, other: Grid) -> Array:
    """The corners of `box` of `grid`, as (column, row) of `other`."""
    corners = np.array(
        [(box.left, box.top), (box.right, box.top), (box.right, box.bottom), (box.left, box.bottom)]
    )
    points = grid.to_crs_coordinates(corners)
    if grid.crs != other.crs:
        points = np.array(warp.transform(grid.crs, other.crs, *points.T)).T
    return other.to_pixel_coordinates(points)


def box_around(points: Array, grid: Grid, margin: int = 0) -> Box:
    """The part of `grid` within the points' bounds; an empty box if there is none."""
    if not len(points):
        return Box(0, 0, 0, 0)
    (left, top), (right, bottom) = np.floor(points.min(axis=0)) - margin, np.ceil(points.max(axis=0)) + margin
    return Box(int(top), int(left), int(bottom), int(right)).overlap(grid.box) or Box(0, 0, 0, 0)


def burn(shapes: Array, box: Box) -> Array:
    """For each pixel of `box`, 1 + the index of the last shape over its centre, or 0."""
    near = np.flatnonzero(shapely.intersects(shapes, shapely.box(box.left, box.top, box.right, box.bottom)))
    if not near.size:
        return np.zeros(box.shape, np.int32)
    # Flipped, because rasterio warns about an identity transform.
    flipped = Affine(1, 0, box.left, 0, -1, box.bottom)
    numbered = [(shapes[index], index + 1) for index in near]
    burnt: Array = features.rasterize(numbered, box.shape, transform=flipped, dtype="int32")
    return burnt[::-1]


@dataclass(frozen=True, eq=False)
class PolygonLabels:
    """Polygons in grid pixels with a channel each. Everything between them is `background`."""

    polygons: Array
    channels: Array
    background: int
    box: Box

    def read(self, box: Box) -> tuple[Array, Array | None]:
        owners = burn(self.polygons, box)
        lowest = ndimage.minimum_filter(np.where(owners > 0, owners, len(self.polygons) + 1), 3)
        touching = (owners > 0) & (ndimage.maximum_filter(owners, 3) != lowest)
        return np.concatenate([[self.background], self.channels]).astype(np.uint8)[owners], touching


def polygon_labels(
    polygons: Array, values: Sequence[Any], scheme: Scheme, box: Box, source: Path
) -> PolygonLabels:
    """`values` are class names or ids. A polygon with none is unlabelled, and not background."""
    meanings = dict.fromkeys(
        ["", "un-classified", "not-assessed", str(NODATA), *map(str, scheme.ignore)], NODATA
    )
    meanings |= {str(entry.id): channel for channel, entry in enumerate(scheme.classes)}
    meanings |= {class_key(entry.name): channel for channel, entry in enumerate(scheme.classes)}
    keys = [class_key(value) for value in values]
    if unknown := [value for value, key in zip(values, keys, strict=True) if key not in meanings]:
        raise InputError(
            f"{source}: a polygon has the class '{unknown[0]}', which is not in the scheme '{scheme.name}' "
            f"({', '.join(scheme.names)})"
        )
    # Large polygons first, so that a house drawn inside a field stays visible.
    order = np.argsort(-shapely.area(polygons), kind="stable")
    channels = np.array([meanings[key] for key in keys], np.uint8)
    background = NODATA if scheme.background is None else scheme.background
    return PolygonLabels(polygons[order], channels[order], background, box)


def xbd_labels(path: Path, image: Grid, grid: Grid, scheme: Scheme) -> PolygonLabels:
    try:
        buildings = json.loads(path.read_bytes())["features"]["xy"]
        polygons = shapely.from_wkt(np.array([building["wkt"] for building in buildings], dtype=object))
        grades = [building["properties"]["subtype"] for building in buildings]
    except (ValueError, KeyError, TypeError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path}: is not an xBD label file: {error!r}") from error
    scaled = shapely.transform(
        polygons, lambda points: points * (grid.width / image.width, grid.height / image.height)
    )
    return polygon_labels(scaled, grades, scheme, grid.box, path)
