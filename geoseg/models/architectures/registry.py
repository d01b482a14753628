"""The architecture registry, and networks with their weights. Importing this imports torch."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import segmentation_models_pytorch as smp
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from geoseg.errors import InputError
from geoseg.models.architectures.encoders import encoder_name
from geoseg.models.architectures.enet import ENet
from geoseg.models.architectures.layers import AnyPool, AnySize
from geoseg.models.architectures.rednet import ReDNet
from geoseg.models.architectures.swift import Swift
from geoseg.models.model import Architecture, Model


class _DeepLabV3Plus(AnySize, smp.DeepLabV3Plus):  # type: ignore[misc]
    step = 16


class _PSPNet(AnySize, smp.PSPNet):  # type: ignore[misc]
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for layer in self.modules():
            if type(layer) is torch.nn.AdaptiveAvgPool2d:
                layer.__class__ = AnyPool


class _ENet(AnySize, ENet):
    pass


_SMP = {**smp.MODEL_ARCHITECTURES_MAPPING, "deeplabv3plus": _DeepLabV3Plus, "pspnet": _PSPNet}
_OWN: dict[str, Callable[..., torch.nn.Module]] = {"enet": _ENet, "rednet": ReDNet, "swift": Swift}
_DEFAULT_OPTIONS: dict[str, dict[str, Any]] = {
    "unet": {"encoder_name": "resnet50"},
    "deeplabv3plus": {"encoder_name": "resnet101"},
    # smp's own default cuts the encoder short, which is not the published network.
    "pspnet": {"encoder_name": "resnet101", "encoder_depth": 5, "output_stride": 8},
    "enet": {},
    "rednet": {"encoder_name": "resnet101"},
    "swift": {"encoder_name": "mobilenetv3_large_100"},
}
# The others pool or chunk by the window's size, so their graphs are made for one size.
FREE_SIZE_ARCHITECTURES = ("unet", "swift")
# timm, which gets any option that smp does not know, would read files or the network for these.
_REACHES_OUTSIDE = re.compile("pretrained|checkpoint|cache_dir")


def new_architecture(name: str, encoder: str | None, options: Mapping[str, Any]) -> Architecture:
    """An architecture as published, changed by `encoder` and `options`."""
    if name not in _DEFAULT_OPTIONS:
        raise InputError(f"--arch must be one of {', '.join(_DEFAULT_OPTIONS)}, not {name}")
    chosen = {**_DEFAULT_OPTIONS[name], **options}
    if "encoder_name" in chosen:
        chosen["encoder_name"] = encoder_name(encoder or chosen["encoder_name"])
    elif encoder:
        raise InputError(f"{name} has no encoder to choose; leave out --encoder")
    return Architecture(name, chosen)


def build_network(architecture: Architecture) -> torch.nn.Module:
    """A network with random weights whose only output is logits."""
    name, options = architecture.name, dict(architecture.options)
    if name not in _OWN and name not in _SMP:
        raise InputError(f"unknown architecture '{name}'; known are {', '.join(_OWN | _SMP)}")
    if any(map(_REACHES_OUTSIDE.search, options)) or ":" in str(options.get("encoder_name")):
        raise InputError("a model's options may not point to files or downloads outside its folder")
    if name in _SMP:
        options |= {"encoder_weights": None, "activation": None, "aux_params": None}
    try:
        network: torch.nn.Module = (_OWN | _SMP)[name](**options)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot build the architecture '{name}': {str(error)[:200]}") from error
    return network


def load_network(model: Model) -> torch.nn.Module:
    """The model's network in float32, ready for inference."""
    assert model.architecture is not None and model.weights is not None
    network = build_network(model.architecture)
    try:
        weights = load_file(model.weights)
        network.load_state_dict(
            {k: v for k, v in weights.items() if not k.startswith("classification_head.")}
        )
    except (SafetensorError, OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(f"{model.weights}: is damaged or does not fit its architecture: {reason}") from error
    return network.eval()
