"""One run of the trainer, from samples to a model folder."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from geoseg.errors import InputError
from geoseg.models.folder import INT8_FILE
from geoseg.models.model import Model
from geoseg.rasters.sources import gdal_session
from geoseg.staging import check_outputs, file_ids, publish, work_folder
from geoseg.training.checkpoints import load_checkpoint
from geoseg.training.corpus import Corpus, TrainingData, load_corpus
from geoseg.training.fitting import Hardware, fit
from geoseg.training.history import LOG_FILE, Record, confusion_of
from geoseg.training.recipes import Recipe
from geoseg.training.results import FILES, write_results
from geoseg.training.start import (
    architecture_for,
    check_batch_size,
    check_fine_tuning_labels,
    initial_model,
    planned_model,
    starting_network,
)
from geoseg.training.task import TrainingRun


@dataclass(frozen=True)
class Training:
    """The kept weights' validation scores. `initial_miou` is the `init` model's, where it has the classes."""

    model: Path
    steps: int
    kept_step: int
    miou: float | None
    iou: dict[str, float | None]
    initial_miou: float | None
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
    show: Callable[[str, int, int], None],
) -> Training | None:
    """Across several nodes, only the first writes the model, and the others return None."""
    initial = initial_model(recipe)
    architecture = architecture_for(recipe, initial)
    check_batch_size(architecture, recipe)
    folder = output.resolve()
    if folder.is_file():
        raise InputError(f"-o {output}: is a file, and a model is a folder")
    outputs = [folder / name for name in FILES]
    check_outputs(outputs, file_ids([initial.weights] if initial and initial.weights else []), overwrite)
    node = int(os.environ.get("NODE_RANK", 0)) if hardware.nodes > 1 else 0
    stage = "Training"

    def report(message: tuple[int, Record | None]) -> None:
        nonlocal stage
        step, record = message
        if record:
            stage = f"Training, mIoU {confusion_of(record).miou() or 0:.3f} at step {record['step']}"
        show(stage, step, recipe.steps)

    checkpoint = folder.with_name(f"{folder.name}.geoseg-work") / "checkpoint.pt"
    with (
        gdal_session(),
        work_folder(folder.with_name(f"{folder.name}-node{node}") if node else folder) as scratch,
    ):
        corpus = load_corpus(
            data, recipe, initial, scratch, lambda done, total: show("Checking the data", done, total)
        )
        model = planned_model(folder, architecture, corpus, recipe, initial)
        network, starts_trained = starting_network(model, recipe, initial, checkpoint.exists())
        if corpus.target and not starts_trained:
            raise InputError(
                f"{recipe.init}: does not map the source's classes ({', '.join(corpus.scheme.names)}), so it "
                "cannot label the target. Train it on the source first."
            )
        if starts_trained and recipe.anchor:
            check_fine_tuning_labels(corpus, data.origin)
        fingerprint = _fingerprint(model, corpus, recipe, hardware.devices * hardware.nodes)
        job = TrainingRun(model, corpus, recipe, checkpoint, fingerprint, starts_trained)
        fit(network, job, hardware, report)
        if node:
            return None
        state = load_checkpoint(checkpoint, fingerprint)
        assert state is not None
        _, seconds, _, history, best = state["progress"]
        network.load_state_dict(best["weights"])
        write_results(
            scratch, network.to(hardware.device), job, best["record"], history, data.origin, initial
        )
        folder.mkdir(exist_ok=True)
        publish([scratch / name for name in FILES], outputs, scratch, optional=[INT8_FILE])
        for path in checkpoint, checkpoint.with_name(LOG_FILE):
            path.unlink()
    counts = confusion_of(best["record"])
    return Training(
        model=output,
        steps=history[-1]["step"],
        kept_step=best["record"]["step"],
        miou=counts.miou(),
        iou=dict(zip(model.scheme.names, counts.class_ious(), strict=True)),
        initial_miou=confusion_of(history[0]).miou() if starts_trained else None,
        gsd=model.gsd,
        training_images=len(corpus.train),
        validation_images=len(corpus.validation),
        target_images=len(corpus.target),
        held_out=corpus.held_out,
        device=hardware.device,
        seconds=round(seconds, 1),
    )


def _fingerprint(model: Model, corpus: Corpus, recipe: Recipe, processes: int) -> str:
    """Changes with whatever would change the run, but not with where the data lies."""
    digest = hashlib.sha256(
        repr((model.architecture, model.scheme.names, model.gsd, recipe, processes)).encode()
    )
    for scene in corpus.scenes:
        assert scene.cell_counts is not None
        image = scene.sample.image
        digest.update(repr((image.name, image.stat().st_size, scene.box, scene.hidden, scene.group)).encode())
        digest.update(scene.cell_counts.tobytes())
    return digest.hexdigest()
