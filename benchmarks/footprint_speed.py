"""What grading footprints adds to `predict`, and what exporting them adds to that."""

import argparse
import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

from benchmarks.common import GEOSEG, parser, tile_pairs, timed, verdict, write_mosaic
from geoseg.rasters.grid import Grid
from geoseg.vectors.placement import polygons_on

CRS, TRANSFORM = "EPSG:32616", Affine(0.47, 0, 600_000, 0, -0.47, 3_340_000)
EXPORTED = 200_000


def write_city(tiles: Path, outlines: Path, folder: Path, count: int) -> tuple[int, int]:
    """The most built-up real tile, repeated. Returns the number of footprints and of pixels."""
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


def write_crowd(tiles: Path, folder: Path, count: int) -> None:
    """Footprints edge to edge on 38 Mpx. That is far denser than any town, so exports weigh the most."""
    side = len(write_mosaic(tiles, folder / "crowd.tif"))
    per_row = math.ceil(math.sqrt(count))
    cell = side / per_row * TRANSFORM.a
    rows, columns = np.divmod(np.arange(count), per_row)
    west, north = TRANSFORM.c + columns * cell, TRANSFORM.f - rows * cell
    shapes = shapely.box(west, north - 0.8 * cell, west + 0.8 * cell, north)
    given = geopandas.GeoDataFrame({"building": "yes"}, range(count), geometry=shapes, crs=CRS)
    given.to_crs(4326).to_file(folder / "crowd.gpkg")


def exports(args: argparse.Namespace) -> list[bool]:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_crowd(args.tiles, folder, EXPORTED)
        predict = [*predict_command(folder / "crowd.tif", args.model), "--footprints", folder / "crowd.gpkg"]
        # This one runs first, so it also pays for any compiling.
        exported = timed(*predict, "--export", "all").cpu_seconds
        for path in folder.glob("crowd_*"):
            path.unlink()
        plain = timed(*predict).cpu_seconds
    print(f"{EXPORTED:,} footprints: {plain:.1f} s of CPU time, and {exported:.1f} s with --export all")
    return [verdict(f"exports take at most 2x the run: {exported / plain:.2f}x", exported <= 2 * plain)]


def predict_command(image: Path, model: str) -> list[object]:
    return [GEOSEG, "predict", image, "-q", "-o", image.parent, "--model", model, "--overwrite"]


def grading(args: argparse.Namespace) -> list[bool]:
    peaks = []
    for count in args.count // 4, args.count:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            footprints, pixels = write_city(args.tiles, args.outlines, folder, count)
            predict = predict_command(folder / "city.tif", args.model)
            graded = timed(*predict, "--footprints", folder / "city.gpkg")
            print(f"{footprints:,} footprints on {pixels / 1e6:.0f} Mpx: {graded}")
            peaks.append(graded.peak_mb)
            if count == args.count:
                plain = timed(*predict)
                print(f"without them: {plain}")
    added, growth = graded.seconds / plain.seconds - 1, peaks[1] / peaks[0] - 1
    return [
        verdict(f"under 25% more time: {added:+.0%}", added < 0.25),
        verdict(f"memory within 15% for four times the footprints: {growth:+.0%}", growth < 0.15),
    ]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument(
        "outlines", type=Path, nargs="?", help="polygons with the field tile, to time grading"
    )
    arguments.add_argument("--count", type=int, default=500_000, help="how many to grade")
    args = arguments.parse_args()
    sys.exit(not all(grading(args) if args.outlines else exports(args)))


if __name__ == "__main__":
    main()
