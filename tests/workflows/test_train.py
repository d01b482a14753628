import csv
import hashlib
import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import timm
import torch
from safetensors.torch import load_file
from torchgeo.datasets import RasterDataset

import geoseg
from geoseg import defaults
from geoseg.models.architectures.layers import normalise
from geoseg.models.architectures.registry import load_network
from geoseg.models.loading import load_model
from geoseg.training import loop, results, validation
from tests.helpers import SAMPLE, painted, read_band, run, village, write_raster, write_village
from tests.training_data import TINY, corpus_of, head, skip_export, write_pairs, write_polygons, write_tiles

VERSION_1_SETTINGS = (
    "(Architecture(name='unet', options={'encoder_name': 'tu-test_resnet', 'encoder_depth': 3, "
    "'decoder_channels': [16, 16, 16], 'in_channels': 3, 'classes': 5}), ['background', 'no-damage', "
    "'minor-damage', 'major-damage', 'destroyed'], 0.5, Recipe(arch='unet', encoder='test_resnet', "
    "arch_options={'encoder_depth': 3, 'decoder_channels': [16, 16, 16]}, init=None, pretrained=False, "
    "classes='xbd', merge=None, model_gsd=None, resize=None, holdout=0.15, steps=12, batch_size=4, crop=64, "
    "rare_boost=0.75, scale=(0.8, 1.25), flips=True, rotate=0.0, colour=0.5, optimiser='adamw', "
    "learning_rate=0.02, encoder_rate=0.5, weight_decay=0.05, schedule='cosine', warmup=0.03, clip=3.0, "
    "average=0.998, anchor=0.5, freeze_norm=False, freeze_stride=1, dice=1.0, gap_weight=3.0, "
    "group_by='group', group_balance=0.0, tilt=0.0, tilt_over='classes', group_thresholds=False, "
    "method='cbst', keep_share=0.5, rounds=6, target_weight=0.5, source_only=0.4, validations=2, "
    "keep='best', patience=None, seed=0, precision='auto', window=1024, half_weights=False), 1)"
)
KILLED = """
import json, os, sys, geoseg, geoseg.training.loop
geoseg.training.loop.CHECKPOINT_SECONDS = 0
def kill(progress):
    if progress.task.startswith("Training") and progress.done == 8:
        os._exit(9)
geoseg.train("data", "resumed", settings=json.loads(sys.argv[1]), device="cpu", progress=kill)
"""
UNGUARDED = """
from pathlib import Path
from geoseg.data.layouts import find_samples
from geoseg.training import batches, corpus, recipes
print("started", flush=True)
recipe = recipes.Recipe(classes="xbd", crop=64, steps=1, batch_size=1)
data = corpus.TrainingData(Path("data"), find_samples(Path("data"), None))
scenes = corpus.load_corpus(data, recipe, None, Path(), lambda *_: None).train
loader = batches.batch_loader(batches.training_pools(scenes, recipe), recipe, range(20))
assert loader.num_workers
print(len(list(loader)))
"""


no_export = pytest.fixture(skip_export)


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def same_weights(first, second):
    return all(torch.equal(tensor, second[name]) for name, tensor in first.items())


def test_the_command_learns_and_leaves_a_model_that_predict_takes():
    lines = [f"{key} = {json.dumps(value)}" for key, value in TINY.items() if key != "arch_options"]
    Path("tiny.toml").write_text("\n".join(lines))
    shape = "arch_options={encoder_depth = 3, decoder_channels = [16, 16, 16]}"
    result = run("train", write_tiles(), "-o", "m", "--recipe", "tiny.toml", "--steps", 80, "--set", shape)
    assert result.exit_code == 0
    assert "held out" in result.stdout
    assert sorted(path.name for path in Path().iterdir()) == ["data", "m", "tiny.toml"]
    with Path("m/log.csv").open() as log:
        rows = list(csv.DictReader(log))
    assert [row["step"] for row in rows] == ["40", "80"]
    assert float(rows[-1]["iou_destroyed"]) > 0.85
    assert Path("m/curves.png").read_bytes().startswith(b"\x89PNG")
    prediction = geoseg.predict(write_village(), model="m")
    assert prediction.counts["destroyed"] == 15
    assert (read_band(prediction.class_map) == village()).mean() > 0.97
    assert "--overwrite" in run("train", "data", "-o", "m").stderr


