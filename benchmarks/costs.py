"""CPU seconds per gigapixel, split between what Dask's workers share and what the one writer does.

The writer is a process of its own there, so its CPU time is exactly the work that cannot be shared out:
planning, joining and storing the buildings, the final COG and the report.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from distributed import Client, SubprocessCluster

import geoseg
from benchmarks.common import parser, read, verdict, write_mosaic
from benchmarks.scale import write_orthomosaic


def main() -> bool:
    args = parser(__doc__).parse_args()
    local = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with TemporaryDirectory() as scratch, SubprocessCluster(**local) as cluster, Client(cluster) as client:
        folder, met = Path(scratch), []
        write_mosaic(args.tiles, mosaic := folder / "mosaic.tif", 18)
        ortho = write_orthomosaic(read(mosaic)[:, :6144, :6144], folder / "ortho.tif")
        geoseg.predict(next(args.tiles.glob("images/*.tif")), folder, model=args.model, scheduler=client)

        def spent() -> tuple[float, float]:
            (worker,) = client.run(lambda: sum(psutil.Process().cpu_times()[:2])).values()
            return worker, time.process_time()

        for scene in mosaic, ortho:
            about, before = geoseg.info(scene), spent()
            result = geoseg.predict(scene, folder, model=args.model, scheduler=client)
            gigapixels = about.width * about.height / 1e9
            worker, writer = ((b - a) / gigapixels for a, b in zip(before, spent(), strict=True))
            print(f"{result.input_gsd} m: worker {worker:.1f} s, writer {writer:.1f} s")
            share = writer / (worker + writer)
            met.append(verdict(f"the writer takes 2% of all CPU time: {share:.1%}", share <= 0.02))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
