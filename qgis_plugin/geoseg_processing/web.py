"""Fetching an area of an XYZ, WMS or WMTS layer into a GeoTIFF."""

from __future__ import annotations

import hashlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from qgis import core
from qgis.PyQt.QtCore import Qt

MAX_MEGAPIXELS = 1000
_ALPHA_BAND, _SAMPLE_SIDE, _REQUEST_SIDE = 4, 512, 2000


def is_web(layer: Any) -> bool:
    return bool(layer.providerType() == "wms")  # which also serves XYZ and WMTS


@dataclass(frozen=True)
class Fetch:
    """`name` is safe to log. `extent` is in the layer's CRS, and `width` and `height` are in pixels."""

    source: str
    name: str
    extent: Any
    width: int
    height: int

    @classmethod
    def plan(cls, layer: Any, wanted: Any, gsd: float | None, context: Any) -> Fetch:
        """At `gsd` metres per pixel, but never finer than the tiles, so as not to hide a coarse source."""
        # A layer that was given as an address is named after that, with any key in it.
        name = "web layer" if context.temporaryLayerStore().mapLayer(layer.id()) else layer.name()
        extent = wanted.intersect(layer.extent())
        if extent.isEmpty():
            raise core.QgsProcessingException(f"'{name}' does not cover the area to map.")
        finest = min(layer.dataProvider().nativeResolutions(), default=0.0)
        if not gsd and not finest:
            raise core.QgsProcessingException(
                f"Neither '{name}' nor the model has a pixel size of its own. Give one with --model-gsd."
            )
        counts = []
        for units, metres in zip((extent.width(), extent.height()), _sides_m(extent, layer.crs(), context)):
            pixel = max(finest, (gsd or 0.0) * units / metres)
            counts.append(max(1, round(units / pixel)))
        width, height = counts
        if width * height > MAX_MEGAPIXELS * 1e6:
            raise core.QgsProcessingException(
                f"That area of '{name}' has {math.ceil(width * height / 1e6):,} megapixels, and at most "
                f"{MAX_MEGAPIXELS:,} are fetched. Choose a smaller extent."
            )
        return cls(layer.source(), name, extent, width, height)

    def path_in(self, folder: Path) -> Path:
        """The same request has the same path, so that a run can go on where it was cancelled."""
        request = f"{self.source} {self.extent.toString(8)} {self.width} {self.height}"
        digest = hashlib.sha256(request.encode()).hexdigest()[:8]
        stem = re.sub(r"\W+", "_", self.name).strip("_")[:60] or "web_layer"
        return folder / f"imagery_{digest}" / f"{stem}.tif"

    def write(self, path: Path, feedback: Any) -> None:
        """Missing tiles are transparent, which is nodata. After Cancel there is no file."""
        feedback.setProgressText(f"Fetching '{self.name}', {self.width:,} x {self.height:,} pixels")
        folder = path.parent.parent
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, path.name)
            self._download(draft, feedback)
            if feedback.isCanceled():
                return
            missing = _transparent_share(draft)
            if missing == 1:
                raise core.QgsProcessingException(
                    f"'{self.name}' gave no imagery. Check that QGIS draws it there when zoomed in to a "
                    "house. If it does not, lower the layer's maximum zoom level, or check its login."
                )
            if missing >= 0.005:
                feedback.pushWarning(f"'{self.name}' gave no imagery for {missing:.0%} of the area.")
            path.parent.mkdir(exist_ok=True)
            draft.replace(path)
        feedback.pushInfo(f"'{self.name}' was saved as {path}")

    def _download(self, path: Path, feedback: Any) -> None:
        layer = core.QgsRasterLayer(self.source, self.name, "wms")  # the project's is the main thread's
        if not layer.isValid():
            raise core.QgsProcessingException(f"The server of '{self.name}' does not answer.")
        provider, pipe = layer.dataProvider().clone(), core.QgsRasterPipe()
        pipe.set(provider)
        writer = core.QgsRasterFileWriter(str(path))
        set_options = getattr(writer, "setCreationOptions", writer.setCreateOptions)  # renamed in QGIS 3.44
        set_options(
            ["TILED=YES", "COMPRESS=DEFLATE", "ZLEVEL=1", "PREDICTOR=2", "BIGTIFF=IF_SAFER", "ALPHA=YES"]
        )
        writer.setMaxTileWidth(min(provider.stepWidth(), _REQUEST_SIDE))
        writer.setMaxTileHeight(min(provider.stepHeight(), _REQUEST_SIDE))
        # Its errors are not passed on: they hold the requests' addresses, with any key.
        watcher = core.QgsRasterBlockFeedback()
        feedback.canceled.connect(watcher.cancel, Qt.ConnectionType.DirectConnection)
        watcher.progressChanged.connect(feedback.setProgress, Qt.ConnectionType.DirectConnection)
        error = writer.writeRaster(
            pipe, self.width, self.height, self.extent, layer.crs(), layer.transformContext(), watcher
        )
        if error != core.QgsRasterFileWriter.WriterError.NoError and not feedback.isCanceled():
            raise core.QgsProcessingException(f"Cannot write '{self.name}' into {path.parent.parent}.")


def _sides_m(extent: Any, crs: Any, context: Any) -> tuple[float, float]:
    """The width and the height on the ground, from short steps at the middle."""
    ruler = core.QgsDistanceArea()
    ruler.setSourceCrs(crs, context.transformContext())
    ruler.setEllipsoid("WGS84")
    middle, steps = extent.center(), 100
    east = core.QgsPointXY(middle.x() + extent.width() / steps, middle.y())
    north = core.QgsPointXY(middle.x(), middle.y() + extent.height() / steps)
    return steps * ruler.measureLine(middle, east), steps * ruler.measureLine(middle, north)


def _transparent_share(path: Path) -> float:
    raster = core.QgsProviderRegistry.instance().createProvider("gdal", str(path))
    block = raster.block(_ALPHA_BAND, raster.extent(), _SAMPLE_SIDE, _SAMPLE_SIDE)
    return bytes(block.data()).count(0) / _SAMPLE_SIDE**2
