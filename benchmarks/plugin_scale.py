"""The QGIS plugin on large inputs: the review panel, the drawing of the layer, the layout and a web layer."""

import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import rasterio
from PIL import Image

from benchmarks.common import GEOSEG, parser, read, tile_pairs, timed, verdict, write
from benchmarks.report_speed import write_city
from scripts.qgis_setup import find_qgis, qgis_environment


def write_imagery(folder: Path, tile: np.ndarray) -> None:
    """One real tile, repeated under the whole city."""
    with rasterio.open(folder / "city_classes.tif") as city:
        repeats = city.width // tile.shape[-1] + 1
        write(folder / "imagery.tif", np.tile(tile, (1, repeats, repeats)), city.crs, city.transform)


def tile_server(tile: np.ndarray) -> ThreadingHTTPServer:
    """Answers every request with the same picture."""
    Image.fromarray(tile[:, :256, :256].transpose(1, 2, 0)).save(picture := BytesIO(), "JPEG")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "image/jpeg")
            self.end_headers()
            self.wfile.write(picture.getvalue())

        def log_message(self, *_: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def measure(folder: Path, tile: np.ndarray) -> bool:
    timed(GEOSEG, "qgis", "install", "--profile", folder / "profile")
    prefix, server = find_qgis(), tile_server(tile)
    script = Path(__file__).with_name("plugin_scale_inside.py")
    command = [prefix / "bin/python3", script, folder, f"http://127.0.0.1:{server.server_port}"]
    status = subprocess.call(command, env=qgis_environment(prefix, folder))
    return verdict("the next building within 0.2 s", status == 0)


def main() -> bool:
    arguments = parser(__doc__)
    arguments.add_argument("--buildings", type=int, default=500_000)
    arguments.add_argument("--zones", type=int, default=50)
    args = arguments.parse_args()
    tile = read(tile_pairs(args.tiles)[0][0])
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        record = write_city(folder, args.buildings, args.zones)
        timed(GEOSEG, "report", record, "--zones", folder / "wards.gpkg")
        write_imagery(folder, tile)
        return measure(folder, tile)


if __name__ == "__main__":
    sys.exit(not main())
