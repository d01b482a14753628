"""QGIS's layers as files that the command reads."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import (
    QgsFeatureRequest,
    QgsFields,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsWkbTypes,
)

_READ_AS_THEY_ARE = (".gpkg", ".shp", ".fgb", ".geojson", ".parquet")


class StoredLayer(NamedTuple):
    """`details` say how to read the file, by the endings of options such as --zones-layer."""

    path: str
    details: dict[str, str]


def check_file_raster(layer: Any) -> None:
    if layer.providerType() != "gdal":
        raise QgsProcessingException(
            f"'{layer.name()}' is a web or computed layer, and a file is needed here. Right-click it, choose "
            "Export > Save As, untick Create VRT, set the extent and the resolution, save it as a GeoTIFF, "
            "and choose that."
        )


def crs_set_in_qgis(layer: Any) -> Any:
    """The layer's CRS if its file has another or none, else None."""
    return layer.crs() if layer.crs() != layer.dataProvider().crs() else None


def crs_text(crs: Any) -> str:
    """Codes of QGIS's own, such as USER:100000, mean nothing to the command."""
    return str(crs.authid() if crs.authid().startswith("EPSG:") else crs.toWkt())


def stored_as(chosen: Any, context: Any) -> StoredLayer | None:
    """The layer's file and how to read it, if that holds just what QGIS shows and the user has `chosen`."""
    layer = (
        chosen.source.staticValue() if isinstance(chosen, QgsProcessingFeatureSourceDefinition) else chosen
    )
    if isinstance(layer, str):
        layer = QgsProcessingUtils.mapLayerFromString(
            layer, context, True, QgsProcessingUtils.LayerHint.Vector
        )
    if not isinstance(layer, QgsVectorLayer) or layer.providerType() != "ogr":
        return None
    parts, provider = QgsProviderRegistry.instance().decodeUri("ogr", layer.source()), layer.dataProvider()
    path = Path(parts["path"])
    differs = [
        getattr(chosen, "selectedFeaturesOnly", False),
        getattr(chosen, "featureLimit", -1) >= 0,
        getattr(chosen, "filterExpression", ""),
        layer.subsetString(),
        layer.isModified(),
        crs_set_in_qgis(layer) is not None,
        layer.fields().names() != provider.fields().names(),
        QgsWkbTypes.isCurvedType(layer.wkbType()),
        parts.get("layerId") or parts.get("vsiPrefix"),
    ]
    if any(differs) or path.suffix.lower() not in _READ_AS_THEY_ARE or not path.is_file():
        return None
    details = (
        {"layer": parts["layerName"]} if parts.get("layerName") and path.suffix.lower() == ".gpkg" else {}
    )
    if path.suffix.lower() == ".shp" and provider.encoding() not in ("UTF-8", "System"):
        details["encoding"] = provider.encoding()
    return StoredLayer(str(path), details)


def temporary_copy(source: Any, context: Any, feedback: Any) -> str:
    """A GeoPackage of a feature source, with any unsaved edits."""
    name = re.sub(r"\W+", "_", source.sourceName())[:60] or "layer"
    path, fields = QgsProcessingUtils.generateTempFilename(f"{name}.gpkg"), QgsFields(source.fields())
    fid = fields.lookupField("fid")
    # A GeoPackage takes a field of this name as its key, which merged or new features may repeat or lack.
    is_key = (
        fid >= 0 and sum(type(value) is int for value in source.uniqueValues(fid)) == source.featureCount()
    )
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.fileEncoding, options.layerName = "GPKG", "UTF-8", "polygons"
    options.layerOptions = ["SPATIAL_INDEX=NO", "FID=OGC_FID" if fid >= 0 and not is_key else "FID=fid"]
    writer = QgsVectorFileWriter.create(
        path, fields, QgsWkbTypes.Type.Unknown, source.sourceCrs(), context.transformContext(), options
    )
    # geoseg mends invalid polygons itself.
    unchecked = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
    for feature in source.getFeatures(QgsFeatureRequest(), unchecked):
        if feedback.isCanceled():
            break
        geometry = feature.geometry()
        geometry.convertToStraightSegment()
        feature.setGeometry(geometry)
        if fid >= 0 and feature[fid] == "Autogenerate":  # a key that is not saved yet
            feature[fid] = None
        if not writer.addFeature(feature):
            raise QgsProcessingException(f"Cannot copy '{source.sourceName()}': {writer.errorMessage()}")
    del writer  # closes the file
    feedback.pushInfo(f"'{source.sourceName()}' was copied to {path}")
    return str(path)
