"""Small labelled data sets, and a network that learns them in seconds."""

from pathlib import Path
from tempfile import mkdtemp

import geopandas
import numpy as np
import shapely

from geoseg.data.layouts import find_samples
from geoseg.training.corpus import TrainingData, load_corpus
from geoseg.training.recipes import Recipe
from tests.helpers import UTM, painted, utm, village, write_raster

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


def write_polygons(path, boxes, crs=UTM, **fields):
    """`boxes` are (left, top, right, bottom) in pixels of the default grid."""
    shapes = [shapely.box(*utm() @ box[:2], *utm() @ box[2:]) for box in boxes]
    geopandas.GeoDataFrame(fields, geometry=shapes, crs=UTM).to_crs(crs).to_file(path)
    return Path(path)


def corpus_of(data, recipe=None, labels=None, **options):
    found = TrainingData(Path(data), find_samples(Path(data), labels), **options)
    return load_corpus(found, Recipe(**recipe or {}), None, Path(mkdtemp(dir=".")), lambda *_: None)


def labels_of(scene):
    """The scene's channels, with any held-out part."""
    return np.load(scene.cache[0])[-2]
