"""Rasters by URL, from a loopback server."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import geoseg
from tests.helpers import read_band, village, write_village

# Its own process, since GDAL holds the interpreter's lock during some requests.
SERVER = """
import http.server, pathlib

failures = [True]

class Ranges(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path not in ("/village.tif?signature=SECRET", "/bucket/village.tif"):
            return self.send_error(403)
        if self.command == "GET" and ("Range" not in self.headers or failures and failures.pop()):
            return self.send_error(503)
        content = pathlib.Path("village.tif").read_bytes()
        first, last = map(int, self.headers.get("Range", f"={0}-{len(content)}").split("=")[1].split("-"))
        part = content[first : last + 1]
        self.send_response(206 if "Range" in self.headers else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", len(part))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(part)

    do_HEAD = do_GET

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def address(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_village(tiled=True)
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{server.stdout.readline().strip()}"
        server.kill()


def test_a_signed_url_is_read_and_its_secret_is_kept(address, colour_model, caplog):
    caplog.set_level("DEBUG")
    result = geoseg.predict(f"{address}/village.tif?signature=SECRET", "out", model=colour_model)
    assert result.class_map == Path("out/village_classes.tif")
    assert np.array_equal(read_band(result.class_map), village())
    assert "503" in caplog.text and "SECRET" not in caplog.text
    assert (
        b"SECRET"
        not in repr(result).encode()
        + result.class_map.read_bytes()
        + result.buildings.read_bytes()
        + result.report.read_bytes()
    )


def test_a_bucket_is_read(address, colour_model, monkeypatch):
    settings = {"S3_ENDPOINT": address.removeprefix("http://"), "HTTPS": "NO", "VIRTUAL_HOSTING": "FALSE"}
    for name, value in (settings | {"NO_SIGN_REQUEST": "YES"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    assert np.array_equal(
        read_band(geoseg.predict("s3://bucket/village.tif", model=colour_model).class_map), village()
    )


def test_a_refused_url_is_named_without_its_secret(address, colour_model):
    with pytest.raises(geoseg.InputError, match=r"other\.tif") as caught:
        geoseg.predict(f"{address}/other.tif?signature=SECRET", model=colour_model)
    assert "SECRET" not in str(caught.value)
