"""Web layers and remote rasters as imagery, served from this computer."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlsplit

import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from rasterio import warp

from tests.helpers import (
    PAINTS,
    UTM,
    files_here,
    painted,
    read_band,
    read_buildings,
    utm,
    village,
    write_raster,
    write_village,
)

pytestmark = pytest.mark.xdist_group("qgis")
SECRET, ZOOM, WORLD = "sesame", 18, 2 * np.pi * 6378137
LOGIN = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()
EXTENT = "500000,500100,4999925,5000000 [EPSG:32633]"
WMS = """<WMS_Capabilities version="1.3.0" xmlns="http://www.opengis.net/wms"
 xmlns:xlink="http://www.w3.org/1999/xlink"><Service><Name>WMS</Name></Service><Capability><Request>
<GetMap><Format>image/png</Format><DCPType><HTTP><Get><OnlineResource xlink:href="{url}/wms?"/></Get></HTTP>
</DCPType></GetMap></Request><Layer><Name>survey</Name><CRS>EPSG:32633</CRS>
<BoundingBox CRS="EPSG:32633" minx="400000" miny="4900000" maxx="600000" maxy="5100000"/>
</Layer></Capability></WMS_Capabilities>"""
WMTS = """<Capabilities version="1.0.0" xmlns="http://www.opengis.net/wmts/1.0"
 xmlns:ows="http://www.opengis.net/ows/1.1"><Contents><Layer><ows:Identifier>survey</ows:Identifier>
<ows:WGS84BoundingBox><ows:LowerCorner>14 44</ows:LowerCorner><ows:UpperCorner>16 46</ows:UpperCorner>
</ows:WGS84BoundingBox><Style isDefault="true"><ows:Identifier>default</ows:Identifier></Style>
<Format>image/png</Format><TileMatrixSetLink><TileMatrixSet>web</TileMatrixSet></TileMatrixSetLink>
<ResourceURL format="image/png" resourceType="tile"
 template="{url}/tiles/{{TileMatrix}}/{{TileCol}}/{{TileRow}}"/>
