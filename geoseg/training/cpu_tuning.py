"""Making mixed precision pay on a CPU."""

import torch
from torch import nn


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
