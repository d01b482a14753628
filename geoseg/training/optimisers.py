"""The optimiser and its learning-rate schedule."""

import math

import torch
from torch import nn

from geoseg.training.recipes import Recipe


def build_optimiser(network: torch.nn.Module, recipe: Recipe, fused: bool) -> torch.optim.Optimizer:
    trained = {name: weights for name, weights in network.named_parameters() if weights.requires_grad}
    groups = [
        {
            "params": [
                weights for name, weights in trained.items() if name.startswith("encoder.") == in_encoder
            ],
            "base_rate": recipe.learning_rate * (recipe.encoder_rate if in_encoder else 1),
        }
        for in_encoder in (True, False)
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, weight_decay=recipe.weight_decay)
    return torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=fused)


def rate_factor(step: int, recipe: Recipe) -> float:
    done = step / recipe.steps
    decay = (1 + math.cos(math.pi * done)) / 2 if recipe.schedule == "cosine" else (1 - done) ** 0.9
    return float(min(decay, (step + 1) / max(1.0, recipe.warmup * recipe.steps)))


def set_rates(optimiser: torch.optim.Optimizer, step: int, recipe: Recipe) -> None:
    for group in optimiser.param_groups:
        group["lr"] = group["base_rate"] * rate_factor(step, recipe)


class _Float32Conv2d(nn.Conv2d):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(maps.float()).to(maps.dtype)


def keep_depthwise_in_float32(network: nn.Module) -> None:
    """In bfloat16, the gradients of strided or wide depthwise convolutions are several times slower."""
    for layer in network.modules():
        if type(layer) is not nn.Conv2d or layer.groups == 1 or not layer.weight.requires_grad:
            continue
        if (layer.stride, layer.kernel_size) != ((1, 1), (3, 3)):
            layer.__class__ = _Float32Conv2d
