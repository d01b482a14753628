"""ENet: Paszke et al. 2016, "A Deep Neural Network Architecture for Real-Time Semantic Segmentation"."""

import torch
from torch import nn
from torch.nn import functional


def _activated(layer: nn.Module, channels: int) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(channels), nn.PReLU(channels)]


def _residual(projection: nn.Conv2d, middle: nn.Module, outputs: int, dropout: float) -> nn.Sequential:
    inner = projection.out_channels
    expansion = nn.Conv2d(inner, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.Dropout2d(dropout)
    return nn.Sequential(*_activated(projection, inner), *_activated(middle, inner), *expansion)


class Bottleneck(nn.Module):
    def __init__(
        self, channels: int, dilation: int = 1, asymmetric: bool = False, dropout: float = 0.1
    ) -> None:
        super().__init__()
        inner = channels // 4
        middle: nn.Module
        if asymmetric:
            middle = nn.Sequential(
                nn.Conv2d(inner, inner, (5, 1), padding=(2, 0), bias=False),
                nn.Conv2d(inner, inner, (1, 5), padding=(0, 2), bias=False),
            )
        else:
            middle = nn.Conv2d(inner, inner, 3, padding=dilation, dilation=dilation, bias=False)
        self.residual = _residual(nn.Conv2d(channels, inner, 1, bias=False), middle, channels, dropout)
        self.activation = nn.PReLU(channels)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.activation.forward(maps + self.residual(maps))


class Downsampling(nn.Module):
    def __init__(self, inputs: int, outputs: int, dropout: float) -> None:
        super().__init__()
        inner = outputs // 4
        projection = nn.Conv2d(inputs, inner, 2, stride=2, bias=False)
        self.residual = _residual(
            projection, nn.Conv2d(inner, inner, 3, padding=1, bias=False), outputs, dropout
        )
        self.activation = nn.PReLU(outputs)

    def forward(self, maps: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The halved maps, and which pixel of each 2x2 cell was the largest."""
        # Indices within a cell, not torch's own, since CPU runtimes for ONNX lack MaxUnpool.
        pooled, indices = functional.pixel_unshuffle(maps, 2).unflatten(1, (-1, 4)).max(dim=2)
        residual = self.residual(maps)
        shortcut = functional.pad(pooled, (0, 0, 0, 0, 0, residual.shape[1] - pooled.shape[1]))
        return self.activation(shortcut + residual), indices


class Upsampling(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        inner = outputs // 4
        self.shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))
        middle = nn.ConvTranspose2d(inner, inner, 3, stride=2, padding=1, output_padding=1, bias=False)
        self.residual = _residual(nn.Conv2d(inputs, inner, 1, bias=False), middle, outputs, 0.1)
        self.activation = nn.PReLU(outputs)

    def forward(self, maps: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
        chosen = indices[:, :, None] == torch.arange(4, device=maps.device)[:, None, None]
        unpooled = functional.pixel_shuffle((self.shortcut(maps)[:, :, None] * chosen).flatten(1, 2), 2)
        return self.activation.forward(unpooled + self.residual(maps))


def _context_stage() -> list[nn.Module]:
    stage: list[nn.Module] = []
    for first, second in (2, 4), (8, 16):
        stage += (
            Bottleneck(128),
            Bottleneck(128, first),
            Bottleneck(128, asymmetric=True),
            Bottleneck(128, second),
        )
    return stage


class ENet(nn.Module):
    """A very small network with no pretrained encoder. Its input's sides are multiples of 8."""

    def __init__(self, in_channels: int = 3, classes: int = 10) -> None:
        super().__init__()
        self.initial, *finish = _activated(nn.Conv2d(in_channels, 13, 3, 2, 1, bias=False), 13 + in_channels)
        self.initial_activation = nn.Sequential(*finish)
        self.down_1 = Downsampling(13 + in_channels, 64, 0.01)
        self.stage_1 = nn.Sequential(*(Bottleneck(64, dropout=0.01) for _ in range(4)))
        self.down_2 = Downsampling(64, 128, 0.1)
        self.stages_2_and_3 = nn.Sequential(*_context_stage(), *_context_stage())
        self.up_4 = Upsampling(128, 64)
        self.stage_4 = nn.Sequential(Bottleneck(64), Bottleneck(64))
        self.up_5 = Upsampling(64, 13 + in_channels)
        self.stage_5 = Bottleneck(13 + in_channels)
        self.segmentation_head = nn.ConvTranspose2d(
            13 + in_channels, classes, 3, 2, padding=1, output_padding=1
        )

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        maps = self.initial_activation(torch.cat([self.initial(pixels), functional.max_pool2d(pixels, 2)], 1))
        maps, indices_1 = self.down_1(maps)
        maps, indices_2 = self.down_2(self.stage_1(maps))
        maps = self.stage_4(self.up_4(self.stages_2_and_3(maps), indices_2))
        return self.segmentation_head.forward(self.stage_5(self.up_5(maps, indices_1)))
