from functools import partial

import numpy as np
import pytest
import rasterio
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import geoseg
from geoseg.inference import local
from geoseg.inference.runtimes import cpu as cpu_runtime
from geoseg.inference.runtimes.cpu import CpuRuntime
from geoseg.inference.stitching import Handover
from geoseg.models.architectures.layers import normalise
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import load_model
from tests.helpers import (
    SAMPLE,
    blobs,
    painted,
    read_band,
    read_buildings,
    same_results,
    utm,
    village,
    write_raster,
)


@settings(max_examples=15)
@given(
    shape=st.tuples(st.integers(1, 260), st.integers(1, 260)),
    gsd=st.sampled_from([0.5, 0.21, 0.8]),
    side=st.integers(2, 5),
    handover_bytes=st.sampled_from([0, 10**9]),
    hole=st.integers(0, 150),
)
def test_results_do_not_depend_on_the_block_size(context_model, shape, gsd, side, handover_bytes, hole):
    pixels = blobs(shape, hole)
    pixels[:, :hole, :hole] = 0
    write_raster("a.tif", pixels, utm(gsd), nodata=0)
    small = geoseg.predict("a.tif", "small", model=context_model, overwrite=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu_runtime, "_WINDOWS_PER_SIDE", side)
        patch.setattr(local, "Handover", partial(Handover, max_bytes=handover_bytes))
        large = geoseg.predict("a.tif", "large", model=context_model, overwrite=True)
    assert np.array_equal(read_band(small.class_map), read_band(large.class_map))
    assert np.array_equal(read_band(small.class_map) == 255, pixels[0] == 0)
    assert read_buildings(small.buildings).to_wkb().equals(read_buildings(large.buildings).to_wkb())


@settings(max_examples=6)
@given(shape=st.tuples(st.integers(60, 200), st.integers(60, 200)), gsd=st.sampled_from([0.47, 0.2]))
def test_scores_in_cells_give_the_same_results_for_any_block_size(shape, gsd):
    write_raster("a.tif", town(shape), utm(gsd))
    options = {"window": 64, "precision": "float32", "min_area": 0, "overwrite": True}
    small = geoseg.predict("a.tif", "small", **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu_runtime, "_WINDOWS_PER_SIDE", 2)
        assert same_results(small, geoseg.predict("a.tif", "large", **options))


def test_scores_in_cells_give_the_map_that_the_whole_network_does():
    model, pixels = load_model("damage"), town((255, 255))
    result = geoseg.predict(write_raster("a.tif", pixels, utm(0.47)), precision="float32", scores=True)
    window = torch.from_numpy(np.pad(pixels, ((0, 0), (0, 1), (0, 1)), "symmetric"))
    with torch.no_grad():
        expected = load_network(model)(normalise(window[None] / 255, model))[0, :, :-1, :-1].softmax(0)
    classes = read_band(result.class_map)
    assert classes.any() and (classes != expected.argmax(0).numpy()).sum() < 5
    with rasterio.open(result.scores) as scores:
        assert np.allclose(scores.read(), expected, atol=2e-3)


def town(shape):
    with rasterio.open(SAMPLE / "town.tif") as dataset:
        return dataset.read((1, 2, 3), window=((300, 300 + shape[0]), (300, 300 + shape[1])))


@settings(max_examples=20)
@given(st.integers(1, 200), st.integers(1, 200))
def test_every_pixel_of_any_size_is_written_in_its_place(colour_model, rows, columns):
    truth = (
        np.random.default_rng(0).integers(0, 5, (rows // 9 + 1, columns // 9 + 1)).repeat(9, 0).repeat(9, 1)
    )
    write_raster("a.tif", painted(truth[:rows, :columns]))
    result = geoseg.predict("a.tif", model=colour_model, overwrite=True)
    assert np.array_equal(read_band(result.class_map), truth[:rows, :columns])


def test_each_window_runs_once_and_empty_ones_never(colour_model, windows_run):
    pixels, totals = painted(village(300, 300)), []
    write_raster("full.tif", pixels)
    geoseg.predict("full.tif", model=colour_model, progress=lambda progress: totals.append(progress.total))
    assert len(windows_run) == totals[0] == 36
    windows_run.clear()
    pixels[:, 30:], pixels[:, :, 30:] = 0, 0
    geoseg.predict(write_raster("corner.tif", pixels, nodata=0), model=colour_model)
    assert len(windows_run) == 1


def test_fine_imagery_gets_smooth_edges_and_no_staircases(colour_model):
    rows, columns = np.ogrid[:800, :800]
    radius = np.hypot(rows - 399.5, columns - 399.5)
    write_raster("a.tif", painted((radius < 300).astype(int)), utm(0.03))
    wrong = (read_band(geoseg.predict("a.tif", model=colour_model).class_map) == 1) != (radius < 300)
    # A model pixel is 17 px wide, so its corners would stand up to 12 px off the circle.
    assert np.abs(radius[wrong] - 300).max() < 3


def test_a_failing_block_ends_the_run(colour_model, monkeypatch):
    def fail(*_):
        raise geoseg.GeosegError("broken")

    monkeypatch.setattr(CpuRuntime, "run", fail)
    with pytest.raises(geoseg.GeosegError, match="broken"):
        geoseg.predict(write_raster("a.tif", painted(village(600, 600))), model=colour_model)
