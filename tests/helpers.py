"""Scenes whose right answer is known, and a model that finds it."""

import json
import platform
from pathlib import Path

import geopandas
import numpy as np
import onnx
import pytest
import rasterio
from affine import Affine
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper
from scipy import ndimage

from geoseg.schemes import load_scheme
from geoseg_cli.main import main

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "sample_data"
SHARED = ROOT.parent / "shared"
XBD = load_scheme("xbd")
UTM = "EPSG:32633"
PAINTS = np.array([(60, 60, 60), (220, 60, 60), (60, 220, 60), (240, 240, 240), (60, 60, 220)], np.uint8)


needs_int8 = pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"), reason="int8 needs x86"
)


def utm(gsd=0.5, left=500_000, top=5_000_000):
    return Affine(gsd, 0, left, 0, -gsd, top)


def painted(classes):
    return np.ascontiguousarray(PAINTS[classes].transpose(2, 0, 1))


def village(height=150, width=200):
    """Class ids: a 20 x 14 px house every 30 px, alternately undamaged and destroyed."""
    classes = np.zeros((height, width), np.uint8)
    for top in range(8, height - 14, 30):
        for number, left in enumerate(range(6, width - 20, 30)):
            classes[top : top + 14, left : left + 20] = (1, 4)[number % 2]
    return classes


def blobs(shape, seed):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, *shape)), (0, 5, 5))
    return (120 + 70 * field / (field.std() + 1e-9)).clip(1, 255).astype(np.uint8)


def village_houses(height=150, width=200):
    """The (left, top, right, bottom) of each house of `village`."""
    return [(x, y, x + 20, y + 14) for y in range(8, height - 14, 30) for x in range(6, width - 20, 30)]


def write_raster(path, pixels, transform=None, crs=UTM, colours=None, mask=None, **options):
    path, pixels = Path(path), pixels[None] if pixels.ndim == 2 else pixels
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = pixels.shape
    transform = transform or (utm() if crs else None)
    driver = {".png": "PNG", ".jpg": "JPEG"}.get(path.suffix, "GTiff")
    with rasterio.open(
        path, "w", driver, width, height, count, crs, transform, pixels.dtype, **options
    ) as file:
        if colours:
            file.colorinterp = [rasterio.enums.ColorInterp[name] for name in colours]
        file.write(pixels)
        if mask is not None:
            file.write_mask(mask)
    return path


def write_village(path="village.tif", **options):
    return write_raster(path, painted(village()), **options)


def read_band(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def read_buildings(path):
    return geopandas.read_file(path, layer="buildings")


def same_results(first, second):
    def contents(result):
        return read_band(result.class_map).tobytes(), result.report.read_bytes()

    buildings = [read_buildings(result.buildings).to_wkb() for result in (first, second)]
    return contents(first) == contents(second) and buildings[0].equals(buildings[1])


def write_colour_model(path, context=False, window=64, ending=None, channels=slice(None), **metadata):
    """A Deepness-style ONNX file at 0.5 m. Metadata given as None is left out."""
    paints = PAINTS / 255
    weights, biases = 40 * paints, -20 * (paints**2).sum(axis=1)
    if channels != slice(None):
        weights, biases = (weights - weights[0])[channels], (biases - biases[0])[channels]
    kernel = np.pad(weights[:, :, None, None], [(0, 0), (0, 0), (3, 3), (3, 3)])
    if context:
        kernel += np.random.default_rng(0).normal(0, 0.4, kernel.shape)
    nodes = [helper.make_node("Conv", ["image", "kernel", "biases"], ["logits"], pads=[3] * 4)]
    if ending:
        nodes.append(
            helper.make_node(ending, ["logits"], ["scores"], **{"axis": 1} if ending != "Sigmoid" else {})
        )
    graph = helper.make_graph(
        nodes,
        "colours",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["n", 3, window, window])],
        [
            helper.make_tensor_value_info(
                nodes[-1].output[0], TensorProto.FLOAT, ["n", len(biases), window, window]
            )
        ],
        [
            numpy_helper.from_array(v.astype(np.float32), n)
            for n, v in (("kernel", kernel), ("biases", biases))
        ],
    )
    proto = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    said = {"model_type": "Segmentor", "class_names": XBD.names_by_id, "resolution": 50} | metadata
    helper.set_model_props(
        proto, {key: json.dumps(value) for key, value in said.items() if value is not None}
    )
    onnx.save(proto, path)
    return Path(path)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def files_here():
    return sorted(path.as_posix() for path in Path().rglob("*"))
