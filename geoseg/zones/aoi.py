"""The area of interest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from rasterio.crs import CRS

from geoseg.arrays import Array
from geoseg.errors import InputError
from geoseg.rasters.grid import Grid
from geoseg.vectors.files import Layer, VectorFile, VectorLike
from geoseg.vectors.placement import polygons_on

AoiLike = VectorLike | Sequence[float]
_MAX_COORDINATE = 1e9


@dataclass(frozen=True, eq=False)
class Aoi:
    source: VectorFile
    frame: Any

    @classmethod
    def of(cls, aoi: AoiLike) -> Aoi:
        """A file of polygons, or west, south, east and north: in degrees, unless a CRS follows."""
        if isinstance(aoi, list | tuple | np.ndarray):
            aoi = ",".join(map(str, aoi))
        file = VectorFile.of(aoi, "aoi")
        if file.frame is None and "," in str(file) and not os.path.exists(file):  # noqa: PTH110
            return cls(file, _box_frame(str(file), file.crs))
        return cls(file, Layer.of(file).read(fields=False))

    def on(self, grid: Grid, raster: str) -> Array:
        """The polygons in the pixels of `grid`."""
        shapes = polygons_on(self.frame, grid, self.source)[0]
        if not len(shapes):
            raise InputError(f"{raster}: does not overlap --aoi {self.source}")
        return shapes


def _box_frame(text: str, given_crs: str | None) -> Any:
    import geopandas  # slow to import

    parts = [part.strip() for part in text.strip("[]() ").split(",", 4)]
    try:
        west, south, east, north = map(float, parts[:4])
        crs = CRS.from_user_input("".join(parts[4:]).strip(",") or given_crs or "EPSG:4326")
        if not (west < east and south < north):
            raise ValueError("west must be below east, and south below north")
        x_limit, y_limit = (360, 90) if crs.is_geographic else (_MAX_COORDINATE, _MAX_COORDINATE)
        if max(-west, east) > x_limit or max(-south, north) > y_limit:
            raise ValueError("these are not degrees" if crs.is_geographic else "these are not on the Earth")
    except ValueError as error:
        advice = "Give a file, or WEST,SOUTH,EAST,NORTH in degrees or followed by a CRS, such as ,EPSG:32633."
        raise InputError(f"--aoi {text}: {error}. {advice}") from error
    return geopandas.GeoDataFrame(geometry=[shapely.box(west, south, east, north)], crs=crs.to_wkt())
