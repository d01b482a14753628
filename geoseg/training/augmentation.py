"""Random changes to a whole batch, made on the training device with torch's global random state."""

import math

import torch
from torch.nn import functional

from geoseg.schemes import NODATA
from geoseg.training.recipes import Recipe


def patch_size(recipe: Recipe) -> int:
    """The side of a patch that still covers the crop after any zoom and rotation."""
    turn = math.radians(min(recipe.rotate, 45))
    extra = recipe.crop * ((math.cos(turn) + math.sin(turn)) / recipe.scale[0] - 1)
    return recipe.crop + 2 * max(0, math.ceil(extra / 2))


def random_crops(
    batch: dict[str, torch.Tensor], recipe: Recipe
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Turned and zoomed crops of the pixels (0 to 1), the labels and the gap flags."""
    pixels = batch["image"].float() / 255
    count, side = len(pixels), pixels.shape[-1]
    turn = _uniform(pixels, -1, 1) * math.radians(recipe.rotate)
    mirror = torch.ones_like(turn)
    if recipe.flips:
        turn = turn + _uniform(pixels, 0, 4).floor() * math.pi / 2
        mirror = _uniform(pixels, 0, 2).floor() * 2 - 1
    reach = recipe.crop / side / _uniform(pixels, math.log(recipe.scale[0]), math.log(recipe.scale[1])).exp()
    cos, sin, zero = turn.cos() * reach, turn.sin() * reach, torch.zeros_like(turn)
    matrices = torch.stack([cos * mirror, -sin, zero, sin * mirror, cos, zero], 1).view(count, 2, 3)
    grid = functional.affine_grid(matrices, [count, 1, recipe.crop, recipe.crop], align_corners=False)
    # Bilinear would blur every crop, and prediction sees sharp imagery. Apple GPUs have only bilinear.
    mode = "bilinear" if pixels.device.type == "mps" else "bicubic"
    pixels = functional.grid_sample(pixels, grid, mode, "reflection", align_corners=False)
    # Counted down from NODATA, so that whatever falls outside the patch is unlabelled.
    planes = torch.stack([NODATA - batch["mask"], batch["gaps"]], 1).float()
    planes = functional.grid_sample(planes, grid, "nearest", align_corners=False)
    return pixels, NODATA - planes[:, 0].long(), planes[:, 1] > 0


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


def _uniform(batch: torch.Tensor, low: float, high: float, *shape: int) -> torch.Tensor:
    return low + (high - low) * torch.rand(len(batch), *shape, device=batch.device)
