"""Class maps: Cloud-Optimised GeoTIFFs that carry their own class scheme. Also their probabilities."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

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


Write = Callable[[Box, Array], None]


@contextmanager
def write_class_map(path: Path, grid: Grid, scheme: Scheme, tags: Mapping[str, str]) -> Iterator[Write]:
    """Yield a function that writes class ids into a box. Whatever is not written is nodata."""
    with _write_cog(path, grid, 1, "uint8", NODATA) as (dataset, write):
        dataset.write_colormap(1, {entry.id: entry.rgb for entry in scheme.classes})
        dataset.set_band_description(1, "class")
        dataset.update_tags(1, **{f"CLASS_{entry.id}": entry.name for entry in scheme.classes})
        own_tags = {_FORMAT_TAG: FORMAT_VERSION, _SCHEME_TAG: json.dumps(scheme.to_dict())}
        dataset.update_tags(**own_tags, **tags)
        yield lambda box, ids: write(box, ids[None])


@contextmanager
def write_probabilities(path: Path, grid: Grid, scheme: Scheme, tags: Mapping[str, str]) -> Iterator[Write]:
    """The same for a band of probabilities for each class, in which nodata is NaN."""
    with _write_cog(path, grid, len(scheme.classes), "float32", math.nan) as (dataset, write):
        dataset.descriptions = scheme.names
        dataset.update_tags(**tags)
        yield write


@contextmanager
def _write_cog(
    path: Path, grid: Grid, bands: int, dtype: str, nodata: float
) -> Iterator[tuple[Dataset, Write]]:
    # A COG can only be written by copying a finished raster.
    draft, written = path.with_suffix(".draft.tif"), 0
    with rasterio.open(
        draft,
        "w",
        driver="GTiff",
        height=grid.height,
        width=grid.width,
        count=bands,
        dtype=dtype,
        crs=grid.crs,
        transform=None if grid.transform.is_identity else grid.transform,
        nodata=nodata,
        tiled=True,
        blockxsize=512,
        blockysize=512,
        compress="zstd",
        zstd_level=1,
        sparse_ok=True,
        bigtiff="yes",
    ) as dataset:
        dataset.update_tags(**{VERSION_TAG: __version__})

        def write(box: Box, values: Array) -> None:
            nonlocal written
            dataset.write(values, window=box.ranges)
            written += math.prod(box.shape)

        yield dataset, write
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
