"""A geoseg result, as QGIS sees it: the GeoPackage that holds its buildings."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qgis import core

LAYER_TITLES = {
    "buildings": "Buildings",
    "unmatched": "Buildings with no footprint",
    "zones": "Counts per zone",
}
NOT_A_BUILDING, NOT_ASSESSED = "background", "not-assessed"
WGS84 = "EPSG:4326"


@dataclass(frozen=True)
class Record:
    path: Path

    @classmethod
    def of(cls, layer: Any) -> Record | None:
        """The result that a layer of buildings, of zones or of classes belongs to."""
        path = file_of(layer)
        if path is None:
            return None
        if path.name.endswith("_classes.tif"):
            path = path.with_name(path.name.removesuffix("_classes.tif") + "_damage.gpkg")
        if path.suffix.lower() != ".gpkg" or not path.is_file():
            return None
        record = cls(path)
        is_result = record.has_field("buildings", "check_first") or record.has_field("zones", "covered_share")
        return record if is_result else None

    @property
    def name(self) -> str:
        return self.path.stem.removesuffix("_damage")

    def source(self, layer: str) -> str:
        return f"{self.path}|layername={layer}"

    def open(self, layer: str) -> Any:
        """A layer of our own, without the filter or the unsaved edits that the project's may have."""
        return core.QgsVectorLayer(self.source(layer), LAYER_TITLES[layer], "ogr")

    def has_field(self, layer: str, name: str) -> bool:
        return name in self.open(layer).fields().names()

    def layers_in(self, project: Any) -> list[Any]:
        return [layer for layer in project.mapLayers().values() if file_of(layer) == self.path]

    def check_saved(self, project: Any) -> None:
        """The command reads the file, so it would not count edits that are only in QGIS."""
        for layer in self.layers_in(project):
            if layer.isModified():
                raise core.QgsProcessingException(f"Save or discard the edits of '{layer.name()}' first.")

    def refresh(self, project: Any) -> None:
        for layer in self.layers_in(project):
            layer.reload()
            layer.updateFields()
            layer.triggerRepaint()


def file_of(layer: Any) -> Path | None:
    if layer is None or layer.providerType() not in ("ogr", "gdal"):
        return None
    parts = core.QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source())
    return Path(parts["path"]).resolve()


def to_degrees(crs: Any) -> Any:
    return transform(crs, core.QgsCoordinateReferenceSystem(WGS84))


def is_on_earth(crs: Any) -> bool:
    return bool(to_degrees(crs).isValid())


def metric_crs(layer: Any) -> Any:
    """The UTM zone of the layer's middle, or its own CRS if that does not place it on the Earth."""
    if not is_on_earth(layer.crs()) or layer.extent().isEmpty():
        return layer.crs()
    middle = to_degrees(layer.crs()).transform(layer.extent().center())
    zone = int((middle.x() + 180) // 6) % 60 + 1
    return core.QgsCoordinateReferenceSystem(f"EPSG:{(32600 if middle.y() >= 0 else 32700) + zone}")


def transform(source: Any, destination: Any) -> Any:
    return core.QgsCoordinateTransform(source, destination, core.QgsProject.instance().transformContext())


def open_after(info: dict[str, Any]) -> list[Any]:
    """The imagery that `info` names, with the bands and in the CRS that it was read with."""
    layers = open_imagery(info["imagery"])
    for layer in layers:
        if info["crs"] and (len(info["imagery"]) == 1 or not layer.crs().isValid()):  # a mosaic may mix CRSs
            layer.setCrs(core.QgsCoordinateReferenceSystem.fromWkt(info["crs"]))
        if len(info["bands"] or ()) == 3:
            layer.setRenderer(core.QgsMultiBandColorRenderer(layer.dataProvider(), *info["bands"]))
            layer.setDefaultContrastEnhancement()
    return layers


def open_imagery(locations: list[str]) -> list[Any]:
    """Those of the rasters that can be opened, drawn as the project draws them where it has them."""
    shown = {
        file_of(layer): layer
        for layer in core.QgsProject.instance().mapLayers().values()
        if isinstance(layer, core.QgsRasterLayer)
    }
    layers = []
    for location in locations:
        source = f"/vsicurl/{location}" if location.startswith(("http://", "https://")) else location
        known = shown.get(Path(source).resolve())
        layer = known.clone() if known else core.QgsRasterLayer(source, Path(location).stem, "gdal")
        if layer.isValid():
            layer.resampleFilter().setZoomedInResampler(core.QgsCubicRasterResampler())
            layers.append(layer)
    return layers


def with_interval(estimate: dict[str, Any]) -> str:
    low, high = estimate["interval"]
    return f"{estimate['total']:,.0f} ({low:,.0f} to {high:,.0f})"


def regrade_outcome(result: dict[str, Any]) -> str:
    regrading = result["regrading"]
    if regrading["applied"]:
        return f"Learned from {regrading['reviews']:,} reviews. New grades: {regrading['changed']:,}."
    if regrading["trial"]:
        return "The model's grades stay, as what the reviews teach is not clearly better."
    return f"The model's grades stay. Regrading needs {result['sample']['needed']} graded buildings."
