"""Time an audit of a gigapixel pair over 1,000 zones, beside a scikit-learn loop and exactextract."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

import geoseg
from benchmarks.common import GEOSEG, parser, read, tile_pairs, timed, verdict

TILE, GSD, CRS = 1024, 0.47, "EPSG:32616"
START = """
import json, sys, geopandas, numpy as np, rasterio, rasterio.mask
predicted, truth, zones, output = sys.argv[1:]
zones = geopandas.read_file(zones)
"""
PEERS = {
    "rasterio.mask and scikit-learn": """
from sklearn.metrics import confusion_matrix
maps, counts = (rasterio.open(truth), rasterio.open(predicted)), []
for zone in zones.geometry:
    a, b = (rasterio.mask.mask(each, [zone], crop=True)[0].ravel() for each in maps)
    known = (a != 255) & (b != 255)
    found = confusion_matrix(a[known], b[known], labels=range(5)) if known.any() else np.zeros((5, 5))
    counts.append(found.tolist())
json.dump(counts, open(output, "w"))
""",
    # It counts one raster's values, so it gets both maps as one, made beforehand and not timed.
    "exactextract": """
from exactextract import exact_extract
counts = []
for zone in exact_extract(predicted.replace("predicted", "combined"), zones, ["unique", "frac", "count"]):
    found, cells = zone["properties"], np.zeros(25)
    cells[found["unique"]] = found["frac"] * found["count"]
    counts.append(cells.reshape(5, 5).tolist())
json.dump(counts, open(output, "w"))
""",
}


def write_inputs(tiles: Path, model: str, folder: Path, tiles_per_side: int) -> None:
    """Real class maps and their truth, repeated, and zones with winding borders."""
    images, masks = zip(*tile_pairs(tiles), strict=True)
    maps = [read(result.class_map) for result in geoseg.predict(images, folder / "tiles", model=model)]
    truths = list(map(read, masks))
    combined = [np.where(a == 255, a, a * 5 + b) for a, b in zip(truths, maps, strict=True)]
    side, transform = TILE * tiles_per_side, Affine(GSD, 0, 600_000, 0, -GSD, 3_340_000)
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "deflate", "zlevel": 1}
    random = np.random.default_rng(0)
    choices = random.integers(len(maps), size=(tiles_per_side, tiles_per_side))
    for name, pieces in {"predicted": maps, "truth": truths, "combined": combined}.items():
        with rasterio.open(
            folder / f"{name}.tif", "w", "GTiff", side, side, 1, CRS, transform, "uint8", 255, **layout
        ) as file:
            for (row, column), choice in np.ndenumerate(choices):
                file.write(
                    pieces[choice],
                    window=((row * TILE, (row + 1) * TILE), (column * TILE, (column + 1) * TILE)),
                )
    cells = shapely.get_parts(
        shapely.voronoi_polygons(shapely.multipoints(random.uniform(0, side, (1000, 2))))
    )
    cells = shapely.segmentize(shapely.intersection(cells, shapely.box(0, 0, side, side)), 40)
    cells = shapely.transform(cells, lambda xy: xy + 15 * np.sin(xy[:, ::-1] / 45))
    placed = geopandas.GeoSeries(shapely.make_valid(cells, method="structure"), crs=CRS).affine_transform(
        transform.to_shapely()
    )
    geopandas.GeoDataFrame({"setting": ["urban", "rural"] * 500}, geometry=placed).to_file(
        folder / "zones.gpkg"
    )


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--tiles-per-side", type=int, default=31)
    args = arguments.parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(args.tiles, args.model, folder, args.tiles_per_side)
        predicted, truth, zones, output = (
            folder / name for name in ("predicted.tif", "truth.tif", "zones.gpkg", "peer.json")
        )
        command = (
            GEOSEG,
            "evaluate",
            predicted,
            truth,
            "--zones",
            zones,
            "--group-by",
            "setting",
            "-o",
            folder,
        )
        whole = timed(*command, "--classes", "xbd", "-q")
        # The others count only pixels, and so does geoseg where no class is a building.
        pixels = timed(*command, "--classes", "a,b,c,d,e", "-q", "--overwrite")
        audit = json.loads((folder / "predicted_audit.json").read_text(encoding="utf-8"))
        counts = np.array([zone["confusion"] for zone in audit["zones"].values()])
        print(f"geoseg, {TILE * args.tiles_per_side} px square: {whole.seconds:.1f} s, {whole.peak_mb} MB")
        print(f"geoseg, pixels only: {pixels.seconds:.1f} s, {pixels.peak_mb} MB")
        verdicts = [verdict(f"under 1 GB: {whole.peak_mb} MB", whole.peak_mb < 1000)]
        for (name, program), target in zip(PEERS.items(), (5, 1), strict=True):
            theirs = timed(sys.executable, "-c", START + program, predicted, truth, zones, output)
            differ = np.abs(counts - json.loads(output.read_text())).sum() / counts.sum()
            print(f"{name}: {theirs.seconds:.1f} s, {theirs.peak_mb} MB; counts differ by {differ:.1e}")
            ratio = theirs.seconds / pixels.seconds
            verdicts.append(verdict(f"{target}x {name}: {ratio:.1f}x", ratio >= target and differ < 1e-3))
            verdicts.append(
                verdict(f"with buildings, no slower than {name}", whole.seconds <= theirs.seconds)
            )
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
