"""Pixel F1 of the class maps, and how much the buildings change with the imagery's grid."""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import geoseg
from benchmarks.common import XBD, confusion, f1_scores, parser, read, tile_pairs, verdict, write
from geoseg.evaluation.confusion import Confusion


def at_5_cm(source: Path, target: Path) -> Path:
    with rasterio.open(source) as dataset:
        side = round(dataset.width * dataset.res[0] / 0.05)
        pixels = dataset.read(out_shape=(3, side, side), resampling=Resampling.cubic)
        return write(target, pixels, dataset.crs, dataset.transform @ Affine.scale(dataset.width / side))


def warped_to(crs: str) -> Callable[[Path, Path], Path]:
    def warp(source: Path, target: Path) -> Path:
        with rasterio.open(source) as dataset:
            longitude, latitude = dataset.lnglat()
            wanted = crs.format(longitude=round(longitude), latitude=round(latitude))
            with WarpedVRT(dataset, crs=wanted, resampling=Resampling.cubic, add_alpha=True) as warped:
                return write(target, warped.read(), warped.crs, warped.transform)

    return warp


GRIDS = {
    "5 cm": at_5_cm,
    "EPSG:4326": warped_to("EPSG:4326"),
    "EPSG:3857": warped_to("EPSG:3857"),
    "US feet": warped_to("+proj=tmerc +lon_0={longitude} +lat_0={latitude} +datum=NAD83 +units=us-ft"),
}


def count_and_area(result: geoseg.Prediction) -> tuple[int, float]:
    areas = result.read_buildings().area_m2
    return len(areas), areas.sum()


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "--scenes", type=int, default=10, help="how many of the most built-up tiles to regrid"
    )
    args = arguments.parse_args()
    images, masks = zip(*tile_pairs(args.tiles), strict=True)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        results = geoseg.predict(images, folder, model=args.model)
        counts = (
            confusion(read(mask)[0], result.class_map) for mask, result in zip(masks, results, strict=True)
        )
        print(f"F1 over {len(images)} tiles: {f1_scores(sum(counts, Confusion.empty(len(XBD.classes))))}")
        chosen = sorted(results, key=count_and_area, reverse=True)[: args.scenes]
        original, verdicts = np.array([count_and_area(result) for result in chosen]), []
        for name, regrid in GRIDS.items():
            scenes = [regrid(Path(result.raster), folder / f"{n}.tif") for n, result in enumerate(chosen)]
            again = geoseg.predict(scenes, folder, model=args.model, overwrite=True)
            found = np.array([count_and_area(result) for result in again])
            pooled, single = found.sum(axis=0) / original.sum(axis=0) - 1, np.abs(found / original - 1)
            text = (
                f"{name} within 5%: count {pooled[0]:+.1%}, area {pooled[1]:+.1%} over {len(chosen)} tiles; "
                f"worst tile {single[:, 0].max():.1%} and {single[:, 1].max():.1%}; "
                f"{(single.max(axis=1) <= 0.05).sum()} tiles within 5% on both"
            )
            verdicts.append(verdict(text, np.abs(pooled).max() <= 0.05))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