def test_a_short_run_validates_on_a_sample_and_scores_the_kept_model_on_all(no_export, monkeypatch):
    write_tiles("data/train")
    write_tiles("data/val")
    settings = TINY | {"steps": 4, "keep": "last"}
    whole = geoseg.train("data", "whole", settings=settings)
    monkeypatch.setattr(validation, "_FEWEST_SAMPLED_PIXELS", 1)
    seen = []
    sampled = geoseg.train("data", "sampled", settings=settings, progress=seen.append)
    assert (whole.sampled, sampled.sampled) == (False, True)
    assert sampled.iou == whole.iou
    assert sampled.trained_miou != whole.trained_miou == whole.miou
    stages = {progress.task.split()[0].rstrip(",") for progress in seen}
    assert stages >= {"Opening", "Checking", "Validating", "Training", "Scoring", "Fitting", "Writing"}


def test_a_killed_run_resumes_exactly(no_export):
    write_tiles()
    settings = TINY | {"reuse": 3}  # so that it stops within a batch's steps
    assert subprocess.call([sys.executable, "-c", KILLED, json.dumps(settings)]) == 9
    with pytest.raises(geoseg.InputError, match="other data or settings"):
        geoseg.train("data", "resumed", settings=settings, seed=1)
    seen = []
    geoseg.train("data", "resumed", settings=settings, device="cpu", progress=seen.append)
    geoseg.train("data", "whole", settings=settings, device="cpu")
    assert min(progress.done for progress in seen if progress.task.startswith("Training")) == 8
    assert same_weights(weights("resumed"), weights("whole"))
    assert not Path("resumed.geoseg-work").exists()


def test_a_reused_batch_is_cut_afresh_for_each_step(no_export, monkeypatch):
    seen, cut = [], loop.random_crops

    def watched(batch, *others):
        crops = cut(batch, *others)
        seen.append((batch["image"].numpy().tobytes(), crops.pixels.numpy().tobytes()))
        return crops

    monkeypatch.setattr(loop, "random_crops", watched)
    geoseg.train(write_tiles(), "m", settings=TINY | {"steps": 5, "reuse": 2}, device="cpu")
    patches, crops = zip(*seen, strict=True)
    assert [patches.index(each) for each in patches] == [0, 0, 2, 2, 4]
    assert len(set(crops)) == 5


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a script needs a guard")
def test_a_script_with_no_main_guard_can_read_patches_in_workers():
    write_tiles()
    Path("script.py").write_text(UNGUARDED)
    assert subprocess.check_output([sys.executable, "script.py"], text=True).split() == ["started", "20"]


def test_a_teacher_teaches_what_the_labels_leave_out(no_export):
    geoseg.train(write_tiles(), "teacher", settings=TINY | {"steps": 80})
    classes = village(300, 400)
    image = write_raster("new.tif", painted(classes))
    silent = write_raster("silent.tif", np.where(classes == 4, 255, classes).astype(np.uint8))
    found = {}
    for name, teacher in ("alone", None), ("taught", "teacher"):
        geoseg.train(image, name, labels=silent, settings=TINY | {"steps": 60, "teacher": teacher})
        model = load_model(name)
        logits = load_network(model)(normalise(torch.from_numpy(painted(classes)[None]) / 255, model))
        found[name] = (logits[0].argmax(0).numpy()[classes == 4] == 4).mean()
    assert found["alone"] < 0.1 < 0.8 < found["taught"]
    assert "Its teacher was trained on" in model.card.training_data


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": "nowhere"}, "nowhere"),
        ({"teacher": "damage"}, "must have this run's resolution"),
        ({"teacher": "damage", "model_gsd": 0.47, "merge": "destroyed-or-not"}, "this run's classes"),
        ({"teacher": "damage-baseline", "model_gsd": 0.47}, "no head for pairs"),
    ],
)
def test_a_teacher_must_fit_the_run(settings, message):
    with pytest.raises(geoseg.InputError, match=message):
        geoseg.train(write_pairs(), "m", classes="xbd", pretrained=False, settings=settings)


