"""Scenes as TorchGeo sees them, and a user's TorchGeo data set."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from torchgeo.datasets import RasterDataset, VectorDataset
from torchgeo.samplers import RandomGeoSampler

from geoseg.arrays import Box
from geoseg.data.datasets import SceneDataset, copied_samples, tiling_boxes
from geoseg.data.samplers import CellSampler
from tests.helpers import painted, read_band, utm, village, write_raster, write_village
from tests.training_data import corpus_of, write_polygons, write_tiles

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture
def dataset():
    write_tiles("data/train", 1)
    return SceneDataset(corpus_of(write_tiles("data/val", 1).parent, {"classes": "xbd"}).train[0])


def test_a_scene_lies_where_its_file_does(dataset):
    stock = RasterDataset("data/train/images")
    assert (dataset.crs, dataset.res, dataset.bounds[:2]) == (stock.crs, stock.res, stock.bounds[:2])
    query = dataset.query(Box(10, 30, 50, 100))
    assert np.array_equal(dataset[query]["image"], stock[query]["image"])
    assert np.array_equal(dataset[query]["mask"], village()[10:50, 30:100])
    with pytest.raises(IndexError):
        dataset[0:10, 0:10]


@pytest.mark.parametrize("options", [{}, {"crs": rasterio.CRS.from_epsg(3857), "res": 0.4}])
def test_a_scene_joins_a_stock_data_set_under_a_stock_sampler(dataset, options):
    joined = RasterDataset("data/train/images", **options) & dataset
    for query in RandomGeoSampler(joined, 48, 3):
        sample = joined[query]
        theirs, ours = sample["image"].split(3)
        assert ours.shape == (3, 48, 48)
        assert (theirs - ours)[:, sample["mask"] != 255].abs().mean() < 12


def test_cells_are_drawn_by_their_weights(dataset):
    weights = np.zeros(len(dataset.scene.cells))
    weights[5] = 1
    queries = list(CellSampler(dataset, weights, 16, 16, np.random.default_rng(0)))
    assert len(queries) == 150 * 200 // 16**2
    assert all(dataset.box(query).overlap(dataset.scene.cells[5]) for query in queries)


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (utm(0.4731), 32633),
        (rasterio.Affine(4.3e-6, 0, -85.61234, 0, -4.7e-6, 30.1789), 4326),
        (utm() @ rasterio.Affine.rotation(30), 32633),
    ],
)
def test_boxes_hold_each_pixel_once(transform, crs):
    image, labels = (
        write_raster(n, v, transform, f"EPSG:{crs}")
        for n, v in [("a.tif", painted(village())), ("b.tif", village())]
    )
    dataset = SceneDataset(
        corpus_of(image, {"classes": "xbd", "model_gsd": "native"}, labels=labels).train[0]
    )
    for side, count in (50, 12), (64, 12), (150, 2), (512, 1):
        boxes, held = list(tiling_boxes(dataset, side)), np.zeros((150, 200))
        for box in boxes:
            held[box.within(dataset.scene.box)] += 1
        assert (held == 1).all() and len(boxes) == count


def test_imagery_and_polygons_are_copied_where_both_are():
    write_village("images/a.tif")
    Path("labels").mkdir()
    write_polygons("labels/a.gpkg", [(6, 8, 26, 22), (156, 128, 176, 142)], grade=[1, 4])
    (sample,) = copied_samples(RasterDataset("images") & VectorDataset("labels", label_name="grade"), Path())
    assert np.bincount(read_band(sample.labels).ravel())[[1, 4]].tolist() == [280, 280]
    with rasterio.open(sample.image) as copy:
        assert np.array_equal(copy.read(), painted(village())[:, 8:142, 6:176])
