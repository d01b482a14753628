"""Does self-training help, and does each remedy for a gap? Short runs over three seeds, each with a control.

The runs share one prepared copy of the data and write no model folder, which would take longer than they do.
"""

import argparse
import copy
import hashlib
import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from geoseg.data.layouts import find_samples
from geoseg.data.samples import Sample, chosen
from geoseg.evaluation.confusion import Confusion
from geoseg.training.checkpoints import Checkpoint
from geoseg.training.corpus import TrainingData, load_corpus
from geoseg.training.fitting import Hardware, autocast, fit
from geoseg.training.loop import TrainingRun
from geoseg.training.recipes import Recipe, load_recipe
from geoseg.training.start import architecture_for, initial_model, planned_model, starting_network
from geoseg.training.transfer_tasks import settings_for
from geoseg.training.validation import forgotten_classes, labelled_windows, validate

SEEDS = 0, 1, 2
SOURCE_STEPS = 320
SMALL = {"steps": 80, "rounds": 3, "crop": 96, "window": 512, "freeze_stride": 8, "pairs": 0.0}
DAMAGE = {"classes": "xbd", "model_gsd": 0.47, "group_by": "density"}
LAND_COVER = {"classes": "building,land,road,vegetation,water", "group_by": "district"}
UNSEEN_EVENTS = "hurricane-michael", "palu-tsunami"
COMPARED_PIXELS = 2**22

METHODS = {"cbst": {"method": "cbst"}, "iast": {"method": "iast"}}
FAULTS = {
    "cbst, target_norm": {"method": "cbst", "target_norm": True},
    "iast, entropy_weight 0.6": {"method": "iast", "entropy_weight": 0.6},
}
THRESHOLDS = {"cbst, group_thresholds": {"method": "cbst", "group_thresholds": True}}
REMEDIES = {
    "group_balance": {"group_balance": 1.0},
    "tilt over groups": {"tilt": 1.0, "tilt_over": "groups"},
    "keep worst-group": {"keep": "worst-group"},
    "those three": {"group_balance": 1.0, "tilt": 1.0, "tilt_over": "groups", "keep": "worst-group"},
    "tilt over classes": {"tilt": 1.0},
}
Variants = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Task:
    """`adaptations` go on from the source's model, and `remedies` change how that is trained."""

    name: str
    source: list[Sample]
    target: list[Sample]
    recipe: Recipe
    adaptations: Variants
    remedies: Variants


@dataclass(frozen=True)
class Score:
    miou: float
    worst_group: float


def ignore(*_: object) -> None:
    pass


class Experiment:
    def __init__(self, task: Task, folder: Path) -> None:
        self.task, self.folder, self.initial = task, folder, initial_model(task.recipe)
        # So that every run has groups, and the same hold-out.
        grouped = replace(task.recipe, keep="worst-group", group_thresholds=True)
        unlabelled = [replace(sample, labels=None, touching=None) for sample in task.target]
        scored = [task.source[0], *(replace(sample, split="val") for sample in task.target)]
        (folder / "truth").mkdir()
        self.corpus = load_corpus(
            TrainingData(folder, task.source, unlabelled), grouped, self.initial, folder, ignore
        )
        self.truth = load_corpus(
            TrainingData(folder, scored), grouped, self.initial, folder / "truth", ignore
        )
        architecture = architecture_for(task.recipe, self.initial)
        self.model = planned_model(folder, architecture, self.corpus, task.recipe, self.initial)

    def runs(self, seed: int) -> Iterator[tuple[str, Score]]:
        recipe = replace(self.task.recipe, seed=seed)
        start, is_trained = starting_network(self.model, recipe, self.initial, resuming=False, pairs=False)
        if not is_trained:
            first = replace(recipe, steps=SOURCE_STEPS)
            for name, changes in self.task.remedies.items():
                yield name, self._score(f"{seed} {name}", self._trained(start, replace(first, **changes)))
            start = self._trained(start, first)
        yield "start", self._score(f"{seed} start", start.eval())
        later = replace(recipe, validations=1)
        yield "none", self._score(f"{seed} none", self._trained(start, later))
        for name, changes in self.task.adaptations.items():
            adapted = self._trained(start, replace(later, **changes), adapting=True)
            with autocast("cpu", recipe.precision):
                lost = forgotten_classes(
                    start, adapted, self.model, self.corpus.target, COMPARED_PIXELS, ignore
                )
            yield name, self._score(f"{seed} {name}, forgetting {lost}", adapted)

    def _trained(self, start: torch.nn.Module, recipe: Recipe, adapting: bool = False) -> torch.nn.Module:
        corpus = self.corpus if adapting else replace(self.corpus, target=[])
        checkpoint = Checkpoint.at(self.folder / "checkpoint.pt")
        run = TrainingRun(self.model, corpus, recipe, checkpoint, starts_trained=False)
        fit(start, run, Hardware.of("cpu", 1, 1), ignore)
        network = copy.deepcopy(start)
        network.load_state_dict(checkpoint.load()["standing"]["best"]["weights"])
        checkpoint.path.unlink()
        return network.eval().to(memory_format=torch.channels_last)

    def _score(self, label: str, network: torch.nn.Module) -> Score:
        patches = labelled_windows(self.model, self.truth.validation, math.inf, ignore)
        with autocast("cpu", self.task.recipe.precision):
            by_group = validate(network, self.model, patches, self.truth.groups)
        pooled = Confusion(by_group.sum(axis=0))
        ious = " ".join(f"{iou or 0:.3f}" for iou in pooled.class_ious())
        print(f"  seed {label}: mIoU {pooled.miou():.3f}, by class {ious}", flush=True)
        return Score(pooled.miou(), min(Confusion(counts).miou() for counts in by_group if counts.any()))


