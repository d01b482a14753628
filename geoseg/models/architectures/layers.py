"""Small parts that the architectures share."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from geoseg.models.model import Model


def conv_bn_relu(inputs: int, outputs: int, kernel: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def resize(maps: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, like.shape[-2:], mode="bilinear")


class AnySize(nn.Module):
    """A first base class for networks that need sides in multiples of `step`: pads, and crops back."""

    step = 8

    def forward(self, pixels: torch.Tensor) -> Any:
        rows, columns = pixels.shape[-2:]
        if rows % self.step == columns % self.step == 0:
            return super().forward(pixels)
        padded = functional.pad(pixels, (0, -columns % self.step, 0, -rows % self.step))
        return super().forward(padded)[..., :rows, :columns]


class AnyPool(nn.AdaptiveAvgPool2d):
    """Apple GPUs pool only to sizes that divide the input's, so there it multiplies by matrices."""

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        if not maps.is_mps:
            return super().forward(maps)
        assert isinstance(self.output_size, tuple)
        rows, columns = map(_bin_weights, maps.shape[-2:], self.output_size, strict=True)
        return rows.to(maps).T @ maps @ columns.to(maps)


def _bin_weights(length: int, bins: Any) -> torch.Tensor:
    """The weight of each position in each bin's average."""
    return functional.adaptive_avg_pool1d(torch.eye(length), bins)


def normalise(pixels: torch.Tensor, model: Model) -> torch.Tensor:
    """A network's input, channels last, from pixels scaled to 0..1."""
    mean, std = (pixels.new_tensor(values)[:, None, None] for values in (model.mean, model.std))
    return ((pixels - mean) / std).contiguous(memory_format=torch.channels_last)
