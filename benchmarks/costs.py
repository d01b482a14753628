"""CPU seconds per gigapixel, split between what Dask's workers share and what the one writer does."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from distributed import Client

import geoseg
from benchmarks.common import parser, read, write_mosaic
from benchmarks.scale import write_orthomosaic


def main() -> None:
    args = parser(__doc__).parse_args()
    local = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with TemporaryDirectory() as scratch, Client(**local) as client:
        folder = Path(scratch)
        write_mosaic(args.tiles, mosaic := folder / "mosaic.tif", 12)
        ortho = write_orthomosaic(read(mosaic)[:, :6144, :6144], folder / "ortho.tif")
        geoseg.predict(
            next(args.tiles.glob("images/*.tif")), folder, model=args.model, scheduler=client
        )  # warms up

        def spent() -> tuple[float, float, float]:
            (worker,) = client.run(lambda: sum(psutil.Process().cpu_times()[:2])).values()
            return worker, time.process_time(), time.perf_counter()

        for scene in mosaic, ortho:
            about, before = geoseg.info(scene), spent()
            result = geoseg.predict(scene, folder, model=args.model, scheduler=client)
            gigapixels = about.width * about.height / 1e9
            worker, writer, wall = ((b - a) / gigapixels for a, b in zip(before, spent(), strict=True))
            print(f"{result.input_gsd} m: worker {worker:.1f} s, writer {writer:.1f} s, wall {wall:.1f} s")


if __name__ == "__main__":
    main()
