"""Simulated reviewers on each labelled event: the intervals' coverage and width, and what regrade gains.

A reviewer answers with the label. Each event is mapped once into --work, and later runs reuse that.
"""

import argparse
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import geoseg
from benchmarks.common import GEOSEG, XBD, timed, verdict
from benchmarks.events import Event, write_events
from geoseg import defaults
from geoseg.buildings.record import Buildings, Record, grade_names
from geoseg.review.estimates import Reviews, damaged_flags
from geoseg.review.learning import Classifier, Clues, Lessons
from geoseg.review.queue import review_order
from geoseg.review.regrading import ClueReader, has_features
from geoseg.vectors.geopackage import open_geopackage

SIZES, LESSONS, ZONES = (30, 100, 300), 100, 5
IS_DAMAGED = damaged_flags(XBD)
# A model has skill where its grades explain this much of the variance of damage.
SKILL = 0.1


class Survey:
    """A record whose buildings have their true grade in the field `truth`."""

    def __init__(self, path: Path) -> None:
        self.record = Record.open(path)
        with open_geopackage(path) as package:
            self.buildings, self.places = self.record.buildings_in(package), self.record.centres_in(package)
            self.truth = np.concatenate([batch for (batch,) in package.batches("buildings", ["truth"])])
        self.queued = self.buildings.review_order > 0
        self.count = int(self.queued.sum())

    def queue(self, model_grades: np.ndarray, seed: int) -> np.ndarray:
        order = np.zeros(len(self.truth), int)
        order[self.queued] = review_order(model_grades[self.queued], self.places[self.queued], seed)
        return order

    def reviewed(self, model_grades: np.ndarray, order: np.ndarray, size: int) -> Buildings:
        done = self.queued & (order <= size)
        grades = np.where(done, self.truth, model_grades)
        return replace(
            self.buildings,
            model_grades=model_grades,
            grades=grades,
            reviewed=done,
            edited=done,
            review_order=order,
        )

    def skill(self) -> float:
        damaged, strata = IS_DAMAGED[self.truth[self.queued]], self.buildings.model_grades[self.queued] + 1
        rates = np.bincount(strata, damaged) / np.maximum(np.bincount(strata), 1)
        return float(rates[strata].var() / damaged.var())


def mapped(event: Event, folder: Path, model: str, with_before: bool) -> Path:
    path = folder / f"{event.name}_damage.gpkg"
    if not path.exists():
        before = {"before": event.before} if with_before else {}
        geoseg.predict(event.after, folder, model=model, footprints=event.footprints, **before)
    return path


def coverage(survey: Survey, model_grades: np.ndarray, runs: int) -> dict[int, dict[str, float]]:
    """By sample size: the least coverage of any total and of any zone's damaged, and the mean width."""
    members = np.flatnonzero(survey.queued)
    # Area 0 is the whole, and the others are strips from west to east.
    strips = 1 + survey.places[members, 0].argsort().argsort() * ZONES // len(members)
    areas, members = np.append(0 * strips, strips), np.tile(members, 2)
    counts = np.zeros((1 + ZONES, len(XBD.grades)), int)
    np.add.at(counts, (areas, survey.truth[members]), 1)
    true_totals = np.column_stack([counts, counts @ IS_DAMAGED[: len(XBD.grades)]])
    intervals = {size: [] for size in SIZES if size < survey.count}
    for seed in range(runs):
        order = survey.queue(model_grades, seed)
        for size, found in intervals.items():
            estimates = Reviews.of(XBD, survey.reviewed(model_grades, order, size)).by_area(
                areas, members, 1 + ZONES
            )
            found.append(
                [[each.interval for each in (*area.grades.values(), area.damaged)] for area in estimates]
            )
    results = {}
    for size, found in intervals.items():
        low, high = np.moveaxis(found, -1, 0)
        covered = ((low <= true_totals) & (true_totals <= high)).mean(axis=0)
        width = (high - low)[:, 0, -1].mean()
        results[size] = {"overall": covered[0].min(), "zones": covered[1:, -1].min(), "width": width}
    return results


def simple_width(survey: Survey, size: int, runs: int) -> float:
    """Of the same kind of interval for the damaged total, from a simple random sample."""
    random, widths = np.random.default_rng(0), []
    for _ in range(runs):
        order = np.zeros(len(survey.truth), int)
        order[survey.queued] = 1 + random.permutation(survey.count)
        low, high = Reviews.of(XBD, survey.reviewed(0 * order, order, size)).overall().damaged.interval
        widths.append(high - low)
    return float(np.mean(widths))


