"""What grading 500,000 footprints adds to `predict`, on the most built-up real tile repeated."""

import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

from benchmarks.common import GEOSEG, parser, tile_pairs, timed, verdict
from geoseg.rasters.grid import Grid
from geoseg.vectors.placement import polygons_on

CRS, TRANSFORM = "EPSG:32616", Affine(0.47, 0, 600_000, 0, -0.47, 3_340_000)


def write_city(tiles: Path, outlines: Path, folder: Path, count: int) -> tuple[int, int]:
    """Returns the number of footprints and of pixels."""
    frame, images = geopandas.read_file(outlines), {image.stem: image for image, _ in tile_pairs(tiles)}
    name = frame.tile[frame.tile.isin(images)].mode()[0]
    with rasterio.open(images[name]) as dataset:
        pixels, shapes = dataset.read(), polygons_on(frame[frame.tile == name], Grid.of(dataset), outlines)[0]
    side, repeats = pixels.shape[1], math.ceil(math.sqrt(count / len(shapes)))
    grid, copies = Grid(side * repeats, side * repeats, TRANSFORM, None), []
    with rasterio.open(
        folder / "city.tif", "w", "GTiff", *grid.box.shape, 3, CRS, TRANSFORM, "uint8", tiled=True
    ) as city:
        for box in grid.box.tiles(side, side):
            city.write(pixels, window=box.ranges)
            copies.append(
                shapely.transform(
                    shapes, lambda xy, box=box: grid.to_crs_coordinates(np.add(xy, (box.left, box.top)))
                )
            )
    given = geopandas.GeoDataFrame(
        {"building": "yes"}, range(len(shapes) * repeats**2), geometry=np.concatenate(copies), crs=CRS
    )
    given.to_crs(4326).to_file(folder / "city.gpkg")
    return len(given), grid.height * grid.width


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("outlines", type=Path, help="polygons with the field tile")
    arguments.add_argument("--count", type=int, default=500_000)
    args, peaks = arguments.parse_args(), []
    for count in args.count // 4, args.count:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            footprints, pixels = write_city(args.tiles, args.outlines, folder, count)
            predict = [
                GEOSEG,
                "predict",
                folder / "city.tif",
                "-q",
                "-o",
                folder,
                "--model",
                args.model,
                "--overwrite",
            ]
            graded = timed(*predict, "--footprints", folder / "city.gpkg")
            print(f"{footprints:,} footprints on {pixels / 1e6:.0f} Mpx: {graded}")
            peaks.append(graded.peak_mb)
            if count == args.count:
                plain = timed(*predict)
                print(f"without them: {plain}")
    added, growth = graded.seconds / plain.seconds - 1, peaks[1] / peaks[0] - 1
    verdicts = [
        verdict(f"under 25% more time: {added:+.0%}", added < 0.25),
        verdict(f"memory within 15% for four times the footprints: {growth:+.0%}", growth < 0.15),
    ]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
