"""Imagery as a network takes it: chosen bands, 8 bits, and a mask of the pixels with data."""

import math
import os
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from rasterio.enums import ColorInterp

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.bands import RGB, Validity, choose_bands, has_mask_band, sample_boxes, sample_overview
from geoseg.rasters.grid import Grid, usable_grid
from geoseg.rasters.sources import VERSION_TAG, Dataset, RasterSource, check_whole, local_files

_STRETCH_PERCENTILES = (0.1, 99.9)
_SMALL_READ, _FEW_CORES = 2**20, (os.cpu_count() or 1) <= 4


@dataclass(frozen=True)
class Level:
    """The raster itself (`overview` None) or one of its overviews."""

    overview: int | None
    height: int
    width: int


class Imagery(Protocol):
    """One raster, or a mosaic of several."""

    @property
    def source(self) -> RasterSource: ...
    @property
    def files(self) -> tuple[Path, ...]: ...
    @property
    def grid(self) -> Grid: ...
    @property
    def levels(self) -> tuple[Level, ...]: ...
    @property
    def channels(self) -> int: ...
    @property
    def stretch(self) -> tuple[float, float] | None: ...
    def reader(self) -> "ImageryReader": ...
    def identity(self) -> object:
        """Its `repr` changes when the pixels, or the way they are read, may have."""


class ImageryReader(Protocol):
    @property
    def imagery(self) -> Imagery: ...
    def touches(self, box: Box) -> bool:
        """False if `box` is known to be empty without reading it."""

    def read(self, box: Box, overview: int | None = None) -> tuple[Array, Array | None]:
        """uint8 pixels, and where they hold data (None if everywhere)."""

    def read_valid(self, box: Box) -> Array | None: ...
    def close(self) -> None: ...


