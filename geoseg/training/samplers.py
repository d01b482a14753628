"""Which patches to train and validate on. This is the one module that knows TorchGeo's versions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torchgeo.samplers

from geoseg.arrays import Array, Box
from geoseg.errors import InputError
from geoseg.training.datasets import Query, SceneDataset
from geoseg.training.recipes import Recipe
from geoseg.training.scenes import Scene

_MAX_BOOST = 20


def grid_queries(dataset: SceneDataset, size: int) -> list[Query]:
    """Patches that hold each pixel once, for a data set laid out in steps of `size`."""
    samplers: Any = torchgeo.samplers
    sampler = getattr(samplers, "GriddedPatchSampler", None) or samplers.GridGeoSampler
    return list(sampler(dataset, size=size, stride=size))


class RareClassSampler(torchgeo.samplers.GeoSampler):
    """Patches of side `size` around labelled cells, drawn more often where classes are rare.

    A step's patches depend only on the seed, the step and the process, which makes resuming exact.
    """

    def __init__(self, dataset: SceneDataset, size: int, recipe: Recipe, steps: range, rank: int = 0) -> None:
        self._dataset, self._size, self._recipe, self._steps, self._rank = dataset, size, recipe, steps, rank
        weights = _cell_weights(dataset.scenes, recipe)
        self._cumulative = np.cumsum(np.concatenate(weights))
        self._first_cells = np.cumsum([0, *map(len, weights)])

    def __len__(self) -> int:
        return len(self._steps) * self._recipe.batch_size

    def __iter__(self) -> Iterator[Any]:
        for step in self._steps:
            random = np.random.default_rng([self._recipe.seed, step, self._rank])
            for _ in range(self._recipe.batch_size):
                yield self._draw(random)

    def _draw(self, random: np.random.Generator) -> Query:
        drawn = int(np.searchsorted(self._cumulative, random.random() * self._cumulative[-1], "right"))
        index = int(np.searchsorted(self._first_cells, drawn, "right")) - 1
        scene, crop = self._dataset.scenes[index], self._recipe.crop
        cell = scene.cells[drawn - self._first_cells[index]]

        def start(cell_start: int, cell_stop: int, low: int, high: int) -> int:
            centre = int(random.integers(cell_start - crop // 4, cell_stop + crop // 4))
            # Keep the crop inside the scene, or the scene inside the crop.
            low, high = sorted((low + crop // 2, high - crop // 2))
            centre = min(max(centre, low), high)
            return centre - self._size // 2

        top = start(cell.top, cell.bottom, scene.box.top, scene.box.bottom)
        left = start(cell.left, cell.right, scene.box.left, scene.box.right)
        return self._dataset.query(index, Box(top, left, top + self._size, left + self._size))


def _cell_weights(scenes: list[Scene], recipe: Recipe) -> list[Array]:
    counts = [_trainable_counts(scene) for scene in scenes]
    totals = np.sum([cells.sum(axis=0) for cells in counts], axis=0)
    rarity = (totals.max() / np.maximum(totals, 1)) ** recipe.rare_boost
    weights = []
    for scene, cells in zip(scenes, counts, strict=True):
        # Imagery that was enlarged holds fewer real pixels.
        detail = min(1.0, scene.imagery.grid.width / scene.grid.width) ** 2
        weights.append(detail * np.minimum(cells @ rarity, _MAX_BOOST * cells.sum(axis=1)))
    if not recipe.group_by:
        return weights
    key = recipe.group_by.lower()
    if not any(key in scene.sample.attributes for scene in scenes):
        raise InputError(f"the recipe groups by '{key}', and no tiles.csv gives the images such a column")
    _, groups = np.unique([scene.sample.attributes.get(key, "") for scene in scenes], return_inverse=True)
    masses = np.bincount(groups, [cells.sum() for cells in weights]) + 1
    return [
        cells * masses[group] ** -recipe.group_balance for cells, group in zip(weights, groups, strict=True)
    ]


def _trainable_counts(scene: Scene) -> Array:
    assert scene.cell_counts is not None
    counts = scene.cell_counts.astype(np.float64)
    if scene.hidden:
        counts[[cell.overlap(scene.hidden) == cell for cell in scene.cells]] = 0
    return counts
