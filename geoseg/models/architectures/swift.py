"""Swift: geoseg's own network for CPUs."""

import torch
from torch import nn
from torch.nn import functional

from geoseg.models.architectures.encoders import build_encoder
from geoseg.models.architectures.layers import conv_bn_relu, resize

_WIDTHS = (128, 96, 64, 32)  # at strides 32, 16, 8 and 4


class Swift(nn.Module):
    """A narrow U-Net that stops at stride 4, since full-resolution stages cost a CPU the most.

    The head predicts each cell's 2x2 sub-pixels, which keeps the gaps between houses open.
    """

    def __init__(
        self, encoder_name: str = "tu-mobilenetv3_large_100", in_channels: int = 3, classes: int = 5
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder_name, in_channels, depth=5)
        deepest, *skips = self.encoder.out_channels[:1:-1]
        self.centre = conv_bn_relu(deepest, _WIDTHS[0], kernel=1)
        self.stages = nn.ModuleList(
            nn.Sequential(
                conv_bn_relu(before + skip, width, kernel=1),
                conv_bn_relu(width, width),
                conv_bn_relu(width, width),
            )
            for before, skip, width in zip(_WIDTHS, skips, _WIDTHS[1:], strict=False)
        )
        self.segmentation_head = nn.Conv2d(_WIDTHS[-1], 4 * classes, 3, padding=1)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        deepest, *skips = self.encoder(pixels)[:1:-1]
        maps = self.centre(deepest)
        for stage, skip in zip(self.stages, skips, strict=True):
            maps = stage(torch.cat([functional.interpolate(maps, skip.shape[-2:]), skip], 1))
        return resize(functional.pixel_shuffle(self.segmentation_head(maps).contiguous(), 2), pixels)
