"""`transfer`: one of the fair-transfer paper's tasks, with no adaptation, CBST and IAST."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from geoseg import defaults
from geoseg.data.layouts import find_samples
from geoseg.data.samples import Sample, Where, chosen
from geoseg.errors import InputError
from geoseg.evaluation.matching import Matches
from geoseg.models.folder import DESCRIPTION_FILE
from geoseg.rasters.sources import PathLike, gdal_session
from geoseg.staging import drafting
from geoseg.training.corpus import TrainingData
from geoseg.training.fitting import Hardware
from geoseg.training.recipes import Recipe, load_recipe
from geoseg.training.trainer import run_training
from geoseg.training.transfer_tasks import Setting, settings_for
from geoseg.vectors.files import VectorFile
from geoseg.workflows.evaluate import AuditFiles, AuditOptions, Evaluation, write_audit
from geoseg.workflows.mapping import MapOptions
from geoseg.workflows.progress import Progress, ProgressCallback, reporter
from geoseg.workflows.sample_maps import map_samples

_PLAN_FILE = "plan.json"


def transfer(
    data: PathLike,
    output: PathLike,
    *,
    task: str,
    group_by: str | None = None,
    district: str | None = None,
    target: Sequence[str] = (),
    recipe: PathLike = defaults.TRANSFER_RECIPE,
    arch: str | None = None,
    encoder: str | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    classes: PathLike | None = None,
    merge: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    where: Where | None = None,
    device: str = "auto",
    devices: int = 1,
    overwrite: bool = False,
    progress: ProgressCallback | None = None,
) -> dict[str, Evaluation]:
    """Train, adapt and audit. Each setting, such as rural-to-urban, gets a folder in `output` and a result.

    The keywords are the options of `geoseg transfer`. Run again, it goes on from the finished models.
    """
    if task not in defaults.TASKS:
        raise InputError(f"--task must be one of {', '.join(defaults.TASKS)}, not {task}")
    named = {"arch": arch, "encoder": encoder, "classes": classes, "merge": merge, "group_by": group_by}
    loaded = load_recipe(
        recipe, settings or {}, named, {"steps": steps, "batch_size": batch_size, "seed": seed}
    )
    hardware = Hardware.of(device, devices, 1)
    samples = chosen(find_samples(Path(data)), where)
    results = {}
    for setting in settings_for(task, samples, loaded.group_by, district, target):
        folder = Path(output, re.sub(r"[^\w-]+", "_", setting.name))
        results[setting.name] = _run_setting(
            setting, Path(data), folder, loaded, hardware, overwrite, progress
        )
    return results


def _run_setting(
    setting: Setting,
    data: Path,
    folder: Path,
    recipe: Recipe,
    hardware: Hardware,
    overwrite: bool,
    progress: ProgressCallback | None,
) -> Evaluation:
    # All three go on from one start for equally long, so that longer training is not taken for adaptation.
    first_steps = max(1, round(recipe.source_only * recipe.steps))
    later = replace(recipe, steps=max(1, recipe.steps - first_steps), init=str(folder / "start"))
    unlabelled = [replace(sample, labels=None, touching=None) for sample in setting.target]
    runs: dict[str, tuple[Recipe, list[Sample]]]
    runs = {"start": (replace(recipe, steps=first_steps), []), "none": (later, [])}
    runs |= {method: (replace(later, method=method), unlabelled) for method in defaults.METHODS}
    _claim(folder, setting, recipe, list(runs), overwrite)
    matches = {}
    for name, (own, target) in runs.items():

        def show(step: Progress, name: str = name) -> None:
            reporter(progress)(f"{setting.name}, {name}: {step.task}", step.done, step.total)

        if not (folder / name / DESCRIPTION_FILE).exists():
            run_training(
                TrainingData(data, setting.source, target), folder / name, own, hardware, True, reporter(show)
            )
        if name != "start":
            mapping = MapOptions(model=folder / name, device=hardware.device)
            mapped = map_samples(setting.target, folder / "maps" / name, mapping, show)
            matches[name] = Matches([files.class_map for files in mapped], setting.target, [])
    options = AuditOptions(
        classes=recipe.classes, merge=recipe.merge, group_by=recipe.group_by, progress=progress
    )
    files = AuditFiles(folder, folder.name, has_zones=False)
    with gdal_session(), drafting(files.path("json"), files.written, True) as drafts:
        return write_audit(matches, options.reading(VectorFile.of(data, "truth")), options, files, drafts)


def _claim(folder: Path, setting: Setting, recipe: Recipe, runs: Sequence[str], overwrite: bool) -> None:
    """Make sure that any finished model in `folder` was made by this very plan."""
    images = {side: [s.image.name for s in getattr(setting, side)] for side in ("source", "target")}
    plan, path = json.dumps({"recipe": asdict(recipe), **images}, indent=2), folder / _PLAN_FILE
    finished = [description for name in runs if (description := folder / name / DESCRIPTION_FILE).exists()]
    same = path.is_file() and path.read_text(encoding="utf-8") == plan
    if finished and not same and not overwrite:
        raise InputError(
            f"{folder}: holds models from other data or settings. Give --overwrite, or another -o."
        )
    with drafting(path, [path], True) as drafts:
        for description in finished if overwrite else ():
            description.unlink()
        (drafts / path.name).write_text(plan, encoding="utf-8")
