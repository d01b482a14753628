from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import geoseg
from geoseg.models.loading import load_model
from geoseg.workflows import mapping
from tests.helpers import (
    SAMPLE,
    UTM,
    XBD,
    files_here,
    painted,
    read_band,
    read_buildings,
    utm,
    village,
    write_colour_model,
    write_raster,
    write_village,
)

VILLAGE_COUNTS = {"no-damage": 15, "minor-damage": 0, "major-damage": 0, "destroyed": 15}


def test_the_class_map_is_a_described_cog_on_the_inputs_grid(colour_model):
    write_raster("a.tif", painted(village().repeat(5, 0).repeat(5, 1)), utm(0.1))
    result = geoseg.predict("a.tif", model=colour_model)
    assert files_here() == ["a.tif", "a_classes.tif", "a_damage.gpkg", "a_report.html"]
    assert (result.input_gsd, result.assessed_gsd) == pytest.approx((0.1, 0.5), rel=1e-3)
    with rasterio.open(result.class_map) as dataset:
        assert (dataset.shape, dataset.transform, dataset.crs) == ((750, 1000), utm(0.1), UTM)
        assert (dataset.dtypes, dataset.nodata, dataset.overviews(1)) == (("uint8",), 255, [2])
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert dataset.colormap(1)[4][:3] == XBD.classes[4].rgb
        assert dataset.tags(1)["CLASS_4"] == "destroyed"
        assert dataset.tags()["GEOSEG_MODEL"] == "colours"
        assert dataset.tags()["GEOSEG_VERSION"] == geoseg.__version__


def test_buildings_are_whole_placed_and_graded(colour_model):
    result = geoseg.predict(write_village(), model=colour_model)
    buildings = read_buildings(result.buildings)
    assert result.counts == VILLAGE_COUNTS
    assert buildings.crs == UTM
    assert list(buildings.building_id) == list(range(1, 31))
    assert buildings.geometry[0].bounds == (500_003, 4_999_989, 500_013, 4_999_996)
    assert np.allclose(buildings.area_m2, 70, rtol=2e-3)
    assert buildings.damaged.dtype == bool
    assert list(buildings.damaged) == list(buildings.damage == "destroyed")
    assert buildings.confidence.between(0.99, 1).all()
    assert np.allclose(buildings.filter(like="share_").sum(axis=1), 1, atol=1e-3)


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", "+proj=tmerc +lon_0=14 +datum=WGS84 +units=us-ft"])
def test_other_crss_give_the_same_buildings_and_areas(crs, colour_model):
    warping = {"crs": crs, "add_alpha": True, "resampling": Resampling.bilinear}
    with rasterio.open(write_village()) as dataset, WarpedVRT(dataset, **warping) as warped:
        write_raster("warped.tif", warped.read(), warped.transform, warped.crs)
    result = geoseg.predict("warped.tif", model=colour_model)
    assert result.counts == VILLAGE_COUNTS
    assert read_buildings(result.buildings).area_m2.sum() == pytest.approx(30 * 70, rel=0.05)


@pytest.mark.parametrize("turn", [Affine.rotation(30), Affine.scale(1, -1)], ids=["rotated", "south-up"])
def test_turned_grids_keep_their_transform(turn, colour_model):
    result = geoseg.predict(write_village(transform=utm() @ turn), model=colour_model)
    centre = read_buildings(result.buildings).geometry[0].centroid
    assert (centre.x, centre.y) == pytest.approx(utm() @ turn @ (16, 15), abs=1e-3)


def test_an_unknown_scale_is_asked_for(colour_model):
    write_village("frame.png", crs=None)
    with pytest.raises(geoseg.InputError, match="--gsd"):
        geoseg.predict("frame.png", model=colour_model)
    buildings = read_buildings(geoseg.predict("frame.png", model=colour_model, gsd=0.5).buildings)
    assert (buildings.area_m2 == 70).all()


