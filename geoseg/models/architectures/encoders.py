"""Encoders by name, and their pretrained weights."""

import logging
from typing import Any

import timm
from segmentation_models_pytorch.encoders import get_encoder

from geoseg.errors import InputError


def encoder_name(name: str) -> str:
    """The name in segmentation-models-pytorch, where timm's encoders start with `tu-`."""
    return f"tu-{name}" if timm.is_model(name) else name


def build_encoder(name: str, in_channels: int, depth: int, **options: float) -> Any:
    encoder = get_encoder(name, in_channels=in_channels, depth=depth, weights=None, **options)
    if depth < 5 and hasattr(encoder, "layer4"):
        del encoder.layer4  # smp's own ResNets keep stages that they never run
    return encoder


def load_pretrained(encoder: Any, name: str, in_channels: int) -> None:
    """Download ImageNet weights into `encoder`, or stop."""
    # timm warns that it has no use for the classifier's weights.
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        wanted = True if name.startswith("tu-") else "imagenet"
        weights = get_encoder(name, in_channels=in_channels, weights=wanted).state_dict()
    # Each layer of the download has errors of its own.
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot get pretrained weights for the encoder '{name.removeprefix('tu-')}': {reason}\n"
            "Check the connection, choose another --encoder, or give --no-pretrained for random weights."
        ) from error
    encoder.load_state_dict({key: weights[key] for key in encoder.state_dict()})
