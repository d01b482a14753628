"""Scenes as a TorchGeo data set."""

import math
from collections.abc import Sequence
from typing import Any

import geopandas
import numpy as np
import pandas as pd
import shapely
import torch
from torchgeo.datasets import GeoDataset

from geoseg.arrays import Box
from geoseg.data.scenes import Scene

Query = tuple[slice, ...]


class SceneDataset(GeoDataset):
    """Scenes laid side by side on a plane measured in training pixels, each in whole `step`s.

    TorchGeo's `RasterDataset` warps all files into one CRS and merges them by place. On this plane,
    scenes keep their own CRSs, and two images of one place stay two samples.
    """

    def __init__(self, scenes: Sequence[Scene], step: int) -> None:
        self.scenes, self._res = list(scenes), (1.0, 1.0)
        heights, widths = (np.ceil(np.array([scene.box.shape for scene in scenes]) / step) * step).T
        self._lefts = np.cumsum(widths + step) - widths
        self._middles = self._lefts - step / 2
        always = pd.IntervalIndex.from_tuples(
            [(pd.Timestamp.min, pd.Timestamp.max)] * len(scenes), closed="both"
        )
        places = shapely.box(self._lefts, 0, self._lefts + widths, heights)
        self.index = geopandas.GeoDataFrame(index=always.rename("datetime"), geometry=places)

    def query(self, scene: int, box: Box) -> Query:
        """The plane's x and y ranges for a box of a scene's grid."""
        own = self.scenes[scene].box
        x, y = self._lefts[scene] - own.left, -own.top
        return slice(box.left + x, box.right + x), slice(box.top + y, box.bottom + y)

    def locate(self, query: Query) -> tuple[Scene, Box]:
        x, y = query[:2]
        index = int(np.searchsorted(self._middles, (x.start + x.stop) / 2)) - 1
        scene = self.scenes[index]
        left, top = (
            math.floor(x.start - self._lefts[index]) + scene.box.left,
            math.floor(y.start) + scene.box.top,
        )
        return scene, Box(top, left, top + round(y.stop - y.start), left + round(x.stop - x.start))

    def __getitem__(self, query: Any) -> dict[str, Any]:
        scene, box = self.locate(query)
        planes = torch.from_numpy(scene.read(box))
        return {"image": planes[:-2], "mask": planes[-2], "gaps": planes[-1], "group": scene.group}
