"""Checks on real imagery, which is not in the repository."""

import pytest
import rasterio

import geoseg
from benchmarks.common import confusion, f1_scores, read, tile_pairs, write_mosaic
from benchmarks.windows import seam_ratio, with_windows
from geoseg import defaults
from geoseg.evaluation.confusion import Confusion
from geoseg.inference.plan import Axis
from geoseg.models.loading import bundled_names, load_model
from tests.helpers import read_band, read_buildings

AS_THEY_ARE = [
    "cogeo_4326",
    "deepforest_",
    "deepness_drone_2cm.",
    "hro_",
    "naip_",
    "odm_",
    "webodm_",
    "sparse",
]
AS_THEY_ARE += [
    "rasterio_cogeo",
    "solaris_atlanta_pan16.",
    "RGBA.uint16",
    "cog_cmap",
    "image_webp",
    "rgba8_cog_big",
]
WITH_A_SCALE = ["RGB.byte.tif", "alpha", "all-nodata", "inverted_lat", "sampleRGBA16", "test_esri_wkt"]
WITH_A_SCALE += ["389225main", "CB_TM432", "be_cog", "bw_sample.jpg", "rotated"]
OTHER_ZONES = ["nanjing_districts.json", "changzhou_districts.json", "Oregon.gpkg", "boston_tracts.gpkg"]
OTHER_ZONES += ["six_counties/six_counties.shp", "sonoma_school_districts.geojson"]
UNPLACED = ["RGB.byte.gcp", "RGB.byte.rpc", "cog_gcps_ovr", "quickbird_rpc"]


def rasters(shared, prefix):
    found = list((shared / "data/rasters").glob(f"{prefix}*"))
    assert found
    return found


def check_outputs(path, **options):
    result = geoseg.predict(path, overwrite=True, **options)
    with rasterio.open(path) as source, rasterio.open(result.class_map) as classes:
        assert (classes.shape, classes.transform) == (source.shape, source.transform)
    assert read_buildings(result.buildings).is_valid.all()


@pytest.mark.parametrize(
    ("name", "precision"), [(defaults.MODEL, "float32"), *((n, "auto") for n in bundled_names())]
)
def test_bundled_models_score_what_their_cards_say(shared, name, precision):
    images, masks = zip(*tile_pairs(shared / "data/damage/val"), strict=True)
    results = geoseg.predict(images, model=name, device="cpu", precision=precision)
    counts = [confusion(read(mask)[0], result.class_map) for mask, result in zip(masks, results, strict=True)]
    scores = {f"F1 {key}": score for key, score in f1_scores(sum(counts, Confusion.empty(5))).items()}
    assert scores == pytest.approx(
        load_model(name).card.scores, abs=0.002 if precision == "float32" else 0.015
    )


def test_classes_change_no_more_often_at_window_borders(shared, tmp_path):
    side = len(write_mosaic(shared / "data/damage/val", tmp_path / "mosaic.tif", tiles_per_side=4))

    def seams(margin):
        model = with_windows(defaults.MODEL, tmp_path / "model", 320, margin)
        classes = read_band(geoseg.predict("mosaic.tif", model=model, overwrite=True).class_map)
        return seam_ratio(classes, Axis.plan(side, 320, 2 * margin, False))

    assert seams(load_model(defaults.MODEL).margin) < 1.15
    assert seams(0) > 3, "the measure must see seams where windows do not overlap"


@pytest.mark.parametrize("prefix", AS_THEY_ARE)
def test_ordinary_files_need_no_options(shared, prefix):
    for path in rasters(shared, prefix):
        check_outputs(path)


@pytest.mark.parametrize("prefix", WITH_A_SCALE)
def test_coarse_or_unscaled_files_ask_for_a_scale(shared, prefix):
    for path in rasters(shared, prefix):
        with pytest.raises(geoseg.InputError, match="--gsd"):
            geoseg.predict(path)
        check_outputs(path, gsd=0.5)


@pytest.mark.parametrize("prefix", UNPLACED)
def test_files_with_only_control_points_are_refused(shared, prefix):
    for path in rasters(shared, prefix):
        with pytest.raises(geoseg.InputError, match=r"Warp|too coarse"):
            geoseg.predict(path)


def test_many_untagged_bands_are_asked_for(shared):
    (path,) = rasters(shared, "model_transformation")
    with pytest.raises(geoseg.InputError, match="--bands"):
        geoseg.predict(path, gsd=0.5)
    check_outputs(path, gsd=0.5, bands=[3, 2, 1])


@pytest.mark.parametrize(
    ("name", "said", "field", "zone"),
    [
        ("houston_tracts.topo.json", {"crs": "EPSG:4326"}, None, None),
        ("seoul_cp949/seoul_municipalities.shp", {"encoding": "cp949"}, "name", "종로구"),
        ("wuhan_districts.json", {}, "name", "江岸区"),
        *((name, {}, None, None) for name in OTHER_ZONES),
    ],
)
def test_boundary_files_open_or_ask(shared, name, said, field, zone):
    path, tile = shared / "data/zones" / name, next((shared / "data/damage/val/masks").glob("*harvey*"))
    for option in said:
        with pytest.raises(geoseg.InputError, match=f"--zones-{option}"):
            geoseg.vectorize(tile, classes="xbd", zones=path)
    result = geoseg.vectorize(tile, classes="xbd", zones=geoseg.VectorFile(path, **said), zone_id=field)
    assert zone in result.zones if zone else result.zones
    assert any(counts.covered_share for counts in result.zones.values()) == ("houston" in name)