</Layer><TileMatrixSet><ows:Identifier>web</ows:Identifier><ows:SupportedCRS>EPSG:3857</ows:SupportedCRS>
<TileMatrix><ows:Identifier>19</ows:Identifier><ScaleDenominator>1066.36479192</ScaleDenominator>
<TopLeftCorner>-20037508.3428 20037508.3428</TopLeftCorner>
<TileWidth>256</TileWidth><TileHeight>256</TileHeight>
<MatrixWidth>524288</MatrixWidth><MatrixHeight>524288</MatrixHeight></TileMatrix></TileMatrixSet></Contents>
</Capabilities>"""


def picture(bounds, crs, width, height):
    """The village on bare ground, as a PNG."""
    pixels = painted(np.zeros((height, width), int))
    left, bottom, right, top = bounds
    grid = Affine((right - left) / width, 0, left, 0, (bottom - top) / height, top)
    target = {"dst_transform": grid, "dst_crs": crs, "init_dest_nodata": False}
    warp.reproject(painted(village()), pixels, src_transform=utm(), src_crs=UTM, **target)
    Image.fromarray(pixels.transpose(1, 2, 0)).save(file := BytesIO(), "PNG")
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(self.path)
        query = {key.lower(): value for key, value in parse_qsl(address.query)}
        given = self.headers["Authorization"], self.headers["X-Key"], query.get("key")
        body = self.content(address.path.split("/")[1:], query) if {LOGIN, SECRET} & set(given) else None
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", "text/xml" if (body or b"").startswith(b"<") else "image/png")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if body and self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def content(self, path, query):
        match path:
            case ["tiles", zoom, column, row] if int(column) not in self.server.missing_columns:
                side = WORLD / 2 ** int(zoom)
                left, top = int(column) * side - WORLD / 2, WORLD / 2 - int(row) * side
                return picture((left, top - side, left + side, top), "EPSG:3857", 256, 256)
            case ["wms"] if "bbox" in query:
                bounds = map(float, query["bbox"].split(","))
                return picture(bounds, query["crs"], int(query["width"]), int(query["height"]))
            case ["wms"]:
                return WMS.format(url=self.server.url).encode()
            case ["WMTSCapabilities.xml"]:
                return WMTS.format(url=self.server.url).encode()
            case ["files", "village.tif" | "other.tif"]:
                return self.server.file

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.url, running.missing_columns = f"http://127.0.0.1:{running.server_port}", ()
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def tiles(server):
    return f"type=xyz&zmax={ZOOM}&url=" + quote(f"{server.url}/tiles/{{z}}/{{x}}/{{y}}?key={SECRET}", ":/?")


def predict(qgis, model, layer, how="run", **more):
    given = {"INPUT": layer, "MODEL_FILE": model, "OUTPUT": Path("out").absolute(), **more}
    answer = qgis(how, "geoseg:predict", given)
    assert SECRET not in str(answer) and LOGIN not in str(answer)
    assert not [path for path in Path().glob("out/**/*.*") if SECRET.encode() in path.read_bytes()]
    return answer


@pytest.mark.parametrize("kind", ["wms", "wmts"])
def test_a_service_behind_a_login_is_fetched_at_the_models_resolution(qgis, server, colour_model, kind):
    source = {
        "wms": f"crs=EPSG:32633&styles&url={server.url}/wms",
        "wmts": f"crs=EPSG:3857&styles=default&tileMatrixSet=web&url={server.url}/WMTSCapabilities.xml",
    }[kind]
    login = qgis("store_login", "ann", SECRET)
    layer = qgis(
        "add_raster", f"authcfg={login}&format=image/png&layers=survey&{source}", "Aerial survey", "wms"
    )
    outputs = predict(qgis, colour_model, layer, EXTENT=EXTENT)["outputs"]
    assert outputs["BUILDING_COUNT"] == 30 and outputs["CLASS_MAP"].endswith("Aerial_survey_classes.tif")
    assert read_band(outputs["CLASS_MAP"]).shape == pytest.approx((150, 200), abs=1)


def test_missing_tiles_are_nodata(qgis, server, colour_model):
    (east,), _ = warp.transform(UTM, "EPSG:3857", [500_099], [5_000_000])
    server.missing_columns = [int((east / WORLD + 0.5) * 2**ZOOM)]
    answer = predict(qgis, colour_model, f"wms://{tiles(server)}", "run_in_background", EXTENT=EXTENT)
    with rasterio.open(answer["outputs"]["CLASS_MAP"]) as class_map:
        classes, edge = class_map.read(1), server.missing_columns[0] * WORLD / 2**ZOOM - WORLD / 2
        column = class_map.index(edge, class_map.bounds.top)[1]
    assert (classes[:, column + 2 :] == 255).all() and (classes[:, : column - 1] != 255).all()
    assert any("gave no imagery for" in note for note in answer["log"])


def test_a_before_layer_is_fetched_for_the_imagery_and_shown_beside_it(qgis, server, colour_model):
    ruins = write_raster("after.tif", painted(np.where(village(), 4, 0))).absolute()
    outputs = predict(qgis, colour_model, ruins, BEFORE=[qgis("add_raster", tiles(server), "Old", "wms")])[
        "outputs"
    ]
    buildings = read_buildings("out/after_damage.gpkg")
    assert len(buildings) == 30
    qgis("open_panel", outputs["BUILDINGS_LAYER"])
    seen = [np.array(qgis("press", "Right")["middles"]) for _ in range(4)]
    qgis("close_panel")
    nearest = [tuple(np.abs(PAINTS - pair[:, None]).sum(axis=2).argmin(axis=1)) for pair in seen]
    assert set(nearest) == {(1, 4), (4, 4)}


def test_a_fetch_is_limited_can_be_cancelled_and_says_when_nothing_comes(qgis, server, colour_model):
    layer = qgis("add_raster", tiles(server), "Tiles", "wms")
    county = predict(qgis, colour_model, layer, EXTENT="480000,500000,4980000,5000000 [EPSG:32633]")
    assert "at most 1,000 are fetched" in county["error"]
    server.missing_columns = range(2**ZOOM)
    assert "gave no imagery" in predict(qgis, colour_model, layer, EXTENT=EXTENT)["error"]
    strip = "490000,510000,4999990,5000000 [EPSG:32633]"
    cancelled = predict(qgis, colour_model, layer, "run_and_cancel", EXTENT=strip)
    assert cancelled["seconds"] < 2 and not cancelled.get("outputs")
    assert files_here() == ["out"]


def test_remote_files_keep_their_logins(qgis, server, colour_model):
    server.file = write_village().read_bytes()
    login = qgis("store_login", "ann", SECRET)
    first = qgis("add_raster", f"/vsicurl/{server.url}/files/village.tif authcfg='{login}'", "first", "gdal")
    with_key = f"/vsicurl/{server.url}/files/other.tif|credential:GDAL_HTTP_HEADERS=X-Key: {SECRET}"
    second = qgis("add_raster", with_key, "second", "gdal")
    answer = predict(qgis, colour_model, first, MOSAIC=[second])
    assert answer["outputs"]["BUILDING_COUNT"] == 30
