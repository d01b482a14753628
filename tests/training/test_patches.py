"""Sampling, augmentation, the loss and validation."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from geoseg.models.model import Model
from geoseg.training.augmentation import patch_size, random_crops
from geoseg.training.batches import batch_loader, training_pools
from geoseg.training.losses import segmentation_loss
from geoseg.training.recipes import Recipe
from geoseg.training.validation import labelled_windows, validate
from tests.helpers import PAINTS, XBD, painted, village, write_raster
from tests.training_data import colour_network, corpus_of, write_tiles


def draws(scenes, steps, rank=0, **recipe):
    recipe = Recipe(crop=64, scale=(1, 1), **recipe)
    batches = list(batch_loader(training_pools(scenes, recipe), recipe, steps, rank))
    return {key: torch.cat([batch[key] for batch in batches]) for key in ("mask", "group")}


def test_patches_depend_only_on_seed_step_and_process():
    scenes = corpus_of(write_tiles()).train
    masks = draws(scenes, range(5))["mask"]
    assert torch.equal(masks[24:], draws(scenes, range(3, 5))["mask"])
    assert not torch.equal(masks, draws(scenes, range(5), rank=1)["mask"])
    assert not torch.equal(masks, draws(scenes, range(5), seed=1)["mask"])


def test_groups_can_be_drawn_equally_often():
    write_tiles(count=5)
    Path("data/tiles.csv").write_text("name,group\n0,rural\n1,urban\n2,urban\n3,urban\n4,urban\n")
    scenes = corpus_of("data", {"group_balance": 1.0}).train
    for balance, urban in (0.0, 0.8), (1.0, 0.5):
        groups = draws(scenes, range(80), group_balance=balance)["group"]
        assert groups.float().mean() == pytest.approx(urban, abs=0.06)


def test_rare_classes_are_favoured():
    classes = np.zeros((640, 640), np.uint8)
    classes[200:230, 200:230] = 4
    for split in "train", "val":
        write_raster(f"data/{split}/images/a.tif", painted(classes))
        write_raster(f"data/{split}/masks/a.tif", classes)
    scenes = corpus_of("data", {"classes": "xbd"}).train

    def share(boost):
        return (draws(scenes, range(60), rare_boost=boost)["mask"] == 4).any(1).any(1).float().mean()

    assert share(0.75) > 3 * share(0) > 0


@pytest.mark.parametrize("changes", [{}, {"rotate": 30.0, "scale": (0.5, 2.0)}])
def test_labels_move_with_their_pixels(changes):
    recipe = Recipe(crop=64, colour=0.0, **changes)
    classes = village(300, 300)[: patch_size(recipe), : patch_size(recipe)]
    one = {"image": painted(classes), "mask": classes, "gaps": classes == 4, "group": 0}
    torch.manual_seed(0)
    crops = random_crops({k: torch.tensor(np.stack([v] * 16)).byte() for k, v in one.items()}, recipe, XBD)
    pixels, labels, gaps = crops.pixels, crops.labels, crops.gaps
    seen = torch.cdist(255 * pixels.permute(0, 2, 3, 1), torch.tensor(PAINTS).float()).argmin(-1)
    assert (seen == labels).float().mean() > 0.985
    assert torch.equal(gaps, labels == 4)
    assert (labels != 255).all()
    assert len({crop.numpy().tobytes() for crop in labels}) > 8


def test_unlabelled_pixels_give_no_loss_and_no_gradient():
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 5, 8, 8, requires_grad=True), torch.randint(0, 5, (2, 8, 8))
    labels[:, :3] = 255
    gaps = torch.zeros_like(labels, dtype=torch.bool)
    plain = segmentation_loss(logits, labels, gaps, torch.arange(2), XBD, Recipe(dice=0.0))
    assert plain.item() == pytest.approx(functional.cross_entropy(logits, labels, ignore_index=255).item())
    segmentation_loss(logits, labels, ~gaps, torch.arange(2), XBD, Recipe()).backward()
    assert not logits.grad[:, :, :3].any() and logits.grad[:, :, 3:].all()
    assert segmentation_loss(logits, torch.full_like(labels, 255), gaps, torch.arange(2), XBD, Recipe()) == 0


@pytest.mark.parametrize("over", ["classes", "groups"])
def test_the_tilted_loss_follows_its_formula(over):
    torch.manual_seed(0)
    logits, labels, groups = torch.randn(3, 5, 8, 8), torch.randint(0, 3, (3, 8, 8)), torch.tensor([4, 0, 4])
    losses = functional.cross_entropy(logits, labels, reduction="none")
    parts = [labels == 0, labels == 1, labels == 2] if over == "classes" else [groups == 0, groups == 4]
    expected = torch.stack([(2 * losses[part].mean()).exp() for part in parts]).mean().log() / 2
    recipe = Recipe(dice=0.0, tilt=2.0, tilt_over=over)
    assert segmentation_loss(logits, labels, labels < 0, groups, XBD, recipe) == pytest.approx(expected)
    assert segmentation_loss(logits, labels + 250, labels < 0, groups, XBD, recipe) == 0


@pytest.mark.parametrize(("window", "fixed"), [(64, False), (70, True), (512, False)])
def test_validation_counts_each_pixel_once(window, fixed):
    write_tiles("data/train", 1)
    scenes = corpus_of(write_tiles("data/val", 2).parent, {"classes": "xbd"}).validation
    model = Model("a", XBD, ("r", "g", "b"), (0,) * 3, (1,) * 3, 0.5, (window, window), 0, fixed)
    network = colour_network()
    counts = validate(network, model, labelled_windows(model, scenes, math.inf, lambda *_: None), 1)
    assert np.array_equal(counts[0], np.diag(2 * np.bincount(village().ravel())))
