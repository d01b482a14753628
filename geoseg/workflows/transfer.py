"""`transfer`: one of the fair-transfer paper's tasks, with no adaptation, CBST and IAST."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from geoseg import defaults
from geoseg.data.samples import Sample
from geoseg.errors import InputError, as_path
from geoseg.evaluation.matching import Matches
from geoseg.models.folder import DESCRIPTION_FILE
from geoseg.rasters.sources import PathLike, gdal_session
from geoseg.staging import drafting
from geoseg.training.recipes import Recipe
from geoseg.training.trainer import run_training
from geoseg.training.transfer_tasks import Setting, settings_for
from geoseg.vectors.files import VectorFile
from geoseg.workflows import keywords_of
from geoseg.workflows.evaluate import AuditFiles, AuditOptions, Evaluation, write_audit
from geoseg.workflows.mapping import MapOptions
from geoseg.workflows.progress import Progress, reporter
from geoseg.workflows.sample_maps import map_samples
from geoseg.workflows.train import TrainOptions

_PLAN_FILE = "plan.json"
_DATA_OPTIONS = "labels", "footprints", "class_field", "area", "gsd", "bands", "before"


@dataclass(frozen=True, kw_only=True)
class TransferOptions(TrainOptions):
    task: str
    recipe: PathLike = defaults.TRANSFER_RECIPE
    group_by: str | None = None
    district: str | None = None
    target: Sequence[str] = ()


@keywords_of(TransferOptions)
def transfer(data: PathLike, output: PathLike, **keywords: Any) -> dict[str, Evaluation]:
    """Train, adapt and audit. Each setting, such as rural-to-urban, gets a folder in `output` and a result.

    The keywords are the options of `geoseg transfer`. Run again, it goes on from the finished models.
    """
    options, origin = TransferOptions(**keywords), as_path(data, "the data")
    if options.task not in defaults.TASKS:
        raise InputError(f"--task must be one of {', '.join(defaults.TASKS)}, not {options.task}")
    if options.nodes > 1:
        raise InputError("transfer runs on one machine")
    recipe = options.loaded_recipe()
    samples = [
        replace(sample, gsd=options.gsd or sample.gsd)
        for sample in options.samples_in(origin)
        if sample.split != "test"
    ]
    if not samples:
        raise InputError(f"{origin}: holds only test images, which are never trained on")
    results = {}
    for setting in settings_for(options.task, samples, recipe.group_by, options.district, options.target):
        folder = as_path(output, "-o") / re.sub(r"[^\w-]+", "_", setting.name)
        results[setting.name] = _run_setting(setting, origin, folder, recipe, options)
    return results


def _run_setting(
    setting: Setting, data: Path, folder: Path, recipe: Recipe, options: TransferOptions
) -> Evaluation:
    # All three go on from one start for equally long, so that longer training is not taken for adaptation.
    first_steps = max(1, round(recipe.source_only * recipe.steps))
    later = replace(recipe, steps=max(1, recipe.steps - first_steps), init=str(folder / "start"))
    unlabelled = [replace(sample, labels=None, touching=None) for sample in setting.target]
    runs: dict[str, tuple[Recipe, list[Sample]]]
    runs = {"start": (replace(recipe, steps=first_steps), []), "none": (later, [])}
    runs |= {method: (replace(later, method=method), unlabelled) for method in defaults.METHODS}
    hardware, matches = options.hardware(), {}
    _claim(folder, _plan(setting, recipe, options), list(runs), options.overwrite)
    for name, (own, target) in runs.items():

        def show(step: Progress, name: str = name) -> None:
            reporter(options.progress)(f"{setting.name}, {name}: {step.task}", step.done, step.total)

        if not (folder / name / DESCRIPTION_FILE).exists():
            source = options.training_data(data, setting.source, recipe, target)
            run_training(source, folder / name, own, hardware, True, reporter(show))
        if name != "start":
            mapping = MapOptions(model=folder / name, device=hardware.device)
            mapped = map_samples(setting.target, folder / "maps" / name, mapping, show)
            matches[name] = Matches([files.class_map for files in mapped], setting.target, [])
    auditing = AuditOptions(
        classes=recipe.classes,
        merge=recipe.merge,
        group_by=recipe.group_by,
        class_field=options.class_field,
        area=options.area,
        progress=options.progress,
    )
    reading = auditing.reading(options.labels_file or VectorFile.of(data, "labels"))
    files = AuditFiles(folder, folder.name, has_zones=False)
    with gdal_session(), drafting(files.path("json"), files.written, True) as drafts:
        return write_audit(matches, reading, auditing, files, drafts)


def _plan(setting: Setting, recipe: Recipe, options: TransferOptions) -> dict[str, Any]:
    """All that decides the models."""
    said = {name: getattr(options, name) for name in _DATA_OPTIONS}
    return {
        "recipe": asdict(recipe),
        "source": [sample.image.name for sample in setting.source],
        "target": [sample.image.name for sample in setting.target],
        **{name: str(value) for name, value in said.items() if value is not None},
    }


def _claim(folder: Path, plan: Mapping[str, Any], runs: Sequence[str], overwrite: bool) -> None:
    """Make sure that any finished model in `folder` was made by this very plan."""
    text, path = json.dumps(plan, indent=2), folder / _PLAN_FILE
    finished = [description for name in runs if (description := folder / name / DESCRIPTION_FILE).exists()]
    same = path.is_file() and path.read_text(encoding="utf-8") == text
    if finished and not same and not overwrite:
        raise InputError(
            f"{folder}: holds models from other data or settings. Give --overwrite, or another -o."
        )
    with drafting(path, [path], True) as drafts:
        for description in finished if overwrite else ():
            description.unlink()
        (drafts / path.name).write_text(text, encoding="utf-8")
