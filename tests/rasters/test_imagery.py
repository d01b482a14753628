"""Each way of storing one scene gives the same map."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from rasterio.crs import CRS

import geoseg
from tests.helpers import (
    PAINTS,
    UTM,
    painted,
    read_band,
    read_buildings,
    utm,
    village,
    write_raster,
    write_village,
)

TRUTH = village()
PIXELS = painted(TRUTH)
VALID = np.add.outer(np.arange(150), np.arange(200)) > 90
INFRARED = np.random.default_rng(0).integers(0, 200, (1, 150, 200), np.uint8)
RGBA = ["red", "green", "blue", "alpha"]


def with_palette(path):
    with rasterio.open(write_raster(path, TRUTH), "r+") as dataset:
        dataset.write_colormap(1, dict(enumerate(map(tuple, PAINTS))))


def copied(name, driver, **options):
    rasterio.shutil.copy(write_village("plain.tif"), name, driver=driver, **options)
    return name


def with_world_file():
    copied("a.png", "PNG", worldfile=True)
    Path("a.png.aux.xml").unlink()
    Path("a.prj").write_text(CRS.from_string(UTM).to_wkt(version="WKT1_ESRI"))
    return "a.png"


def with_mask_file(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False):
        write_raster(path, PIXELS, mask=VALID)
    assert Path(f"{path}.msk").exists()


# Each gives the file's name, and may be lossy.
FORMATS = {
    "bigtiff-zstd": lambda: copied("a.tif", "GTiff", bigtiff="yes", compress="zstd", predictor=2),
    "one-row-strips": lambda: copied("a.tif", "GTiff", blockysize=1, compress="lzw"),
    "webp": lambda: copied("a.tif", "GTiff", compress="webp", webp_lossless=True),
    "lossy-ycbcr": lambda: copied("a.tif", "COG", compress="jpeg", quality=98),
    "jpeg-2000": lambda: copied("a.jp2", "JP2OpenJPEG", reversible=True, quality=100),
    "erdas": lambda: copied("a.img", "HFA"),
    "vrt": lambda: copied("a.vrt", "VRT"),
    "lossy-jpeg": lambda: copied("a.jpg", "JPEG", worldfile=True, quality=98),
    "png-world-file": with_world_file,
}
COMPLETE = {
    "eight-bands": lambda path: write_raster(
        path,
        np.vstack([INFRARED, PIXELS[::-1], *[INFRARED] * 4]),
        photometric="minisblack",
        colours=["gray", "blue", "green", "red", *["undefined"] * 4],
    ),
    "11-bit": lambda path: write_raster(path, PIXELS.astype(np.uint16) * 8, nbits=11),
    "16-bit": lambda path: write_raster(path, PIXELS.astype(np.uint16) * 257),
    "planar": lambda path: write_raster(path, PIXELS, interleave="band", tiled=True, endianness="big"),
    "bgr": lambda path: write_raster(path, PIXELS[::-1], colours=["blue", "green", "red"]),
    "infrared-as-alpha": lambda path: write_raster(path, np.vstack([PIXELS, INFRARED]), colours=RGBA),
    "12-bit": lambda path: write_raster(path, PIXELS.astype(np.uint16) * 16),
    "reflectance": lambda path: write_raster(path, PIXELS.astype(np.float32) / 700),
    "one-band-at-nodata": lambda path: write_raster(path, np.where(PIXELS == 220, 255, PIXELS), nodata=255),
    "palette": with_palette,
}
HOLED = {
    "nodata": lambda path: write_raster(path, PIXELS * VALID, nodata=0),
    "alpha": lambda path: write_raster(path, np.vstack([PIXELS, VALID[None] * np.uint8(255)]), colours=RGBA),
    "mask": lambda path: write_raster(path, PIXELS, mask=VALID),
    "mask-file": with_mask_file,
    "nan": lambda path: write_raster(path, np.where(VALID, PIXELS, np.nan).astype(np.float32)),
}


@pytest.mark.parametrize("form", COMPLETE)
def test_forms_of_one_scene(form, colour_model):
    COMPLETE[form]("a.tif")
    result = geoseg.predict("a.tif", model=colour_model)
    assert np.array_equal(read_band(result.class_map), TRUTH)
    assert (result.stretch is not None) == form.endswith(("-bit", "reflectance"))


@pytest.mark.parametrize("form", HOLED)
@pytest.mark.parametrize("gsd", [0.5, 0.25])
def test_missing_pixels_are_nodata_exactly(form, gsd, colour_model):
    HOLED[form]("a.tif")
    result = geoseg.predict("a.tif", model=colour_model, gsd=gsd)
    classes = read_band(result.class_map)
    assert np.array_equal(classes != 255, VALID)
    assert (classes == TRUTH)[VALID].mean() > 0.98
    assert result.nodata_share == pytest.approx(1 - VALID.mean())


def test_untagged_bands_are_asked_for(colour_model):
    write_raster("a.tif", np.vstack([INFRARED, INFRARED, PIXELS[::-1]]), photometric="minisblack")
    with pytest.raises(geoseg.InputError, match="--bands"):
        geoseg.predict("a.tif", model=colour_model)
    with pytest.raises(geoseg.InputError, match="from 1 to 5"):
        geoseg.predict("a.tif", model=colour_model, bands=[6, 5, 4])
    assert np.array_equal(
        read_band(geoseg.predict("a.tif", model=colour_model, bands=[5, 4, 3]).class_map), TRUTH
    )


@pytest.mark.parametrize("form", FORMATS)
def test_formats_of_one_scene(form, colour_model):
    result = geoseg.predict(FORMATS[form](), model=colour_model)
    with rasterio.open(result.class_map) as dataset:
        assert (dataset.read(1) == TRUTH).mean() >= (0.98 if "lossy" in form else 1)
        assert (dataset.transform, dataset.crs.to_epsg()) == (utm(), 32633)
        assert (dataset.compression.name, dataset.block_shapes) == ("deflate", [(512, 512)])
    assert list(result.counts.values()) == [15, 0, 0, 15]


def test_grey_is_mapped_as_three_equal_bands(context_model):
    files = [write_raster(f"{count}.tif", PIXELS[[0] * count]) for count in (1, 3)]
    grey, colour = (read_band(result.class_map) for result in geoseg.predict(files, model=context_model))
    assert np.array_equal(grey, colour) and len(np.unique(grey)) > 1


def test_a_shadow_that_only_the_infrared_band_sees_stays(colour_model):
    write_raster(
        "a.tif", np.vstack([PIXELS * VALID, INFRARED + 1]), nodata=0, colours=[*RGBA[:3], "undefined"]
    )
    assert geoseg.predict("a.tif", model=colour_model).nodata_share == 0


def test_no_building_is_invented_along_the_edge_of_the_data():
    grass = np.random.default_rng(0).normal((90, 110, 70), 4, (400, 400, 3)).T.astype(np.uint8)
    rows, columns = np.ogrid[:400, :400]
    grass[:, (rows + columns < 200) | ((rows % 100 > 70) & (columns % 100 > 60))] = 0
    assert sum(geoseg.predict(write_raster("a.tif", grass, nodata=0)).counts.values()) == 0


@pytest.mark.parametrize("nodata", [None, 0])
def test_only_the_stored_part_of_a_sparse_file_has_data(nodata, colour_model):
    layout = {"tiled": True, "blockxsize": 128, "blockysize": 128, "sparse_ok": True, "nodata": nodata}
    with rasterio.open("a.tif", "w", "GTiff", 5000, 4000, 3, UTM, utm(), "uint8", **layout) as dataset:
        dataset.write(painted(village(128, 256)), window=((1280, 1408), (2560, 2816)))
    result = geoseg.predict("a.tif", model=colour_model)
    expected = np.full((4000, 5000), 255)
    expected[1280:1408, 2560:2816] = village(128, 256)
    assert np.array_equal(read_band(result.class_map), expected)
    assert len(read_buildings(result.buildings)) == 32


@pytest.mark.parametrize("form", sorted(FORMATS.keys() - {"vrt"}))
def test_a_truncated_file_is_an_error_and_not_a_map_with_holes(form, colour_model, monkeypatch):
    noise = painted(village(600, 600)) + np.random.default_rng(0).integers(0, 15, (3, 600, 600), np.uint8)
    monkeypatch.setitem(globals(), "write_village", lambda path: write_raster(path, noise))
    path = Path(FORMATS[form]())
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(geoseg.InputError, match=path.name):
        geoseg.predict(path, model=colour_model, gsd=0.5)
    assert not Path("a_classes.tif").exists()


@pytest.mark.parametrize("compress", ["jpeg", "zstd", "lzw"])
def test_a_corrupt_tile_is_an_error(compress, colour_model):
    path = write_raster("a.tif", painted(village(600, 600)), tiled=True, compress=compress)
    with rasterio.open(path) as dataset:
        start, size = (int(dataset.get_tag_item(f"BLOCK_{key}_1_1", "TIFF", 1)) for key in ("OFFSET", "SIZE"))
    with path.open("r+b") as file:
        file.seek(start + size // 8)
        file.write(bytes(size - size // 8))
    with pytest.raises(geoseg.InputError, match=r"a\.tif"):
        geoseg.predict(path, model=colour_model)


def test_a_missing_source_of_a_vrt_is_named(colour_model):
    copied("a.vrt", "VRT")
    Path("plain.tif").unlink()
    with pytest.raises(geoseg.InputError, match=r"a\.vrt: .*plain\.tif is missing"):
        geoseg.predict("a.vrt", model=colour_model)


@pytest.mark.parametrize("size", [(2_000_000, 2_000_000), (2_000_000_000, 10)])
def test_a_raster_past_the_limits_is_refused(size, colour_model):
    Path("a.vrt").write_text(
        '<VRTDataset rasterXSize="{}" rasterYSize="{}"><VRTRasterBand/></VRTDataset>'.format(*size)
    )
    with pytest.raises(geoseg.InputError, match="over the limit"):
        geoseg.predict("a.vrt", model=colour_model, gsd=0.5)
