"""Confusion counts of a network over validation scenes."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from geoseg.arrays import Array
from geoseg.evaluation.confusion import Confusion
from geoseg.models.layers import normalise
from geoseg.models.model import WINDOW_STEP, Model
from geoseg.schemes import NODATA
from geoseg.training.datasets import SceneDataset
from geoseg.training.samplers import grid_queries
from geoseg.training.scenes import Scene


@torch.no_grad()
def validate(
    network: torch.nn.Module, model: Model, scenes: Sequence[Scene], rank: int = 0, processes: int = 1
) -> Array:
    """Each group's counts over this process's patches. Over all processes, each pixel counts once."""
    device, classes = next(network.parameters()).device, len(model.scheme.classes)
    dataset = SceneDataset(scenes, model.window[0])
    counts = np.zeros((1 + max(scene.group for scene in scenes), classes, classes), np.int64)
    for query in grid_queries(dataset, model.window[0])[rank::processes]:
        scene, patch = dataset.locate(query)
        own = patch.overlap(scene.box)
        assert own is not None
        if not model.fixed_window:
            rows, columns = (math.ceil(side / WINDOW_STEP) * WINDOW_STEP for side in own.shape)
            patch = own._replace(bottom=own.top + rows, right=own.left + columns)
        planes = scene.read(patch)
        if (planes[-2] != NODATA).any():
            pixels = normalise(torch.from_numpy(planes[None, :-2]).to(device) / 255, model)
            winners = network(pixels)[0].max(0).indices.to(torch.uint8).cpu().numpy()
            counts[scene.group] += Confusion.of(planes[-2], winners, classes).counts
    return counts
