"""Accuracy per building, against real outlines: given, displaced, hidden and detected."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
from scipy import ndimage

import geoseg
from benchmarks.common import XBD, parser, tile_pairs, verdict, write
from geoseg.buildings.grading import CHECK_BELOW

GRADES = [grade.name for grade in XBD.grades]
VEILS = {
    "cloud": ((240, 240, 245), 1.0),
    "thick smoke": ((150, 140, 130), 0.9),
    "thin smoke": ((150, 140, 130), 0.6),
    "haze": ((210, 210, 215), 0.3),
}

Predict = Callable[..., geoseg.Prediction]


class Matches(NamedTuple):
    found: pd.DataFrame
    truth: pd.DataFrame


def displaced(frame: geopandas.GeoDataFrame, random: np.random.Generator) -> geopandas.GeoDataFrame:
    """Moved by 2 to 5 m. The direction turns once in about 2 km, and the length varies over 600 m."""
    centres = shapely.get_coordinates(frame.centroid)
    waves = [
        centres @ random.normal(0, np.pi * 2**0.5 / length, 2) + random.uniform(0, 7)
        for length in (2000, 600)
    ]
    moves = (3.5 + 1.5 * np.sin(waves[1]))[:, None] * np.column_stack([np.cos(waves[0]), np.sin(waves[0])])
    return frame.set_geometry(
        [shapely.affinity.translate(*pair[:1], *pair[1]) for pair in zip(frame.geometry, moves, strict=True)],
        crs=frame.crs,
    )


def veiled(image: Path, path: Path, colour: tuple[int, ...], opacity: float) -> Path:
    with rasterio.open(image) as dataset:
        billows = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=dataset.shape), 12) * 400
        pixels = opacity * (np.reshape(colour, (3, 1, 1)) + billows) + (1 - opacity) * dataset.read()
        return write(path, pixels.clip(0, 255).astype(np.uint8), dataset.crs, dataset.transform)


def f1_by_grade(graded: pd.DataFrame) -> dict[str, float]:
    true, found = graded.source_damage, graded.damage
    return {
        name: round(
            2 * ((true == name) & (found == name)).sum() / ((true == name).sum() + (found == name).sum()), 3
        ).item()
        for name in GRADES
    }


def calibration(confidence: pd.Series, right: pd.Series) -> str:
    bins, flagged = (confidence * 10).astype(int).clip(upper=9), confidence < CHECK_BELOW
    error = (confidence - right).groupby(bins).sum().abs().sum() / len(right)
    wrong = f"wrong: {1 - right[flagged].mean():.0%} of those, {1 - right[~flagged].mean():.0%} of the rest"
    return f"calibration error {error:.3f}; {flagged.mean():.0%} to check first; {wrong}"


def matched(found: geopandas.GeoDataFrame, truth: geopandas.GeoDataFrame) -> Matches:
    """Buildings match at IoU 0.5. A detected one is `right` if most of it is truly of its grade."""
    mine, theirs = truth.sindex.query(found.geometry, predicate="intersects")
    a, b = found.geometry.to_numpy()[mine], truth.geometry.to_numpy()[theirs]
    shared = shapely.area(shapely.intersection(a, b))
    agrees = found.damage.to_numpy()[mine] == truth.damage.to_numpy()[theirs]
    ious = np.zeros(len(truth))
    np.maximum.at(ious, theirs, shared / (shapely.area(a) + shapely.area(b) - shared))
    right = np.bincount(mine, shared * agrees / shapely.area(a), len(found)) >= 0.5
    return Matches(found.drop(columns="geometry").assign(right=right), truth[["damage"]].assign(iou=ious))


def buildings_of(result: geoseg.Report) -> geopandas.GeoDataFrame:
    return geopandas.read_file(result.buildings, layer="buildings")


def detections(image: Path, before: Path | None, predict: Predict) -> Iterator[tuple[str, geoseg.Report]]:
    yield "one image", (mapped := predict(image))
    vectorize = partial(geoseg.vectorize, mapped, mapped.buildings.with_name("again.gpkg"), overwrite=True)
    yield "vectorize", vectorize()
    yield "--no-split", vectorize(split=False)
    yield "--no-square", vectorize(square=False)
    if before:
        yield "--before", predict(image, before=before)


def print_detected(name: str, found: pd.DataFrame, truth: pd.DataFrame) -> float:
    hits = truth.iou > 0.5
    f1 = 2 * hits.sum() / (len(found) + len(truth))
    recall = hits.groupby(truth.damage).mean().reindex(GRADES)
    print(
        f"detected, {name}: {len(found)} of {len(truth)}, {found.damaged.sum():.0f} damaged, F1 {f1:.3f}, "
        f"recall {recall.round(2).tolist()}"
    )
    if (rated := found[found.confidence.notna()]).size:
        print(f"    {calibration(rated.confidence, rated.right)}")
    return f1


def print_given(name: str, graded: pd.DataFrame) -> None:
    assessed = graded[graded.damage != "not-assessed"]
    cleared = (graded.damage[graded.source_damage != "no-damage"] == "no-damage").mean()
    print(
        f"given, {name}: {len(graded)} footprints, {is_right(graded).mean():.1%} right, "
        f"{1 - len(assessed) / len(graded):.1%} not assessed, {cleared:.1%} of the damaged called undamaged, "
        f"mean confidence {assessed.confidence.mean():.2f}"
    )
    if name not in VEILS:
        print(f"    F1 {f1_by_grade(graded)}")
        print(f"    {calibration(assessed.confidence, is_right(assessed))}")


def is_right(graded: pd.DataFrame) -> pd.Series:
    return graded.damage == graded.source_damage


def measure(args: argparse.Namespace, folder: Path) -> tuple[dict[str, list], dict[str, list]]:
    outlines, random = geopandas.read_file(args.outlines), np.random.default_rng(0)
    predict = partial(geoseg.predict, output=folder, model=args.model, overwrite=True)
    detected, given = defaultdict(list), defaultdict(list)
    for number, (image, _) in enumerate(tile_pairs(args.tiles)):
        with rasterio.open(image) as dataset:
            truth = outlines[outlines.tile == image.stem].to_crs(dataset.crs).reset_index(drop=True)
        truth = truth.set_geometry(truth.make_valid(method="structure"))
        before = next(args.tiles.glob(f"before/{image.stem.removesuffix('_post')}_pre.*"), None)
        for name, result in detections(image, before, predict):
            detected[name].append(matched(buildings_of(result), truth))
        if truth.empty:
            continue
        grade, moved = partial(predict, image, footprints=truth), displaced(truth, random)
        runs = {
            "as drawn": grade,
            "as drawn, --no-align": partial(grade, align=False),
            "displaced": partial(grade, footprints=moved),
            "displaced, --no-align": partial(grade, footprints=moved, align=False),
        }
        if before:
            runs["--before"] = partial(grade, before=before)
        for name, veil in VEILS.items() if number % 3 == 0 else ():
            runs[name] = partial(predict, veiled(image, folder / f"{name}.tif", *veil), footprints=truth)
        for name, run in runs.items():
            graded = buildings_of(run()).drop(columns="geometry")
            graded = graded[graded.source_damage.isin(GRADES) & (graded.unassessed_because != "no-imagery")]
            given[name].append(graded)
            if name == "as drawn" and number % 3 == 0:
                given["no veil"].append(graded)
    return detected, given


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("outlines", type=Path, help="polygons with the fields tile and damage")
    with TemporaryDirectory() as scratch:
        tiles, graded_tiles = measure(arguments.parse_args(), Path(scratch))
    detected = {
        name: Matches(*(pd.concat(side, ignore_index=True) for side in zip(*parts, strict=True)))
        for name, parts in tiles.items()
    }
    given = {name: pd.concat(parts, ignore_index=True) for name, parts in graded_tiles.items()}
    f1 = {name: print_detected(name, *matches) for name, matches in detected.items()}
    for name, graded in given.items():
        print_given(name, graded)

    squared, plain = (detected[name].truth.iou for name in ("one image", "--no-square"))
    with_corners, without = squared[plain > 0.5].mean(), plain[plain > 0.5].mean()
    damaged, again = (detected[name].found.damaged.sum() for name in ("one image", "vectorize"))
    # Numbers and not shares, as a displaced footprint may leave the imagery.
    right = {name: is_right(graded).sum() for name, graded in given.items()}
    lost = right["as drawn, --no-align"] - right["displaced, --no-align"]
    recovered = (right["displaced"] - right["displaced, --no-align"]) / lost
    change = right["as drawn"] - right["as drawn, --no-align"]
    verdicts = [
        verdict(f"vectorize gives predict's damaged count: {again:.0f} of {damaged:.0f}", again == damaged),
        verdict(
            f"squaring costs under 0.01 IoU: {without:.3f} to {with_corners:.3f}",
            without - with_corners < 0.01,
        ),
        verdict(f"alignment recovers 80% of the right grades lost: {recovered:.0%}", recovered >= 0.8),
        verdict(f"and does no harm: {change:+} footprints", change >= 0),
    ]
    for found, graded, (detected_f1, destroyed_f1, unassessed) in (
        ("one image", "as drawn", (0.58, 0.91, 0.05)),
        ("--before", "--before", (0.75, 0.93, 0.03)),
    ):
        if found in detected:
            destroyed, share = (
                f1_by_grade(given[graded])["destroyed"],
                (given[graded].damage == "not-assessed").mean(),
            )
            verdicts += [
                verdict(
                    f"{found}, F1 of {detected_f1} per detected building: {f1[found]:.3f}",
                    f1[found] >= detected_f1,
                ),
                verdict(
                    f"{found}, F1 of {destroyed_f1} for destroyed footprints: {destroyed}",
                    destroyed >= destroyed_f1,
                ),
                verdict(f"{found}, at most {unassessed:.0%} not assessed: {share:.1%}", share <= unassessed),
            ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
