"""A damage model from one image and from two: its accuracy, its steadiness and its false alarms.

With --left-out, it is scored on whole events instead, which the model must not have been trained on.
"""

import argparse
import io
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import pandas as pd
import rasterio
from PIL import Image
from scipy import ndimage

import geoseg
from benchmarks.buildings import GRADES, calibration, matched
from benchmarks.common import XBD, confusion, f1_scores, read, tile_pairs, verdict, write
from benchmarks.events import write_events
from geoseg import defaults
from geoseg.evaluation.confusion import Confusion

DATES = ("one image", "two images")
# For one image and for two.
TARGETS = {
    "building pixels": (0.74, 0.84),
    "destroyed pixels": (0.68, 0.81),
    "detected buildings": (0.58, 0.75),
    "destroyed footprints": (0.91, 0.93),
}
MOST_NOT_ASSESSED = (0.05, 0.03)
DRONE_IMAGES = ("odm_orthophoto", "webodm_orthophoto", "deepness_drone_2cm")


def through_jpeg(pixels: np.ndarray) -> np.ndarray:
    Image.fromarray(pixels.transpose(1, 2, 0)).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.array(Image.open(file)).transpose(2, 0, 1)


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "a blur of 1 px": lambda pixels: ndimage.gaussian_filter(pixels.astype(np.float32), (0, 1, 1)),
    "JPEG at quality 75": through_jpeg,
    "25% haze": lambda pixels: 0.75 * pixels + 0.25 * 200,
}


@dataclass(frozen=True)
class Mapper:
    model: str
    folder: Path

    def __call__(self, image: Path, **options: object) -> geoseg.Prediction:
        given = {name: value for name, value in options.items() if value is not None}
        return geoseg.predict(image, self.folder, model=self.model, overwrite=True, **given)

    def graded(self, image: Path, before: Path | None, truth: geopandas.GeoDataFrame) -> pd.DataFrame:
        """The true outlines as footprints, with the grade that each was given beside the `true` one."""
        given = truth[["geometry"]].assign(true=truth.damage)
        found = self(image, before=before, footprints=given).read_buildings()
        found = found.drop(columns="geometry")
        return found[found.true.isin(GRADES) & (found.unassessed_because != "no-imagery")]


def f1(graded: pd.DataFrame, grades: Sequence[str]) -> float:
    true, found = graded.true.isin(grades), graded.damage.isin(grades)
    return 2 * (true & found).sum() / max(1, true.sum() + found.sum())


def hits_of(found: geopandas.GeoDataFrame, truth: geopandas.GeoDataFrame) -> int:
    _, true = matched(found, truth)
    return (true.iou > 0.5).sum()


def damaged(result: geoseg.Prediction) -> int:
    return sum(result.counts.get(name, 0) for name in GRADES[1:])


def confidence_of(graded: pd.DataFrame) -> str:
    assessed = graded[graded.damage.isin(GRADES)]
    return calibration(assessed.confidence, assessed.damage == assessed.true)


