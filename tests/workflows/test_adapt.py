import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import geoseg
from geoseg.data.layouts import find_images, find_samples
from geoseg.models.loading import load_model
from geoseg.training import loop
from geoseg.training.transfer_tasks import settings_for
from geoseg.training.validation import forgotten_classes
from geoseg_cli.train import train
from geoseg_cli.transfer import transfer
from tests.helpers import run
from tests.training_data import TINY, corpus_of, head, skip_export, write_polygons, write_tiles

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


@pytest.mark.parametrize("target_norm", [False, True])
def test_self_training_keeps_the_batch_statistics_unless_asked(model, target_norm, no_export):
    settings = SHORT | {"steps": 2, "target_norm": target_norm, "safeguard": False}
    geoseg.adapt(model, write_tiles(), write_tiles("new", 1), "m", method="iast", settings=settings)
    before, after = (load_file(Path(folder, "model.safetensors")) for folder in (model, "m"))
    means = [name for name in before if name.endswith("running_mean")]
    assert any(not torch.allclose(before[name], after[name]) for name in means) == target_norm


def test_the_starting_model_is_kept_when_a_class_collapses_on_the_target(no_export):
    source, target = write_tiles(), write_tiles("new", 1)
    geoseg.train(source, "start", settings=TINY | {"steps": 60, "colour": 0, "validations": 1})
    for name, changes in {
        "gentle": {},
        "harsh": {"entropy_weight": 100, "learning_rate": 0.1, "anchor": 0},
    }.items():
        result = geoseg.adapt("start", source, target, name, method="iast", settings=SHORT | changes)
        assert bool(result.forgotten) == torch.equal(head(name), head("start")) == (name == "harsh")


class Unsure(torch.nn.Module):
    """It just prefers the last class in the top `rows` of any window, and the first below."""

    def __init__(self, rows):
        super().__init__()
        self.rows, self.lead = rows, torch.nn.Parameter(torch.tensor(0.1))

    def forward(self, pixels):
        logits = torch.zeros(1, 5, *pixels.shape[2:])
        logits[:, 4, : self.rows] = logits[:, 0, self.rows :] = self.lead
        return logits


@pytest.mark.parametrize(("rows", "forgotten"), [(7, ["destroyed"]), (12, []), (30, [])])
def test_a_class_that_was_never_sure_collapses_when_half_its_area_goes(model, rows, forgotten):
    source = write_tiles()
    target = corpus_of(source, target=find_images(write_tiles("new", 1))).target
    found = forgotten_classes(Unsure(20), Unsure(rows), load_model(model), target, 2**20, lambda *_: None)
    assert found == forgotten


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


@pytest.mark.parametrize("keep", ["best", "worst-group"])
def test_a_class_that_the_labels_lack_does_not_choose_the_checkpoint(keep, no_export, monkeypatch):
    early, late = np.zeros((2, 1, 5, 5), int)
    early[0, :2, :2] = [[90, 0], [10, 0]]
    late[0, :2] = [[88, 1, 0, 0, 1], [3, 6, 0, 1, 0]]
    counts = iter([early, late])
    monkeypatch.setattr(loop, "validate", lambda *_: next(counts))
    assert geoseg.train(write_grouped(), "m", settings=TINY | {"steps": 2, "keep": keep}).kept_step == 2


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


def test_transfer_has_the_options_of_train_but_for_nodes():
    trains, transfers = ({option.name for option in command.params} for command in (train, transfer))
    assert trains - transfers == {"nodes"}


def test_a_task_runs_from_one_command_with_the_options_of_train(model):
    def in_each_tile(*boxes):
        return [np.add(box, (2000 * tile, 0, 2000 * tile, 0)) for tile in range(6) for box in boxes]

    buildings = in_each_tile((10, 10, 40, 40), (60, 50, 90, 80))
    labels = write_polygons("labels.gpkg", buildings, state=["no-damage", "destroyed"] * 6)
    area = write_polygons("area.gpkg", in_each_tile((0, 0, 160, 100)))
    Path("short.toml").write_text("\n".join(f"{key} = {value}" for key, value in SHORT.items()))
    command = ["transfer", write_grouped(), "-o", "b", "--recipe", "short.toml", "--task", "B"]
    command += ["--district", "district", "--target", "south", "--init", model, "--bands", "3,2,1"]
    command += ["--labels", labels, "--class-field", "state", "--area", area, "--set", "safeguard=false"]
    shown = run(*command).stdout
    assert all(
        word in shown for word in ("across-districts", "change from none", "cbst", "iast", "rural", "urban")
    )
    adapted = Path("b/across-districts/cbst")
    assert load_model(adapted).band_numbers == (3, 2, 1)
    assert load_model(adapted).architecture == load_model(model).architecture
    written = (adapted / "model.safetensors").stat().st_mtime_ns
    (result,) = json.loads(run(*command, "--json").stdout).values()
    assert result["overall"]["pixels"] == 2 * 160 * 100
    assert (adapted / "model.safetensors").stat().st_mtime_ns == written
    assert "other data or settings" in run(*command, "--seed", 1).stderr
