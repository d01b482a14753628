"""The model folder that a finished run leaves."""

import json
from dataclasses import asdict, replace
from pathlib import Path

import torch

from geoseg.models.folder import DESCRIPTION_FILE, GRAPH_FILE, INT8_FILE, WEIGHTS_FILE
from geoseg.models.model import Card, Model
from geoseg.models.saving import save_model
from geoseg.training.calibration import calibrate
from geoseg.training.history import CURVES_FILE, LOG_FILE, Record, confusion_of, draw_curves, write_log
from geoseg.training.quantising import add_int8
from geoseg.training.task import TrainingRun

RUN_FILE = "training.json"
# The description comes last: a folder without it is not taken for a model.
FILES = (WEIGHTS_FILE, GRAPH_FILE, INT8_FILE, LOG_FILE, CURVES_FILE, RUN_FILE, DESCRIPTION_FILE)


def write_results(
    folder: Path,
    network: torch.nn.Module,
    job: TrainingRun,
    kept: Record,
    history: list[Record],
    data: Path,
    initial: Model | None,
) -> None:
    corpus, recipe, counts = job.corpus, job.recipe, confusion_of(kept)
    ious = {f"IoU {name}": iou for name, iou in zip(corpus.scheme.names, counts.class_ious(), strict=True)}
    scores = {
        name: round(score, 4) for name, score in {"mIoU": counts.miou(), **ious}.items() if score is not None
    }
    validated = (
        "ground held out from them" if corpus.held_out else f"{len(corpus.validation)} validation images"
    )
    if corpus.target:
        validated += f". It was adapted by {recipe.method.upper()} to {len(corpus.target)} unlabelled images"
    card = Card(
        description=f"Trained for {kept['step']} steps"
        + (f", starting from {initial.name}." if initial else "."),
        training_data=f"{len(corpus.train)} images of {data.resolve().name}. The scores are on {validated}.",
        scores=scores,
        limits="The model was validated only on imagery like its training data.",
        licence=initial.card.licence if initial else None,
    )
    calibration = calibrate(network, job.model, corpus.validation)
    save_model(network, replace(job.model, card=card, calibration=calibration), folder, recipe.half_weights)
    add_int8(folder, corpus)
    write_log(folder, history, corpus.scheme)
    draw_curves(folder, history, corpus.scheme)
    # Models get shared, so only the last part of a path is kept.
    paths = {key: Path(path).name for key in ("init", "classes", "merge") if (path := getattr(recipe, key))}
    run = {
        "recipe": asdict(recipe) | paths,
        "kept_step": kept["step"],
        "validation_images": sorted(scene.sample.image.name for scene in corpus.validation),
    }
    (folder / RUN_FILE).write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
