"""Imagery as a network takes it: chosen bands, 8 bits, and a mask of the pixels with data."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioError

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.bands import (
    RGB,
    SAMPLES_PER_SIDE,
    choose_bands,
    is_tiled,
    layout_of,
    sample_boxes,
    sample_level,
)
from geoseg.rasters.grid import Grid, usable_grid
from geoseg.rasters.sources import VERSION_TAG, Dataset, RasterSource, check_whole, local_files
from geoseg.rasters.stretch import Stretch, ground_stretch
from geoseg.rasters.strips import STRIP_PIXELS, RowCache
from geoseg.rasters.thumbnail import Thumbnail
from geoseg.rasters.validity import Validity, has_mask_band

_SMALL_READ, _CACHED_PIXELS = 2**20, 2**26
_FEW_CORES = (os.cpu_count() or 1) <= 4


class Stamp(NamedTuple):
    """What changes when a file is written to."""

    size: int
    time_ns: int

    @classmethod
    def of(cls, path: Path) -> Stamp | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return cls(status.st_size, status.st_mtime_ns)


@dataclass(frozen=True)
class Level:
    """The raster itself (`overview` None) or one of its overviews."""

    overview: int | None
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width


class Imagery(Protocol):
    """One raster, or a mosaic of several."""

    @property
    def source(self) -> RasterSource: ...
    @property
    def members(self) -> tuple[ImageFile, ...]: ...
    @property
    def grid(self) -> Grid: ...
    @property
    def levels(self) -> tuple[Level, ...]: ...
    @property
    def channels(self) -> int: ...
    @property
    def stretch(self) -> Stretch | None: ...
    def reader(self) -> ImageryReader: ...


class ImageryReader(Protocol):
    @property
    def imagery(self) -> Imagery: ...
    def touches(self, box: Box) -> bool:
        """False if `box` is known to be empty without reading it."""

    def read(self, box: Box, overview: int | None = None) -> tuple[Array, Array | None]:
        """uint8 pixels, and where they hold data (None if everywhere)."""

    def read_valid(self, box: Box) -> Array | None: ...
    def members_on(self, target: Grid) -> Iterator[ImageFileReader]:
        """The readers of the files that may lie on `target`, the topmost first."""

    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class ImageFile:
    """How to read one raster. It holds no open file, so it can be sent to another process.

    `stamps` are its files' when it was opened, and
    `glimpse` is a few pixels of a raster that has none, such as a URL.
    """

    source: RasterSource
    files: tuple[Path, ...]
    stamps: dict[Path, Stamp | None]
    grid: Grid
    levels: tuple[Level, ...]
    driver: str
    tiled: bool
    dtype: str
    layout: tuple[str, ...]
    channels: int
    validity: Validity
    palette: Array | None
    date: str | None
    stretch: Stretch | None = None
    glimpse: bytes = b""
    thumbnail: Thumbnail | None = field(default=None, compare=False)

    @property
    def bands(self) -> tuple[int, ...]:
        return self.validity.bands

    @property
    def members(self) -> tuple[ImageFile, ...]:
        return (self,)

    def reader(self) -> ImageFileReader:
        return ImageFileReader(self)

    def check_unchanged(self) -> None:
        """Refuse a raster that has been written to since it was opened."""
        has_changed = any(Stamp.of(path) != stamp for path, stamp in self.stamps.items())
        if self.glimpse:
            self.source.forget()
            has_changed = _glimpse(self) != self.glimpse
        if has_changed:
            raise InputError(
                f"{self.source}: changed while it was being read. Run again once it is complete."
            )

    def samples(self, per_side: int = SAMPLES_PER_SIDE) -> list[Array]:
        """Stored values from all over the raster, as `ground_stretch` takes them."""
        with closing(self.reader()) as reader:

            def sample(box: Box, level: Level) -> Array:
                values, valid = reader.read_stored(box, level.overview)
                with np.errstate(over="ignore"):
                    return np.where(True if valid is None else valid, values.astype(np.float32), np.nan)

            level = sample_level(self.levels)
            samples = [sample(box, level) for box in sample_boxes(level.shape, per_side)]
            if any(np.isfinite(values).any() for values in samples):
                return samples
            # They can all miss a thin strip of data.
            boxes = Box(0, 0, *level.shape).tiles(1024, 1024)
            tiles = (sample(box, level) for box in boxes if self.validity.touches(box, level.shape))
            return [next((values for values in tiles if np.isfinite(values).any()), samples[0])]

    def to_bytes(self, values: Array) -> Array:
        """Stored values as uint8, one plane per model input."""
        if self.palette is not None:
            return self.palette[:, values[0]]
        if self.stretch:
            low, high = self.stretch
            scaled = (np.nan_to_num(values).clip(low, high).astype(np.float32) - low) * (255 / (high - low))
            values = (scaled + 0.5).astype(np.uint8)
        return values if len(values) == self.channels else np.repeat(values, self.channels, axis=0)


def with_thumbnail(imagery: Imagery, thumbnail: Thumbnail | None) -> Imagery:
    """The same imagery, whose readers in this process fill the thumbnail as they go. A mosaic's do not."""
    return replace(imagery, thumbnail=thumbnail) if isinstance(imagery, ImageFile) else imagery


