"""Pairs, and the recipe keys that help a model on imagery unlike its own."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from geoseg import InputError
from geoseg.data.patches import Patch
from geoseg.schemes import load_scheme
from geoseg.training.augmentation import Crops, random_crops, vary
from geoseg.training.batches import batch_loader, training_pools
from geoseg.training.drawn_damage import draw_damage, draw_rows, draw_rust
from geoseg.training.losses import segmentation_loss
from geoseg.training.recipes import Recipe
from tests.helpers import PAINTS, XBD, painted, utm, village, write_raster
from tests.training_data import corpus_of, write_pairs, write_tiles

WHOLE = village(128, 128).clip(0, 1)


def seen_classes(pixels):
    return torch.cdist(255 * pixels.permute(0, 2, 3, 1), torch.tensor(PAINTS).float()).argmin(-1)


def first_crops(scenes, **keys):
    recipe = Recipe(crop=64, colour=0.0, **keys)
    torch.manual_seed(0)
    (batch,) = batch_loader(training_pools(scenes, recipe), recipe, range(1))
    return vary(random_crops(batch, recipe, XBD), recipe, XBD)


def varied(bands=3, **keys):
    """Sixteen crops of one picture, before and after."""
    labels = torch.tensor(village(64, 64)).long().repeat(16, 1, 1)
    pixels = torch.tensor(painted(village(64, 64))[[0, 1, 2, 0][:bands]]).repeat(16, 1, 1, 1) / 255
    torch.manual_seed(0)
    crops = Crops(pixels.clone(), labels, labels < 0, torch.zeros(16), labels[:0])
    return pixels, vary(crops, Recipe(crop=64, batch_size=16, colour=0.0, **keys), XBD)


def test_each_date_keeps_its_own_labels_and_the_pair_is_graded_on_the_before_image():
    crops = first_crops(corpus_of(write_pairs(), {"classes": "xbd"}).train, pairs=0.5)
    assert (len(crops.pixels), crops.pairs) == (12, 4)
    known = crops.labels != 255
    assert (seen_classes(crops.pixels) == crops.labels)[known].float().mean() > 0.98
    assert (crops.pair_labels == 4).any() and not (crops.labels[8:] == 4).any()
    assert torch.equal(crops.labels[8:] == 1, (crops.pair_labels > 0) & (crops.pair_labels < 255))
    assert not torch.equal(crops.labels[:4], crops.pair_labels)


def test_a_before_image_on_another_grid_is_warped_and_its_gaps_are_not_compared():
    write_pairs(count=1)
    write_raster(
        "data/before/0.tif",
        painted(village().clip(0, 1)[:, 100:].repeat(2, 0).repeat(2, 1)),
        utm(0.25, left=500_050),
    )
    (scene,) = corpus_of("data", {"classes": "xbd"}).train
    patch = scene.read(scene.box)
    assert patch.has_before[:, 100:].all() and not patch.has_before[:, :100].any()
    assert np.abs(patch.before[:, :, 100:].astype(int) - painted(village().clip(0, 1))[:, :, 100:]).mean() < 4
    write_raster("data/before/0.tif", painted(village()), utm(left=600_000))
    with pytest.raises(InputError, match="before images do not overlap"):
        corpus_of("data", {"classes": "xbd"})


def test_only_undamaged_scenes_stand_in_for_their_own_before_image():
    write_pairs(count=1)
    write_tiles(count=4)
    write_raster("data/masks/3.tif", village().clip(0, 1), utm(left=503_000))
    pools = training_pools(corpus_of("data", {"classes": "xbd"}).train, Recipe(made_pairs=0.25))
    found = [("".join(scene.sample.name for scene in pool.scenes), pool.count, pool.paired) for pool in pools]
    assert found == [("0", 3, True), ("3", 1, True), ("0123", 4, False)]


def test_labels_are_moved_onto_the_roofs_for_training_only():
    write_tiles(count=1)
    write_raster("data/images/0.tif", np.roll(painted(village()), (4, -3), (1, 2)))
    corpus = corpus_of("data", {"classes": "xbd", "onto_roofs": True})
    (scene,), inner = corpus.train, corpus.train[0].box.grown(-8)
    assert (scene.shift, corpus.validation[0].shift) == ((4, -3), (0, 0))
    assert np.array_equal(scene.read(inner).image, painted(village())[:, 8:-8, 8:-8])
    assert corpus_of("data", {"classes": "xbd"}).train[0].shift == (0, 0)


@pytest.mark.parametrize("bands", [3, 4])
@pytest.mark.parametrize("key", ["haze", "blur", "grain", "jpeg"])
def test_a_change_of_look_reaches_its_share_of_crops_and_no_label(key, bands):
    pixels, crops = varied(bands, **{key: 0.5})
    changed = (crops.pixels != pixels).flatten(1).any(1)
    assert 4 <= changed.sum() <= 12
    assert (crops.labels == torch.tensor(village(64, 64))).all()
    before, after = pixels[changed], crops.pixels[changed]
    steps = [each.diff(dim=-1).abs() for each in (before, after)]
    effects = {
        "haze": after.std((2, 3)).mean() < 0.85 * before.std((2, 3)).mean(),
        "blur": steps[1].amax((1, 2, 3)).mean() < 0.7 * steps[0].max(),
        "grain": steps[1].median() > 0.003 > steps[0].median(),
        "jpeg": (after - before).abs().mean() < 0.05 and (steps[1] > 0).sum() > 3 * (steps[0] > 0).sum(),
    }
    assert effects[key]


def test_no_building_is_labelled_under_a_cloud():
    pixels, crops = varied(cloud=1.0)
    covered = (crops.labels == 0) & (torch.tensor(village(64, 64)) > 0)
    assert covered.any() and (crops.labels > 0).any()
    assert crops.pixels.std(1)[covered].max() < 0.08 < pixels.std(1)[covered].max()


def test_pasted_boxes_take_their_labels_and_their_before_images_along():
    scenes = corpus_of(write_pairs(), {"classes": "xbd"}).train
    plain, pasted = first_crops(scenes), first_crops(scenes, paste=1.0)
    assert (plain.pixels != pasted.pixels).flatten(1).any(1).all()
    assert (seen_classes(pasted.pixels) == pasted.labels)[pasted.labels != 255].float().mean() > 0.98
    assert torch.equal(pasted.labels[8:] == 1, (pasted.pair_labels > 0) & (pasted.pair_labels < 255))


def test_worse_drawn_grades_lose_more_of_the_roof():
    image, (roofs, count) = painted(WHOLE), ndimage.label(WHOLE)
    patch, lost = Patch(image, WHOLE, 0 * WHOLE, image, 1 + 0 * WHOLE), {1: [], 2: [], 3: [], 4: []}
    swept = 0
    for seed in range(25):
        drawn, vanished = draw_damage(patch, XBD, np.random.default_rng(seed))
        assert np.array_equal(drawn.mask > 0, WHOLE > 0) and drawn.before is image
        assert (drawn.mask[vanished] == 4).all()
        swept += vanished.any()
        changed = np.abs(drawn.image.astype(int) - image).max(0) > 25
        for roof in range(1, count + 1):
            (grade,) = np.unique(drawn.mask[roofs == roof])
            lost[grade].append(changed[roofs == roof].mean())
        assert not draw_damage(replace(patch, before=None), XBD, np.random.default_rng(seed))[1].any()
    none, minor, major, destroyed = map(np.mean, lost.values())
    assert swept and none < 0.03 < minor < 0.3 < major < 0.7 < destroyed


def test_a_scheme_with_one_damaged_grade_gets_only_the_worst_drawn():
    patch = Patch(painted(WHOLE), WHOLE, 0 * WHOLE)
    drawn, _ = draw_damage(patch, load_scheme("destroyed-or-not"), np.random.default_rng(1))
    assert (drawn.image != patch.image).any(0)[drawn.mask == 2].mean() > 0.9


def test_rust_is_on_both_dates_and_is_no_damage():
    image = painted(WHOLE)
    rusty = draw_rust(Patch(image, WHOLE, 0 * WHOLE, image, 1 + 0 * WHOLE), XBD, np.random.default_rng(0))
    assert np.array_equal(rusty.image, rusty.before) and not np.array_equal(rusty.image, image)
    assert rusty.mask is WHOLE


def test_rows_of_crops_are_on_both_dates_and_leave_the_roofs_alone():
    mask = np.pad(WHOLE[:40], ((0, 88), (0, 0)))
    image = painted(mask)
    planted = draw_rows(Patch(image, mask, 0 * mask, image, 1 + 0 * mask), XBD, np.random.default_rng(0))
    is_changed = (planted.image != image).any(axis=0)
    assert is_changed.mean() > 0.05 and not is_changed[mask > 0].any()
    assert np.array_equal(planted.image, planted.before) and planted.mask is mask


def test_the_grade_loss_does_not_depend_on_the_background_score():
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 5, 16, 16), torch.randint(0, 5, (2, 16, 16))

    def added(logits):
        plain, graded = (
            segmentation_loss(logits, labels, labels < 0, labels[:, 0, 0], XBD, Recipe(grade_weight=w))
            for w in (0, 1)
        )
        return (graded - plain).item()

    assert added(logits) == pytest.approx(added(logits + torch.eye(5)[0, :, None, None] * 3), abs=1e-5)
    assert added(logits + 5 * torch.eye(5)[labels].movedim(-1, 1)) < added(logits) / 3


def test_damage_odds_are_what_a_model_learns_from_even_labels():
    labels = torch.tensor([[[1, 4]]])
    scores = torch.zeros(1, 5, 1, 1, requires_grad=True)
    optimiser, recipe = torch.optim.Adam([scores], 0.1), Recipe(damage_odds=3, dice=0)
    for _ in range(200):
        optimiser.zero_grad()
        segmentation_loss(
            scores.expand(1, 5, 1, 2), labels, labels < 0, labels[:, 0, 0], XBD, recipe
        ).backward()
        optimiser.step()
    assert (scores[0, 4] - scores[0, 1]).exp().item() == pytest.approx(3, abs=0.05)