def test_a_checkpoint_of_version_1_resumes_exactly(no_export, monkeypatch):
    """Keys that it did not know, as a built-in recipe may have gained, must not change the run."""
    settings = TINY | {"anchor": 0.5, "window": None, "drawn_damage": 0.5}

    def interrupt(progress):
        if progress.task.startswith("Training") and progress.done == 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    as_then = settings | {"window": 1024, "drawn_damage": 0.0}
    geoseg.train(write_tiles(), "whole", settings=as_then)
    with pytest.raises(KeyboardInterrupt):
        geoseg.train("data", "resumed", settings=as_then, progress=interrupt)
    state = torch.load(path := "resumed.geoseg-work/checkpoint.pt")
    standing = state.pop("standing")
    standing["best"]["record"] = standing["best"].pop("validation")
    digest = hashlib.sha256(VERSION_1_SETTINGS.encode())
    for scene in corpus_of("data", {"classes": "xbd"}).scenes:
        image = scene.sample.image
        digest.update(repr((image.name, image.stat().st_size, scene.box, scene.hidden, 0)).encode())
        digest.update(scene.cell_counts.tobytes())
    del state["began_in"]
    torch.save(
        state
        | {"format_version": 1, "fingerprint": digest.hexdigest(), "progress": tuple(standing.values())},
        path,
    )
    geoseg.train("data", "resumed", settings=settings)
    assert same_weights(weights("resumed"), weights("whole"))


def test_both_heads_learn_from_pairs_and_the_bands_are_remembered(no_export):
    settings = TINY | {"arch": "swift", "arch_options": {}, "steps": 60, "colour": 0, "validations": 1}
    result = geoseg.train(write_pairs(), "m", settings=settings, bands=[3, 2, 1])
    model = load_model("m")
    assert (model.takes_before, model.band_numbers) == (True, (3, 2, 1))
    assert result.iou["destroyed"] > 0.6
    after = torch.tensor(painted(village(128, 128))[::-1].copy())[None] / 255
    alone = load_network(model)(normalise(after, model))[0].argmax(0).numpy()
    assert (alone == village(128, 128)).mean() > 0.9
    # Trained on without pairs, the second head would no longer fit the trunk.
    geoseg.train(write_tiles("single"), "later", init="m", steps=1, settings={"crop": 64})
    assert (load_model("later").takes_before, load_model("later").band_numbers) == (False, (3, 2, 1))


def test_a_before_raster_needs_a_network_with_two_heads():
    labels = write_raster("labels.tif", village())
    with pytest.raises(geoseg.InputError, match="--arch swift"):
        geoseg.train(write_village(), "m", labels=labels, before=write_village("pre.tif"), settings=TINY)


def test_an_image_is_not_its_own_before_image():
    image, labels = write_village(), write_raster("labels.tif", village())
    with pytest.raises(geoseg.InputError, match="its own before image"):
        geoseg.train(image, "m", labels=labels, before=image, classes="xbd")


def test_a_torchgeo_data_set_is_trained_on(no_export):
    class Masks(RasterDataset):
        is_image = False

    dataset = RasterDataset(write_tiles() / "images") & Masks("data/masks")
    assert geoseg.train(dataset, "m", settings=TINY | {"steps": 60}).iou["destroyed"] > 0.7
    with pytest.raises(geoseg.InputError, match="no 'mask'"):
        geoseg.train(RasterDataset("data/images"), "other", settings=TINY)


def test_the_starting_model_is_kept_if_it_is_better_or_a_grade_is_forgotten(no_export):
    geoseg.train(write_tiles(), "start", settings=TINY | {"steps": 80})
    gentle = {
        "crop": 64,
        "batch_size": 4,
        "steps": 30,
        "keep": "last",
        "learning_rate": 0.02,
        "validations": 1,
    }
    ruined = run(
        "train",
        "data",
        "-o",
        "ruined",
        "--init",
        "start",
        "--steps",
        2,
        "--set",
        "crop=64",
        "--set",
        "learning_rate=3",
    )
    assert "starting model is kept" in ruined.stdout
    assert torch.equal(head("ruined"), head("start"))

    # The labels are silent on destroyed buildings, so their held-out part cannot show the loss.
    classes = village(300, 400)
    biased = write_raster("biased.tif", np.where(classes == 4, 255, classes).astype(np.uint8))
    image = write_raster("new.tif", painted(classes))
    forgetful = geoseg.train(image, "forgetful", labels=biased, init="start", settings=gentle)
    assert (forgetful.forgotten, forgetful.kept_step) == (["destroyed"], 0)
    assert torch.equal(head("forgetful"), head("start"))
    rehearsed = geoseg.train(
        image, "rehearsed", labels=biased, init="start", settings=gentle | {"rehearsal": 1.0}
    )
    assert rehearsed.forgotten == []


