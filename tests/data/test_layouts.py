"""Data as people and public data sets lay it out."""

import json
from pathlib import Path

import numpy as np
import pytest
import rasterio

from geoseg import InputError
from geoseg.data.layouts import find_samples
from geoseg.schemes import load_scheme
from tests.helpers import XBD, painted, village, write_raster
from tests.training_data import corpus_of, labels_of, write_tiles

CLASSES = village()
COLOURS = np.array([entry.rgb for entry in XBD.classes], np.uint8)


def write_pair(image, mask, values=CLASSES):
    write_raster(image, painted(CLASSES), crs=None)
    return write_raster(mask, values, crs=None)


@pytest.mark.parametrize(
    "values",
    [CLASSES, np.stack([CLASSES] * 3), COLOURS[CLASSES].transpose(2, 0, 1), CLASSES.astype(np.uint16)],
    ids=["index", "grey", "coloured", "16-bit"],
)
def test_masks_by_index_or_colour(values):
    write_pair("data/images/a.jpg", "data/masks/a.png", values)
    corpus = corpus_of("data", {"classes": "xbd"})
    assert np.array_equal(labels_of(corpus.train[0]), CLASSES)
    assert corpus.gsd is None


def test_a_palettes_colours_win_over_its_numbering():
    write_raster("data/images/a.png", painted(CLASSES), crs=None)
    with rasterio.open(write_raster("data/masks/a.tif", 4 - CLASSES, crs=None), "r+") as mask:
        mask.write_colormap(1, dict(enumerate(map(tuple, COLOURS[::-1]))))
    assert np.array_equal(labels_of(corpus_of("data", {"classes": "xbd"}).train[0]), CLASSES)


def test_unnamed_classes_keep_their_values():
    assert corpus_of(write_tiles()).scheme.names_by_id == {0: "class-0", 1: "class-1", 4: "class-4"}


def test_loveda_keeps_its_groups_and_ignores_zero_and_test():
    for split in "Train", "Val":
        for group in "Urban", "Rural":
            write_pair(
                f"l/{split}/{group}/images_png/1.png", f"l/{split}/{group}/masks_png/1.png", CLASSES * 7 // 4
            )
    write_raster("l/Test/Urban/images_png/9.png", painted(CLASSES), crs=None)
    corpus = corpus_of("l")
    assert (corpus.scheme.name, corpus.gsd, corpus.held_out) == ("loveda", 0.3, False)
    for scenes in corpus.train, corpus.validation:
        assert [scene.sample.attributes["group"] for scene in scenes] == ["urban", "rural"]
    assert np.array_equal(labels_of(corpus.train[0]), np.array([255, 0, 0, 0, 6])[CLASSES])


@pytest.mark.parametrize(
    ("scheme", "value", "name"),
    [
        ("rescuenet-2021", 6, "destroyed"),
        ("rescuenet-2023", 5, "destroyed"),
        ("hrud", 4, "building-destroyed"),
        ("floodnet", 1, "building-flooded"),
    ],
)
def test_rescuenet_folders_need_their_version(scheme, value, name):
    for split in "train", "val":
        folder = f"r/{split}/{split}"
        write_pair(f"{folder}-org-img/7.jpg", f"{folder}-label-img/7_lab.png", np.full_like(CLASSES, value))
    with pytest.raises(InputError, match="Say which with --classes"):
        corpus_of("r")
    corpus = corpus_of("r", {"classes": scheme})
    assert corpus.scheme.names[labels_of(corpus.validation[0])[0, 0]] == name


def test_the_papers_merge_and_size():
    write_pair(
        "r/train-org-img/7.jpg", "r/train-label-img/7_lab.png", np.array([0, 5, 0, 0, 6], np.uint8)[CLASSES]
    )
    corpus = corpus_of("r", {"classes": "rescuenet-2021", "merge": "hrud", "resize": 713})
    assert corpus.scheme == load_scheme("hrud")
    assert labels_of(corpus.train[0]).shape == (713, 713)
    assert set(np.unique(labels_of(corpus.train[0]))) == {0, 3, 4}


def test_xbd_takes_post_event_grades_and_ignores_unclassified_buildings():
    squares = {"minor-damage": "0 0, 9 0, 9 9, 0 9, 0 0", "un-classified": "20 0, 29 0, 29 9, 20 9, 20 0"}
    buildings = [
        {"wkt": f"POLYGON (({ring}))", "properties": {"subtype": key}} for key, ring in squares.items()
    ]
    Path("x/labels").mkdir(parents=True)
    for phase in "pre", "post":
        write_raster(f"x/images/quake_01_{phase}_disaster.png", painted(CLASSES), crs=None)
        Path(f"x/labels/quake_01_{phase}_disaster.json").write_text(
            json.dumps({"features": {"xy": buildings}})
        )
    (scene,) = corpus_of("x").train
    assert labels_of(scene)[4, [4, 14, 24]].tolist() == [2, 0, 255]
    assert scene.sample.before == Path("x/images/quake_01_pre_disaster.png")


def test_before_images_are_twins_or_lie_in_their_own_folder():
    for name in "a_post", "a_pre", "b_post", "c_post", "d", "postbox":
        write_pair(f"data/images/{name}.png", f"data/masks/{name}.png")
    for name in "images/b_pre.png", "before/c_pre.tif", "before/d.tif":
        write_raster(f"data/{name}", painted(CLASSES))
    assert {sample.name: sample.before for sample in find_samples(Path("data"))} == {
        "a_post": Path("data/images/a_pre.png"),
        "a_pre": None,
        "b_post": Path("data/images/b_pre.png"),
        "c_post": Path("data/before/c_pre.tif"),
        "d": Path("data/before/d.tif"),
        "postbox": None,
    }