def validation(data: Path, predict: Mapper, column: int, changes: bool) -> list[bool]:
    """`column` is 0 for one image, and 1 for two."""
    outlines, verdicts = geopandas.read_file(data / "damage/buildings.gpkg"), []
    counts, hits, sizes, footprints = Confusion.empty(len(XBD.classes)), 0, 0, []
    totals = dict.fromkeys(["clear", *CHANGES], 0)
    for image, mask in tile_pairs(data / "damage/val"):
        before = next(data.glob(f"damage/val/before/{image.stem.removesuffix('post')}*"), None)
        if column and not before:
            continue
        before = before if column else None
        result = predict(image, before=before)
        found = result.read_buildings()
        truth = outlines[outlines.tile == image.stem].to_crs(found.crs).reset_index(drop=True)
        truth = truth.set_geometry(truth.make_valid(method="structure"))
        counts += confusion(read(mask)[0], result.class_map)
        hits += hits_of(found, truth)
        sizes += len(found) + len(truth)
        totals["clear"] += damaged(result)
        if len(truth):
            footprints.append(predict.graded(image, before, truth))
        for name, change in CHANGES.items() if changes else ():
            with rasterio.open(image) as source:
                pixels = change(source.read()).round().astype(np.uint8)
                changed = write(predict.folder / "changed.tif", pixels, source.crs, source.transform)
            totals[name] += damaged(predict(changed, before=before))
    graded, pixel_f1 = pd.concat(footprints), f1_scores(counts)
    print(f"{DATES[column]}: pixels {pixel_f1}; damaged footprints {f1(graded, GRADES[1:]):.3f}")
    print(f"    footprints: {confidence_of(graded)}")
    scores = pixel_f1["building"], pixel_f1["destroyed"], 2 * hits / sizes, f1(graded, GRADES[-1:])
    for (name, targets), score in zip(TARGETS.items(), scores, strict=True):
        verdicts.append(verdict(f"F1 of {targets[column]} for {name}: {score:.3f}", score >= targets[column]))
    share, most = 1 - graded.damage.isin(GRADES).mean(), MOST_NOT_ASSESSED[column]
    verdicts.append(verdict(f"at most {most:.0%} not assessed: {share:.1%}", share <= most))
    for name in CHANGES if changes else ():
        moved = totals[name] / totals["clear"] - 1
        text = f"{totals['clear']} damaged, within 10% under {name}: {moved:+.1%}"
        verdicts.append(verdict(text, abs(moved) < 0.1))
    return verdicts


def false_alarms(data: Path, predict: Mapper) -> list[bool]:
    undamaged = {
        "pre-event imagery": sorted(data.glob("damage/val/before/*.tif")),
        "drone imagery": [next(data.glob(f"rasters/{name}*.tif")) for name in DRONE_IMAGES],
        "aerial imagery": [*data.glob("rasters/naip_*.tif"), *data.glob("rasters/hro_*.tif")],
    }
    verdicts = []
    for name, images in undamaged.items():
        found = [(damaged(result), sum(result.counts.values())) for result in map(predict, images)]
        flagged, total = np.sum(found, axis=0)
        text = f"under 2% called damaged in {name}: {flagged} of {total}"
        verdicts.append(verdict(text, flagged < 0.02 * total))
    return verdicts


def left_out(data: Path, names: Sequence[str], predict: Mapper, scenes: Path) -> None:
    for event in write_events(data, scenes):
        if event.name not in names:
            continue
        truth = geopandas.read_file(event.footprints)
        truth["damage"] = np.array(GRADES)[truth.pop("truth")]
        print(f"{event.name}: {len(truth)} buildings, {(truth.damage != GRADES[0]).sum()} damaged")
        for dates, before in zip(DATES, (None, event.before), strict=True):
            found = predict(event.after, before=before).read_buildings()
            hits = hits_of(found, truth)
            graded = predict.graded(event.after, before, truth)
            print(
                f"    {dates}: F1 {2 * hits / (len(found) + len(truth)):.2f} per detected building; "
                "of footprints "
                f"{f1(graded, GRADES[1:]):.2f} damaged, {f1(graded, GRADES[-1:]):.2f} destroyed; "
                f"{graded.damage.isin(GRADES[1:]).sum()} called damaged\n        {confidence_of(graded)}"
            )


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="a folder with damage/, more/, unseen/ and rasters/")
    arguments.add_argument("--model", default=defaults.MODEL)
    arguments.add_argument("--left-out", nargs="+", metavar="EVENT")
    arguments.add_argument("--scenes", type=Path, help="a folder that keeps the events' scenes between runs")
    arguments.add_argument("--no-changes", action="store_true", help="skip blur, JPEG and haze")
    arguments.add_argument("--images", type=int, nargs="+", choices=(1, 2), default=(1, 2))
    args = arguments.parse_args()
    with TemporaryDirectory() as scratch:
        predict = Mapper(args.model, Path(scratch))
        if args.left_out:
            left_out(args.data, args.left_out, predict, args.scenes or Path(scratch))
            return
        verdicts = false_alarms(args.data, predict) if 1 in args.images else []
        for images in args.images:
            verdicts += validation(args.data, predict, images - 1, not args.no_changes)
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
