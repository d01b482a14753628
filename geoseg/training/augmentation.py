"""Random changes to a whole batch, made on the training device with torch's global random state."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch.nn import functional

from geoseg.schemes import NODATA, Scheme
from geoseg.training.drawn_damage import undamaged_channel
from geoseg.training.recipes import Recipe

# The spread, in pixels each way, of how far an after image lies off its before image.
_MISREGISTRATION = 3.0


@dataclass(frozen=True)
class Crops:
    """The first `pairs` crops are after images, and the last `pairs` their before images.

    `pixels` are from 0 to 1. `pair_labels` grade the buildings where the before images show them.
    """

    pixels: torch.Tensor
    labels: torch.Tensor
    gaps: torch.Tensor
    groups: torch.Tensor
    pair_labels: torch.Tensor

    @property
    def pairs(self) -> int:
        return len(self.pair_labels)

    @property
    def befores(self) -> slice:
        return slice(len(self.pixels) - self.pairs, None)


def patch_size(recipe: Recipe) -> int:
    """The side of a patch that still covers the crop after any zoom and rotation."""
    turn = math.radians(min(recipe.rotate, 45))
    extra = recipe.crop * ((math.cos(turn) + math.sin(turn)) / recipe.scale[0] - 1)
    return recipe.crop + 2 * max(0, math.ceil(extra / 2))


def random_crops(batch: dict[str, torch.Tensor], recipe: Recipe, scheme: Scheme) -> Crops:
    """Turned and zoomed crops of a batch of patches."""
    pixels, masks, gaps, groups = (batch[name] for name in ("image", "mask", "gaps", "group"))
    count, side = len(pixels), pixels.shape[-1]
    turn = _uniform(pixels, -1, 1) * math.radians(recipe.rotate)
    mirror = torch.ones_like(turn)
    if recipe.flips:
        turn = turn + _uniform(pixels, 0, 4).floor() * math.pi / 2
        mirror = _uniform(pixels, 0, 2).floor() * 2 - 1
    reach = recipe.crop / side / _uniform(pixels, math.log(recipe.scale[0]), math.log(recipe.scale[1])).exp()
    cos, sin, zero = turn.cos() * reach, turn.sin() * reach, torch.zeros_like(turn)
    matrices = torch.stack([cos * mirror, -sin, zero, sin * mirror, cos, zero], 1).view(count, 2, 3)
    pairs = len(batch.get("before", ()))
    if pairs:
        pixels, masks = torch.cat([pixels, batch["before"]]), torch.cat([masks, batch["pair_mask"]])
        gaps, groups, matrices = (torch.cat([part, part[:pairs]]) for part in (gaps, groups, matrices))
        matrices[:pairs, :, 2] += torch.randn(pairs, 2, device=pixels.device) * _MISREGISTRATION * 2 / side
    grid = functional.affine_grid(matrices, [len(pixels), 1, recipe.crop, recipe.crop], align_corners=False)
    # Bilinear would blur every crop, and prediction sees sharp imagery. Apple GPUs have only bilinear.
    mode = "bilinear" if pixels.device.type == "mps" else "bicubic"
    pixels = functional.grid_sample(pixels.float() / 255, grid, mode, "reflection", align_corners=False)
    # Counted down from NODATA, so that whatever falls outside the patch is unlabelled.
    planes = torch.stack([NODATA - masks, gaps], 1).float()
    inverted, gaps = functional.grid_sample(planes, grid, "nearest", align_corners=False).unbind(1)
    labels = NODATA - inverted.long()
    pair_labels = labels[count:].clone()
    if pairs:
        labels[count:] = _classes_before(scheme).to(labels.device)[pair_labels]
    return Crops(pixels, labels, gaps > 0, groups, pair_labels)


def _classes_before(scheme: Scheme) -> torch.Tensor:
    """What each label says of the before image. Buildings were whole, and water or roads may have changed."""
    classes = torch.full((NODATA + 1,), NODATA)
    undamaged = undamaged_channel(scheme)
    assert undamaged is not None and scheme.background is not None
    classes[scheme.grade_channels] = undamaged
    classes[scheme.background] = scheme.background
    return classes


def vary(crops: Crops, recipe: Recipe, scheme: Scheme) -> Crops:
    """Another sensor and another day for each crop, so also for each date of a pair."""
    pixels = recolour(crops.pixels, recipe.colour)
    changes = (
        (recipe.haze, _hazy),
        (recipe.blur, _blurred),
        (recipe.grain, _grainy),
        (recipe.jpeg, _compressed),
    )
    for chance, change in changes:
        _change_some(pixels, chance, change)
    crops = replace(crops, pixels=pixels.clamp_(0, 1))
    if recipe.paste:
        _paste_boxes(crops, recipe)
    if recipe.cloud and scheme.background is not None:
        _add_clouds(crops, recipe, scheme.background)
    return crops


def recolour(pixels: torch.Tensor, strength: float) -> torch.Tensor:
    """Change the gamma, saturation, contrast, brightness, tint and sharpness."""

    def factor(spread: float, channels: int = 1) -> torch.Tensor:
        return (_uniform(pixels, -spread, spread, channels, 1, 1) * strength).exp()

    if strength:
        pixels = pixels.clamp(1e-3, 1) ** factor(0.4)
        pixels = torch.lerp(pixels.mean(1, keepdim=True), pixels, factor(0.7))
        pixels = torch.lerp(pixels.mean((1, 2, 3), keepdim=True), pixels, factor(0.6))
        pixels = pixels * (factor(0.4) * factor(0.12, pixels.shape[1]))
        padded = functional.pad(pixels, (1, 1, 1, 1), "replicate")
        rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
        blurred = (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16
        pixels = torch.lerp(blurred, pixels, 1 + _uniform(pixels, -1.6, 2, 1, 1, 1) * strength)
    return pixels.clamp(0, 1)


def _change_some(pixels: torch.Tensor, chance: float, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
    if chance and (chosen := (torch.rand(len(pixels)) < chance).nonzero()[:, 0].tolist()):
        pixels[chosen] = change(pixels[chosen])


def _hazy(crops: torch.Tensor) -> torch.Tensor:
    light = _uniform(crops, 0.45, 0.95, 1, 1, 1) * _uniform(crops, 0.92, 1.08, crops.shape[1], 1, 1)
    depth = (0.5 + 0.5 * _smooth_noise(crops, 3)) * _uniform(crops, 0.1, 0.7, 1, 1, 1)
    return torch.lerp(crops, light, depth)


def _blurred(crops: torch.Tensor) -> torch.Tensor:
    offsets = torch.arange(-3, 4, device=crops.device)
    weights = (-0.5 * (offsets / _uniform(crops, 0.5, 1.4, 1)) ** 2).softmax(1)
    padded = functional.pad(crops, (3, 3, 3, 3), "replicate")
    for axis in 2, 3:
        lines = [padded.narrow(axis, start, crops.shape[axis]) for start in range(len(offsets))]
        padded = torch.einsum("nk,nkchw->nchw", weights, torch.stack(lines, 1))
    return padded


def _grainy(crops: torch.Tensor) -> torch.Tensor:
    noise = torch.randn_like(crops[:, :1]) + 0.5 * torch.randn_like(crops)
    return crops + noise * _uniform(crops, 0, 0.03, 1, 1, 1)


def _compressed(crops: torch.Tensor) -> torch.Tensor:
    pictures = (crops.clamp(0, 1) * 255).round().byte().movedim(1, -1).contiguous().cpu().numpy()
    for picture in pictures:
        quality = int(torch.randint(45, 95, ()))
        # JPEG holds three bands or one.
        for part in [picture] if picture.shape[-1] == 3 else np.moveaxis(picture, -1, 0):
            Image.fromarray(part).save(file := io.BytesIO(), "JPEG", quality=quality)
            part[...] = Image.open(file)
    return torch.from_numpy(pictures).to(crops.device).movedim(-1, 1) / 255


def _paste_boxes(crops: Crops, recipe: Recipe) -> None:
    """Swap a box between crops, so that a building's surroundings do not give its grade away."""
    for first, stop in (0, crops.pairs), (crops.pairs, recipe.batch_size):
        for one in range(first, stop - 1, 2):
            if torch.rand(()) >= recipe.paste:
                continue
            sides = (torch.empty(2).uniform_(0.3, 0.7) * recipe.crop).int().tolist()
            starts = [int(torch.randint(recipe.crop - side + 1, ())) for side in sides]
            rows, columns = [slice(start, start + side) for start, side in zip(starts, sides, strict=True)]
            parts = [crops.pixels, crops.labels, crops.gaps]
            if one < crops.pairs:
                parts += [*(part[crops.befores] for part in parts), crops.pair_labels]
            for part in parts:
                both = part[one : one + 2, ..., rows, columns]
                both.copy_(both.flip(0))


