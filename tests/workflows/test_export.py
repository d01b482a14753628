import json

import numpy as np
import onnx
import pytest
import rasterio
import torch

import geoseg
from geoseg.inference.runtimes.quiet_openvino import ov
from tests.helpers import SAMPLE, XBD, read_band


def test_the_export_has_the_form_that_deepness_and_geodeep_read():
    path = geoseg.export(output="a.onnx", window=256)
    proto = onnx.load(path)
    onnx.checker.check_model(proto)
    said = {entry.key: json.loads(entry.value) for entry in proto.metadata_props}
    assert (said["model_type"], said["resolution"], said["tile_size"]) == ("Segmentor", 47, 256)
    assert list(said["class_names"].values()) == XBD.names
    assert [size.dim_value for size in proto.graph.input[0].type.tensor_type.shape.dim] == [0, 3, 256, 256]
    network = ov.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert np.allclose(network(np.full((2, 3, 256, 256), 0.4, np.float32))[0].sum(axis=1), 1, atol=1e-4)


@pytest.mark.parametrize("logits", [False, True])
def test_the_export_predicts_as_its_model_does(logits):
    # One window, so that both run on the same pixels.
    options = {"window": 800, "gsd": 0.47, "precision": "float32"}
    exported = geoseg.export(output="a.onnx", window=800, logits=logits)
    own = geoseg.predict(SAMPLE / "town.tif", "own", **options)
    other = geoseg.predict(SAMPLE / "town.tif", "other", model=exported, **options)
    assert (read_band(own.class_map) == read_band(other.class_map)).mean() > 0.9999
    assert own.counts == other.counts


def test_a_models_network_finds_the_samples_buildings(colour_model):
    network, about = geoseg.load_network(), geoseg.info()
    with rasterio.open(SAMPLE / "town.tif") as image, rasterio.open(SAMPLE / "town_truth.tif") as truth:
        pixels, is_building = image.read()[:, :256, :256] / 255, truth.read(1)[:256, :256] > 0
    mean, std = (torch.tensor(values)[:, None, None] for values in (about.mean, about.std))
    found = network((torch.from_numpy(pixels).float()[None] - mean) / std)[0].argmax(0).numpy() > 0
    assert (found & is_building).sum() > 0.5 * (found | is_building).sum()
    with pytest.raises(geoseg.InputError, match="no torch module"):
        geoseg.load_network(colour_model)
