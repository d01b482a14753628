"""The model folder that a finished run leaves."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from geoseg.models.folder import DESCRIPTION_FILE, GRAPH_FILE, INT8_FILE, WEIGHTS_FILE
from geoseg.models.model import Card, Model
from geoseg.models.saving import save_model
from geoseg.schemes import Scheme
from geoseg.training.calibration import calibrate
from geoseg.training.corpus import Show
from geoseg.training.loop import TrainingRun
from geoseg.training.quantising import add_int8
from geoseg.training.validation import (
    LOG_FILE,
    Validation,
    confusion_of,
    labelled_windows,
    sample_size,
    write_log,
)

CURVES_FILE = "curves.png"
RUN_FILE = "training.json"
_BARELY_TRAINED_PIXELS = 2**24
_OWN_LIMIT = "The model was validated only on imagery like its training data."
# The description comes last: a folder without it is not taken for a model.
FILES = (WEIGHTS_FILE, GRAPH_FILE, INT8_FILE, LOG_FILE, CURVES_FILE, RUN_FILE, DESCRIPTION_FILE)


def write_results(
    folder: Path,
    network: torch.nn.Module,
    run: TrainingRun,
    kept: Validation,
    history: list[Validation],
    data: Path,
    initial: Model | None,
    show: Show,
) -> None:
    corpus, recipe = run.corpus, run.recipe
    pixels = sample_size(recipe)
    # Its weights are still the starting model's or near them, and that model had more ground to fit to.
    is_barely_trained = run.starts_trained and pixels < _BARELY_TRAINED_PIXELS
    calibration = dict(initial.calibration) if initial and run.starts_trained else {}
    if not (is_barely_trained and calibration):
        patches = labelled_windows(
            run.model, corpus.validation, pixels, partial(show, "Fitting the confidence")
        )
        calibration |= calibrate(network, run.model, patches)
    model = replace(run.model, card=_card(run, kept, data, initial), calibration=calibration)
    show("Writing the model", 0, 1)
    shares_graph = save_model(network, model, folder, recipe.half_weights, like=initial)
    show("Writing the model", 1, 1)
    ranges = initial.int8 if initial and shares_graph else None
    if ranges and kept["step"] == 0:
        shutil.copyfile(ranges, folder / INT8_FILE)
    else:
        add_int8(folder, corpus, show, pixels, ranges if is_barely_trained else None)
    write_log(folder, history, corpus.scheme)
    _draw_curves(folder, history, corpus.scheme)
    # Models get shared, so only the last part of a path is kept.
    keys = "init", "teacher", "classes", "merge"
    paths = {key: Path(path).name for key in keys if (path := getattr(recipe, key))}
    settings = {
        "recipe": asdict(recipe) | paths,
        "kept_step": kept["step"],
        "validation_images": sorted(scene.sample.image.name for scene in corpus.validation),
    }
    (folder / RUN_FILE).write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def _card(run: TrainingRun, kept: Validation, data: Path, initial: Model | None) -> Card:
    """A model keeps its start's limits, and the credits and the licence of its start and its teacher."""
    corpus, counts, parent = run.corpus, confusion_of(kept), initial.card if initial else Card()
    ious = {f"IoU {name}": iou for name, iou in zip(corpus.scheme.names, counts.class_ious(), strict=True)}
    validated = (
        "ground held out from them" if corpus.held_out else f"{len(corpus.validation)} validation images"
    )
    training_data = f"{len(corpus.train)} images of {data.resolve().name}. The scores are on {validated}."
    if corpus.target:
        training_data += (
            f" It was adapted by {run.recipe.method.upper()} to {len(corpus.target)} unlabelled images."
        )
    if parent.training_data:
        training_data += f" The model that it started from was trained on: {parent.training_data}"
    teacher = run.teacher.card if run.teacher else Card()
    if teacher.training_data:
        training_data += f" Its teacher was trained on: {teacher.training_data}"
    limits = parent.limits or ""
    return Card(
        description=f"Trained for {kept['step']} steps"
        + (f", starting from {initial.name}." if initial else "."),
        training_data=training_data,
        scores={
            name: round(iou, 4) for name, iou in {"mIoU": counts.miou(), **ious}.items() if iou is not None
        },
        limits=limits if _OWN_LIMIT in limits else f"{_OWN_LIMIT} {limits}".strip(),
        licence="; ".join(dict.fromkeys(filter(None, (parent.licence, teacher.licence)))) or None,
    )


def _draw_curves(folder: Path, history: Sequence[Validation], scheme: Scheme) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 4), layout="constrained")
    loss, iou = figure.subplots(1, 2)
    steps, counts = [each["step"] for each in history], [confusion_of(each) for each in history]
    loss.plot(steps, np.array([each["loss"] for each in history], float), "o-", color="black")
    loss.set(title="Training loss", xlabel="Step")
    for entry, values in zip(
        scheme.classes, np.array([c.class_ious() for c in counts], float).T, strict=True
    ):
        colour = "#bbbbbb" if min(entry.rgb) > 220 else entry.colour
        iou.plot(steps, values, ".-", color=colour, label=" " + entry.name.replace("$", r"\$"))
    iou.plot(steps, np.array([c.miou() for c in counts], float), "o-", color="black", label=" mean")
    iou.set(title="Validation IoU", xlabel="Step", ylim=(0, 1))
    iou.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(folder / CURVES_FILE, dpi=100)
