"""The one reader of rasters of classes: class maps, and masks of ids or colours."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.vrt import WarpedVRT

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.class_maps import stored_scheme
from geoseg.rasters.grid import Grid, box_around, corners_on, usable_grid
from geoseg.rasters.sources import Dataset, RasterSource
from geoseg.rasters.validity import has_mask_band
from geoseg.schemes import NODATA, Scheme

# Colours are told from class ids by this bit above their 24.
COLOUR_BIT = 1 << 24
_BLACK, _WHITE = {0, COLOUR_BIT}, {NODATA, COLOUR_BIT | 0xFFFFFF}
_UNKNOWN = NODATA - 1
# The code of transparent pixels, where 255 is a class.
_HIDDEN = 256
_SAME_PLACE_PIXELS = 0.01


def _mask_codes(values: Array) -> Array:
    """One number per pixel of a mask's bands: its value, or its colour with COLOUR_BIT."""
    if len(values) < 3:
        return np.asarray(np.nan_to_num(values[0], copy=False, nan=NODATA))
    red, green, blue = values[:3].astype(np.int32)
    return np.asarray(COLOUR_BIT | red << 16 | green << 8 | blue)


def looked_up(values: Array, table: bytes) -> Array:
    """uint8 values through a table of 256, several times as fast as by indexing."""
    return np.frombuffer(bytearray(values.tobytes()).translate(table), np.uint8).reshape(values.shape)


def describe_code(code: float) -> str:
    return f"the colour #{int(code) - COLOUR_BIT:06x}" if code >= COLOUR_BIT else f"the value {code:g}"


@dataclass(frozen=True)
class ClassRaster:
    """Unless `warped`, the raster has the extent of `grid`. `meanings` maps its codes to channels."""

    source: RasterSource
    grid: Grid
    box: Box
    scheme: Scheme
    meanings: Mapping[float, int]
    warped: bool
    seams: Path | None

    def read_channels(self, box: Box) -> Array:
        """Each pixel's position in the scheme, or NODATA."""
        return self.channels(self.read(box))

    def read(self, box: Box) -> Array:
        """The raster's own codes. Whoever cuts them into runs need look up only one of each run."""
        with self.source.reading(), self.source.open() as dataset, ExitStack() as stack:
            has_alpha = dataset.colorinterp[-1] == ColorInterp.alpha
            if self.warped:
                onto = {
                    "crs": self.grid.crs,
                    "transform": self.grid.transform,
                    "tolerance": _SAME_PLACE_PIXELS,
                }
                onto |= {
                    "height": self.grid.height,
                    "width": self.grid.width,
                    "src_nodata": None,
                    "nodata": None,
                }
                dataset = stack.enter_context(WarpedVRT(dataset, add_alpha=not has_alpha, **onto))
            values = _read_nearest(dataset, self.grid, box)
            if has_alpha or self.warped:
                shown = values[-1]
            elif has_mask_band(dataset):
                shown = _read_nearest(dataset, self.grid, box, masks=True)[0]
            else:
                return _mask_codes(values)
        hidden = np.uint8(NODATA) if self.meanings[NODATA] == NODATA else np.int16(_HIDDEN)
        return np.where(shown > 0, _mask_codes(values), hidden)

    def channels(self, codes: Array) -> Array:
        present, positions = (
            (np.arange(256), None) if codes.dtype == np.uint8 else np.unique(codes, return_inverse=True)
        )
        table = np.array([self.meanings.get(code, _UNKNOWN) for code in present.tolist()], np.uint8)
        channels: Array = looked_up(codes, table.tobytes()) if positions is None else table[positions]
        if (channels == _UNKNOWN).any():
            raise InputError(
                f"{self.source}: holds {describe_code(codes[channels == _UNKNOWN][0])}, which is no class "
                f"of the scheme '{self.scheme.name}'. Give the right one with --classes."
            )
        return channels

    def touching(self, box: Box, codes: Array) -> Array | None:
        if self.seams is None:
            return None
        source = RasterSource(str(self.seams))
        with source.reading(), source.open() as dataset:
            return np.asarray(_read_nearest(dataset, self.grid, box)[0] > 0)


def scheme_in(source: RasterSource) -> Scheme | None:
    with source.opened() as dataset:
        return stored_scheme(dataset, str(source))


def codes_in(source: RasterSource) -> Iterator[set[float]]:
    """The codes that each part of a raster holds."""
    with source.opened() as dataset:
        for box in Box(0, 0, *dataset.shape).tiles(2048, 2048):
            found = _mask_codes(dataset.read(window=box.ranges)).ravel()
            yield set(np.unique(found[np.r_[True, found[1:] != found[:-1]]]).tolist())


def are_black_and_white(sources: Iterable[RasterSource]) -> bool:
    """Whether a set of masks holds only 0 and 255. One mask of a set cannot tell: it may just be empty."""
    has_white = False
    for source in sources:
        if scheme_in(source):
            return False
        for codes in codes_in(source):
            if codes - _BLACK - _WHITE:
                return False
            has_white |= bool(codes & _WHITE)
    return has_white


