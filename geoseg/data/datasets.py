"""Scenes as TorchGeo data sets, and a user's TorchGeo data set as samples."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
import torch
from affine import Affine
from rasterio import warp
from rasterio.crs import CRS
from torchgeo.datasets import GeoDataset
from torchgeo.samplers import GriddedPatchSampler

from geoseg.arrays import Array, Box
from geoseg.data.patches import Patch
from geoseg.data.samples import Sample
from geoseg.data.scenes import Scene
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid, box_around, corners_on
from geoseg.schemes import NODATA
from geoseg.vectors.placement import burn

# The ranges of x and y in a data set's CRS.
Query = tuple[slice, slice]

# A share of a pixel that only rounding can account for.
_ROUNDING = 1e-5
_COPIED_SIDE = 1024
# GDAL warps nothing that has no CRS.
_ANY_PLANE = "EPSG:3857"


class SceneDataset(GeoDataset):
    """One scene in its own CRS, at the training resolution. Samples are the parts of a `Patch`.

    `RasterDataset` would warp all files into one CRS and merge them by place, while two images of one
    place must stay two samples. A scene that has no CRS, or is not north up, is placed by its pixels.
    """

    def __init__(self, scene: Scene) -> None:
        self.scene, self._grid = scene, scene.grid
        across, shear, _, tilt, down, _ = scene.grid.transform[:6]
        if scene.grid.crs is None or shear or tilt or across < 0 or down > 0:
            self._grid = Grid(*scene.grid.box.shape, Affine.scale(1, -1), None)
        self._res = self._own_res = self._grid.transform.a, -self._grid.transform.e
        x, y = self.query(scene.box)
        always = pd.IntervalIndex.from_tuples([(pd.Timestamp.min, pd.Timestamp.max)], "both", "datetime")
        place = [shapely.box(x.start, y.start, x.stop, y.stop)]
        self.index = geopandas.GeoDataFrame(index=always, geometry=place, crs=self._grid.crs)
        self._own_crs = self.crs

    def query(self, box: Box) -> Query:
        """The query for a box of the scene's pixels."""
        return _query_of(self._grid, box)

    def box(self, query: Query) -> Box:
        """The scene's pixels that are nearest to a query."""
        (x, y), origin, (width, height) = query, self._grid.transform, self._own_res
        top, left = round((origin.f - y.stop) / height), round((x.start - origin.c) / width)
        rows, columns = _shape(query, self._own_res)
        return Box(top, left, top + rows, left + columns)

    def __getitem__(self, query: Any) -> dict[str, Any]:
        x, y = self._completed(query)
        res = x.step or self.res[0], y.step or self.res[1]
        if self.crs is self._own_crs and res == self._own_res:
            parts = self._read(self.box((x, y)))
        else:
            parts = self._warped(_grid_of((x, y), res, self.crs))
        return {name: torch.from_numpy(part) for name, part in parts.items()}

    def _completed(self, query: Any) -> Query:
        """TorchGeo fills open ends from the index, which takes as long as reading a patch does."""
        ranges = query[:2] if isinstance(query, tuple) else ()
        if len(ranges) < 2 or any(None in (each.start, each.stop) for each in ranges):
            query = self._disambiguate_slice(query)
        return query[0], query[1]

    def _read(self, box: Box) -> dict[str, Array]:
        if not box.overlap(self.scene.box):
            raise IndexError(f"the query lies outside {self.scene.sample.image}")
        return {name: part for name, part in vars(self.scene.read(box)).items() if part is not None}

    def _warped(self, target: Grid) -> dict[str, Array]:
        """`&` and `|` give this data set the CRS and the resolution of the one before them."""
        box = box_around(corners_on(target, target.box, self._grid), self.scene.box, margin=2)
        source = self._grid.part(box)
        places = {
            "src_transform": source.transform,
            "src_crs": source.crs or _ANY_PLANE,
            "dst_transform": target.transform,
            "dst_crs": target.crs or _ANY_PLANE,
        }
        warped = {}
        for name, part in self._read(box).items():
            outside = NODATA if name == "mask" else 0
            warped[name] = np.full((*part.shape[:-2], *target.box.shape), outside, np.uint8)
            warp.reproject(part.astype(np.uint8), warped[name], init_dest_nodata=False, **places)
        return warped


