"""Confusion counts of a network over validation scenes."""

import math
import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from geoseg.arrays import Array
from geoseg.data.datasets import SceneDataset
from geoseg.data.scenes import Scene
from geoseg.evaluation.confusion import Confusion
from geoseg.models.architectures.layers import normalise
from geoseg.models.model import WINDOW_STEP, Model
from geoseg.schemes import NODATA
from geoseg.training.samplers import grid_queries


def validate(
    network: torch.nn.Module, model: Model, scenes: Sequence[Scene], rank: int = 0, processes: int = 1
) -> Array:
    """Each group's counts over this process's patches. Over all processes, each pixel counts once."""
    classes = len(model.scheme.classes)
    counts = np.zeros((1 + max(scene.group for scene in scenes), classes, classes), np.int64)
    for scene, planes, logits in scored_patches(network, model, scenes, slice(rank, None, processes)):
        counts[scene.group] += Confusion.of(
            planes[-2], logits.max(0).indices.to(torch.uint8).cpu().numpy(), classes
        ).counts
    return counts


@torch.no_grad()
def scored_patches(
    network: torch.nn.Module, model: Model, scenes: Sequence[Scene], share: slice = slice(None)
) -> Iterator[tuple[Scene, Array, torch.Tensor]]:
    """The planes and the logits of the patches that have labels."""
    device = next(network.parameters()).device
    for scene, planes in labelled_patches(model, scenes, share):
        yield (
            scene,
            planes,
            network(normalise(torch.from_numpy(planes[None, :-2]).to(device) / 255, model))[0],
        )


def labelled_patches(
    model: Model, scenes: Sequence[Scene], share: slice | None
) -> Iterator[tuple[Scene, Array]]:
    """A `share` of the patches that tile the scenes, or else all of them in a fixed, shuffled order."""
    dataset = SceneDataset(scenes, model.window[0])
    queries = grid_queries(dataset, model.window[0])
    for query in queries[share] if share else random.Random(0).sample(queries, len(queries)):
        scene, patch = dataset.locate(query)
        own = patch.overlap(scene.box)
        assert own is not None
        if not model.fixed_window:
            rows, columns = (math.ceil(side / WINDOW_STEP) * WINDOW_STEP for side in own.shape)
            patch = own._replace(bottom=own.top + rows, right=own.left + columns)
        planes = scene.read(patch)
        if (planes[-2] != NODATA).any():
            yield scene, planes
