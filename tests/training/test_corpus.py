"""Georeferenced imagery with labels of its own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio.vrt import WarpedVRT

from geoseg import InputError
from geoseg.training import corpus as loading
from tests.helpers import painted, utm, village, write_raster, write_village
from tests.training_data import corpus_of, labels_of, write_pairs, write_polygons, write_tiles

HOUSES = [(6, 8, 26, 22), (156, 128, 176, 142)]
XBD = {"classes": "xbd"}


@pytest.mark.parametrize(("name", "crs"), [("a.gpkg", 32633), ("a.geojson", 4326), ("a.shp", 3857)])
def test_polygons_in_any_crs_land_on_their_roofs(name, crs):
    labels = write_polygons(name, HOUSES, crs, Damage=["No damage", "destroyed"])
    corpus = corpus_of(write_village(), labels=labels)
    found = labels_of(corpus.train[0])
    assert corpus.scheme.name == "xbd"
    assert (found[8:22, 6:26] == 1).all() and (found[128:142, 156:176] == 4).all()
    assert (found > 0).sum() == 2 * 20 * 14


def test_only_the_labelled_area_counts_as_background():
    labels = write_polygons("a.gpkg", HOUSES, grade=[1, None])
    area = write_polygons("area.gpkg", [(0, 0, 30, 30), (150, 120, 180, 150)])
    found = labels_of(corpus_of(write_village(), XBD, labels=labels, area=area, class_field="GRADE").train[0])
    assert [(found == value).sum() for value in (0, 1)] == [2 * (900 - 280), 280]


def test_ground_far_from_any_polygon_is_not_background():
    write_raster("big.tif", painted(village(600, 600)))
    (scene,) = corpus_of("big.tif", labels=write_polygons("a.gpkg", HOUSES, damage=["destroyed"] * 2)).train
    assert max(scene.box.shape) < 200


def test_nodata_in_the_imagery_is_not_background():
    pixels = painted(village())
    pixels[:, :50] = 0
    write_tiles(count=1)
    write_raster("data/images/0.tif", pixels, nodata=0)
    found = labels_of(corpus_of("data", XBD).train[0])
    assert (found[:50] == 255).all()
    assert np.array_equal(found[50:], village()[50:])


def test_a_black_collar_is_unlabelled_except_in_a_run_from_version_1():
    pixels = painted(village(600, 600)) + np.random.default_rng(0).integers(0, 9, (3, 600, 600), np.uint8)
    pixels[:, :200] = 0
    image, labels = write_raster("a.tif", pixels), write_raster("b.tif", village(600, 600))
    for trims in True, False:
        found = labels_of(corpus_of(image, XBD, labels=labels, began_in_version_1=not trims).train[0])
        assert (found[:200] == 255).all() == trims


def test_a_label_raster_on_another_grid_is_warped():
    labels = write_raster("labels.tif", village()[:, 60:].repeat(2, 0).repeat(2, 1), utm(0.25, left=500_030))
    (scene,) = corpus_of(write_village(), XBD, labels=labels).train
    assert scene.box.left in (59, 60)
    assert np.array_equal(labels_of(scene)[:, -140:], village()[:, 60:])


def test_mixed_crss_and_resolutions_and_two_images_of_one_place():
    write_village("all/before.tif")
    write_raster("all/fine.tif", painted(village().repeat(4, 0).repeat(4, 1)), utm(0.125))
    with rasterio.open("all/before.tif") as dataset, WarpedVRT(dataset, crs=4326, add_alpha=True) as warped:
        write_raster("all/degrees.tif", warped.read(), warped.transform, warped.crs)
    corpus = corpus_of("all", XBD | {"model_gsd": 0.5}, labels=write_raster("labels.tif", village()))
    assert len(corpus.train) == 3
    for scene in corpus.train:
        patch = replace(scene, hidden=None).read(scene.box)
        assert (patch.mask == 1).sum() == pytest.approx(15 * 280, rel=0.05)
        assert np.median(patch.image[0][patch.mask == 1]) == pytest.approx(220, abs=5)
        # The same strip of ground is hidden in all three.
        assert scene.hidden == pytest.approx(corpus.train[0].hidden, abs=3)


def test_scenes_read_the_same_without_the_cache(monkeypatch):
    cached = corpus_of(write_tiles(), {"model_gsd": 0.7}).train[1]
    monkeypatch.setattr(loading, "_MAX_CACHE_BYTES", 0)
    direct = corpus_of("data", {"model_gsd": 0.7}).train[1]
    box = cached.box._replace(top=-10, left=30)
    assert direct.cache is None
    assert np.array_equal(direct.read(box).stacked(), cached.read(box).stacked())
    assert (cached.read(box).mask[:10] == 255).all()


def test_a_brief_run_checks_all_labels_and_reads_imagery_when_it_is_drawn():
    pixels = painted(village(600, 600)) + np.random.default_rng(0).integers(0, 9, (3, 600, 600), np.uint8)
    pixels[:, :200] = 0
    write_tiles("data/val", count=1)
    write_pairs("data/train", count=3)
    for folder, values in ("images", pixels), ("before", pixels[:, ::-1]), ("masks", village(600, 600)):
        write_raster(f"data/train/{folder}/0.tif", values)
    brief = XBD | {"steps": 1, "batch_size": 2}
    lazy, eager = corpus_of("data", brief), corpus_of("data", XBD)
    assert [bool(scene.cache) for scene in lazy.scenes] == [False, False, False, True]
    assert np.array_equal(lazy.train[1].cell_counts, eager.train[1].cell_counts)
    for late, early in zip(lazy.scenes, eager.scenes, strict=True):
        assert np.array_equal(late.read(late.box).stacked(), early.read(early.box).stacked())
    assert (labels_of(lazy.train[0])[:200] == 255).all()
    write_raster("data/train/masks/0.tif", village(600, 600) + 9)
    with pytest.raises(InputError, match=r"0\.tif: holds the value 9"):
        corpus_of("data", brief)


def test_each_cell_is_counted():
    (scene,) = corpus_of(write_tiles(count=1), XBD).train
    for cell, counts in zip(scene.cells, scene.cell_counts, strict=True):
        assert counts.tolist() == np.bincount(village()[cell.within(scene.box)].ravel(), minlength=5).tolist()


def test_whole_places_are_held_out_with_both_their_phases():
    write_tiles(count=10, shape=(64, 64))
    for path in Path("data").glob("*/*.tif"):
        path.with_stem(f"other-{path.stem}").write_bytes(path.read_bytes())
    corpus = corpus_of("data")
    train, held = ({s.sample.image.stem[-1] for s in scenes} for scenes in (corpus.train, corpus.validation))
    assert (len(train), len(held), len(corpus.validation)) == (8, 2, 4)


def test_a_held_out_strip_has_no_labels_in_training():
    corpus = corpus_of(write_tiles(count=1))
    (train,), (held,) = corpus.train, corpus.validation
    assert (train.read(held.box).mask == 255).all()
    assert set(np.unique(held.read(held.box).mask)) == {0, 1, 2}


def test_a_held_out_strip_leaves_every_class_to_train_on():
    classes = village(200, 400)
    classes[:, :330][classes[:, :330] == 1] = 4
    (scene,) = corpus_of(
        write_raster("a.tif", painted(classes)), XBD, labels=write_raster("b.tif", classes)
    ).train
    assert (scene.read(scene.box).mask == 1).sum() > (classes == 1).sum() / 2


def test_a_mask_of_other_ground_is_refused():
    write_tiles()
    write_raster("data/masks/2.tif", village())
    with pytest.raises(InputError, match=r"2\.tif: its extent differs"):
        corpus_of("data")


@pytest.mark.parametrize(
    ("boxes", "fields", "cause"),
    [
        ([(900, 900, 950, 950)], {"damage": ["destroyed"]}, "do not overlap"),
        (HOUSES, {"damage": ["destroyed", "burnt"]}, "the class 'burnt'"),
        (HOUSES, {"grade": [1, 2]}, "--class-field. Its fields are: grade"),
    ],
)
def test_bad_polygons_are_named_with_their_cause(boxes, fields, cause):
    with pytest.raises(InputError, match=f"a.gpkg.*{cause}"):
        corpus_of(write_village(), XBD, labels=write_polygons("a.gpkg", boxes, **fields))