def open_image(
    source: RasterSource,
    wanted: Sequence[str] = RGB,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    nodata: float | None = None,
    crs: str | None = None,
    collars: bool = True,
) -> ImageFile:
    """Inspect a raster and settle how to read the bands named in `wanted` from it.

    `bands`, `gsd`, `nodata` and `crs` take the place of what the file says. Without `collars`, none is
    looked for, which spares decoding its edges.
    """

    def inspect() -> ImageFile:
        with source.opened() as dataset, ExitStack() as stack:
            if VERSION_TAG in dataset.tags():
                raise InputError(f"{source}: is one of geoseg's own outputs, not imagery")
            files = () if source.is_remote else local_files(dataset)
            # QGIS writes a .aux.xml on merely showing a raster. What matters in it is in other fields.
            stamps = {path.absolute(): Stamp.of(path) for path in files if not path.name.endswith(".aux.xml")}
            grid = usable_grid(dataset, str(source), gsd, crs)
            check_whole(source, dataset)
            chosen = choose_bands(dataset, str(source), wanted, bands)
            dtype = dataset.dtypes[chosen[0] - 1]
            if dtype.startswith("complex"):
                raise InputError(f"{source}: holds complex numbers, not a picture")
            overviews = [stack.enter_context(source.open(n)) for n in range(len(dataset.overviews(1)))]
            palette = _palette(dataset, chosen, wanted)
            # Overviews that lost the mask, or that may have averaged palette indexes, would mislead.
            if palette is not None or any(has_mask_band(o) != has_mask_band(dataset) for o in overviews):
                overviews = []
            return ImageFile(
                source=source,
                files=files,
                stamps=stamps,
                grid=grid,
                levels=(Level(None, *dataset.shape), *(Level(n, *o.shape) for n, o in enumerate(overviews))),
                driver=dataset.driver,
                tiled=is_tiled(dataset),
                dtype=dtype,
                layout=layout_of(dataset),
                channels=len(wanted),
                validity=Validity.of([dataset, *overviews], chosen, nodata, grid.gsd(), collars),
                palette=palette,
                # GDAL would ask a server for the date in two dozen kinds of sidecar.
                date=_date(stack.enter_context(source.open_alone()) if source.is_on_network else dataset),
            )

    source.forget()
    image = source.attempt(inspect)
    if not image.stamps:
        image = replace(image, glimpse=_glimpse(image))
    if image.dtype != "uint8" and image.palette is None:
        image = replace(image, stretch=ground_stretch(image.samples()))
    return image


@dataclass(frozen=True)
class ImageryOptions:
    """How a run opens its rasters, which its record keeps."""

    model_bands: Sequence[str] = RGB
    bands: Sequence[int] | None = None
    before_bands: Sequence[int] | None = None
    gsd: float | None = None
    nodata: float | None = None
    crs: str | None = None

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> ImageryOptions:
        return cls(**{option.name: values[option.name] for option in fields(cls) if option.name in values})

    def open_after(self, source: RasterSource) -> ImageFile:
        return open_image(source, self.model_bands, self.bands, self.gsd, self.nodata, self.crs)

    def open_before(self, source: RasterSource, after: ImageFile) -> ImageFile:
        """`bands` and `nodata` apply if it is the same product as `after`, and `crs` if it lacks one."""

        def own_options() -> ImageryOptions:
            with source.opened() as dataset:
                is_alike = layout_of(dataset) == after.layout
                lacks_crs = not (dataset.transform.is_identity or Grid.of(dataset).is_on_earth)
            return ImageryOptions(
                self.model_bands,
                bands=self.before_bands or (self.bands if is_alike else None),
                nodata=self.nodata if is_alike else None,
                crs=self.crs if lacks_crs else None,
            )

        try:
            return source.attempt(own_options).open_after(source)
        except InputError as error:
            raise InputError(str(error).replace("--bands", "--before-bands")) from None


def _glimpse(image: ImageFile) -> bytes:
    """A server's dates are out of reach, so some of its pixels stand in."""
    with closing(image.reader()) as reader:
        return b"".join(reader.read_stored(box)[0].tobytes() for box in sample_boxes(image.grid.box.shape, 2))


