"""An audit as one offline HTML page."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geoseg.arrays import Array
from geoseg.evaluation.audit import Audit
from geoseg.evaluation.intervals import MIN_BLOCKS
from geoseg.reports.audit_tables import Scale
from geoseg.reports.pages import svg_zones, write_page
from geoseg.schemes import Scheme
from geoseg.zones.zoning import Zoning

_MAP_SIZE = 760, 520


def write_audit_page(
    path: Path,
    audits: Sequence[Audit],
    truth: str,
    scheme: Scheme,
    zoning: Zoning,
    left_out: Sequence[str],
) -> None:
    shown = [zone for zone in zoning.zones if any(audit.zones[zone].pixels for audit in audits)]
    outlines, size = _outlines(zoning, shown) if shown else ([], _MAP_SIZE)
    write_page(
        path,
        "audit.html",
        audits=audits,
        overalls=[(audit.prediction, audit.overall) for audit in audits],
        truth=truth,
        classes=scheme.names,
        outlines=outlines,
        map_size=size,
        scale=Scale.of(audits),
        zone_groups=zoning.zone_groups,
        left_out=left_out,
        min_blocks=MIN_BLOCKS,
    )


def _outlines(zoning: Zoning, zones: list[str]) -> tuple[list[dict[str, Any]], tuple[int, int]]:
    """The zones with north up, and the size of the drawing."""
    shapes = np.array([zoning.shapes[zone] for zone in zones])
    if zoning.frame.crs and zoning.frame.crs.is_geographic:
        longitude, latitude = shapely.get_coordinates(shapes[0])[0]

        def flatten(points: Array) -> Array:
            east = (points[:, 0] - longitude + 180) % 360 - 180
            return np.column_stack([east * np.cos(np.radians(latitude)), points[:, 1]])

        shapes = shapely.transform(shapes, flatten)
    left, bottom, right, top = shapely.total_bounds(shapes)
    zoom = min(_MAP_SIZE[0] / (right - left), _MAP_SIZE[1] / (top - bottom))
    drawn = svg_zones(zones, shapely.transform(shapes, lambda points: (points - (left, top)) * (zoom, -zoom)))
    return drawn, (round((right - left) * zoom), round((top - bottom) * zoom))