def test_coarse_imagery_is_refused_with_both_resolutions(colour_model):
    with pytest.raises(geoseg.InputError, match=r"10\.00 m.*0\.5 m"):
        geoseg.predict(write_village(transform=utm(10)), model=colour_model)


def test_control_points_alone_must_be_warped_first(colour_model):
    with rasterio.open(write_village(crs=None), "r+") as dataset:
        dataset.gcps = [GroundControlPoint(n, n**2, n, n**2) for n in range(3)], UTM
    with pytest.raises(geoseg.InputError, match="gdalwarp"):
        geoseg.predict("village.tif", model=colour_model, gsd=0.5)


def test_all_nodata_gives_valid_empty_outputs(colour_model):
    result = geoseg.predict(
        write_raster("a.tif", np.zeros((3, 90, 90), np.uint8), nodata=0), model=colour_model
    )
    assert (read_band(result.class_map) == 255).all()
    assert read_buildings(result.buildings).empty
    assert result.nodata_share == 1


def test_a_model_without_buildings_writes_no_geopackage():
    model = write_colour_model("land.onnx", class_names=dict(enumerate("abcde")))
    assert geoseg.predict(write_village(), model=model).buildings is None
    assert files_here() == ["land.onnx", "village.tif", "village_classes.tif", "village_report.html"]


def test_existing_outputs_are_kept_unless_overwrite_is_given(colour_model):
    Path("village_damage.gpkg").write_text("a day of edits")
    with pytest.raises(geoseg.InputError, match="--overwrite"):
        geoseg.predict(write_village(), model=colour_model)
    assert Path("village_damage.gpkg").read_text() == "a day of edits"
    assert (
        len(read_buildings(geoseg.predict("village.tif", model=colour_model, overwrite=True).buildings)) == 30
    )


def test_inputs_are_never_overwritten(colour_model):
    rasters = [write_village("a.tif"), write_village("a_classes.tif")]
    before = rasters[1].read_bytes()
    with pytest.raises(geoseg.BatchError, match="is an input"):
        geoseg.predict(rasters, model=colour_model, overwrite=True)
    assert rasters[1].read_bytes() == before


def test_rasters_of_one_name_do_not_replace_each_others_outputs(colour_model):
    with pytest.raises(geoseg.BatchError, match="same names") as caught:
        geoseg.predict(
            [write_village("x/a.tif"), write_village("y/A.tif")], model=colour_model, overwrite=True
        )
    assert [Path(result.raster) for result in caught.value.results] == [Path("x/a.tif")]


def test_one_bad_raster_does_not_lose_the_others(colour_model):
    Path("notes.tif").write_text("not a raster")
    with pytest.raises(geoseg.BatchError) as caught:
        geoseg.predict([write_village("a.tif"), "notes.tif", write_village("b.tif")], model=colour_model)
    assert [result.counts for result in caught.value.results] == [VILLAGE_COUNTS] * 2
    assert [raster for raster, _ in caught.value.failures] == ["notes.tif"]


def test_an_interrupted_run_leaves_only_its_finished_blocks(colour_model):
    def interrupt(progress):
        if progress.done > 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        geoseg.predict(write_village(), model=colour_model, progress=interrupt)
    assert files_here() == ["village.tif", "village_damage.geoseg-work", "village_damage.geoseg-work/blocks"]


def test_the_default_model_maps_the_sample_town():
    found = read_buildings(geoseg.predict(SAMPLE / "town.tif").buildings)
    houses = read_buildings(geoseg.vectorize(SAMPLE / "town_truth.tif").buildings)
    assert houses.centroid.within(found.union_all()).mean() > 0.9
    assert (found.damage == "destroyed").sum() == pytest.approx((houses.damage == "destroyed").sum(), rel=0.3)
    assert len(found) == pytest.approx(len(houses), rel=0.15)


