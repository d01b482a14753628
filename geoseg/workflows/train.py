"""`train`: labelled imagery in, a model folder out."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from geoseg import defaults
from geoseg.errors import InputError
from geoseg.io.rasters import PathLike, gdal_session
from geoseg.io.staging import check_outputs, file_ids, publish, work_folder
from geoseg.models.model import Model
from geoseg.training.checkpoints import load_checkpoint
from geoseg.training.corpus import Corpus, DataOptions, load_corpus
from geoseg.training.fitting import fit, training_device
from geoseg.training.history import LOG_FILE, Record, confusion_of
from geoseg.training.recipes import Recipe, load_recipe
from geoseg.training.results import FILES, write_results
from geoseg.training.start import (
    architecture_for,
    check_batch_size,
    initial_model,
    planned_model,
    starting_network,
)
from geoseg.training.task import Job
from geoseg.workflows.progress import Progress, ProgressCallback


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
    held_out: bool
    device: str
    seconds: float


def train(
    data: PathLike,
    output: PathLike,
    *,
    recipe: PathLike = defaults.RECIPE,
    arch: str | None = None,
    encoder: str | None = None,
    init: PathLike | None = None,
    pretrained: bool | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    classes: PathLike | None = None,
    merge: PathLike | None = None,
    model_gsd: float | Literal["native"] | None = None,
    settings: Mapping[str, Any] | None = None,
    labels: PathLike | None = None,
    class_field: str | None = None,
    area: PathLike | None = None,
    gsd: float | None = None,
    bands: Sequence[int] | None = None,
    device: str = "auto",
    devices: int = 1,
    nodes: int = 1,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> Training | None:
    """Train a model on `data` and write it to the folder `output`, resuming an interrupted run.

    The keywords are the options of `geoseg train`; `settings` holds any other recipe keys.
    Across several `nodes`, only the first writes the model, and the others return None.
    """
    named: dict[str, Any] = {
        "arch": arch,
        "encoder": encoder,
        "init": init,
        "pretrained": pretrained,
        "steps": steps,
    }
    named |= {
        "batch_size": batch_size,
        "seed": seed,
        "classes": classes,
        "merge": merge,
        "model_gsd": model_gsd,
    }
    given = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in named.items() if v is not None}
    chosen = load_recipe(recipe, {**(settings or {}), **given})
    initial = initial_model(chosen)
    architecture = architecture_for(chosen, initial)
    check_batch_size(architecture, chosen)
    device = training_device(device, devices)
    folder = Path(output).resolve()
    if folder.is_file():
        raise InputError(f"-o {output}: is a file, and a model is a folder")
    outputs = [folder / name for name in FILES]
    check_outputs(outputs, file_ids([initial.weights] if initial and initial.weights else []), overwrite)
    options = DataOptions(
        Path(data), Path(labels) if labels else None, class_field, Path(area) if area else None, gsd, bands
    )
    node = int(os.environ.get("NODE_RANK", 0)) if nodes > 1 else 0
    show = progress or (lambda _: None)
    stage = "Training"

    def report(message: tuple[int, Record | None]) -> None:
        nonlocal stage
        step, record = message
        if record:
            stage = f"Training, mIoU {confusion_of(record).miou() or 0:.3f} at step {record['step']}"
        show(Progress(stage, step, chosen.steps))

    checkpoint = folder.with_name(f"{folder.name}.geoseg-work") / "checkpoint.pt"
    with (
        gdal_session(),
        work_folder(folder.with_name(f"{folder.name}-node{node}") if node else folder) as scratch,
    ):
        corpus = load_corpus(
            options, chosen, initial, scratch, lambda *done: show(Progress("Checking the data", *done))
        )
        model = planned_model(folder, architecture, corpus, chosen, initial)
        network, starts_trained = starting_network(model, chosen, initial, checkpoint.exists())
        fingerprint = _fingerprint(model, corpus, chosen, devices * nodes)
        job = Job(model, corpus, chosen, checkpoint, fingerprint, starts_trained)
        fit(network, job, device, devices, nodes, report)
        if node:
            return None
        state = load_checkpoint(checkpoint, fingerprint)
        assert state is not None
        _, seconds, _, history, best = state["progress"]
        network.load_state_dict(best["weights"])
        write_results(scratch, network, job, best["record"], history, options.data, initial)
        folder.mkdir(exist_ok=True)
        publish([scratch / name for name in FILES], outputs, scratch)
        for path in checkpoint, checkpoint.with_name(LOG_FILE):
            path.unlink()
    counts = confusion_of(best["record"])
    return Training(
        model=Path(output),
        steps=chosen.steps,
        kept_step=best["record"]["step"],
        miou=counts.miou(),
        iou=dict(zip(model.scheme.names, counts.class_ious(), strict=True)),
        initial_miou=confusion_of(history[0]).miou() if starts_trained else None,
        gsd=model.gsd,
        training_images=len(corpus.train),
        validation_images=len(corpus.validation),
        held_out=corpus.held_out,
        device=device,
        seconds=round(seconds, 1),
    )


def _fingerprint(model: Model, corpus: Corpus, recipe: Recipe, processes: int) -> str:
    """Changes with whatever would change the run, but not with where the data lies."""
    digest = hashlib.sha256(
        repr((model.architecture, model.scheme.names, model.gsd, recipe, processes)).encode()
    )
    for scene in corpus.train + corpus.validation:
        assert scene.cell_counts is not None
        image = scene.sample.image
        digest.update(repr((image.name, image.stat().st_size, scene.box, scene.hidden)).encode())
        digest.update(scene.cell_counts.tobytes())
    return digest.hexdigest()
