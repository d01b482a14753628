"""The patches of each training step. They depend only on the seed, the step and the process."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from geoseg.data.datasets import Query, SceneDataset, patch_of
from geoseg.data.samplers import CellSampler, cell_weights
from geoseg.data.scenes import Scene
from geoseg.schemes import NODATA
from geoseg.training.augmentation import patch_size
from geoseg.training.drawn_damage import draw_damage, draw_rows, draw_rust
from geoseg.training.recipes import Recipe

# Stacked `image`, `mask`, `gaps` and `group`. The first patches may have `before` and `pair_mask` too.
Batch = dict[str, torch.Tensor]

_STEPS_THAT_REPAY_WORKERS = 20


@dataclass(frozen=True)
class Pool:
    """Scenes to draw `count` patches from at each step, with before images if `paired`."""

    scenes: Sequence[Scene]
    count: int
    paired: bool = False


def training_pools(scenes: Sequence[Scene], recipe: Recipe) -> list[Pool]:
    """The pairs come first. A scene with no damage can stand in for its own before image."""
    if not any(scene.before for scene in scenes):
        return [Pool(scenes, recipe.batch_size)]
    damaged = [bool(entry.damaged) for entry in scenes[0].scheme.classes]
    whole = [scene for scene in scenes if not (scene.before or scene.trainable_counts()[:, damaged].any())]
    pairs = math.ceil(recipe.pairs * recipe.batch_size)
    made = round(recipe.made_pairs * pairs) if whole else 0
    pools = [
        Pool([scene for scene in scenes if scene.before], pairs - made, paired=True),
        Pool(whole, made, paired=True),
        Pool(scenes, recipe.batch_size - pairs),
    ]
    return [pool for pool in pools if pool.count]


def batch_loader(
    pools: Sequence[Pool], recipe: Recipe, steps: range, rank: int = 0, on_gpu: bool = False
) -> DataLoader[Any]:
    """A batch for each step, with patches from each pool in turn."""
    # Cutting patches from the cache is too quick to repay worker processes on a CPU.
    cached = all(scene.cache for pool in pools for scene in pool.scenes)
    workers = (
        0
        if (cached and not on_gpu) or len(steps) < _STEPS_THAT_REPAY_WORKERS
        else min(8 if on_gpu else 4, torch.get_num_threads())
    )
    batches = _Batches(pools, recipe, rank)
    # Other ways to start a worker import the user's script again, which needs a guard against that.
    start = "fork" if workers and sys.platform == "linux" else None
    return DataLoader(
        batches, None, sampler=steps, num_workers=workers, pin_memory=on_gpu, multiprocessing_context=start
    )


class _PoolSampler:
    """Chooses a scene by its weight, and leaves the place in it to that scene's own sampler."""

    def __init__(self, pool: Pool, recipe: Recipe) -> None:
        self.pool, self._recipe = pool, recipe
        self._weights = cell_weights(pool.scenes, recipe.rare_boost, recipe.group_balance)
        self._starts = np.cumsum([0, *(cells.sum() for cells in self._weights)])
        self._samplers: dict[int, CellSampler] = {}

    def draws(self, generator: np.random.Generator) -> Iterator[tuple[SceneDataset, Query]]:
        for _ in range(self.pool.count):
            weight = generator.random() * self._starts[-1]
            index = int(np.searchsorted(self._starts, weight, "right")) - 1
            if index not in self._samplers:
                dataset, size = SceneDataset(self.pool.scenes[index]), patch_size(self._recipe)
                self._samplers[index] = CellSampler(dataset, self._weights[index], size, self._recipe.crop)
            sampler = self._samplers[index]
            yield sampler.dataset, sampler.query_at(weight - self._starts[index], generator)


class _Batches(Dataset[Batch]):
    def __init__(self, pools: Sequence[Pool], recipe: Recipe, rank: int) -> None:
        self._samplers = [_PoolSampler(pool, recipe) for pool in pools]
        self._recipe, self._rank = recipe, rank

    def __getitem__(self, step: int) -> Batch:
        placing = np.random.default_rng([self._recipe.seed, step, self._rank])
        (drawing,) = placing.spawn(1)
        patches = [
            self._parts(dataset, query, sampler.pool.paired, drawing)
            for sampler in self._samplers
            for dataset, query in sampler.draws(placing)
        ]
        return {
            name: torch.from_numpy(np.stack([parts[name] for parts in patches if name in parts]))
            for name in patches[0]
        }

    def _parts(
        self, dataset: SceneDataset, query: Query, paired: bool, random: np.random.Generator
    ) -> dict[str, Any]:
        scene, patch = dataset.scene, patch_of(dataset[query])
        if not paired:
            patch = replace(patch, before=None, has_before=None)
        elif patch.before is None:
            patch = replace(patch, before=patch.image, has_before=np.ones_like(patch.mask))
        mask = patch.mask
        chance = self._recipe.drawn_damage if scene.sample.labels else 0
        if random.random() < chance / 3:
            patch = draw_rust(patch, scene.scheme, random)
        if random.random() < chance / 8:
            patch = draw_rows(patch, scene.scheme, random)
        if random.random() < chance:
            patch, vanished = draw_damage(patch, scene.scheme, random)
            # One image cannot show a building that left no trace.
            mask = np.where(vanished, NODATA, patch.mask)
        parts = {"image": patch.image, "mask": mask, "gaps": patch.gaps, "group": scene.group}
        if patch.has_before is None:
            return parts
        return parts | {"before": patch.before, "pair_mask": np.where(patch.has_before, patch.mask, NODATA)}
