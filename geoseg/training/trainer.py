"""One run of the trainer, from samples to a model folder."""

import copy
import math
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from geoseg.errors import InputError
from geoseg.models.folder import INT8_FILE
from geoseg.rasters.sources import gdal_session
from geoseg.staging import check_outputs, file_ids, publish, work_folder
from geoseg.training.checkpoints import Checkpoint, Kept, Standing
from geoseg.training.corpus import Show, TrainingData, load_corpus
from geoseg.training.fitting import Hardware, autocast, explaining_lack_of_memory, fit
from geoseg.training.loop import TrainingRun
from geoseg.training.recipes import Recipe
from geoseg.training.results import FILES, write_results
from geoseg.training.start import (
    architecture_for,
    can_learn_pairs,
    check_batch_size,
    check_labels,
    check_teacher,
    initial_model,
    planned_model,
    starting_network,
    teacher_model,
)
from geoseg.training.validation import (
    LOG_FILE,
    Validation,
    confusion_of,
    forgotten_classes,
    labelled_windows,
    sample_size,
    validate,
)


@dataclass(frozen=True)
class Training:
    """The kept weights' validation scores. `kept_step` is 0 if the `init` model was the better one.

    `initial_miou` is that model's score, where it has the classes, and `trained_miou` the score after
    training. Those two may be `sampled` from the validation ground, of which the others cover all.
    `forgotten` names the classes that the `init` model found and the trained weights no longer do.
    """

    model: Path
    steps: int
    kept_step: int
    miou: float | None
    iou: dict[str, float | None]
    initial_miou: float | None
    trained_miou: float | None
    sampled: bool
    forgotten: list[str]
    gsd: float | None
    training_images: int
    validation_images: int
    target_images: int
    held_out: bool
    device: str
    seconds: float


def run_training(
    data: TrainingData,
    output: Path,
    recipe: Recipe,
    hardware: Hardware,
    overwrite: bool,
    show: Show,
) -> Training | None:
    """Across several nodes, only the first writes the model, and the others return None."""
    initial, teacher = initial_model(recipe), teacher_model(recipe)
    architecture = architecture_for(recipe, initial)
    check_batch_size(architecture, recipe)
    folder = output.resolve()
    if folder.is_file():
        raise InputError(f"-o {output}: is a file, and a model is a folder")
    outputs = [folder / name for name in FILES]
    read = [each.weights for each in (initial, teacher) if each and each.weights]
    check_outputs(outputs, file_ids(read), overwrite)
    node = int(os.environ.get("NODE_RANK", 0)) if hardware.nodes > 1 else 0
    with (
        explaining_lack_of_memory(),
        gdal_session(),
        work_folder(folder.with_name(f"{folder.name}-node{node}") if node else folder) as scratch,
    ):
        checkpoint = Checkpoint.at(folder.with_name(f"{folder.name}.geoseg-work") / "checkpoint.pt")
        data, recipe = checkpoint.as_begun(data, recipe)
        pairs = can_learn_pairs(architecture, recipe, initial)
        corpus = load_corpus(data, recipe, initial, scratch, show, pairs)
        show("Starting", 0, recipe.steps)
        model = planned_model(folder, architecture, corpus, recipe, initial)
        network, starts_trained = starting_network(
            model, recipe, initial, checkpoint.path.exists(), corpus.has_pairs
        )
        check_labels(corpus, data, recipe, starts_trained)
        if teacher:
            check_teacher(teacher, model, corpus.has_pairs)
        checkpoint = checkpoint.of_run(model, corpus, recipe, hardware.devices * hardware.nodes)
        run = TrainingRun(model, corpus, recipe, checkpoint, starts_trained, teacher)
        # Refused here, a checkpoint of another run gives its own message in place of a failed process's.
        checkpoint.load()
        fit(network, run, hardware, lambda message: show(*message, recipe.steps))
        if node:
            return None
        saved = checkpoint.load()
        assert saved is not None
        standing = Standing(**saved["standing"])
        assert standing.best is not None
        network, kept, forgotten = _better(
            network.to(hardware.device).eval(), standing.history[0], standing.best, run, show
        )
        sampled = int(confusion_of(kept).counts.sum()) >= run.validated_pixels
        if sampled:
            patches = labelled_windows(model, corpus.validation, math.inf, partial(show, "Scoring the model"))
            with autocast(hardware.device, recipe.precision):
                whole = validate(network, model, patches, corpus.groups).sum(axis=0)
            kept = {**kept, "counts": whole.tolist()}
        write_results(scratch, network, run, kept, standing.history, data.origin, initial, show)
        folder.mkdir(exist_ok=True)
        publish([scratch / name for name in FILES], outputs, scratch, optional=[INT8_FILE])
        for path in checkpoint.path, checkpoint.path.with_name(LOG_FILE):
            path.unlink()
    counts = confusion_of(kept)
    return Training(
        model=output,
        steps=standing.step,
        kept_step=kept["step"],
        miou=counts.miou(),
        iou=dict(zip(model.scheme.names, counts.class_ious(), strict=True)),
        initial_miou=confusion_of(standing.history[0]).miou() if starts_trained else None,
        trained_miou=confusion_of(standing.best["validation"]).miou(),
        sampled=sampled,
        forgotten=forgotten,
        gsd=model.gsd,
        training_images=len(corpus.train),
        validation_images=len(corpus.validation),
        target_images=len(corpus.target),
        held_out=corpus.held_out,
        device=hardware.device,
        seconds=round(standing.seconds, 1),
    )


def _better(
    initial: torch.nn.Module, first: Validation, best: Kept, run: TrainingRun, show: Show
) -> tuple[torch.nn.Module, Validation, list[str]]:
    """The network to keep, its validation, and the classes that training made it forget."""
    trained = copy.deepcopy(initial)
    trained.load_state_dict(best["weights"])
    if not (run.starts_trained and run.recipe.safeguard):
        return trained, best["validation"], []
    scenes, report = run.corpus.target or run.corpus.scenes, partial(show, "Comparing with the start")
    forgotten = forgotten_classes(initial, trained, run.model, scenes, sample_size(run.recipe), report)
    earlier, later = (confusion_of(each).miou() or 0 for each in (first, best["validation"]))
    # Scores on the source cannot show that not adapting would be better on the target.
    if forgotten or (later < earlier and not run.corpus.target):
        return initial, first, forgotten
    return trained, best["validation"], []