def test_images_that_the_table_lists_as_unlabelled_are_left_out_aloud(caplog):
    caplog.set_level("INFO")
    write_pair("data/images/a.png", "data/masks/a.png")
    write_raster("data/images/b.png", painted(CLASSES), crs=None)
    Path("data/tiles.csv").write_text("name,labelled\na,True\nb,False\n")
    assert [sample.name for sample in find_samples(Path("data"))] == ["a"]
    assert "Left out 1 images" in caplog.text


@pytest.mark.parametrize(
    "table",
    [
        "name,split,gsd_m\na,train,0.25\nb,val,0.5\nc,test,1\n",
        "\ufeffTiles\r\nName; Split; GSD m\r\nb.png; VAL; 0.5\r\na; train; 0.25\r\nc;test\r\n",
    ],
)
def test_a_table_gives_scales_and_splits(table):
    for name in "abc":
        write_pair(f"data/images/{name}.png", f"data/masks/{name}.png")
    Path("data/tiles.csv").write_bytes(table.encode())
    corpus = corpus_of("data", {"model_gsd": 0.5})
    assert [scene.box.shape for scene in corpus.train] == [(75, 100)]
    assert [scene.box.shape for scene in corpus.validation] == [(150, 200)]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (None, r"1\.tif: has no mask"),
        (CLASSES[:100], r"1\.png: is 200 x 100 px, and its image is 200 x 150"),
        (CLASSES * 2, r"1\.png: holds the value 8"),
        (painted(CLASSES), r"1\.png: holds the colour #3c3c3c"),
    ],
)
def test_a_bad_mask_is_named_with_its_cause(values, cause):
    (write_tiles() / "masks/1.tif").unlink()
    if values is not None:
        write_raster("data/masks/1.png", values, crs=None)
    with pytest.raises(InputError, match=cause):
        corpus_of("data", {"classes": "xbd"})


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0,vall,0.5", "line 2: split is 'vall'"),
        ("0,val,0,5", "line 2: has more cells"),
        ("0,val,half", "line 2: gsd_m is 'half'"),
        ("0,val,0.5\n0,train,0.5", "line 3: '0' is listed twice"),
    ],
)
def test_an_ambiguous_table_names_its_line(rows, cause):
    (write_tiles() / "tiles.csv").write_text(f"name,split,gsd_m\n{rows}\n")
    with pytest.raises(InputError, match=cause):
        corpus_of("data")


def test_validation_images_alone_are_never_trained_on():
    write_tiles("data/val")
    for data in "data", "data/val":
        with pytest.raises(InputError, match="only validation or test images"):
            corpus_of(data)


@pytest.mark.parametrize(("folder", "scheme"), [("loveda-sample", "loveda"), ("xbd-native", "xbd")])
def test_real_data_sets_as_distributed(shared, folder, scheme):
    corpus = corpus_of(shared / "data" / folder)
    assert corpus.scheme.name == scheme
    assert len(np.unique(labels_of(corpus.train[0]))) > 1


def splits_in(data):
    return {sample.name: sample.split for sample in find_samples(Path(data))}


def test_every_split_is_found_under_its_usual_names():
    for folder in "tier1", "tier3", "hold", "Test", "validation_set", "train_images_labels_targets/train":
        write_pair(
            f"data/{folder}/images/{Path(folder).name}.png", f"data/{folder}/masks/{Path(folder).name}.png"
        )
    write_pair("data/images/loose.png", "data/masks/loose.png")
    assert splits_in("data") == {
        "loose": None,
        **dict.fromkeys(["tier1", "tier3", "train"], "train"),
        **dict.fromkeys(["hold", "Test"], "test"),
        "validation_set": "val",
    }


def test_rescuenet_as_distributed():
    for folder, split in ("trainset", "train"), ("validationset", "val"), ("testset", "test"):
        start = f"r/segmentation-{folder}/{split}"
        write_pair(f"{start}-org-img/{split}.jpg", f"{start}-label-img/{split}_lab.png")
    assert splits_in("r") == {"train": "train", "val": "val", "test": "test"}
    assert splits_in("r/segmentation-testset") == {"test": "test"}


@pytest.mark.parametrize(
    ("files", "table", "said"),
    [
        (["extra/images/b.png", "extra/masks/b.png"], None, "extra is left out"),
        (["val/img/b.png", "val/ann/b.png"], None, "val is left out"),
        (["train/masks/b.png"], None, "b.png has no image"),
        (["test/images/b.png"], None, "no labels, such as data/test/images/b.png"),
        ([], "name,split\na,train\nb,val\n", "line 3: no image is called 'b'"),
    ],
)
def test_nothing_is_passed_over_silently(caplog, files, table, said):
    caplog.set_level("INFO")
    write_pair("data/train/images/a.png", "data/train/masks/a.png")
    for name in files:
        write_raster(f"data/{name}", CLASSES, crs=None)
    if table:
        Path("data/tiles.csv").write_text(table)
    assert splits_in("data") == {"a": "train"}
    assert said in caplog.text.replace("\\", "/")


@pytest.mark.parametrize(
    ("row", "cause"),
    [("aa,val", "no image is called 'aa', and the image 'a' has no row"), ("a,val", "but .* lies in train")],
)
def test_a_row_that_would_leak_a_validation_image_is_refused(row, cause):
    write_pair("data/train/images/a.png", "data/train/masks/a.png")
    Path("data/tiles.csv").write_text(f"name,split\n{row}\n")
    with pytest.raises(InputError, match=cause):
        splits_in("data")
