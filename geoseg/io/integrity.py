"""Faults in a raster that show without reading it all."""

from pathlib import Path
from xml.etree.ElementTree import fromstring

from geoseg.errors import InputError
from geoseg.io.rasters import Dataset, RasterSource


def check_whole(source: RasterSource, dataset: Dataset) -> None:
    """Refuse a VRT with a missing source, and a GeoTIFF that was cut short."""
    if dataset.driver == "GTiff":
        dataset.read(
            dataset.count, window=((dataset.height - 1, dataset.height), (dataset.width - 1, dataset.width))
        )
    elif dataset.driver == "VRT" and not source.is_remote:
        for element in fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"]).iter("SourceFilename"):
            name = element.text or ""
            # Others are URLs, archives or parts of files, which only GDAL can find.
            if ":" not in name[2:] and not name.startswith("/vsi"):
                path = (
                    Path(source.location).resolve().parent / name
                    if element.get("relativeToVRT") == "1"
                    else Path(name)
                )
                if not path.exists():
                    raise InputError(f"{source}: its source {path} is missing")