def _add_clouds(crops: Crops, recipe: Recipe, background: int) -> None:
    """Under a cloud there is no sign of a building, so that hidden ones are not taken for destroyed."""
    for index, crop in enumerate(crops.pixels[: recipe.batch_size].split(1)):
        if torch.rand(()) >= recipe.cloud:
            continue
        depth = _smooth_noise(crop, 3) + 0.3 * _smooth_noise(crop, 9) + _uniform(crop, -0.6, 0.3, 1, 1, 1)
        cover = (depth * _uniform(crop, 2, 8, 1, 1, 1)).clamp(0, 1)
        light = _uniform(crop, 0.55, 1.05, 1, 1, 1) * _uniform(crop, 0.96, 1.04, crop.shape[1], 1, 1)
        crop.lerp_((light + 0.1 * _smooth_noise(crop, 7)).clamp(0, 1), cover)
        for labels in crops.labels, crops.pair_labels:
            if index < len(labels):
                labels[index][cover[0, 0] > 0.75] = NODATA
                labels[index][cover[0, 0] > 0.93] = background


def _smooth_noise(crop: torch.Tensor, cells: int) -> torch.Tensor:
    return functional.interpolate(_uniform(crop, 0, 1, 1, cells, cells), crop.shape[-2:], mode="bilinear")


def _uniform(batch: torch.Tensor, low: float, high: float, *shape: int) -> torch.Tensor:
    return low + (high - low) * torch.rand(len(batch), *shape, device=batch.device)