@dataclass(frozen=True, eq=False)
class ImageFile:
    """How to read one raster. It holds no open file, so it can be sent to another process."""

    source: RasterSource
    files: tuple[Path, ...]
    grid: Grid
    levels: tuple[Level, ...]
    tiled: bool
    bands: tuple[int, ...]
    channels: int
    validity: Validity
    palette: Array | None
    date: str | None
    stretch: tuple[float, float] | None = None

    def reader(self) -> "ImageFileReader":
        return ImageFileReader(self)

    def identity(self) -> object:
        stamps = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in self.files]
        if not stamps:
            # A server's dates are out of reach, so some of its pixels stand in.
            spots = [
                Box(0, 0, 32, 32),
                *(self.grid.box.grown(-min(self.grid.box.shape) // n) for n in (2, 4, 8)),
            ]
            with closing(self.reader()) as reader:
                boxes = (
                    Box(top, left, top + 32, left + 32).overlap(self.grid.box) for top, left, _, _ in spots
                )
                sample = [reader.read(box)[0].tobytes() for box in boxes if box]
            return str(self.source), self.grid, self.bands, self.stretch, sample
        return stamps, self.grid, self.bands, self.stretch

    def to_bytes(self, values: Array) -> Array:
        """Stored values as uint8, one plane per model input."""
        if self.palette is not None:
            return self.palette[:, values[0]]
        if self.stretch:
            low, high = self.stretch
            scaled = (np.nan_to_num(values).clip(low, high).astype(np.float32) - low) * (255 / (high - low))
            values = (scaled + 0.5).astype(np.uint8)
        return values if len(values) == self.channels else np.repeat(values, self.channels, axis=0)


def open_image(
    source: RasterSource,
    wanted: Sequence[str] = RGB,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    nodata: float | None = None,
    crs: str | None = None,
) -> ImageFile:
    """Inspect a raster and settle how to read the bands named in `wanted` from it.

    `bands`, `gsd`, `nodata` and `crs` take the place of what the file says.
    """
    with source.opened() as dataset, ExitStack() as stack:
        if VERSION_TAG in dataset.tags():
            raise InputError(f"{source}: is one of geoseg's own outputs, not imagery")
        grid = usable_grid(dataset, str(source), gsd, crs)
        check_whole(source, dataset)
        chosen = choose_bands(dataset, str(source), wanted, bands)
        dtype = dataset.dtypes[chosen[0] - 1]
        if dtype.startswith("complex"):
            raise InputError(f"{source}: holds complex numbers, not a picture")
        overviews = [stack.enter_context(source.open(level)) for level in range(len(dataset.overviews(1)))]
        palette = _palette(dataset, chosen, wanted)
        # Overviews that lost the mask, or that may have averaged palette indexes, would mislead.
        if palette is not None or any(has_mask_band(o) != has_mask_band(dataset) for o in overviews):
            overviews = []
        level = sample_overview(dataset) if overviews else None
        sample = dataset if level is None else overviews[level]
        imagery = ImageFile(
            source=source,
            files=local_files(dataset),
            grid=grid,
            levels=(Level(None, *dataset.shape), *(Level(n, *o.shape) for n, o in enumerate(overviews))),
            tiled=dataset.block_shapes[0][1] < dataset.width,
            bands=tuple(chosen),
            channels=len(wanted),
            validity=Validity.of(dataset, sample, chosen, nodata),
            palette=palette,
            date=_date(dataset),
        )
        if dtype == "uint8" or palette is not None:
            return imagery
        return replace(imagery, stretch=_stretch(imagery, sample))


def _date(dataset: Dataset) -> str | None:
    tags = {key.upper(): value for key, value in (dataset.tags() | dataset.tags(ns="IMAGERY")).items()}
    for key in "ACQUISITIONDATETIME", "ACQUISITION_TIME", "EXIF_DATETIMEORIGINAL", "TIFFTAG_DATETIME":
        if day := str(tags.get(key, "")).strip()[:10].replace(":", "-"):
            return day + " (when the file was made)" * key.startswith("TIFF")
    return None


def _palette(dataset: Dataset, bands: Sequence[int], wanted: Sequence[str]) -> Array | None:
    if dataset.colorinterp[bands[0] - 1] != ColorInterp.palette or len(wanted) != len(RGB):
        return None
    palette = np.zeros((len(RGB), np.iinfo(dataset.dtypes[bands[0] - 1]).max + 1), np.uint8)
    for index, colour in dataset.colormap(bands[0]).items():
        palette[:, index] = colour[:3]
    return palette


def _read(imagery: ImageFile, dataset: Dataset, box: Box) -> tuple[Array, Array | None]:
    values = dataset.read(imagery.bands, window=box.ranges)
    return values, imagery.validity.read(dataset, box, values)


def _stretch(imagery: ImageFile, sample: Dataset) -> tuple[float, float]:
    """The stored values that become 0 and 255: one range for all bands, which keeps the colours."""

    def valid_values(box: Box) -> Array:
        values, valid = _read(imagery, sample, box)
        values = values.ravel() if valid is None else values[:, valid].ravel()
        return values[np.isfinite(values)]

    values = np.concatenate([valid_values(box) for box in sample_boxes(sample)])
    if not values.size:
        # The patches can all miss a thin strip of data.
        blocks = imagery.validity.blocks if sample.shape == imagery.grid.box.shape else None
        boxes = Box(0, 0, *sample.shape).tiles(2048, 2048)
        tiles = (valid_values(box) for box in boxes if blocks is None or blocks.touches(box))
        values = next((found for found in tiles if found.size), np.zeros(1))
    if values.min() >= 0 and 32 < values.max() <= 255:
        return 0.0, 255.0  # 8-bit imagery kept in a wider type
    low, high = np.percentile(values, _STRETCH_PERCENTILES).tolist()
    return low, high if high > low else low + max(1.0, abs(low))


class ImageFileReader:
    """Reads `imagery` from any thread, reusing open files and what GDAL has decoded in them."""

    def __init__(self, imagery: ImageFile) -> None:
        self.imagery = imagery
        self._idle: defaultdict[int | None, list[Dataset]] = defaultdict(list)
        self._turn = threading.Lock()

    def touches(self, box: Box) -> bool:
        blocks = self.imagery.validity.blocks
        return blocks is None or blocks.touches(box)

    def read(self, box: Box, overview: int | None = None) -> tuple[Array, Array | None]:
        with self._dataset(box, overview) as dataset:
            values, valid = _read(self.imagery, dataset, box)
        return self.imagery.to_bytes(values), valid

    def read_valid(self, box: Box) -> Array | None:
        if self.imagery.validity.is_complete:
            return None
        with self._dataset(box, None) as dataset:
            if self.imagery.validity.needs_values:
                return _read(self.imagery, dataset, box)[1]
            return self.imagery.validity.read(dataset, box, None)

    def close(self) -> None:
        for datasets in self._idle.values():
            while datasets:
                datasets.pop().close()

    @contextmanager
    def _dataset(self, box: Box, overview: int | None) -> Iterator[Dataset]:
        # Neighbours need the same strips, and small ones the same tiles. One handle decodes those once,
        # which is worth taking turns unless there are cores to spare.
        is_shared = not self.imagery.tiled or (math.prod(box.shape) < _SMALL_READ and _FEW_CORES)
        with self._turn if is_shared else nullcontext(), self.imagery.source.reading():
            try:
                dataset = self._idle[overview].pop()
            except IndexError:
                dataset = self.imagery.source.open(overview)
            try:
                yield dataset
            finally:
                self._idle[overview].append(dataset)