def patch_of(sample: dict[str, Any]) -> Patch:
    return Patch(**{name: part.numpy() for name, part in sample.items()})


def tiling_boxes(dataset: SceneDataset, side: int) -> Iterator[Box]:
    """Boxes of at most `side` pixels each way that hold each pixel of the scene once."""
    scene_box = dataset.scene.box
    size = np.minimum(side, scene_box.shape)
    # TorchGeo adds a row for a patch that rounding makes too short.
    queries = GriddedPatchSampler(dataset, size=tuple(size + _ROUNDING), stride=tuple(size))
    return (box for query in queries if (box := dataset.box(query[:2]).overlap(scene_box)))


def copied_samples(dataset: GeoDataset, folder: Path) -> list[Sample]:
    """Write a data set of `image` and `mask` into `folder`, as a pair of rasters for each of its places."""
    samples = []
    for number, place in enumerate(dataset.index.geometry.drop_duplicates()):
        image, mask = folder / f"{number}.tif", folder / f"{number}_mask.tif"
        _copy_place(dataset, place, image, mask)
        if image.exists():
            samples.append(Sample(image, mask))
    if not samples:
        raise InputError("the data set covers no pixel")
    return samples


def _copy_place(dataset: GeoDataset, place: shapely.Geometry, image: Path, mask: Path) -> None:
    left, bottom, right, top = place.bounds
    grid = _grid_of((slice(left, right), slice(bottom, top)), dataset.res, dataset.crs)
    outline = np.array([shapely.transform(place, grid.to_pixel_coordinates)])
    for box in grid.box.tiles(_COPIED_SIDE, _COPIED_SIDE):
        inside = burn(outline, box) > 0
        if not inside.any():
            continue
        parts = dataset[_query_of(grid, box)]
        if missing := {"image", "mask"} - parts.keys():
            raise InputError(
                f"the data set's samples have no '{min(missing)}'. Join imagery and labels with &, as in "
                "RasterDataset(...) & VectorDataset(...)"
            )
        pixels, ids = np.asarray(parts["image"]), np.asarray(parts["mask"])
        if pixels.shape[1:] != box.shape or ids.size != inside.size:
            raise InputError(
                "the data set must give one image and one mask of the size that is asked for. "
                "Leave out transforms that crop or resize."
            )
        ids = np.where(inside & (ids >= 0) & (ids < NODATA), ids, NODATA).astype(np.uint8)
        _write(image, grid, box, pixels)
        _write(mask, grid, box, ids.reshape(1, *box.shape), NODATA)


def _write(path: Path, grid: Grid, box: Box, values: Array, nodata: int | None = None) -> None:
    """The file is made with its first box. Those that are never written read as missing."""
    if not path.exists():
        shape = grid.width, grid.height, len(values)
        layout = {"tiled": True, "sparse_ok": True, "bigtiff": "if_safer", "compress": "zstd"}
        rasterio.open(
            path, "w", "GTiff", *shape, grid.crs, grid.transform, values.dtype, nodata, **layout
        ).close()
    with rasterio.open(path, "r+") as file:
        file.write(values, window=box.ranges)


def _query_of(grid: Grid, box: Box) -> Query:
    corners = np.array([(box.left, box.bottom), (box.right, box.top)])
    (west, south), (east, north) = grid.to_crs_coordinates(corners).tolist()
    return slice(west, east), slice(south, north)


def _shape(query: Query, res: tuple[float, float]) -> tuple[int, int]:
    x, y = query
    return max(1, round((y.stop - y.start) / res[1])), max(1, round((x.stop - x.start) / res[0]))


def _grid_of(query: Query, res: tuple[float, float], crs: Any) -> Grid:
    x, y = query
    transform = Affine(res[0], 0, x.start, 0, -res[1], y.stop)
    return Grid(*_shape(query, res), transform, CRS.from_user_input(crs) if crs else None)