def few(samples: Sequence[Sample], most: int, *fields: str) -> list[Sample]:
    """At most so many of each kind, chosen by name."""
    kinds = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: hashlib.sha256(sample.name.encode()).digest()):
        kinds[tuple(sample.attributes[field] for field in fields)].append(sample)
    return [sample for kind in kinds.values() for sample in kind[:most]]


def tasks(damage: Path, land_cover: Path, base: Path) -> Iterator[Task]:
    tiles = [sample for sample in chosen(find_samples(damage), {"phase": "post"}) if sample.split == "train"]
    recipe = load_recipe("transfer", SMALL, DAMAGE)
    (events,) = settings_for("b", tiles, "density", "event", ["santa-rosa-wildfire", "hurricane-florence"])
    source, target = few(events.source, 8, "event", "density"), few(events.target, 3, "event", "density")
    yield Task("across-events", source, target, recipe, METHODS | FAULTS | THRESHOLDS, REMEDIES)
    for setting in settings_for("c", tiles, "density", None, []):
        source, target = few(setting.source, 8, "event"), few(setting.target, 2, "event")
        yield Task(setting.name, source, target, recipe, METHODS | FAULTS, {})

    recipe = load_recipe("transfer", SMALL, LAND_COVER)
    (districts,) = settings_for(
        "b", find_samples(land_cover), "district", "district", ["tile2", "tile4", "tile5"]
    )
    target = few(districts.target, 4, "district")
    yield Task("land-cover", districts.source, target, recipe, METHODS | FAULTS | THRESHOLDS, REMEDIES)

    recipe = load_recipe("adapt", SMALL, DAMAGE, {"init": base, "crop": 128})
    (unseen,) = settings_for("b", tiles, "density", "event", UNSEEN_EVENTS)
    for event in UNSEEN_EVENTS:
        target = few(chosen(unseen.target, {"event": event}), 10, "event")
        yield Task(event, few(unseen.source, 6, "event", "density"), target, recipe, METHODS, {})


def print_changes(task: Task, scores: Mapping[str, list[Score]]) -> None:
    """Each change is from the control of the same seed, which trained for as many steps."""
    controls = (
        {"none": "start"} | dict.fromkeys(task.adaptations, "none") | dict.fromkeys(task.remedies, "start")
    )
    for name, control in controls.items():
        pairs = list(zip(scores[name], scores[control], strict=True))
        changes = [own.miou - other.miou for own, other in pairs]
        worst = statistics.fmean(own.worst_group - other.worst_group for own, other in pairs)
        miou = statistics.fmean(score.miou for score in scores[name])
        print(
            f"{task.name}, {name}: mIoU {miou:.3f}, against {control} {statistics.fmean(changes):+.3f} "
            f"({min(changes):+.3f} to {max(changes):+.3f}), in the worst group {worst:+.3f}",
            flush=True,
        )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("damage", type=Path, help="xBD tiles with event, phase and density in tiles.csv")
    arguments.add_argument("land_cover", type=Path, help="the Dubai tiles, with district in tiles.csv")
    arguments.add_argument("base", type=Path, help=f"a model trained without {' and '.join(UNSEEN_EVENTS)}")
    arguments.add_argument("--task", action="append", help="run only this one; may be repeated")
    args = arguments.parse_args()
    known = {task.name: task for task in tasks(args.damage, args.land_cover, args.base)}
    if not known.keys() >= set(args.task or ()):
        arguments.error(f"the tasks are {', '.join(known)}")
    for task in (known[name] for name in args.task or known):
        print(f"{task.name}: {len(task.source)} source tiles, {len(task.target)} target tiles")
        scores = defaultdict(list)
        with TemporaryDirectory() as scratch:
            experiment = Experiment(task, Path(scratch))
            for seed in SEEDS:
                for name, score in experiment.runs(seed):
                    scores[name].append(score)
        print_changes(task, scores)


if __name__ == "__main__":
    main()
