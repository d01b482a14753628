"""Zones with their figures, as layers of a GeoPackage."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import shapely

from geoseg.evaluation.zones import Breakdown
from geoseg.io.vectors import write_polygons


def write_zones(
    path: Path, layer: str, zones: Breakdown, fields: Mapping[str, str], rows: Mapping[str, Mapping[str, Any]]
) -> None:
    # Large zones first, so that they do not hide the ones that they overlap.
    order = sorted(rows, key=lambda zone: -zones.shapes[zone].area)
    with write_polygons(path, layer, zones.frame.crs, {"zone": "str", **fields}, "MultiPolygon") as write:
        write(
            (shapely.multipolygons(shapely.get_parts(zones.shapes[zone])), {"zone": zone, **rows[zone]})
            for zone in order
        )
