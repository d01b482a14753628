"""ReDNet: Chowdhury and Rahnemoonfar 2021, "Attention Based Semantic Segmentation on UAV Dataset for
Natural Disaster Damage Assessment"."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from geoseg.models.architectures.encoders import build_encoder
from geoseg.models.architectures.layers import conv_bn_relu, resize

_CHUNK_SCORES = 2**23


def attend_plainly(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    return (queries @ keys.transpose(-1, -2)).softmax(-1) @ values


def attend_in_chunks(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """For runtimes with no fused kernel: only some rows of the N x N matrix exist at a time."""
    positions = keys.shape[-2]
    chunks = queries.split(max(1, min(_CHUNK_SCORES // positions, (positions + 1) // 2)), dim=-2)
    if torch.is_grad_enabled() and not torch.compiler.is_exporting():
        return torch.cat(
            [checkpoint(attend_plainly, chunk, keys, values, use_reentrant=False) for chunk in chunks], -2
        )
    return torch.cat([attend_plainly(chunk, keys, values) for chunk in chunks], -2)


def attend_fused(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    # Unless all three are equally wide, torch falls back to the whole matrix. Zeros change no product.
    padding = (0, values.shape[-1] - queries.shape[-1])
    queries, keys = functional.pad(queries, padding), functional.pad(keys, padding)
    return functional.scaled_dot_product_attention(queries, keys, values, scale=1.0)


class PositionAttention(nn.Module):
    """Adds to each position alpha times a softmax-weighted sum over all positions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Conv2d(channels, channels // 8, 1)
        self.key = nn.Conv2d(channels, channels // 8, 1)
        self.value = nn.Conv2d(channels, channels, 1)
        self.alpha = nn.Parameter(torch.zeros(1))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        queries, keys, values = (
            layer(maps).flatten(2).transpose(1, 2).contiguous()[:, None]
            for layer in (self.query, self.key, self.value)
        )
        fused = maps.device.type in ("cpu", "cuda") and not torch.compiler.is_exporting()
        attended = (attend_fused if fused else attend_in_chunks)(queries, keys, values)
        return maps + self.alpha * attended[:, 0].transpose(1, 2).reshape(maps.shape)


class ReDNet(nn.Module):
    """Position attention on an encoder's stride-8 and stride-16 maps, summed and classified."""

    def __init__(
        self,
        encoder_name: str = "tu-resnet101",
        in_channels: int = 3,
        classes: int = 10,
        attention: bool = True,
    ) -> None:
        super().__init__()
        self.encoder = build_encoder(encoder_name, in_channels, depth=4)

        def branch(inputs: int, width: int) -> nn.Sequential:
            middle = PositionAttention(width) if attention else nn.Identity()
            return nn.Sequential(conv_bn_relu(inputs, width), middle, conv_bn_relu(width, 256))

        self.fine = branch(self.encoder.out_channels[3], 128)
        self.coarse = branch(self.encoder.out_channels[4], 256)
        self.segmentation_head = nn.Sequential(nn.Dropout2d(0.1), nn.Conv2d(256, classes, 1))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        *_, stride_8, stride_16 = self.encoder(pixels)
        fine = self.fine(stride_8)
        return resize(self.segmentation_head(fine + resize(self.coarse(stride_16), fine)), pixels)
