"""Models from and for other tools."""

import shutil

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch

import geoseg
from geoseg.inference.runtimes.quiet_openvino import ov
from geoseg.models.loading import BUNDLED, ModelOptions, load_model
from tests.helpers import XBD, write_colour_model


def test_deepness_class_names_may_be_a_list():
    assert load_model(write_colour_model("a.onnx", class_names=XBD.names)).scheme.names == XBD.names


def test_a_folder_wins_over_the_bundled_model_of_its_name():
    shutil.copytree(BUNDLED / "damage-baseline", "damage")
    assert load_model("damage").digest == load_model("damage-baseline").digest


@pytest.mark.parametrize(
    ("given", "mean", "std"),
    [("102/51", 0.4, 0.2), ("0.4/0.2", 0.4, 0.2), ("102/1", 0.4, 1 / 255), ("0/255", 0, 1)],
)
def test_normalisation_may_be_on_a_scale_of_255(colour_model, given, mean, std):
    model = load_model(colour_model, ModelOptions(normalise=given))
    assert (model.mean[0], model.std[0]) == pytest.approx((mean, std))


def test_a_one_channel_model_is_exported_with_a_channel_for_the_background():
    torch.manual_seed(0)
    network = smp.Unet("tu-test_resnet", 3, None, decoder_channels=[8, 8, 8], classes=1).eval()
    pixels = torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        network.segmentation_head[0].bias -= network(pixels).median()
        expected = network(pixels)[0, 0].numpy() > 0
    network.save_pretrained("m")
    path = geoseg.export("m", classes="background,building", model_gsd=0.5, normalise="0..1", window=64)
    scores = ov.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(pixels.numpy())[0]
    assert np.mean(scores[0].argmax(axis=0) == expected) > 0.99
