import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file

import geoseg
from geoseg import defaults
from geoseg.models.loading import load_model
from tests.helpers import SAMPLE, read_band, run, village, write_village
from tests.training_data import TINY, write_polygons, write_tiles

KILLED = """
import json, os, sys, geoseg, geoseg.training.task
geoseg.training.task.CHECKPOINT_SECONDS = 0
def kill(progress):
    if progress.task.startswith("Training") and progress.done == 8:
        os._exit(9)
geoseg.train("data", "resumed", settings=json.loads(sys.argv[1]), device="cpu", progress=kill)
"""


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


def test_a_killed_run_resumes_exactly():
    write_tiles()
    assert subprocess.call([sys.executable, "-c", KILLED, json.dumps(TINY)]) == 9
    with pytest.raises(geoseg.InputError, match="other data or settings"):
        geoseg.train("data", "resumed", settings=TINY, seed=1)
    seen = []
    geoseg.train("data", "resumed", settings=TINY, device="cpu", progress=seen.append)
    geoseg.train("data", "whole", settings=TINY, device="cpu")
    assert min(progress.done for progress in seen if progress.task.startswith("Training")) == 8
    assert same_weights(weights("resumed"), weights("whole"))
    assert not Path("resumed.geoseg-work").exists()


def test_two_processes_draw_different_patches():
    write_tiles()
    # With no other randomness, two processes on the same patches would repeat one process's run.
    plain = {"flips": False, "scale": [1, 1], "colour": 0, "precision": "32", "steps": 4, "keep": "last"}
    seen = []
    geoseg.train("data", "one", settings=TINY | plain, device="cpu")
    geoseg.train("data", "two", settings=TINY | plain, device="cpu", devices=2, progress=seen.append)
    one, two = (weights(name)["segmentation_head.0.weight"] for name in ("one", "two"))
    assert (one - two).abs().max() > 1e-3
    assert seen[-1].done == 4
    first, second = (json.loads(Path(name, "training.json").read_text()) for name in ("one", "two"))
    assert first["validation_images"] == second["validation_images"]


def test_fine_tuning_from_polygons_keeps_the_models_scale_classes_and_licence():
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
    assert result.kept_step == 6 and result.initial_miou is not None
    stem = "encoder.model.conv_stem.weight"
    assert torch.equal(weights("tuned")[stem], load_file(initial.weights)[stem].float())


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
