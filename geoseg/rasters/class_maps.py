"""Class maps: Cloud-Optimised GeoTIFFs that carry their own class scheme."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import VERSION_TAG, Dataset
from geoseg.schemes import NODATA, Scheme
from geoseg.version import __version__

FORMAT_VERSION = 1
_FORMAT_TAG = "GEOSEG_FORMAT"
_SCHEME_TAG = "GEOSEG_SCHEME"
_MANY_EMPTY_PIXELS = 10**9


@contextmanager
def write_class_map(
    path: Path, grid: Grid, scheme: Scheme, tags: Mapping[str, str]
) -> Iterator[Callable[[Box, Array], None]]:
    """Yield a function that writes class ids into a box. Whatever is not written is nodata."""
    # A COG can only be written by copying a finished raster.
    draft, written = path.with_suffix(".draft.tif"), 0
    with rasterio.open(
        draft,
        "w",
        driver="GTiff",
        height=grid.height,
        width=grid.width,
        count=1,
        dtype="uint8",
        crs=grid.crs,
        transform=None if grid.transform.is_identity else grid.transform,
        nodata=NODATA,
        tiled=True,
        blockxsize=512,
        blockysize=512,
        compress="zstd",
        zstd_level=1,
        sparse_ok=True,
        bigtiff="yes",
    ) as dataset:
        dataset.write_colormap(1, {entry.id: entry.rgb for entry in scheme.classes})
        dataset.set_band_description(1, "class")
        dataset.update_tags(1, **{f"CLASS_{entry.id}": entry.name for entry in scheme.classes})
        own_tags = {_FORMAT_TAG: FORMAT_VERSION, _SCHEME_TAG: json.dumps(scheme.to_dict())}
        dataset.update_tags(**{VERSION_TAG: __version__}, **own_tags, **tags)

        def write(box: Box, ids: Array) -> None:
            nonlocal written
            dataset.write(ids[None], window=box.ranges)
            written += ids.size

        yield write
    rasterio.shutil.copy(
        draft,
        path,
        driver="COG",
        compress="deflate",
        level=4,
        resampling="nearest",
        bigtiff="if_safer",
        num_threads="all_cpus",
        # Not every program reads a file that leaves tiles out, but coding billions of empty pixels is slow.
        sparse_ok=grid.height * grid.width - written > max(_MANY_EMPTY_PIXELS, 9 * written),
    )
    draft.unlink()


def stored_scheme(dataset: Dataset, name: str) -> Scheme | None:
    """The scheme in a class map's tags, or None for a raster that geoseg did not write."""
    tags = dataset.tags()
    if _SCHEME_TAG not in tags:
        return None
    if tags.get(_FORMAT_TAG) != str(FORMAT_VERSION):
        raise InputError(f"{name}: was written by a newer geoseg (format {tags.get(_FORMAT_TAG)}); upgrade")
    try:
        return Scheme.from_dict(json.loads(tags[_SCHEME_TAG]), name)
    except ValueError as error:
        raise InputError(f"{name}: its {_SCHEME_TAG} tag is damaged; give --classes") from error


def read_channels(dataset: Dataset, name: str, box: Box, scheme: Scheme) -> Array:
    """Each pixel's position in `scheme`, or NODATA."""
    values = dataset.read(1, window=box.ranges)
    channels = np.full(values.shape, NODATA, np.uint8)
    unknown = (dataset.read_masks(1, window=box.ranges) > 0) & (values != NODATA) & ~np.isnan(values)
    for channel, class_id in enumerate(scheme.ids):
        matches = unknown & (values == class_id)
        channels[matches] = channel
        unknown ^= matches
    if unknown.any():
        raise InputError(
            f"{name}: holds the value {values[unknown][0]}, which is no class of the scheme "
            f"'{scheme.name}'. Give the right one with --classes."
        )
    return channels
