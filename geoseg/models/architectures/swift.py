"""Swift: geoseg's own network for CPUs."""

import torch
from torch import nn
from torch.nn import functional

from geoseg.models.architectures.encoders import build_encoder
from geoseg.models.architectures.layers import conv_bn_relu, resize

_WIDTHS = (128, 96, 64, 32)  # at strides 32, 16, 8 and 4
_PAIR_WIDTHS = (64, 48, 32)  # at strides 16, 8 and 4


class Swift(nn.Module):
    """A narrow U-Net that stops at stride 4, since full-resolution stages cost a CPU the most.

    A head predicts each cell's 2x2 sub-pixels, which keeps the gaps between houses open. With `pairs`,
    a second, smaller decoder compares what the same trunk makes of an after and a before image.
    In training, a timm encoder skips up to the share `drop_path` of its blocks.
    """

    def __init__(
        self,
        encoder_name: str = "tu-mobilenetv3_large_100",
        in_channels: int = 3,
        classes: int = 5,
        pairs: bool = False,
        drop_path: float = 0,
    ) -> None:
        super().__init__()
        options = {"drop_path_rate": drop_path} if drop_path else {}
        self.encoder = build_encoder(encoder_name, in_channels, depth=5, **options)
        deepest, *skips = self.encoder.out_channels[:1:-1]
        self.centre = conv_bn_relu(deepest, _WIDTHS[0], kernel=1)
        self.stages = nn.ModuleList(
            _stage(deeper + skip, width)
            for deeper, skip, width in zip(_WIDTHS, skips, _WIDTHS[1:], strict=False)
        )
        self.segmentation_head = nn.Conv2d(_WIDTHS[-1], 4 * classes, 3, padding=1)
        if pairs:
            self.pair_stages = nn.ModuleList(
                _stage(deeper + 2 * skip, width)
                for deeper, skip, width in zip((0, *_PAIR_WIDTHS), _WIDTHS[1:], _PAIR_WIDTHS, strict=False)
            )
            self.pair_head = nn.Conv2d(_PAIR_WIDTHS[-1], 4 * classes, 3, padding=1)

    def forward(
        self, pixels: torch.Tensor, before: torch.Tensor | None = None, in_cells: bool = False
    ) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        """The logits of `pixels` alone. With `before`, also the pair's, on the before image's roofs.

        `in_cells` leaves them as the heads give them, one for each 2x2 pixels.
        """
        maps, like = self.trunk(pixels), pixels[..., ::2, ::2] if in_cells else pixels
        logits = self.classify(maps, like)
        return logits if before is None else (logits, self.compare(maps, self.trunk(before), like))

    def trunk(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        """The decoder's maps at strides 16, 8 and 4."""
        deepest, *skips = self.encoder(pixels)[:1:-1]
        maps = [self.centre(deepest)]
        for stage, skip in zip(self.stages, skips, strict=True):
            maps.append(stage(torch.cat([functional.interpolate(maps[-1], skip.shape[-2:]), skip], 1)))
        return maps[1:]

    def classify(self, maps: list[torch.Tensor], pixels: torch.Tensor) -> torch.Tensor:
        return _logits(self.segmentation_head(maps[-1]), pixels)

    def compare(
        self, after: list[torch.Tensor], before: list[torch.Tensor], pixels: torch.Tensor
    ) -> torch.Tensor:
        maps = self.pair_stages[0](torch.cat([after[0], before[0]], 1))
        for stage, new, old in zip(self.pair_stages[1:], after[1:], before[1:], strict=True):
            maps = stage(torch.cat([functional.interpolate(maps, new.shape[-2:]), new, old], 1))
        return _logits(self.pair_head(maps), pixels)


def _stage(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        conv_bn_relu(inputs, width, kernel=1), conv_bn_relu(width, width), conv_bn_relu(width, width)
    )


def _logits(sub_pixels: torch.Tensor, pixels: torch.Tensor) -> torch.Tensor:
    return resize(functional.pixel_shuffle(sub_pixels.contiguous(), 2), pixels)
