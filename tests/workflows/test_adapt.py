import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import geoseg
from geoseg.data.layouts import find_samples
from geoseg.training import loop
from geoseg.training.transfer_tasks import settings_for
from tests.helpers import run
from tests.training_data import TINY, head, skip_export, write_tiles

SHORT = {"crop": 64, "batch_size": 4, "steps": 6, "rounds": 2, "validations": 1, "window": 128}
FAIR = {
    "group_balance": 1.0,
    "tilt": 1.0,
    "tilt_over": "groups",
    "group_thresholds": True,
    "keep": "worst-group",
}


def write_grouped(count=6):
    rows = [f"{n},{('urban', 'rural')[n % 2]},{'north' if n < 4 else 'south'}\n" for n in range(count)]
    (write_tiles(count=count) / "tiles.csv").write_text("name,group,district\n" + "".join(rows))
    return Path("data")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    return geoseg.train(write_tiles(folder / "data"), folder / "model", settings=TINY).model


no_export = pytest.fixture(skip_export)


@pytest.mark.parametrize("method", ["cbst", "iast"])
def test_target_labels_are_never_read_and_an_interrupted_run_resumes_exactly(
    model, method, no_export, monkeypatch
):
    write_grouped()
    options = {"method": method, "settings": SHORT | FAIR, "target_where": {"district": "south"}}
    result = geoseg.adapt(model, "data", "data", "first", **options)
    assert (result.training_images, result.target_images, result.kept_step) == (4, 2, 6)
    for number in 4, 5:
        Path(f"data/masks/{number}.tif").write_text("unreadable")

    def interrupt(progress):
        if progress.task.startswith("Training") and progress.done == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        geoseg.adapt(model, "data", "data", "second", progress=interrupt, **options)
    geoseg.adapt(model, "data", "data", "second", **options)
    assert torch.equal(head("first"), head("second"))
    geoseg.adapt(
        model, "data", "data", "third", **options | {"settings": SHORT | FAIR | {"target_weight": 0}}
    )
    assert not torch.equal(head("first"), head("third"))


def test_the_command_adapts_to_one_raster(model):
    target = write_tiles("new", 1) / "images/0.tif"
    changes = [word for key, value in SHORT.items() for word in ("--set", f"{key}={value}")]
    result = run(
        "adapt", model, "--source", write_tiles(), "--target", target, "-o", "m", "--method", "iast", *changes
    )
    assert "3 images and 1 unlabelled" in result.stdout
    assert "adapted by IAST" in geoseg.info("m").card.training_data
    assert load_file("m/model.safetensors").keys() == load_file(model / "model.safetensors").keys()


def test_a_model_of_other_classes_cannot_label_the_target(model):
    with pytest.raises(geoseg.InputError, match="does not map the source's classes"):
        geoseg.adapt(model, write_tiles(), write_tiles("new", 1), "m", classes="a,b,c,d,e")


def test_the_worst_group_chooses_the_checkpoint(no_export, monkeypatch):
    good, fair, poor = ([[right, 10 - right], [10 - right, right]] for right in (10, 7, 5))
    for keep, step in ("best", 1), ("worst-group", 2):
        counts = iter([[good, poor], [fair, fair]])
        monkeypatch.setattr(
            loop,
            "validate",
            lambda *_, c=counts: torch.nn.functional.pad(torch.tensor(next(c)), (0, 3, 0, 3)).numpy(),
        )
        assert (
            geoseg.train(write_grouped(), keep, settings=TINY | {"steps": 2, "keep": keep}).kept_step == step
        )


def test_a_run_stops_when_its_patience_is_spent(no_export, monkeypatch):
    scores = iter([5, 9, 7, 8, 10])
    monkeypatch.setattr(
        loop, "validate", lambda *_: np.ones((1, 5, 5), int) + next(scores) * np.eye(5, dtype=int)
    )
    result = geoseg.train(write_tiles(), "m", settings=TINY | {"steps": 5, "validations": 5, "patience": 2})
    assert (result.kept_step, result.steps) == (2, 4)


def test_an_anchor_keeps_its_share_of_the_initial_weights(model, no_export):
    for anchor in 0.0, 0.75:
        geoseg.train(
            write_tiles(),
            f"m{anchor}",
            init=model,
            settings=SHORT | {"anchor": anchor, "keep": "last", "safeguard": False},
        )
    initial = load_file(model / "model.safetensors")["segmentation_head.0.weight"]
    assert (head("m0.0") - initial).abs().max() > 1e-4
    assert torch.allclose(head("m0.75"), torch.lerp(head("m0.0"), initial, 0.75), atol=1e-6)


def names(samples):
    return "".join(sample.name for sample in samples)


def test_the_three_tasks_keep_source_and_target_apart():
    samples = find_samples(write_grouped(10))
    samples[9] = replace(samples[9], split="val")
    (same,) = settings_for("a", samples, "group", None, [])
    assert sorted(sample.attributes["group"] for sample in same.target) == ["rural", "urban"]
    assert sorted(names(same.source + same.target)) == list("012345678")
    (across,) = settings_for("b", samples, "group", "district", ["north"])
    assert (names(across.source), names(across.target)) == ("45678", "0123")
    both_ways = [
        (s.name, names(s.source), names(s.target)) for s in settings_for("c", samples, "group", None, [])
    ]
    assert both_ways == [("rural-to-urban", "1357", "02468"), ("urban-to-rural", "02468", "1357")]
    loveda = [replace(sample, scheme="loveda", split=sample.split or "train") for sample in samples]
    assert names(settings_for("b", loveda, "group", None, [])[0].target) == "9"
    with pytest.raises(geoseg.InputError, match="There are: north, south"):
        settings_for("b", samples, "group", "district", ["east"])


def test_a_task_runs_from_one_command_and_prints_its_table():
    settings = {key: value for key, value in (TINY | SHORT).items() if key != "arch_options"}
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    Path("tiny.toml").write_text(
        "\n".join([*lines, "arch_options = {encoder_depth = 3, decoder_channels = [8, 8, 8]}"])
    )
    command = ["transfer", write_grouped(), "-o", "b", "--recipe", "tiny.toml", "--task", "B"]
    command += ["--district", "district", "--target", "south"]
    shown = run(*command).stdout
    assert all(
        word in shown for word in ("across-districts", "change from none", "cbst", "iast", "rural", "urban")
    )
    written = Path("b/across-districts/cbst/model.safetensors").stat().st_mtime_ns
    (result,) = json.loads(run(*command, "--json").stdout).values()
    assert result["overall"]["pixels"] == 2 * 150 * 200
    assert Path("b/across-districts/cbst/model.safetensors").stat().st_mtime_ns == written
    assert "other data or settings" in run(*command, "--seed", 1).stderr