def open_class_map(
    source: RasterSource,
    scheme: Scheme | None = None,
    gsd: float | None = None,
    black_and_white: bool | None = None,
) -> ClassRaster:
    """A class map on its own grid, in `scheme` or else the one that it names."""
    with source.opened() as dataset:
        if dataset.count != 1:
            raise InputError(
                f"{source}: has {dataset.count} bands, and a class map has one. For imagery, use predict."
            )
        grid = usable_grid(dataset, str(source), gsd)
        scheme = scheme or stored_scheme(dataset, str(source))
    if scheme is None:
        raise InputError(
            f"{source}: does not say what its values mean. Give --classes: xbd (0 background, 1 no-damage up "
            "to 4 destroyed), names in order such as background,building, or a .toml scheme."
        )
    if black_and_white is None:
        black_and_white = len(scheme.classes) == 2 and are_black_and_white([source])
    return open_mask(source, grid, grid, scheme, black_and_white=black_and_white)


def open_mask(
    source: RasterSource,
    image: Grid,
    grid: Grid,
    scheme: Scheme,
    *,
    paired: bool = False,
    seams: Path | None = None,
    black_and_white: bool = False,
) -> ClassRaster:
    """A mask on `grid`, for the image whose own grid is `image`. A `paired` one must cover that image."""
    with source.opened() as dataset:
        mask, meanings = Grid.of(dataset), _meanings(dataset, scheme, black_and_white)
    if mask.crs is None or image.crs is None:
        if mask.box != image.box:
            sizes = f"{mask.width} x {mask.height} px, and its image is {image.width} x {image.height} px"
            raise InputError(f"{source}: is {sizes}")
        offset = 0.0
    else:
        offset = np.abs(corners_on(mask, mask.box, image) - corners_on(image, image.box, image)).max()
    if offset <= _SAME_PLACE_PIXELS:
        return ClassRaster(source, grid, grid.box, scheme, meanings, False, seams)
    if paired and not offset <= max(1.0, image.width / mask.width):
        raise InputError(
            f"{source}: its extent differs from its image's. For labels on another grid, use --labels."
        )
    # The edges of a far larger mask bend in another CRS, so its own corners would mislead.
    inner = corners_on(grid, grid.box, mask)
    covers = ((inner >= 0) & (inner <= (mask.width, mask.height))).all()
    box = grid.box if covers else box_around(corners_on(mask, mask.box, grid), grid.box)
    return ClassRaster(source, grid, box, scheme, meanings, True, seams)


def _meanings(dataset: Dataset, scheme: Scheme, black_and_white: bool) -> dict[float, int]:
    def colour_code(colour: str) -> int:
        return COLOUR_BIT | int(colour[1:], 16)

    meanings: dict[float, int] = {} if dataset.nodata is None else {dataset.nodata: NODATA}
    for value in (NODATA, *scheme.ignore):
        meanings[colour_code(value) if isinstance(value, str) else value] = NODATA
    # A class's id wins over a nodata tag, which rasterising tools set to 0 unasked.
    meanings |= {entry.id: channel for channel, entry in enumerate(scheme.classes)}
    if black_and_white and len(scheme.classes) == 2 and dataset.nodata != NODATA:
        background = scheme.background or 0
        meanings |= {0: background, NODATA: 1 - background, _HIDDEN: NODATA}
    # Class ids saved as a grey colour picture.
    greys: dict[float, int] = {
        COLOUR_BIT | int(value) * 0x010101: channel for value, channel in meanings.items() if 0 <= value < 256
    }
    colours: dict[float, int] = {
        colour_code(entry.colour): channel for channel, entry in enumerate(scheme.classes)
    }
    meanings = {**greys, **meanings, **colours}
    # An editor numbers a palette as it likes, so a scheme's colour says more than its index.
    if dataset.colorinterp[0] == ColorInterp.palette and len(colours) == len(scheme.classes):
        for index, (red, green, blue, *_) in dataset.colormap(1).items():
            if index != NODATA and (colour := COLOUR_BIT | red << 16 | green << 8 | blue) in colours:
                meanings[index] = colours[colour]
    return meanings


def _read_nearest(dataset: Dataset, grid: Grid, box: Box, masks: bool = False) -> Array:
    """`box` of `grid` from a raster of the same extent."""
    rows = ((np.arange(box.top, box.bottom) + 0.5) * dataset.height / grid.height).astype(int)
    columns = ((np.arange(box.left, box.right) + 0.5) * dataset.width / grid.width).astype(int)
    window = (rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1)
    values: Array = (dataset.read_masks if masks else dataset.read)(window=window)
    return values if values.shape[1:] == box.shape else values[:, rows - rows[0]][:, :, columns - columns[0]]
