"""Rasters by URL, in folders and in memory."""

import logging
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.crs import CRS
from rasterio.vrt import WarpedVRT

import geoseg
from geoseg.rasters import sources
from geoseg.rasters.imagery import open_image
from geoseg.rasters.sources import RasterSource, raster_sources
from tests.helpers import UTM, painted, read_band, utm, village, write_raster, write_village

VALID = np.add.outer(np.arange(150), np.arange(200)) > 90


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.01")
    monkeypatch.setattr(sources, "_PAUSES_S", (0.01, 0.01))
    write_village(tiled=True)
    with ExitStack() as stack:

        def start(fault="none", times=0):
            command = [sys.executable, Path(__file__).with_name("server.py"), fault, str(times)]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            stack.callback(server.kill)
            start.output = server.stdout
            return f"http://127.0.0.1:{server.stdout.readline().strip()}"

        yield start


def read(raster):
    source = RasterSource.of(raster)
    image = open_image(source)
    return image.reader().read(image.grid.box)


def test_a_signed_url_is_read_and_its_secret_is_kept(serve, colour_model, caplog):
    caplog.set_level("DEBUG")
    result = geoseg.predict(f"{serve('busy', 1)}/village.tif?signature=SECRET", "out", model=colour_model)
    assert result.class_map == Path("out/village_classes.tif")
    assert np.array_equal(read_band(result.class_map), village())
    assert "503" in caplog.text and "SECRET" not in caplog.text + repr(result)
    assert not any(b"SECRET" in path.read_bytes() for path in Path("out").iterdir())


def test_a_bucket_is_read(serve, monkeypatch):
    settings = {"S3_ENDPOINT": serve().removeprefix("http://"), "HTTPS": "NO", "VIRTUAL_HOSTING": "FALSE"}
    for name, value in (settings | {"NO_SIGN_REQUEST": "YES"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert np.array_equal(read("s3://bucket/village.tif")[0], painted(village()))


def test_a_refused_url_is_named_without_its_secret(serve):
    with pytest.raises(geoseg.InputError, match=r"other\.tif: cannot be read") as caught:
        read(f"{serve()}/other.tif?signature=SECRET")
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("failures", [0, 1])
def test_a_mask_file_beside_a_url_is_read(serve, failures):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster("masked.tif", painted(village()), mask=VALID)
    assert np.array_equal(read(f"{serve('no-mask', failures)}/masked.tif")[1], VALID)


def test_a_world_file_and_its_crs_beside_a_url_are_read(serve):
    write_raster("plain.png", painted(village()), crs=None)
    Path("plain.pgw").write_text("0.5\n0\n0\n-0.5\n500000.25\n4999999.75\n")
    Path("plain.prj").write_text(CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))
    grid = open_image(RasterSource(f"{serve()}/plain.png")).grid
    assert (grid.transform, grid.crs.to_epsg()) == (utm(), 32633)


@pytest.mark.parametrize("fault", ["drop", "stall"])
def test_a_failed_request_is_tried_again(serve, fault, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_LOW_SPEED_TIME", "1")
    assert np.array_equal(read(f"{serve(fault, 1)}/village.tif")[0], painted(village()))


def test_a_server_that_keeps_failing_is_blamed(serve):
    with pytest.raises(geoseg.InputError, match="the server stalled, hung up"):
        read(f"{serve('drop', 1000)}/village.tif")


@pytest.mark.skipif(sys.platform == "win32", reason="has no such signal")
def test_a_stalled_read_yields_to_ctrl_c(serve, colour_model, monkeypatch):
    monkeypatch.setenv("GDAL_HTTP_LOW_SPEED_TIME", "500")
    url = f"{serve('stall', 1000)}/village.tif"
    command = [sys.executable, "-m", "geoseg_cli", "predict", url, "--model", colour_model]
    with subprocess.Popen(command) as process:
        assert serve.output.readline() == "stalled\n"
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 130


def test_a_url_that_is_replaced_is_noticed(serve):
    image = open_image(RasterSource(f"{serve()}/village.tif"))
    image.check_unchanged()
    write_raster("village.tif", painted(village())[::-1], tiled=True)
    with pytest.raises(geoseg.InputError, match="changed while"):
        image.check_unchanged()


def test_a_corrupt_jpeg_tile_is_noticed_with_logging_off():
    path = write_raster("a.tif", painted(village(600, 600)), tiled=True, compress="jpeg")
    with rasterio.open(path) as dataset:
        start, size = (int(dataset.get_tag_item(f"BLOCK_{key}_1_1", "TIFF", 1)) for key in ("OFFSET", "SIZE"))
    with path.open("r+b") as file:
        file.seek(start + size // 8)
        file.write(bytes(size - size // 8))
    logging.disable()
    try:
        with pytest.raises(geoseg.InputError, match=r"a\.tif.*JPEG"):
            read(path)
    finally:
        logging.disable(logging.NOTSET)


def test_a_folder_means_its_images(colour_model):
    for name in "b.TIF", "a.png", "._a.png", "deeper/c.tif":
        write_village(f"survey/{name}")
    Path("survey/notes.txt").touch()
    geoseg.predict("survey/b.TIF", "survey", model=colour_model)
    assert [source.name for source in raster_sources("survey")] == ["a.png", "b.TIF"]
    Path("empty").mkdir()
    with pytest.raises(geoseg.InputError, match="empty: holds no images"):
        raster_sources("empty")


def test_open_datasets_are_read_as_they_stand():
    with rasterio.open(write_village()) as dataset, rasterio.MemoryFile() as memory:
        assert RasterSource.of(dataset).location == "village.tif"
        with WarpedVRT(dataset, transform=utm(left=500_010), width=50, height=40) as moved:
            assert np.array_equal(read(moved)[0], painted(village())[:, :40, 20:70])
        with memory.open(**dataset.profile) as unsaved:
            unsaved.write(dataset.read()[::-1])
            assert np.array_equal(read(unsaved)[0], painted(village())[::-1])
            copy = RasterSource.of(unsaved).location
        assert not Path(copy).exists()
    with pytest.raises(geoseg.InputError, match="closed"):
        RasterSource.of(dataset)


@pytest.mark.parametrize("raster", [None, 3, b"a.tif", np.zeros((3, 4, 4)), {"a.tif": 1}])
def test_anything_else_is_refused(raster):
    with pytest.raises(geoseg.InputError, match="a path, a URL or an open rasterio dataset"):
        raster_sources(raster)
