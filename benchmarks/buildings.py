"""Accuracy per building, against real outlines: given, displaced, hidden and detected."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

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
}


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


def matched(found: geopandas.GeoDataFrame, truth: geopandas.GeoDataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Pairs at IoU 0.5, and each detected building's share that is truly of its grade."""
    mine, theirs = truth.sindex.query(found.geometry, predicate="intersects")
    a, b = found.geometry.to_numpy()[mine], truth.geometry.to_numpy()[theirs]
    shared = shapely.area(shapely.intersection(a, b))
    agrees = found.damage.to_numpy()[mine] == truth.damage.to_numpy()[theirs]
    hits = shared > 0.5 * (shapely.area(a) + shapely.area(b) - shared)
    return np.column_stack([theirs, agrees])[hits], np.bincount(
        mine, shared * agrees / shapely.area(a), len(found)
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("outlines", type=Path, help="polygons with the fields tile and damage")
    args, random = arguments.parse_args(), np.random.default_rng(0)
    outlines = geopandas.read_file(args.outlines)
    given: dict[str, list[pd.DataFrame]] = {}
    detected: dict[bool, list[tuple[pd.DataFrame, pd.DataFrame]]] = {True: [], False: []}
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def predict(image: Path, **options: object) -> geopandas.GeoDataFrame:
            result = geoseg.predict(image, folder, model=args.model, overwrite=True, **options)
            return geopandas.read_file(result.buildings, layer="buildings")

        for number, (image, _) in enumerate(tile_pairs(args.tiles)):
            with rasterio.open(image) as dataset:
                truth = outlines[outlines.tile == image.stem].to_crs(dataset.crs).reset_index(drop=True)
            truth = truth.set_geometry(truth.make_valid(method="structure"))
            for split, results in detected.items():
                found = predict(image, split=split)
                pairs, right_shares = matched(found, truth)
                hit, graded = (truth.index.isin(own) for own in (pairs[:, 0], pairs[pairs[:, 1] > 0, 0]))
                results.append(
                    (
                        found.assign(right=right_shares >= 0.5).drop(columns="geometry"),
                        truth.assign(hit=hit, graded=graded).drop(columns="geometry"),
                    )
                )
            if truth.empty:
                continue
            moved = displaced(truth, random)
            cases = {
                ("right", False): (image, truth),
                ("right", True): (image, truth),
                ("displaced", False): (image, moved),
                ("displaced", True): (image, moved),
            }
            if number % 3 == 0:
                cases |= {
                    (name, True): (veiled(image, folder / f"{name}.tif", *veil), truth)
                    for name, veil in VEILS.items()
                }
            for (name, align), (raster, frame) in cases.items():
                frame.to_file(folder / "given.gpkg")
                graded = predict(raster, footprints=folder / "given.gpkg", align=align).drop(
                    columns="geometry"
                )
                given.setdefault(name + ", aligned" * align, []).append(
                    graded[graded.source_damage.isin(GRADES)]
                )
    for split, results in detected.items():
        found, truth = (pd.concat(side, ignore_index=True) for side in zip(*results, strict=True))
        recall = truth.groupby("damage")[["hit", "graded"]].mean().round(2).loc[GRADES].to_dict("list")
        print(
            f"detected, split {split}: {len(found)} of {len(truth)}, "
            f"F1 {2 * truth.hit.sum() / (len(found) + len(truth)):.3f}, recall {recall}"
        )
        print(f"    {calibration(found.confidence, found.right)}")
    pooled, right = {name: pd.concat(parts, ignore_index=True) for name, parts in given.items()}, {}
    for name, graded in pooled.items():
        right[name], assessed = (
            (graded.damage == graded.source_damage).mean(),
            graded[graded.damage != "not-assessed"],
        )
        cleared = (graded.damage[graded.source_damage != "no-damage"] == "no-damage").mean()
        print(
            f"{name}: {len(graded)} footprints, {right[name]:.1%} right, "
            f"{1 - len(assessed) / len(graded):.1%} not assessed, "
            f"{cleared:.1%} of the damaged called undamaged"
        )
        if not name.startswith(tuple(VEILS)):
            print(
                f"    F1 {f1_by_grade(graded)}\n"
                f"    {calibration(assessed.confidence, assessed.damage == assessed.source_damage)}"
            )
    destroyed = f1_by_grade(pooled["right, aligned"])["destroyed"]
    recovered = (right["displaced, aligned"] - right["displaced"]) / (right["right"] - right["displaced"])
    verdicts = [
        verdict(f"destroyed F1 of 0.90: {destroyed}", destroyed >= 0.9),
        verdict(f"alignment recovers 80% of the share graded right: {recovered:.0%}", recovered >= 0.8),
        verdict(
            f"and does no harm: {right['right, aligned'] - right['right']:+.1%}",
            right["right, aligned"] >= right["right"],
        ),
    ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
