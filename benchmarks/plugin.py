"""What the QGIS plugin adds to QGIS's start, and to the command's time."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import GEOSEG, parser, tile_pairs, timed, verdict, write_mosaic
from scripts.qgis_setup import find_qgis, qgis_environment

IN_QGIS = """
import json, os, sys, time
from qgis import core, utils
application = core.QgsApplication([], True)
application.initQgis()
import processing
from processing.core.Processing import Processing
Processing.initialize()
sys.path.insert(0, sys.argv[1])
times = [time.perf_counter()]
assert utils.loadPlugin("geoseg_processing") and utils.startProcessingPlugin("geoseg_processing")
times.append(time.perf_counter())
processing.run("geoseg:predict", {"INPUT": sys.argv[2], "OUTPUT": sys.argv[3], "OVERWRITE": True})
print(json.dumps([times[1] - times[0], time.perf_counter() - times[1]]), flush=True)
os._exit(0)
"""


def main() -> bool:
    args, prefix, verdicts = parser(__doc__).parse_args(), find_qgis(), []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        timed(GEOSEG, "qgis", "install", "--profile", folder)
        write_mosaic(args.tiles, mosaic := folder / "mosaic.tif")
        for scene in tile_pairs(args.tiles)[0][0], mosaic:
            rounds = []
            for _ in range(5):
                command = [prefix / "bin/python3", "-c", IN_QGIS, folder / "python/plugins", scene, folder]
                printed = subprocess.check_output(
                    command, env=qgis_environment(prefix, folder), stderr=subprocess.DEVNULL
                )
                rounds.append(
                    [
                        *json.loads(printed),
                        timed(GEOSEG, "predict", scene, "-o", folder, "--overwrite", "-q").seconds,
                    ]
                )
            start, inside, alone = map(statistics.median, zip(*rounds, strict=True))
            verdicts.append(
                verdict(f"under 1 s added to {alone:.2f} s: {inside - alone:+.2f} s", inside - alone < 1)
            )
    return all([*verdicts, verdict(f"under 0.1 s added to QGIS's start: {start:.3f} s", start < 0.1)])


if __name__ == "__main__":
    sys.exit(not main())
