"""Scoring a network on scenes: confusion counts, what it has forgotten, and the log of a run."""

import csv
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch

from geoseg.arrays import Array
from geoseg.data.datasets import SceneDataset, patch_of, tiling_boxes
from geoseg.data.patches import Patch
from geoseg.data.scenes import Scene
from geoseg.evaluation.confusion import Confusion
from geoseg.models.architectures.layers import normalise
from geoseg.models.model import WINDOW_STEP, Model
from geoseg.schemes import NODATA, Scheme
from geoseg.training.recipes import Recipe

LOG_FILE = "log.csv"
# A class is forgotten when less than this share is left of the pixels that were sure to be of it.
_REMEMBERED, _SURE = 0.75, 0.7
_FEWEST_SURE_PIXELS, _COMPARED_PIXELS = 500, 2**22
# It has collapsed when less than this share is left of its area, having covered that share of the target.
_COLLAPSED, _COMMON = 0.5, 0.005
_FEWEST_SAMPLED_PIXELS = 2**21

Windows = Iterable[tuple[Scene, Patch]]
# Takes how much is done, and how much there is.
Report = Callable[[int, int], None]


class Validation(TypedDict):
    """`loss` is the mean training loss since the validation before."""

    step: int
    seconds: float
    loss: float | None
    counts: list[list[int]]


def confusion_of(validation: Validation) -> Confusion:
    return Confusion(np.array(validation["counts"]))


def sample_size(recipe: Recipe, parts: int = 1) -> int:
    """As many pixels as one of so many `parts` of a run trains on, so that no check outweighs the run."""
    return max(_FEWEST_SAMPLED_PIXELS, recipe.steps * recipe.batch_size * recipe.crop**2 // parts)


def validate(network: torch.nn.Module, model: Model, patches: Windows, groups: int) -> Array:
    """Each group's counts."""
    classes = len(model.scheme.classes)
    counts = np.zeros((groups, classes, classes), np.int64)
    for scene, patch in patches:
        found = logits_of(network, model, patch).max(0).indices.to(torch.uint8).cpu().numpy()
        counts[scene.group] += Confusion.of(patch.mask, found, classes).counts
    return counts


def forgotten_classes(
    initial: torch.nn.Module,
    trained: torch.nn.Module,
    model: Model,
    scenes: Sequence[Scene],
    pixels: int,
    report: Report,
) -> list[str]:
    """The classes that `trained` no longer finds where `initial` was sure of them, labelled or not.

    Held-out labels cannot show this, since they share the bias of the rest. What the labels show to
    be wrong is not held against `trained`, and nor is as large a share of the unlabelled ground.
    On a target the surest pixels are taught as labels and go last, so there a class's area counts too.
    """
    classes = len(model.scheme.classes)
    sure, kept, labelled, confirmed, earlier_area, later_area = np.zeros((6, classes))
    most = math.ceil(min(pixels, _COMPARED_PIXELS) / math.prod(model.window))
    for scene, patch in reported(windows(model, scenes), most, report):
        scores, earlier = (part.cpu().numpy() for part in logits_of(initial, model, patch).softmax(0).max(0))
        later = logits_of(trained, model, patch).max(0).indices.cpu().numpy()
        is_labelled = (patch.mask != NODATA) & bool(scene.sample.labels)
        stands = ~is_labelled | (patch.mask == earlier)
        tallies = (
            (sure, stands),
            (kept, stands & (later == earlier)),
            (labelled, is_labelled),
            (confirmed, is_labelled & stands),
        )
        for total, where in tallies:
            total += np.bincount(earlier[where & (scores > _SURE)], minlength=classes)
        if not scene.sample.labels:
            earlier_area += np.bincount(earlier[patch.mask != NODATA], minlength=classes)
            later_area += np.bincount(later[patch.mask != NODATA], minlength=classes)
    expected = sure * (confirmed + _FEWEST_SURE_PIXELS) / (labelled + _FEWEST_SURE_PIXELS)
    lost = (sure >= _FEWEST_SURE_PIXELS) & (kept < _REMEMBERED * expected)
    lost |= (earlier_area >= _COMMON * earlier_area.sum()) & (later_area < _COLLAPSED * earlier_area)
    return [name for name, is_lost in zip(model.scheme.names, lost, strict=True) if is_lost]


@torch.no_grad()
def logits_of(network: torch.nn.Module, model: Model, patch: Patch) -> torch.Tensor:
    """From both dates where the model and the patch have them, as in `predict`."""
    device = next(network.parameters()).device

    def pixels(image: Array) -> torch.Tensor:
        return normalise(torch.from_numpy(image[None]).to(device) / 255, model)

    if patch.before is None or not model.takes_before:
        return torch.as_tensor(network(pixels(patch.image))[0]).float()
    alone, compared = network(pixels(patch.image), pixels(patch.before))
    return torch.where(torch.as_tensor(patch.has_before, device=device) > 0, compared[0], alone[0]).float()


def reported[Item](items: Iterable[Item], most: int, report: Report) -> Iterator[Item]:
    """The first `most` items, each reported as it is taken up."""
    for done, item in enumerate(islice(items, most)):
        report(done, most)
        yield item
    report(most, most)


def labelled_windows(model: Model, scenes: Sequence[Scene], pixels: float, report: Report) -> Windows:
    """The first `windows` that hold labels, until they hold so many labelled `pixels`."""
    total = int(min(pixels, sum(scene.labelled_pixels for scene in scenes)))
    done = 0
    report(done, total)
    for scene, patch in windows(model, scenes):
        if patch.is_labelled:
            yield scene, patch
            done += int(np.count_nonzero(patch.mask != NODATA))
            report(min(done, total), total)
            if done >= pixels:
                return


def windows(model: Model, scenes: Sequence[Scene]) -> Iterator[tuple[Scene, Patch]]:
    """Patches that the model takes, whose labels tile the scenes. They are shuffled, the same each time."""
    waiting = [_windows_of(scene, model) for scene in random.Random(0).sample(scenes, len(scenes))]
    # One from each scene in turn, so that the first few already cover many scenes.
    while waiting:
        if found := next(own := waiting.pop(0), None):
            waiting.append(own)
            yield found


def _windows_of(scene: Scene, model: Model) -> Iterator[tuple[Scene, Patch]]:
    dataset = SceneDataset(scene)
    boxes = list(tiling_boxes(dataset, model.window[0]))
    for box in random.Random(0).sample(boxes, len(boxes)):
        rounded = [math.ceil(side / WINDOW_STEP) * WINDOW_STEP for side in box.shape]
        rows, columns = model.window if model.fixed_window else rounded
        window = box._replace(bottom=box.top + rows, right=box.left + columns)
        patch, mask = patch_of(dataset[dataset.query(window)]), np.full(window.shape, NODATA, np.uint8)
        mask[box.within(window)] = patch.mask[box.within(window)]
        yield scene, replace(patch, mask=mask)


def write_log(folder: Path, history: Sequence[Validation], scheme: Scheme) -> None:
    with (folder / LOG_FILE).open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["step", "seconds", "loss", "miou", *(f"iou_{name}" for name in scheme.names)])
        for each in history:
            counts = confusion_of(each)
            figures = each["loss"], counts.miou(), *counts.class_ious()
            table.writerow(
                [each["step"], each["seconds"], *("" if f is None else f"{f:.4f}" for f in figures)]
            )
