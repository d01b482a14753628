"""Time and memory from one tile to ten gigapixels, and with most of a scene empty."""

import math
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from affine import Affine
from PIL import Image

from benchmarks.common import GEOSEG, Run, parser, read, tile_pairs, timed, verdict, write, write_mosaic

CRS, GIGAPIXEL_SIDE, LIMIT_MB = "EPSG:32616", 31_744, 1150


def placed(gsd: float) -> Affine:
    return Affine(gsd, 0, 600_000, 0, -gsd, 3_340_000)


def write_orthomosaic(pixels: np.ndarray, path: Path) -> Path:
    """A gigapixel at 3 cm in JPEG tiles, enlarged from real tiles, with some grain for the decoder."""
    side, scale, picture = GIGAPIXEL_SIDE, 0.03 / 0.47, Image.fromarray(np.dstack(pixels[:, 3000:, 3000:]))
    grain = np.random.default_rng(0).integers(0, 8, (1, 512, side), np.uint8)
    layout = {"tiled": True, "blockxsize": 512, "blockysize": 512, "compress": "jpeg", "photometric": "ycbcr"}
    with rasterio.open(
        path, "w", "GTiff", side, side, 3, CRS, placed(0.03), "uint8", num_threads=2, **layout
    ) as file:
        for top in range(0, side, 512):
            strip = picture.resize(
                (side, 512), Image.Resampling.BILINEAR, (0, top * scale, side * scale, (top + 512) * scale)
            )
            file.write(
                np.asarray(strip).transpose(2, 0, 1).clip(max=247) + grain,
                window=((top, top + 512), (0, side)),
            )
    return path


def repeated(source: Path, height: int, width: int) -> Path:
    """A VRT that repeats a square raster."""
    with rasterio.open(source) as dataset:
        side, transform = dataset.width, ",".join(map(str, dataset.transform.to_gdal()))
    size = f'xSize="{side}" ySize="{side}"'

    def band(number: int) -> str:
        origin = f'<SourceFilename relativeToVRT="1">{source.name}</SourceFilename>'
        origin += f'<SourceBand>{number}</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
        places = (
            f'<DstRect xOff="{x}" yOff="{y}" {size}/>'
            for y in range(0, height, side)
            for x in range(0, width, side)
        )
        sources = "".join(f"<SimpleSource>{origin}{place}</SimpleSource>" for place in places)
        return f'<VRTRasterBand dataType="Byte" band="{number}">{sources}</VRTRasterBand>'

    bands = "".join(map(band, (1, 2, 3)))
    path = source.with_name(f"{source.stem}-{height}-{width}.vrt")
    head = f'<VRTDataset rasterXSize="{width}" rasterYSize="{height}"><SRS>{CRS}</SRS>'
    path.write_text(f"{head}<GeoTransform>{transform}</GeoTransform>{bands}</VRTDataset>")
    return path


def seconds_to_read(path: Path) -> float:
    started = time.perf_counter()
    with rasterio.Env(GDAL_CACHEMAX=2**28), rasterio.open(path) as dataset:
        for _, window in dataset.block_windows(1):
            dataset.read(window=window)
    return time.perf_counter() - started


def main() -> bool:
    args = parser(__doc__).parse_args()
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def predict(path: Path, label: str = "") -> Run:
            run = timed(
                GEOSEG,
                "predict",
                path,
                "-o",
                folder,
                "--model",
                args.model,
                "--device",
                "cpu",
                "--overwrite",
                "-q",
            )
            if label:
                print(f"{label}: {run.seconds:.1f} s, {run.peak_mb} MB", flush=True)
            return run

        tile = statistics.median(predict(tile_pairs(args.tiles)[0][0]).seconds for _ in range(5))
        usage = statistics.median(timed(GEOSEG, "--help").seconds for _ in range(5))
        write_mosaic(args.tiles, mosaic := folder / "mosaic.tif")
        ortho = write_orthomosaic(pixels := read(mosaic), folder / "ortho.tif")
        reading = seconds_to_read(ortho)
        fine = [
            predict(repeated(ortho, 10_000, 10_000), "0.1 Gpx at 3 cm"),
            predict(ortho, "1 Gpx at 3 cm"),
            predict(repeated(ortho, 100_000, 100_000), "10 Gpx at 3 cm"),
        ]
        others = [
            predict(repeated(mosaic, GIGAPIXEL_SIDE, GIGAPIXEL_SIDE), "1 Gpx at 0.47 m"),
            predict(repeated(mosaic, 1500, 400_000), "400,000 x 1,500 px at 0.47 m"),
        ]
        shares = []
        for copies in 2, 4:
            scene = np.tile(pixels.clip(min=1), (1, copies, copies))
            label, side = f"{scene[0].size / 1e6:.0f} Mpx", scene.shape[1]
            full = predict(write(folder / "full.tif", scene, CRS, placed(0.47), nodata=0), label)
            squares = (np.arange(side, dtype=np.float32) - side / 2) ** 2
            scene *= np.add.outer(squares, squares) < side**2 * 0.3 / math.pi
            holed = predict(write(folder / "holed.tif", scene, CRS, placed(0.47), nodata=0), "Its middle 30%")
            shares.append((label, holed.seconds / full.seconds))
    peak, growth = max(run.peak_mb for run in fine + others), fine[2].seconds / fine[1].seconds
    return all(
        [
            verdict(f"one tile in under 2 s: {tile:.2f} s", tile < 2),
            verdict(f"--help in under 0.3 s: {usage:.2f} s", usage < 0.3),
            verdict(
                f"3x one read of {reading:.1f} s: {fine[1].seconds / reading:.2f}x",
                fine[1].seconds <= 3 * reading,
            ),
            verdict(f"under {LIMIT_MB} MB: at most {peak} MB", peak < LIMIT_MB),
            verdict(f"ten times the pixels in about ten times as long: {growth:.1f}x", growth < 11),
            *(
                verdict(f"70% nodata in 40% of the time, at {size}: {share:.0%}", share <= 0.4)
                for size, share in shares
            ),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main())