def _date(dataset: Dataset) -> str | None:
    tags = {key.upper(): value for key, value in (dataset.tags() | dataset.tags(ns="IMAGERY")).items()}
    for key in "ACQUISITIONDATETIME", "ACQUISITION_TIME", "EXIF_DATETIMEORIGINAL", "TIFFTAG_DATETIME":
        if day := str(tags.get(key, "")).strip()[:10].replace(":", "-"):
            return f"{day} (when the file was made)" if key == "TIFFTAG_DATETIME" else day
    return None


def _palette(dataset: Dataset, bands: Sequence[int], wanted: Sequence[str]) -> Array | None:
    if dataset.colorinterp[bands[0] - 1] != ColorInterp.palette or len(wanted) != len(RGB):
        return None
    palette = np.zeros((len(RGB), np.iinfo(dataset.dtypes[bands[0] - 1]).max + 1), np.uint8)
    for index, colour in dataset.colormap(bands[0]).items():
        palette[:, index] = colour[:3]
    return palette


class ImageFileReader:
    """Reads `imagery` from any thread, reusing open files and what GDAL has decoded in them."""

    def __init__(self, imagery: ImageFile) -> None:
        self.imagery = imagery
        self._idle: defaultdict[tuple[int | None, bool], list[Dataset]] = defaultdict(list)
        self._turn = threading.Lock()
        self._is_sequential = imagery.driver != "GTiff" or imagery.source.is_on_network
        self.rows = RowCache(self._is_sequential)

    @property
    def has_wide_strips(self) -> bool:
        """Whether GDAL's own cache is too small for those under a row of windows."""
        return not self.imagery.tiled and math.prod(self.imagery.grid.box.shape) > _CACHED_PIXELS

    def touches(self, box: Box) -> bool:
        return self.imagery.validity.touches(box, self.imagery.grid.box.shape)

    def members_on(self, target: Grid) -> Iterator[ImageFileReader]:
        yield self

    def read(self, box: Box, overview: int | None = None) -> tuple[Array, Array | None]:
        values, valid = self.read_stored(box, overview)
        pixels = self.imagery.to_bytes(values)
        if self.imagery.thumbnail and overview is None:
            self.imagery.thumbnail.note(box, pixels, valid)
        return pixels, valid

    def read_stored(self, box: Box, overview: int | None = None) -> tuple[Array, Array | None]:
        def read(dataset: Dataset) -> tuple[Array, Array | None]:
            values = dataset.read(self.imagery.bands, window=box.ranges)
            return values, self.imagery.validity.read(dataset, box, values)

        return self._with_dataset(read, box, overview)

    def read_valid(self, box: Box) -> Array | None:
        validity = self.imagery.validity
        if validity.is_complete:
            return None
        if not self.has_wide_strips:
            return self._read_valid(box)

        def packed_rows(top: int) -> Array:
            rows = whole._replace(top=top, bottom=min(top + height, whole.bottom))
            valid = self._read_valid(rows)
            return np.packbits(np.ones(rows.shape, bool) if valid is None else valid, axis=1)

        whole = self.imagery.grid.box
        height = max(1, STRIP_PIXELS // whole.right)
        packed = self.rows.cut(
            "valid", packed_rows, height, box._replace(left=box.left // 8, right=-(-box.right // 8))
        )
        return np.unpackbits(packed, axis=1)[:, box.left % 8 :][:, : box.shape[1]].view(bool)

    def close(self) -> None:
        for datasets in list(self._idle.values()):
            with suppress(IndexError):
                while True:
                    datasets.pop().close()

    def _read_valid(self, box: Box) -> Array | None:
        validity = self.imagery.validity

        def read(dataset: Dataset) -> Array | None:
            values = dataset.read(validity.bands, window=box.ranges) if validity.needs_values else None
            return validity.read(dataset, box, values)

        # This trails the reads of pixels, and going back in a JPEG or PNG starts it again.
        return self._with_dataset(read, box, None, is_trailing=self._is_sequential and self.has_wide_strips)

    def _with_dataset[Result](
        self, use: Callable[[Dataset], Result], box: Box, overview: int | None, is_trailing: bool = False
    ) -> Result:
        image, idle = self.imagery, self._idle[overview, is_trailing]

        def work() -> Result:
            try:
                dataset = idle.pop()
            except IndexError:
                dataset = image.source.open(overview)
            try:
                if image.validity.mask_band and not has_mask_band(dataset):
                    raise RasterioError("its mask can no longer be found")
                result = use(dataset)
            except BaseException:
                dataset.close()  # it may remember half a tile
                raise
            idle.append(dataset)
            return result

        # Neighbours need the same strips, and small ones the same tiles. One handle decodes those once,
        # which is worth taking turns unless there are cores to spare.
        is_shared = math.prod(box.shape) < _SMALL_READ and _FEW_CORES
        if not image.tiled:
            is_shared = self._is_sequential or box.shape[1] < image.grid.width
        with self._turn if is_shared else nullcontext():
            return image.source.attempt(work)
