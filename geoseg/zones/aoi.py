"""The area of interest."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.rasters.sources import PathLike
from geoseg.vectors.files import Layer, VectorFile
from geoseg.vectors.placement import polygons_on

AoiLike = PathLike | Sequence[float]


@dataclass(frozen=True, eq=False)
class Aoi:
    source: VectorFile
    frame: Any

    @classmethod
    def of(cls, aoi: AoiLike) -> "Aoi":
        """A file of polygons, or west, south, east and north: in degrees, unless a CRS follows."""
        text = os.fspath(aoi) if isinstance(aoi, str | os.PathLike) else ",".join(map(str, aoi))
        if Path(text).exists() or "," not in text:
            file = VectorFile.of(aoi if isinstance(aoi, VectorFile) else text, "aoi")
            return cls(file, Layer.of(file).read(fields=False))
        import geopandas  # slow to import

        *sides, crs = (parts := [part.strip() for part in text.split(",")]) + ["EPSG:4326"] * (
            len(parts) == 4
        )
        try:
            west, south, east, north = map(float, sides)
            if not (-math.inf < west < east < math.inf and -math.inf < south < north < math.inf):
                raise ValueError("west must be below east, and south below north")
            box = shapely.segmentize(
                shapely.box(west, south, east, north), max(east - west, north - south) / 16
            )
            frame = geopandas.GeoDataFrame(geometry=[box], crs=crs)
            if frame.crs.is_geographic and max(-south, north) > 90:
                raise ValueError("these are not degrees")
        except (ValueError, RuntimeError) as error:
            advice = (
                "Give a file, or WEST,SOUTH,EAST,NORTH in degrees or followed by a CRS, such as ,EPSG:32633."
            )
            raise InputError(f"--aoi {text}: {error}. {advice}") from error
        return cls(VectorFile(text), frame)

    def on(self, grid: Grid, raster: str) -> Array:
        """The polygons in the pixels of `grid`."""
        shapes = polygons_on(self.frame, grid, self.source)[0]
        if not len(shapes):
            raise InputError(f"{raster}: does not overlap --aoi {self.source}")
        return shapes
