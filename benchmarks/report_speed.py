"""`report` on a drawn city of many buildings and zones: its time, its exports' time and its page's size."""

import argparse
import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import shapely
from affine import Affine
from scipy import ndimage

import geoseg
from benchmarks.common import GEOSEG, timed, verdict, write

CRS, PLOT = "EPSG:32616", 16


def write_city(folder: Path, buildings: int, zones: int) -> Path:
    """A house on every plot, damaged in patches, and wavy zones over them all. Returns the record."""
    random, side = np.random.default_rng(0), math.isqrt(buildings)
    harm = ndimage.gaussian_filter(random.normal(size=(side, side)), side / 25)
    grades = 1 + np.digitize(harm / harm.std() + random.normal(size=harm.shape) / 2, [0.6, 1, 1.4])
    classes = np.kron(grades, np.pad(np.ones((10, 10)), 3)).astype(np.uint8)
    write(folder / "city_classes.tif", classes[None], CRS, Affine(1, 0, 600_000, 0, -1, 3_340_000))
    extent = shapely.box(600_000, 3_340_000 - side * PLOT, 600_000 + side * PLOT, 3_340_000)
    seeds = shapely.multipoints(random.uniform(extent.bounds[:2], extent.bounds[2:], (zones, 2)))
    cells = shapely.segmentize(shapely.get_parts(shapely.voronoi_polygons(seeds)) & extent, 10)
    wavy = shapely.transform(cells, lambda points: points + 4 * np.sin(points[:, ::-1] / 15))
    names = {"name": [f"Ward {number}" for number in range(zones)]}
    geopandas.GeoDataFrame(names, geometry=wavy, crs=CRS).to_crs(4326).to_file(folder / "wards.gpkg")
    return geoseg.vectorize(folder / "city_classes.tif", folder / "city_damage.gpkg", classes="xbd").buildings


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("--buildings", type=int, default=200_000)
    arguments.add_argument("--zones", type=int, default=10_000)
    args = arguments.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        report = [GEOSEG, "report", write_city(folder, args.buildings, args.zones)]
        print("without zones:", timed(*report))
        print("with new zones:", timed(*report, "--zones", folder / "wards.gpkg"))
        print("again:", timed(*report))
        megabytes = (folder / "city_report.html").stat().st_size / 1e6
        print("with --export all:", timed(*report, "--export", "all"))
    sys.exit(not verdict(f"a page under 5 MB: {megabytes:.1f} MB", megabytes < 5))


if __name__ == "__main__":
    main()