def review_and_regrade(survey: Survey) -> Path:
    """Run the command twice on a reviewed copy of the record, which then holds the features."""
    path = survey.record.path.with_name(f"reviewed-{survey.record.path.name}")
    if path.exists() and has_features(Record.open(path)):
        return path
    shutil.copy(survey.record.path, path)
    answers = {
        "damage": np.array(grade_names(XBD), object)[survey.truth],
        "reviewed": [1] * len(survey.truth),
    }
    with open_geopackage(path, editing=True) as package:
        package.update("buildings", survey.buildings.rows.tolist(), answers, f"review_order <= {LESSONS}")
    first, later = (timed(GEOSEG, "regrade", path, "--quiet") for _ in range(2))
    print(f"  regrade took {first.seconds:.1f} s and {first.peak_mb} MB, then {later.seconds:.1f} s")
    if survey.count >= 10_000:
        verdict("features in under 30 s per 10,000 buildings", first.seconds < 30 * survey.count / 10_000)
        verdict("a later round in under 2 s per 10,000 buildings", later.seconds < 2 * survey.count / 10_000)
    return path


def f1_scores(survey: Survey, runs: int) -> dict[str, float]:
    """Mean F1 for damaged on the unreviewed buildings before and after regrade, and how often it applied."""
    record, model_grades = Record.open(review_and_regrade(survey)), survey.buildings.model_grades
    with open_geopackage(record.path) as package:
        clues = ClueReader(package, record, survey.buildings).read(np.arange(len(survey.truth)))
    scores = []
    for seed in range(runs):
        buildings = survey.reviewed(model_grades, survey.queue(model_grades, seed), LESSONS)
        lessons = Lessons.of(XBD, buildings)
        taught = Clues(**{name: values[lessons.buildings] for name, values in vars(clues).items()})
        classifier = Classifier(taught, lessons, XBD)
        applied = classifier.trial.classifier_is_better
        grades = classifier.grade(clues)[0] if applied else model_grades
        rest = survey.queued & ~buildings.reviewed
        scores.append(
            [f1(model_grades[rest], survey.truth[rest]), f1(grades[rest], survey.truth[rest]), applied]
        )
    return dict(zip(("model", "regraded", "applied"), np.mean(scores, axis=0), strict=True))


def f1(grades: np.ndarray, truth: np.ndarray) -> float:
    flagged, damaged = IS_DAMAGED[grades], IS_DAMAGED[truth]
    return 2 * (flagged & damaged).sum() / max(1, flagged.sum() + damaged.sum())


def check_intervals(survey: Survey, runs: int) -> bool:
    grades = survey.buildings.model_grades
    real = coverage(survey, grades, runs)
    scrambled = coverage(survey, np.random.default_rng(0).permutation(grades), runs)
    met = True
    for size in real:
        simple = simple_width(survey, size, max(1, runs // 4))
        for name, found in ("real", real[size]), ("scrambled", scrambled[size]):
            print(
                f"  {size:3} reviews, {name:9} grades: coverage {found['overall']:.1%}, "
                f"in zones {found['zones']:.1%}, width {found['width'] / simple:.2f} of a simple sample's"
            )
            met &= min(found["overall"], found["zones"]) >= 0.93
        met &= survey.skill() < SKILL or real[size]["width"] < simple
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds damage/, more/ and unseen/")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the scenes and their records")
    parser.add_argument("--model", default=defaults.MODEL)
    parser.add_argument("--before", action="store_true", help="map with the before images")
    parser.add_argument("--events", nargs="*", help="only these, such as palu-tsunami")
    parser.add_argument("--runs", type=int, default=1000, help="of the intervals; 0 leaves them out")
    parser.add_argument("--regrade-runs", type=int, default=100)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    folder = options.work / (Path(options.model).name + ("-before" if options.before else ""))
    covered, gains = [], []
    for event in write_events(options.data, options.work):
        if options.events and event.name not in options.events:
            continue
        survey = Survey(mapped(event, folder, options.model, options.before))
        damaged = IS_DAMAGED[survey.truth[survey.queued]].sum()
        print(f"{event.name}: {survey.count:,} buildings, {damaged:,} damaged, skill {survey.skill():.2f}")
        if options.runs:
            covered.append(check_intervals(survey, options.runs))
        scores = f1_scores(survey, options.regrade_runs)
        print(
            "  F1 for damaged: {model:.3f}, regraded {regraded:.3f}, applied in {applied:.0%}".format(
                **scores
            )
        )
        gains.append(scores["regraded"] - scores["model"])
    met = [verdict(f"mean F1 rises (by {np.mean(gains):.3f})", np.mean(gains) > 0)]
    met.append(verdict(f"no F1 falls by over 0.01 (least gain {min(gains):.3f})", min(gains) >= -0.01))
    if covered:
        met.append(verdict("coverage of 93%, and narrower where the model has skill", all(covered)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
