"""Which patches to train and validate on. This is the one module that knows TorchGeo's versions."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torchgeo.samplers
from torch.utils.data import DataLoader

from geoseg.arrays import Array, Box
from geoseg.data.datasets import Query, SceneDataset
from geoseg.data.scenes import Scene
from geoseg.training.augmentation import patch_size
from geoseg.training.recipes import Recipe

_MAX_BOOST = 20


def grid_queries(dataset: SceneDataset, size: int) -> list[Query]:
    """Patches that hold each pixel once, for a data set laid out in steps of `size`."""
    samplers: Any = torchgeo.samplers
    sampler = getattr(samplers, "GriddedPatchSampler", None) or samplers.GridGeoSampler
    return list(sampler(dataset, size=size, stride=size))


def patch_loader(
    pools: Sequence[Sequence[Scene]], recipe: Recipe, steps: range, rank: int = 0, on_gpu: bool = False
) -> DataLoader[Any]:
    """A batch for each step, with `batch_size` patches from each pool of scenes in turn."""
    sampler = RareClassSampler(pools, recipe, steps, rank)
    # Cutting patches from the cache is too quick to repay worker processes on a CPU.
    cached = all(scene.cache for scene in sampler.dataset.scenes)
    workers = 0 if cached and not on_gpu else min(4, torch.get_num_threads())
    size = recipe.batch_size * len(pools)
    return DataLoader(sampler.dataset, size, sampler=sampler, num_workers=workers, pin_memory=on_gpu)


class RareClassSampler(torchgeo.samplers.GeoSampler):
    """Patches around labelled cells, drawn more often where classes or groups are rare.

    A step's patches depend only on the seed, the step and the process, which makes resuming exact.
    """

    def __init__(self, pools: Sequence[Sequence[Scene]], recipe: Recipe, steps: range, rank: int) -> None:
        self._size, self._recipe, self._steps, self._rank = patch_size(recipe), recipe, steps, rank
        self.dataset = SceneDataset([scene for pool in pools for scene in pool], self._size)
        self._first_cells = np.cumsum([0, *(len(scene.cells) for scene in self.dataset.scenes)])
        cumulative = [np.cumsum(np.concatenate(_cell_weights(pool, recipe))) for pool in pools]
        self._pools = list(zip(cumulative, accumulate(map(len, cumulative), initial=0), strict=False))

    def __len__(self) -> int:
        return len(self._steps) * len(self._pools) * self._recipe.batch_size

    def __iter__(self) -> Iterator[Any]:
        for step in self._steps:
            random = np.random.default_rng([self._recipe.seed, step, self._rank])
            for cumulative, first_cell in self._pools:
                for _ in range(self._recipe.batch_size):
                    drawn = int(np.searchsorted(cumulative, random.random() * cumulative[-1], "right"))
                    yield self._patch_around(first_cell + drawn, random)

    def _patch_around(self, drawn: int, random: np.random.Generator) -> Query:
        index = int(np.searchsorted(self._first_cells, drawn, "right")) - 1
        scene, crop = self.dataset.scenes[index], self._recipe.crop
        cell = scene.cells[drawn - self._first_cells[index]]

        def start(cell_start: int, cell_stop: int, low: int, high: int) -> int:
            centre = int(random.integers(cell_start - crop // 4, cell_stop + crop // 4))
            # Keep the crop inside the scene, or the scene inside the crop.
            low, high = sorted((low + crop // 2, high - crop // 2))
            return min(max(centre, low), high) - self._size // 2

        top = start(cell.top, cell.bottom, scene.box.top, scene.box.bottom)
        left = start(cell.left, cell.right, scene.box.left, scene.box.right)
        return self.dataset.query(index, Box(top, left, top + self._size, left + self._size))


def _cell_weights(scenes: Sequence[Scene], recipe: Recipe) -> list[Array]:
    counts = [scene.trainable_counts() for scene in scenes]
    totals = np.sum([cells.sum(axis=0) for cells in counts], axis=0)
    rarity = (totals.max() / np.maximum(totals, 1)) ** recipe.rare_boost
    weights = []
    for scene, cells in zip(scenes, counts, strict=True):
        # Imagery that was enlarged holds fewer real pixels.
        detail = min(1.0, scene.imagery.grid.width / scene.grid.width) ** 2
        weights.append(detail * np.minimum(cells @ rarity, _MAX_BOOST * cells.sum(axis=1)))
    masses = np.bincount([scene.group for scene in scenes], [cells.sum() for cells in weights]) + 1
    return [
        cells * masses[scene.group] ** -recipe.group_balance
        for cells, scene in zip(weights, scenes, strict=True)
    ]
