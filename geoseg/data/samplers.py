"""A TorchGeo sampler that favours rare classes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torchgeo.samplers import GeoSampler

from geoseg.arrays import Array, Box
from geoseg.data.datasets import Query, SceneDataset
from geoseg.data.scenes import Scene

_MAX_BOOST = 20


class CellSampler(GeoSampler):
    """Patches of `size` pixels around a scene's labelled cells, each cell as often as its weight says.

    The central `crop` of a patch stays inside the scene. Stock random samplers draw evenly over an area,
    and most of a disaster's area holds no damage.
    """

    def __init__(
        self,
        dataset: SceneDataset,
        weights: Array,
        size: int,
        crop: int,
        generator: np.random.Generator | None = None,
    ) -> None:
        self.dataset, self.size, self.crop = dataset, size, crop
        self.generator = generator or np.random.default_rng()
        self._cumulative = np.cumsum(weights)

    def __len__(self) -> int:
        """About as many patches as cover the scene."""
        return max(1, int(np.prod(self.dataset.scene.box.shape)) // self.crop**2)

    def __iter__(self) -> Iterator[Any]:
        for _ in range(len(self)):
            yield self.query_at(self.generator.random() * self._cumulative[-1], self.generator)

    def query_at(self, weight: float, generator: np.random.Generator) -> Query:
        """A patch around the cell at which the summed weights pass `weight`."""
        scene, crop = self.dataset.scene, self.crop
        cell = scene.cells[int(np.searchsorted(self._cumulative[:-1], weight, "right"))]

        def start(cell_start: int, cell_stop: int, low: int, high: int) -> int:
            centre = int(generator.integers(cell_start - crop // 4, cell_stop + crop // 4))
            # Keep the crop inside the scene, or the scene inside the crop.
            low, high = sorted((low + crop // 2, high - crop // 2))
            return min(max(centre, low), high) - self.size // 2

        top = start(cell.top, cell.bottom, scene.box.top, scene.box.bottom)
        left = start(cell.left, cell.right, scene.box.left, scene.box.right)
        return self.dataset.query(Box(top, left, top + self.size, left + self.size))


def cell_weights(scenes: Sequence[Scene], rare_boost: float, group_balance: float) -> list[Array]:
    """For each scene, its cells' weights: higher where classes or groups are rare."""
    counts = [scene.trainable_counts() for scene in scenes]
    totals = np.sum([cells.sum(axis=0) for cells in counts], axis=0)
    rarity = (totals.max() / np.maximum(totals, 1)) ** rare_boost
    weights = []
    for scene, cells in zip(scenes, counts, strict=True):
        # Imagery that was enlarged holds fewer real pixels.
        detail = min(1.0, scene.imagery.grid.width / scene.grid.width) ** 2
        weights.append(detail * np.minimum(cells @ rarity, _MAX_BOOST * cells.sum(axis=1)))
    masses = np.bincount([scene.group for scene in scenes], [cells.sum() for cells in weights]) + 1
    return [
        cells * masses[scene.group] ** -group_balance for cells, scene in zip(weights, scenes, strict=True)
    ]
