"""CPU time for one scene in other layouts and with a before image, each beside one tiled file."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
import rasterio.shutil
from affine import Affine

from benchmarks.common import GEOSEG, parser, read, timed, verdict, write, write_mosaic
from benchmarks.scale import CRS, placed

FINER = 10


def main() -> bool:
    arguments = parser(__doc__)
    arguments.add_argument("--side", type=int, default=16_000, help="of the drone mosaic, in pixels")
    args = arguments.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def seconds(*given: object) -> float:
            started = sum(os.times()[2:4])
            run = timed(
                GEOSEG, "predict", *given, "-o", folder / "out", "--model", args.model, "--overwrite", "-q"
            )
            spent = sum(os.times()[2:4]) - started
            print(*(Path(str(each)).name for each in given), f"{spent:.1f} s, {run.peak_mb} MB", flush=True)
            return spent

        write_mosaic(args.tiles, after := folder / "after.tif", 4)
        pixels = read(after)
        before = write(folder / "before.tif", pixels, CRS, Affine.translation(9.2, -7.1) @ placed(0.47))
        seconds(after)  # fills the cache of compiled networks
        seconds(after, "--before", before)
        alone = seconds(after)
        ratios = {"--before": (seconds(after, "--before", before) / alone, 2.2)}

        side, transform = args.side // FINER, placed(0.47 / FINER)
        fine = pixels[:, :side, :side].repeat(FINER, 1).repeat(FINER, 2).clip(1, 247)
        fine += np.random.default_rng(0).integers(0, 8, fine.shape[1:], np.uint8)
        tiled = write(folder / "tiled.tif", fine, CRS, transform, nodata=0)
        rasterio.shutil.copy(tiled, folder / "strips.tif", compress="deflate", zlevel=1)
        ratios["strips"] = seconds(folder / "strips.tif") / seconds(tiled), 1.5

        half, parts = args.side // 2, []
        for top, left in (0, 0), (0, half), (half, 0), (half, half):
            part = fine[:, top : top + half, left : left + half]
            parts.append(
                write(folder / f"{top}-{left}.tif", part, CRS, transform @ Affine.translation(left, top))
            )
        whole = write(folder / "overviews.tif", fine, CRS, transform)
        for path in whole, *parts:
            with rasterio.open(path, "r+") as dataset:
                dataset.build_overviews([4, 16])
        ratios["--mosaic with overviews"] = seconds(*parts, "--mosaic") / seconds(whole), 1.5
    met = [
        verdict(f"{name} within {most}x: {ratio:.2f}x", ratio <= most)
        for name, (ratio, most) in ratios.items()
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
