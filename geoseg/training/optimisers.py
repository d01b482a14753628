"""The optimiser, its learning-rate schedule, and the average of the weights."""

import copy
import math

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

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


class Average:
    """`averaged` is a moving average of a network, with the recipe's `anchor` share of its `initial` self."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._recipe = recipe
        self._moving = AveragedModel(network, use_buffers=True).requires_grad_(False).eval()
        # With none averaged yet, an update would be a copy.
        self._moving.n_averaged.fill_(1)
        self.averaged = self._moving.module
        self.initial = copy.deepcopy(self.averaged) if recipe.anchor or recipe.rehearsal else None
        towards_initial = get_ema_multi_avg_fn(1 - recipe.anchor)
        self._anchored = (
            AveragedModel(self.averaged, multi_avg_fn=towards_initial, use_buffers=True)
            if recipe.anchor
            else None
        )

    def update(self, network: nn.Module, step: int) -> None:
        if self._anchored and self.initial:
            self._anchored.n_averaged.zero_()
            self._anchored.update_parameters(network)
            self._anchored.update_parameters(self.initial)
            network = self._anchored.module
        # Early on, a long memory would hold little but the initial weights.
        self._moving.multi_avg_fn = get_ema_multi_avg_fn(min(self._recipe.average, step / (step + 10)))
        self._moving.update_parameters(network)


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