def test_a_batch_run_again_skips_what_it_finished(colour_model, windows_run):
    def stop(progress):
        if progress.task == "b":
            raise KeyboardInterrupt

    rasters = [write_village("a.tif"), write_village("b.tif")]
    with pytest.raises(KeyboardInterrupt):
        geoseg.predict(rasters, "out", model=colour_model, export="csv", progress=stop)
    written, for_one = {path: path.stat().st_mtime_ns for path in Path("out").glob("a_*")}, len(windows_run)
    windows_run.clear()
    first, second = geoseg.predict(rasters, "out", model=colour_model, export="csv")
    assert (first.skipped, second.skipped, len(windows_run)) == (True, False, for_one)
    assert first.counts == second.counts == VILLAGE_COUNTS
    assert written == {path: path.stat().st_mtime_ns for path in Path("out").glob("a_*")}

    with pytest.raises(geoseg.BatchError, match="--overwrite") as caught:
        geoseg.predict(rasters, "out", model=colour_model, export="csv", min_area=80)
    assert not caught.value.results
    write_raster("a.tif", painted(village()[::-1]))
    with pytest.raises(geoseg.BatchError, match=r"a_classes\.tif already exists") as caught:
        geoseg.predict(rasters, "out", model=colour_model, export="csv")
    assert [result.skipped for result in caught.value.results] == [True]


def test_its_own_outputs_are_not_mapped(colour_model):
    result = geoseg.predict(write_village(), model=colour_model, scores=True)
    again = geoseg.predict(sorted(Path().glob("*.tif")), model=colour_model, overwrite=True)
    assert [each.raster for each in again] == ["village.tif"]
    assert not result.scores.exists(), "it would be stale"
    with pytest.raises(geoseg.InputError, match="own outputs"):
        geoseg.predict(result.class_map, model=colour_model)


def test_scores_are_the_probabilities_behind_the_class_map(context_model):
    pixels = painted(village())
    pixels[:, :40, :50] = 0
    result = geoseg.predict(write_raster("a.tif", pixels, nodata=0), model=context_model, scores=True)
    classes = read_band(result.class_map)
    with rasterio.open(result.scores) as dataset:
        scores = dataset.read()
        assert (dataset.transform, list(dataset.descriptions)) == (utm(), XBD.names)
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
    valid = classes != 255
    assert np.array_equal(np.isnan(scores).all(axis=0), ~valid)
    assert np.allclose(scores.sum(axis=0)[valid], 1, atol=0.003)
    assert np.array_equal(scores[classes[valid], valid], scores.max(axis=0)[valid])


def test_a_local_crs_is_replaced_by_the_one_given(colour_model):
    write_village(crs='LOCAL_CS["site",UNIT["metre",1]]')
    options = {"model": colour_model, "aoi": (500_000, 4_999_900, 500_200, 5_000_000, UTM)}
    with pytest.raises(geoseg.InputError, match="--crs"):
        geoseg.predict("village.tif", **options)
    with pytest.raises(geoseg.InputError, match="is not a CRS"):
        geoseg.predict("village.tif", crs="UTM north", **options)
    result = geoseg.predict("village.tif", crs=UTM, **options)
    assert (result.counts, read_buildings(result.buildings).crs) == (VILLAGE_COUNTS, UTM)


def test_a_dataset_in_memory_is_mapped(colour_model):
    with rasterio.MemoryFile(write_village().read_bytes()) as memory, memory.open() as dataset:
        result = geoseg.predict(dataset, model=colour_model)
    assert (result.class_map.name, result.counts) == ("raster_classes.tif", VILLAGE_COUNTS)


def test_the_bands_that_a_model_was_trained_with_are_used(colour_model, monkeypatch):
    model = replace(load_model(colour_model), band_numbers=(3, 2, 1))
    monkeypatch.setattr(mapping, "load_model", lambda *_: model)
    assert geoseg.predict(write_raster("bgr.tif", painted(village())[::-1])).counts == VILLAGE_COUNTS
    assert geoseg.predict(write_village(), bands=[1, 2, 3]).counts == VILLAGE_COUNTS
