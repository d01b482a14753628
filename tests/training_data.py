"""Small labelled data sets, and a network that learns them in seconds."""

from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import geopandas
import numpy as np
import rasterio
import shapely
import torch
from safetensors.torch import load_file, save_file

from geoseg.data.layouts import find_samples
from geoseg.models.folder import write_description
from geoseg.training import results
from geoseg.training.corpus import TrainingData, load_corpus
from geoseg.training.recipes import Recipe
from tests.helpers import PAINTS, UTM, painted, utm, village, write_raster

TINY = {
    "arch": "unet",
    "encoder": "test_resnet",
    "arch_options": {"encoder_depth": 3, "decoder_channels": [16, 16, 16]},
    "pretrained": False,
    "classes": "xbd",
    "crop": 64,
    "window": 128,
    "batch_size": 4,
    "steps": 12,
    "validations": 2,
    "learning_rate": 0.02,
}


def write_tiles(folder="data", count=3, shape=(150, 200)):
    """Georeferenced images/ and masks/, each tile a place of its own."""
    for number in range(count):
        classes, place = np.roll(village(*shape), number, axis=1), utm(left=500_000 + 1000 * number)
        write_raster(f"{folder}/images/{number}.tif", painted(classes), place)
        write_raster(f"{folder}/masks/{number}.tif", classes, place)
    return Path(folder)


def write_pairs(folder="data", count=3):
    """The same tiles, each with a before image in which every building stands."""
    for image in sorted(write_tiles(folder, count).glob("images/*.tif")):
        with rasterio.open(f"{folder}/masks/{image.name}") as mask:
            write_raster(f"{folder}/before/{image.name}", painted(mask.read(1).clip(0, 1)), mask.transform)
    return Path(folder)


def write_polygons(path, boxes, crs=UTM, **fields):
    """`boxes` are (left, top, right, bottom) in pixels of the default grid."""
    shapes = [shapely.box(*utm() @ box[:2], *utm() @ box[2:]) for box in boxes]
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=UTM).to_crs(crs).to_file(path)
    return Path(path)


def corpus_of(data, recipe=None, labels=None, **options):
    found = TrainingData(Path(data), find_samples(Path(data), labels), **options)
    return load_corpus(
        found, Recipe(**recipe or {}), None, Path(mkdtemp(dir=".")), lambda *_: None, pairs=True
    )


def colour_network(sharpness=1):
    """It takes each pixel for the class of the nearest paint."""
    network, paints = torch.nn.Conv2d(3, 5, 1), torch.tensor(PAINTS / 255).float()
    weights = {"weight": 2 * paints[:, :, None, None], "bias": -paints.square().sum(1)}
    network.load_state_dict({name: sharpness * values for name, values in weights.items()})
    return network


def labels_of(scene):
    """The scene's channels, with any held-out part."""
    return replace(scene, hidden=None).read(scene.box).mask


def skip_export(monkeypatch):
    """Exporting a graph takes longer than a tiny run does."""

    def save_weights_only(network, model, folder, half, like):
        save_file({k: v.contiguous() for k, v in network.state_dict().items()}, folder / "model.safetensors")
        write_description(model, folder)
        (folder / "model.onnx").touch()

    monkeypatch.setattr(results, "save_model", save_weights_only)
    monkeypatch.setattr(results, "add_int8", lambda *_: None)
    monkeypatch.setattr(results, "_draw_curves", lambda folder, *_: (folder / results.CURVES_FILE).touch())


def head(folder):
    return load_file(Path(folder, "model.safetensors"))["segmentation_head.0.weight"]


def in_pixels(scores, model):
    """A runtime's scores, enlarged as the whole network does."""
    cells = torch.from_numpy(scores)[None]
    return torch.nn.functional.interpolate(cells, scale_factor=model.stride, mode="bilinear")[0].numpy()