def test_two_processes_draw_different_patches_with_few_open_files(no_export, request, monkeypatch):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    request.addfinalizer(lambda: resource.setrlimit(resource.RLIMIT_NOFILE, limits))
    # Fewer than this small network has tensors.
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(psutil.Process().open_files()) + 80, limits[1]))
    write_tiles()
    # With no other randomness, two processes on the same patches would repeat one process's run.
    plain = {"flips": False, "scale": [1, 1], "colour": 0, "precision": "32", "steps": 4, "keep": "last"}
    seen = []
    geoseg.train("data", "one", settings=TINY | plain, device="cpu")
    monkeypatch.setattr(results, "write_log", log := Mock(wraps=results.write_log))
    geoseg.train("data", "two", settings=TINY | plain, device="cpu", devices=2, progress=seen.append)
    held_out = corpus_of("data", {"classes": "xbd"}).validation
    assert np.sum(log.call_args.args[1][-1]["counts"]) == sum(scene.labelled_pixels for scene in held_out)
    one, two = (weights(name)["segmentation_head.0.weight"] for name in ("one", "two"))
    assert (one - two).abs().max() > 1e-3
    assert max(progress.done for progress in seen if progress.task.startswith("Training")) == 4
    first, second = (json.loads(Path(name, "training.json").read_text()) for name in ("one", "two"))
    assert first["validation_images"] == second["validation_images"]


def test_fine_tuning_from_polygons_keeps_the_models_scale_classes_and_limits(no_export):
    boxes = [(left, top, left + 20, top + 14) for top in (8, 38, 68) for left in (6, 66, 126)]
    one_kind = write_polygons("standing.gpkg", boxes, damage=["no-damage"] * 9)
    with pytest.raises(geoseg.InputError, match="no damaged buildings"):
        geoseg.train(write_village(), "tuned", recipe="finetune", labels=one_kind)
    labels = write_polygons("drawn.gpkg", [*boxes, (36, 8, 56, 22)], damage=["no-damage"] * 9 + ["destroyed"])
    result = geoseg.train(
        write_village(), "tuned", recipe="finetune", labels=labels, steps=6, settings={"crop": 64}
    )
    tuned, initial = load_model("tuned"), load_model(defaults.MODEL)
    assert (tuned.gsd, tuned.scheme, tuned.card.licence) == (
        initial.gsd,
        initial.scheme,
        initial.card.licence,
    )
    assert initial.card.limits in tuned.card.limits and tuned.window == initial.window
    assert tuned.takes_before == initial.takes_before and tuned.calibration == initial.calibration
    assert result.miou >= result.initial_miou
    stem = "encoder.model.conv_stem.weight"
    assert torch.equal(weights("tuned")[stem], load_file(initial.weights)[stem].float())


def test_a_gpu_that_fills_up_after_the_last_step_says_what_to_do(monkeypatch):
    monkeypatch.setattr(results, "calibrate", Mock(side_effect=RuntimeError("MPS backend out of memory")))
    with pytest.raises(geoseg.GeosegError, match="Lower --batch-size"):
        geoseg.train(write_tiles(), "m", settings=TINY, steps=1)
    assert Path("m.geoseg-work/checkpoint.pt").exists()


def test_missing_pretrained_weights_stop_the_run(monkeypatch):
    create = timm.create_model

    def offline(*arguments, pretrained=False, **options):
        if pretrained:
            raise OSError("no connection")
        return create(*arguments, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(geoseg.InputError, match=r"pretrained weights.*no connection"):
        geoseg.train(write_tiles(), "m", settings=TINY, pretrained=True)
    assert [path.name for path in Path().iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": "nowhere"}, "no such file"),
        ({"data": SAMPLE}, "found no labelled images"),
        ({"init": "nothing"}, "--init nothing"),
        ({"init": "damage-baseline"}, "encoder is not the one asked for"),
        ({"arch": "deeplabv3plus", "batch_size": 1, "settings": {"pretrained": False}}, "--batch-size"),
        ({"devices": 999}, "--devices"),
    ],
)
def test_a_bad_call_stops_before_the_first_step(options, cause):
    with pytest.raises(geoseg.InputError, match=cause):
        geoseg.train(**{"data": write_tiles(), "output": "m", "settings": TINY} | options)
